"""Follow a load's value, lane by lane, to the places where it can matter. A racing load that reaches none is no race.

The value goes through registers, through local memory, and through each branch that it decides into the registers that
are written before the paths join. It is *used* by an address, by an operand of an instruction that others can observe,
and by a decision whether such an instruction runs or a loop ends. Sets of threads are as in `thread_paths`.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.analysis.cfg.control_dependence import ControlDependence
from warplens.analysis.cfg.flow import departures, is_call, transfers
from warplens.analysis.dataflow.liveness import EVERYTHING, REGISTERS, bits
from warplens.analysis.dataflow.producers import OUTSIDE, Producers
from warplens.analysis.facts import Facts
from warplens.analysis.solver import join_bits, solve
from warplens.analysis.thread_paths import ThreadPaths
from warplens.ir import ops
from warplens.ir.effects import (
    Accessing,
    Action,
    Branch,
    Call,
    Control,
    Effect,
    Load,
    Semantics,
    Space,
    Store,
    Wait,
    Write,
    inputs,
)
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.ops import LaneScope
from warplens.ir.routines import Routine
from warplens.isa import Trait
from warplens.launch.completion import CALL_ARGUMENTS
from warplens.launch.request import Dimensions
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import thread_indices

_POSITIONS = {register: position for position, register in enumerate(REGISTERS)}
_PRIVATE_ACTIONS = frozenset(
    {Action.JUMP, Action.RETURN, Action.EXIT, Action.PUSH, Action.POP, Action.CONVERGE, Action.LEAVE_BARRIER}
    | {Action.YIELD, Action.SLEEP, Action.PREEMPT}
)


@dataclass
class Uses:
    """The threads that use a value: those in `certain`, and those in `if_executed[index]` that execute that access."""

    certain: int = 0
    if_executed: dict[int, int] = field(default_factory=lambda: defaultdict(int))


class _Region(NamedTuple):
    """The instructions that a branch decides. `reads_after` has the reads of their results that come after the join."""

    indices: set[int]
    reads_after: list[tuple[int, int]]
    may_not_end: bool


def _read(index: int, register: Register) -> int:
    """Number one instruction's read of one register."""
    return index * len(REGISTERS) + _POSITIONS[register]


def _is_private(effect: Effect) -> bool:
    """Whether no other thread can tell that an effect took place."""
    if isinstance(effect, Store):
        return effect.access.space is Space.LOCAL
    if isinstance(effect, Call):
        return isinstance(effect.routine, Routine)
    if isinstance(effect, Control):
        return effect.action in _PRIVATE_ACTIONS
    return isinstance(effect, Write | Load | Branch | Wait)


class LoadUses:
    """Follows the values of one kernel's loads. Instructions are identified by their index."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._paths: dict[Dimensions, ThreadPaths] = {}
        self._regions: dict[int, _Region] = {}
        self._found: dict[tuple[int, Dimensions, int], Uses] = {}

    def of(self, load: int, block: Dimensions, threads: int) -> Uses:
        """Return the uses of what a load gives to some threads of a block."""
        if block not in self._paths:
            indices = {axis: values.ravel().tolist() for axis, values in thread_indices(block).items()}
            self._paths[block] = ThreadPaths(self.facts, self._producers, indices)
        if (load, block, threads) not in self._found:
            self._found[load, block, threads] = _Propagation(self, self._paths[block], load, threads).uses
        return self._found[load, block, threads]

    @functools.cached_property
    def open_ends(self) -> set[int]:
        """The instructions that lead to code which the graph does not have there, and those that are not modelled."""
        graph = self.facts.graph
        return {graph.blocks[node].end - 1 for node in graph.open_ends} | self.facts.refusals.keys()

    @functools.cached_property
    def _producers(self) -> Producers:
        """All reaching definitions. An open end may use any register, or if it is a call, any argument's."""
        facts = self.facts
        reads = (item for by_register in facts.producers.of.values() for item in by_register.items())
        arguments = bits(CALL_ARGUMENTS) | bits(register for register, sources in reads if OUTSIDE in sources)
        usages = list(facts.usages)
        for index in self.open_ends:
            passed = arguments if any(map(is_call, transfers(facts.flow.meanings[index]))) else EVERYTHING
            usages[index] = usages[index]._replace(reads=usages[index].reads | passed, may_write=passed)
        return Producers(facts.graph, usages, EVERYTHING, most=len(usages) + 2)

    @functools.cached_property
    def _readers(self) -> dict[tuple[int, Register], list[int]]:
        readers = defaultdict(list)
        for reader, by_register in self._producers.of.items():
            for register, sources in by_register.items():
                for source in sources:
                    readers[source, register].append(_read(reader, register))
        return readers

    def readers(self, index: int, registers: Iterable[Register] | None = None) -> list[int]:
        """Return the reads of some of an instruction's results, or of all."""
        written = self.facts.semantics[index].writes if registers is None else registers
        return [read for register in written for read in self._readers.get((index, register), ())]

    @functools.cached_property
    def local_loads(self) -> list[int]:
        """The instructions that may read local memory."""
        accesses = ((index, effect) for index, meaning in self.facts.semantics.items() for effect in meaning.accesses)
        return [i for i, e in accesses if e.access.space in (Space.LOCAL, Space.GENERIC) and not isinstance(e, Store)]

    def is_observable(self, index: int) -> bool:
        return index in self.open_ends or not all(map(_is_private, self.facts.semantics[index].effects))

    @functools.cached_property
    def _control_dependence(self) -> ControlDependence:
        return ControlDependence(self.facts.graph)

    @functools.cached_property
    def _nodes(self) -> dict[int, set[int]]:
        """The graph's nodes that have each instruction. A function has one for each of its calls."""
        nodes = defaultdict(set)
        for node, block in enumerate(self.facts.graph.blocks):
            for index in block.indices:
                nodes[index].add(node)
        return nodes

    def region(self, branch: int) -> _Region:
        """Return what a branch decides, in any call of its function."""
        if branch not in self._regions:
            dependence = self._control_dependence
            region = _Region(set(), [], False)
            for node in self._nodes[branch]:
                inside = dependence.region(node)
                indices = {index for each in inside for index in self.facts.graph.blocks[each].indices}
                reads = (
                    (index, read) for index in indices & self.facts.semantics.keys() for read in self.readers(index)
                )
                after = [(index, read) for index, read in reads if not self._nodes[read // len(REGISTERS)] <= inside]
                may_not_end = node in inside or not all(map(dependence.can_end, inside))
                region = _Region(
                    region.indices | indices, region.reads_after + after, region.may_not_end or may_not_end
                )
            self._regions[branch] = region
        return self._regions[branch]


class _Propagation:
    """Propagates one load's value from some threads, and leaves its `uses`.

    The dataflow problem has a node for each read of a register, whose state is the threads in which that has the value.
    """

    def __init__(self, kernel: LoadUses, paths: ThreadPaths, load: int, threads: int) -> None:
        self._kernel = kernel
        self._facts = kernel.facts
        self._paths = paths
        self._in_local_memory = 0
        self.uses = Uses()
        solve(dict.fromkeys(kernel.readers(load), threads), self._propagate, join_bits)

    def _propagate(self, read: int, threads: int) -> Iterator[tuple[int, int]]:
        """Record the uses that one read of the value makes, and yield the reads that it passes the value on to."""
        index, position = divmod(read, len(REGISTERS))
        if not (threads := threads & self._paths.reaching(index)):
            return
        if index in self._kernel.open_ends:
            self.uses.certain |= threads & self._paths.executing(index)
        if not (meaning := self._facts.semantics.get(index)):
            return
        register = REGISTERS[position]
        affected = {register_leaf(register): threads}
        for effect in meaning.effects:
            yield from self._through(index, meaning, effect, affected)
        if any(isinstance(effect, Call) and register in effect.in_place for effect in meaning.effects):
            self.uses.certain |= threads

    def _through(
        self, index: int, meaning: Semantics, effect: Effect, affected: dict[Node, int]
    ) -> Iterator[tuple[int, int]]:
        """Follow the value through one effect. `affected` has the threads in which it reaches each expression."""
        executing = self._paths.executing(index)
        when = effect.access.when if isinstance(effect, Accessing) else getattr(effect, "when", meaning.guard)
        in_condition = self._affected(index, [when], affected)
        in_operands = self._affected(index, [node for node in inputs(effect) if node is not when], affected) & executing
        threads = in_condition & executing | in_operands
        if isinstance(effect, Write):
            threads = self._whole_warps(threads) if effect.register.is_uniform else threads
            yield from ((read, threads) for read in self._kernel.readers(index, [effect.register]))
        elif isinstance(effect, Accessing):
            in_address = self._affected(index, [effect.access.low, effect.access.high], affected) & executing
            self.uses.if_executed[index] |= in_address if _is_private(effect) else in_operands
            self.uses.certain |= 0 if _is_private(effect) else in_condition & executing
            if not isinstance(effect, Store):
                affected.update(dict.fromkeys(effect.results, threads))
            elif _is_private(effect):
                yield from self._into_local_memory(threads)
        elif not _is_private(effect):
            self.uses.certain |= threads
        elif isinstance(effect, Call):
            is_collective = effect.moves or effect.accumulates or Trait.MATRIX in self._facts.traits[index]
            affected.update(dict.fromkeys(effect.results, self._whole_warps(threads) if is_collective else threads))
        elif isinstance(effect, Branch | Control) and effect in departures(meaning):
            is_return = isinstance(effect, Control) and effect.action is Action.RETURN  # The graph knows its target.
            if deciding := in_condition if is_return else in_condition | in_operands:
                yield from self._through_branch(index, deciding)

    def _through_branch(self, branch: int, threads: int) -> Iterator[tuple[int, int]]:
        """Follow a value that decides a branch. A shuffle is observable here, since its lanes wait for each other."""
        region = self._kernel.region(branch)
        self.uses.certain |= threads if region.may_not_end else 0
        for index in region.indices:
            is_collective = self._facts.traits[index] & (Trait.WARP_COLLECTIVE | Trait.MATRIX)
            if is_collective or self._kernel.is_observable(index):
                self.uses.certain |= threads & self._paths.executing(index)
            elif any(isinstance(effect, Store) for effect in self._facts.semantics[index].effects):
                yield from self._into_local_memory(threads & self._paths.executing(index))
        for writer, read in region.reads_after:
            writing = threads & self._paths.executing(writer)
            yield read, self._whole_warps(writing) if REGISTERS[read % len(REGISTERS)].is_uniform else writing

    def _into_local_memory(self, threads: int) -> Iterator[tuple[int, int]]:
        """Follow the value into some threads' local memory, where any load or any unknown code may find it."""
        if threads & ~self._in_local_memory:
            self._in_local_memory |= threads
            for index in self._kernel.open_ends:
                self.uses.certain |= threads & self._paths.executing(index)
            for index in self._kernel.local_loads:
                yield from ((read, threads & self._paths.executing(index)) for read in self._kernel.readers(index))

    def _affected(self, index: int, roots: list[Node], known: dict[Node, int]) -> int:
        """Return the threads in which the value reaches any of some expressions, and add their parts to `known`."""
        for node in walk(roots, known):
            parts = [known[arg] for arg in node.args]
            known[node] = self._in_result(index, node, parts) if any(parts) else 0
        return functools.reduce(operator.or_, (known[root] for root in roots), 0)

    def _in_result(self, index: int, node: Node, parts: list[int]) -> int:
        """Return the threads in which the value reaches an operation's result, given those for its arguments."""
        if node.op is ops.SELECT:
            yes, no = (self._paths.possible(index, node.args[0], outcome) for outcome in (True, False))
            return parts[0] | parts[1] & yes | parts[2] & no
        if node.op is ops.SHUFFLE and (sources := self._paths.values(index, node.args[1])):
            givers = (thread & -WARP_SIZE | source % WARP_SIZE for thread, source in enumerate(sources))
            return sum((parts[0] >> giver & 1) << thread for thread, giver in enumerate(givers))
        threads = functools.reduce(operator.or_, parts)
        return threads if node.op.scope is LaneScope.LANE else self._whole_warps(threads)

    def _whole_warps(self, threads: int) -> int:
        warps = (ALL_LANES << first for first in range(0, threads.bit_length(), WARP_SIZE))
        return sum(warp for warp in warps if warp & threads)
