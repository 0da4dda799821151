"""Trace a value back to the loads that it is made from, through registers, calls and the stack.

A debug build keeps structures in the stack, and calls one function for all its atomics of a type. So each call of a
function is traced apart from the others.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.dataflow.producers import MAX_PRODUCERS
from warplens.analysis.facts import Facts
from warplens.analysis.origins import Origins
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.slices import registers_in
from warplens.checks.dynamic.stack_addresses import StackAddresses, stack_addresses
from warplens.checks.dynamic.value_flow import ValueFlow
from warplens.checks.dynamic.variable_addresses import VariableAddress, VariableAddresses
from warplens.ir.effects import Load, Space, Store, Write
from warplens.ir.nodes import Node, is_constant, walk
from warplens.isa import Trait
from warplens.launch.variables import is_debug_build
from warplens.program.module import KernelInfo
from warplens.program.operands import STACK_POINTER, Register

CallPath = tuple[int, ...]
"""The indices of the open calls, and then that of an instruction. Paths sort in the order of the inlined code."""


class _Place(NamedTuple):
    """An instruction in one node of the graph."""

    node: int
    at: int


class _Value(NamedTuple):
    """What an instruction has written to a register.

    It `is_current` if it reaches the use in its own lane, in one round of a loop, and through no indexed local array.
    """

    place: _Place
    register: Register
    is_current: bool


class LoadSources:
    """Traces the values of one kernel."""

    def __init__(self, kernel: KernelInfo, facts: Facts, value_flow: ValueFlow) -> None:
        self._kernel = kernel
        self._facts = facts
        self._value_flow = value_flow
        self._known_inputs: dict[_Value, list[_Value]] = {}

    def of(self, user: int, operands: Iterable[Node]) -> dict[CallPath, dict[CallPath, bool]]:
        """For each path to an instruction, return the loads that reach some of its operands, and which are current."""
        registers = registers_in(operands)
        found: dict[CallPath, dict[CallPath, bool]] = defaultdict(dict)
        for place in self._places(user):
            loads = found[self._path(place)]
            for value in reachable(self._read_by(place, registers, True), self._inputs):
                if self._load(value.place.at) and self._stack_address(value.place) is None:
                    is_current = value.is_current and not self._may_load_from_stack(value.place)
                    loads[self._path(value.place)] = loads.get(self._path(value.place), False) or is_current
        return found

    def paths(self, index: int) -> set[CallPath]:
        """Return all the paths to an instruction."""
        return set(map(self._path, self._places(index)))

    @functools.cached_property
    def _nodes(self) -> dict[int, list[int]]:
        """The graph's nodes for the basic block that starts at each index."""
        nodes = defaultdict(list)
        for node, block in enumerate(self._facts.graph.blocks):
            nodes[block.start].append(node)
        return nodes

    def _places(self, index: int) -> list[_Place]:
        flow = self._facts.flow
        return [_Place(node, index) for node in self._nodes[flow.blocks[flow.block_number(index)].start]]

    def _path(self, place: _Place) -> CallPath:
        return *self._facts.graph.open_calls(place.node), place.at

    def _load(self, index: int) -> Load | None:
        accesses = self._facts.semantics[index].accesses
        return next((effect for effect in accesses if isinstance(effect, Load)), None)

    @functools.cached_property
    def _addresses(self) -> StackAddresses:
        has_stack = any(usage.reads & BIT[STACK_POINTER] for usage in self._facts.usages)
        return stack_addresses(self._facts) if has_stack else StackAddresses({}, {})

    @property
    def _stack(self) -> dict[tuple[int, int], int | None]:
        return self._addresses.accesses

    def _may_load_from_stack(self, place: _Place) -> bool:
        load = self._load(place.at)
        return bool(load and load.access.space in (Space.LOCAL, Space.GENERIC) and place in self._stack)

    def _stack_address(self, place: _Place) -> int | None:
        return self._stack[place] if self._may_load_from_stack(place) else None

    def _inputs(self, value: _Value) -> list[_Value]:
        if value not in self._known_inputs:
            self._known_inputs[value] = list(self._find_inputs(value))
        return self._known_inputs[value]

    def _find_inputs(self, value: _Value) -> Iterable[_Value]:
        place = value.place
        if self._value_flow.passes_on(place.at):
            is_own = Trait.WARP_COLLECTIVE not in self._facts.traits[place.at]
            return self._read_by(place, members(self._facts.usages[place.at].reads), value.is_current and is_own)
        return self._stored_before(value) if self._may_load_from_stack(place) else ()

    def _read_by(self, reader: _Place, registers: Iterable[Register], is_current: bool) -> Iterator[_Value]:
        """Yield the values that an instruction may find in some registers."""
        facts = self._facts
        for register in registers:
            # These are of all calls together, but they leave out the writes that a guard hides.
            producers = facts.producers.of.get(reader.at, {}).get(register, frozenset())
            writers = [place for index in sorted(producers) if index >= 0 for place in self._places(index)]
            if len(producers) >= MAX_PRODUCERS or any(len(self._places(e.at)) > 1 for e in (reader, *writers)):
                writers = self._latest(reader, functools.partial(self._overwrites, BIT[register]))
            for writer in writers:
                is_possible = writer.at in producers or len(producers) >= MAX_PRODUCERS
                if is_possible and facts.usages[writer.at].writes & BIT[register]:
                    yield _Value(writer, register, is_current and self._path(writer) < self._path(reader))

    def _overwrites(self, register_bit: int, place: _Place) -> bool:
        usage = self._facts.usages[place.at]
        return bool(usage.writes & register_bit and not usage.guard)

    def _stored_before(self, value: _Value) -> Iterator[_Value]:
        """Yield the values that a load from the stack may find there."""
        load = self._load(value.place.at)
        assert load
        writes = (each for each in self._facts.semantics[value.place.at].effects if isinstance(each, Write))
        used = set(walk(each.value for each in writes if each.register == value.register))
        position = next((position for position, word in enumerate(load.results) if word in used), 0)
        wanted = _bytes(self._stack[value.place], position, load.access.size)

        def stores(place: _Place) -> Iterator[tuple[Store, Node, set[int]]]:
            for effect in self._facts.semantics[place.at].accesses if place in self._stack else ():
                for position, word in enumerate(effect.words) if isinstance(effect, Store) else ():
                    assert isinstance(effect, Store)
                    yield effect, word, _bytes(self._stack[place], position, effect.access.size)

        def overwrites(place: _Place) -> bool:
            return any(wanted and wanted <= part and is_constant(e.access.when, 1) for e, _, part in stores(place))

        for place in self._latest(value.place, overwrites):
            for _, word, part in stores(place):
                if part & wanted if part and wanted else self._may_overlap(place, value.place):
                    is_current = (
                        value.is_current and bool(part & wanted) and self._path(place) < self._path(value.place)
                    )
                    yield from self._read_by(place, registers_in([word]), is_current)

    def _may_overlap(self, one: _Place, other: _Place) -> bool:
        """Whether two accesses to the stack may share a byte."""
        ours, theirs = self._reach(one), self._reach(other)
        return not (ours and theirs) or any(a.start < b.stop and b.start < a.stop for a in ours for b in theirs)

    def _reach(self, place: _Place) -> list[range]:
        """Return the parts of the stack that an access stays in, or none if they are unknown."""
        access = self._facts.semantics[place.at].accesses[0].access
        if (address := self._stack[place]) is not None:
            return [range(address, address + access.size)]
        targets = self._origins.of(place.at, access.low) if self._origins else ()
        starts = [(start, each.variable.size) for each in targets for start in self._starts[each]]
        return [range(start, start + size) for start, size in starts if start] if all(s for s, _ in starts) else []

    @functools.cached_property
    def _starts(self) -> dict[VariableAddress, set[int | None]]:
        """Where each local variable starts in the calls of its function. None stands for an unknown place."""
        starts: dict[VariableAddress, set[int | None]] = defaultdict(set)
        for definition, variable in self._origins.sources.items() if self._origins else ():
            starts[variable].update(self._addresses.pointers[definition].values() or [None])
        return starts

    @functools.cached_property
    def _origins(self) -> Origins[VariableAddress] | None:
        """The variables that addresses come from. Only a debug build shows the local ones."""
        if not is_debug_build(self._kernel):
            return None
        addresses = VariableAddresses(self._kernel, self._facts, self._facts.semantics)
        return Origins(self._facts, addresses.leaves, addresses.sources)

    def _latest(self, place: _Place, ends: Callable[[_Place], bool]) -> list[_Place]:
        """Return the instructions on all paths back from one, up to and with the first on each path that `ends` it."""
        blocks = self._facts.graph.blocks
        passed = []

        def further_back(after: _Place) -> Iterable[_Place]:
            for index in reversed(range(blocks[after.node].start, after.at)):
                passed.append(_Place(after.node, index))
                if ends(passed[-1]):
                    return ()
            return (_Place(node, blocks[node].end) for node in self._facts.graph.predecessors[after.node])

        reachable([place], further_back)
        return passed


def _bytes(address: int | None, position: int, size: int) -> set[int]:
    """Return the addresses of the bytes of one word of an access, or none if they are unknown."""
    return set() if address is None else {address + 4 * position + byte for byte in range(min(size, 4))}
