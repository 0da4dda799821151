"""The pre-analysis of a kernel, which decides what a watched run must track."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.analysis.dataflow.liveness import bits, members
from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic import select_regions
from warplens.checks.dynamic.sites import SiteFacts
from warplens.checks.dynamic.slices import backward_slice
from warplens.checks.dynamic.state import Agent
from warplens.ir import ops
from warplens.ir.effects import (
    Accessing,
    Action,
    AfterCopies,
    AfterMatrices,
    AfterTensorStores,
    Atomic,
    Call,
    Commit,
    Control,
    Fence,
    Load,
    Space,
    Store,
    Write,
)
from warplens.ir.nodes import walk
from warplens.ir.routines import Routine
from warplens.isa import Trait
from warplens.program.module import KernelInfo
from warplens.program.operands import Register
from warplens.runtime.state import NAMED_BARRIERS

_UNTRACKED = ("B", "RPC")
_SLICE_DEPTH = 4


class PreAnalysis:
    """The static facts that the instrument needs. Instructions are identified by their index in the kernel's own code.

    With `follows_global`, a value that is loaded from global memory may be undefined too.
    """

    def __init__(self, kernel: KernelInfo, facts: Facts, fragment: bool, follows_global: bool) -> None:
        self.follows_global = follows_global
        self.site_facts = SiteFacts(kernel, facts)
        self.select_regions = select_regions.find(facts)
        self._facts = facts
        effects = [(index, effect) for index, meaning in facts.semantics.items() for effect in meaning.effects]
        self._accesses = [(index, e) for index, e in effects if isinstance(e, Accessing)]
        natives = {i: e for i, e in effects if isinstance(e, Call) and not isinstance(e.routine, Routine)}
        self.sites = {index: site for site, index in enumerate(dict.fromkeys([*dict(self._accesses), *natives]))}
        """The site number of each instruction that accesses memory, by itself or through a unit."""
        self.matrices = {i: e.in_place for i, e in natives.items() if e.in_place}
        """The asynchronous matrix instructions, which use their registers in place."""
        shareable = (e.access for _, e in self._accesses if e.access.space not in (Space.LOCAL, Space.CONSTANT))
        self.granularity = min([1 if natives.keys() - self.matrices else 4, *(access.size for access in shareable)])
        """The size of the smallest access that can race, up to a word."""
        copies = any(isinstance(e, Commit | AfterCopies) or isinstance(e, Store) and e.asynchronous for _, e in effects)
        self.agents = 1 + (Agent.MATRICES if self.matrices else Agent.COPIES if copies or natives else Agent.THREAD)
        """The number of `Agent`s that need a clock."""
        in_tensor_memory = any(isinstance(e, AfterMatrices | AfterTensorStores) for _, e in effects)
        self.has_tensor_memory = in_tensor_memory or any(Trait.TENSOR_MEMORY in traits for traits in facts.traits)
        self.agents = len(Agent) if self.has_tensor_memory else self.agents
        self.has_fences = any(isinstance(effect, Fence) for _, effect in effects)
        self._barriers = {i: e for i, e in effects if isinstance(e, Control) and e.action is Action.BLOCK_BARRIER}
        names = {e.scalars[0].detail if e.scalars[0].op is ops.CONSTANT else None for e in self._barriers.values()}
        self.barrier_names = sum(1 << name for name in range(NAMED_BARRIERS) if names & {name, None})
        """A mask of the named barriers that the kernel may use."""
        read_unwritten = (r for read in facts.producers.of.values() for r, by in read.items() if NOTHING in by)
        self.unwritten = set() if fragment else {r for r in read_unwritten if r.file not in _UNTRACKED}
        """The registers that some path reads before anything writes them."""

    @functools.cached_property
    def maybe_undefined(self) -> set[Register]:
        """The registers that may ever hold an undefined bit, and so need a shadow. Control flow is ignored."""
        facts = self._facts
        found = bits(self.unwritten) | bits(r for choice in set(self.select_regions.values()) for r in choice.written)
        spaces = (Space.SHARED, Space.LOCAL, Space.GENERIC, *[Space.GLOBAL] * self.follows_global)
        sources = {i for i, e in self._accesses if not isinstance(e, Store) and e.access.space in spaces}
        for index, meaning in facts.semantics.items():
            values = (effect.value for effect in meaning.effects if isinstance(effect, Write))
            if index in sources or any(node.op is ops.SHUFFLE for node in walk(values)):
                found |= facts.usages[index].writes
        flows_to: dict[Register, int] = defaultdict(int)
        for reads, writes in {(usage.reads, usage.writes) for usage in facts.usages}:
            for register in members(reads):
                flows_to[register] |= writes
        tainted = reachable(members(found), lambda register: members(flows_to[register]))
        return {register for register in tainted if register.file not in _UNTRACKED}

    @functools.cached_property
    def matrix_registers(self) -> set[Register]:
        """The registers that a warpgroup's matrix unit uses while the warp runs on."""
        meanings = (self._facts.semantics[index] for index in self.matrices)
        return {r for meaning in meanings for r in (*meaning.reads, *meaning.writes) if r.file == "R"}

    @functools.cached_property
    def expected_value_loads(self) -> set[int]:
        """The loads that only supply the expected value of a compare-and-swap.

        Any value will do, so they count as strong.
        """

        def inputs(index: int) -> Iterable[Register]:
            return () if index in self.sites else self._facts.semantics[index].reads

        sources = set[int]()
        for index, effect in self._accesses:
            if isinstance(effect, Atomic) and len(effect.operands) == 2:
                sources |= backward_slice(self._facts, index, effect.operands[:1], inputs, _SLICE_DEPTH)
        return sources & {index for index, effect in self._accesses if isinstance(effect, Load)}

    @functools.cached_property
    def collectives(self) -> set[int]:
        """The shuffles and votes, and the warp synchronizations that the compiler has put just before some.

        None is a fence.
        """
        facts = self._facts
        instructions = facts.code.instructions
        found = set()
        for index, meaning in facts.semantics.items():
            if Trait.WARP_COLLECTIVE not in facts.traits[index] or transfers(meaning):
                continue
            before = facts.flow.meanings[index - 1]
            is_wrapped = has_action(before, Action.BEGIN_COLLECTIVE)
            is_in_helper = not (instructions[index].members or instructions[index - 1].members)
            if index and (is_wrapped or is_in_helper and has_action(before, Action.SYNC_WARP)):
                found |= {index - 1, index}
            elif instructions[index].members:
                found.add(index)
        return found

    @functools.cached_property
    def after_barriers(self) -> set[int]:
        """The exits that can be reached from any block barrier."""
        return set(self.exits_after(self._barriers))

    def exits_after(self, barriers: Iterable[int]) -> Iterator[int]:
        """Yield the exits that can be reached from some barriers.

        A debug build has a single exit, so it yields none.
        """
        graph = self._facts.graph
        ends = set(barriers)
        at_barriers = (node for node, block in enumerate(graph.blocks) if block.end - 1 in ends)
        after = reachable((successor for node in at_barriers for successor in graph.successors(node)), graph.successors)
        for last in {graph.blocks[node].end - 1 for node in after}:
            exits = has_action(graph.flow.meanings[last], Action.EXIT)
            if exits and not any(i.control and i.control.drains for i in self._facts.code.instructions[:1]):
                yield last
