"""Excuse a weak load whose value a compare-and-swap expects, unless that swap is on other bytes.

Such a load is checked as a strong one, and each lane keeps its address in hidden registers. If the swap then misses
those bytes, nothing has verified the value, so the load is checked again as the weak one that it is. If the load is
in a function, and no swap expects the value of this call, it is checked as a weak one at once.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic import accesses
from warplens.checks.dynamic.load_sources import CallPath, LoadSources
from warplens.checks.dynamic.modes import WEAK_LOAD, AccessMode
from warplens.checks.dynamic.places import ranked_place
from warplens.checks.dynamic.shadows import raw
from warplens.ir.effects import (
    BY_MEMBER_MASK,
    Access,
    Action,
    Atomic,
    Call,
    Control,
    Effect,
    Load,
    Semantics,
    Space,
    Write,
)
from warplens.ir.nodes import register_leaf
from warplens.ir.types import BOOL, U32
from warplens.ir.values import FALSE, TRUE, Value, number, select
from warplens.launch.instruments import call
from warplens.native.decorators import native
from warplens.program.module import Code
from warplens.program.operands import Register
from warplens.runtime.state import Warp

_NUMBER_SHIFT = 24
_SEVERAL = 255
"""Stands for the number of a load once several have come for one swap, which may have chosen any of them."""
_MOST_SLOTS = 8
_WINDOW_MASK = (1 << accesses.RANK_SHIFT) - 1
_RANKED_WINDOW_MASK = (1 << _NUMBER_SHIFT) - 1
_ORDERING = {*BY_MEMBER_MASK, Action.BLOCK_BARRIER, Action.CLUSTER_ARRIVAL, Action.RUNTIME_CALL}


class _Slot(NamedTuple):
    """The latest load for a swap. `tag` has the load's number above its window, and is zero if there is none."""

    offset: Register
    tag: Register


class _OpenCalls:
    """Tells by which path a lane has reached an instruction. A call's bit in `register` is set until it returns."""

    def __init__(self, sources: LoadSources, paths: Iterable[CallPath], register: Register) -> None:
        self.register = register
        self._bits: dict[int, int] = {}
        self._masks: dict[CallPath, int | None] = {}
        common = functools.cache(lambda index: set.intersection(*map(set, sources.paths(index))))
        for path in sorted(paths):
            telling = set(path) - common(path[-1])
            fits = len(telling | self._bits.keys()) <= U32.bits
            bits = (self._bits.setdefault(each, 1 << len(self._bits)) for each in sorted(telling))
            self._masks[path] = sum(bits) if fits else None

    def is_on(self, path: CallPath) -> Value:
        """Return which lanes came by a path. If there were too few bits for it, the answer is none."""
        mask = self._masks[path]
        return FALSE if mask is None else _value(self.register) & mask == mask

    def is_off(self, paths: Iterable[CallPath]) -> Value:
        """Return which lanes certainly came by none of some paths."""
        others = (FALSE if self._masks[path] is None else ~self.is_on(path) for path in paths)
        return functools.reduce(Value.__and__, others, TRUE)

    def effects(self, index: int) -> Iterator[Write]:
        opened, closed = self._bits.get(index, 0), self._bits.get(index - 1, 0) if index else U32.mask
        if self._bits and opened | closed:
            yield Write(self.register, (_value(self.register) & (closed ^ U32.mask) | opened).node, TRUE.node)


class ExpectedValues:
    """Pairs a kernel's compare-and-swaps with the loads that supply their expected values.

    Each path to a swap has one slot for loads of whole words and one for narrower loads, since the compiler builds a
    narrow swap from a load and a swap of the whole word. The slots take their `registers` from the end of `spare`.
    """

    def __init__(self, facts: Facts, sources: LoadSources, spare: Sequence[Register], has_fences: bool) -> None:
        self._facts = facts
        self._has_fences = has_fences
        effects = [(index, effect) for index, meaning in facts.semantics.items() for effect in meaning.accesses]
        self._accesses = {index: effect.access for index, effect in effects if isinstance(effect, Load)}
        swaps: dict[CallPath, dict[CallPath, bool]] = {}
        for index, effect in effects:
            if isinstance(effect, Atomic) and len(effect.operands) == 2:
                swaps |= sources.of(index, effect.operands[:1])
        self.loads = {load[-1] for loads in swaps.values() for load in loads}
        """The loads that count as strong."""
        weak = {load for loads in swaps.values() for load in loads if self._is_weak(load[-1])}
        self._numbers = dict(zip(sorted(weak), range(1, _SEVERAL), strict=False))
        self._written: dict[int, dict[tuple[CallPath, _Slot], int]] = defaultdict(dict)
        """For each load, the number that each path to it leaves in each of its slots."""
        self._verified: dict[int, list[tuple[CallPath, _Slot, CallPath]]] = defaultdict(list)
        """For each swap, each path to it with a slot and a load whose address it compares with its own."""
        expected = defaultdict(list)
        for load in sorted(weak):
            expected[load[-1]].append(load)
        self._partly_expected = {index: each for index, each in expected.items() if set(each) != sources.paths(index)}
        """For each weak load that only some calls make for a swap, the paths of those calls."""
        self._calls: _OpenCalls | None = None
        if self._numbers and len(spare) > 2:
            self._assign_slots(swaps, spare[1:])
            paths = {path for path, loads in swaps.items() if loads}.union(*swaps.values())
            self._calls = _OpenCalls(sources, paths, spare[0])
        self._slots = sorted({slot for written in self._written.values() for _, slot in written})
        verified = {load[-1] for triples in self._verified.values() for _, _, load in triples}
        self.checked = verified - self._partly_expected.keys()
        """The loads that are checked as weak ones only if their swap is on other bytes."""
        self.registers = {*itertools.chain(*self._slots), *spare[: bool(self._calls)]}

    def _assign_slots(self, swaps: dict[CallPath, dict[CallPath, bool]], spare: Sequence[Register]) -> None:
        pairs = zip(spare[::-2], spare[-2::-2], strict=False)
        most = min(_MOST_SLOTS, max(len(spare) // 4, 2))  # Leave some registers for `Cancellations`.
        supply = itertools.cycle(itertools.islice(itertools.starmap(_Slot, pairs), most))
        for swap, loads in swaps.items():
            slots: dict[bool, _Slot] = defaultdict(supply.__next__)
            for load, is_current in sorted(loads.items()):
                slot = slots[self._accesses[load[-1]].size < 4]
                load_number = self._numbers.get(load, 0) if is_current else 0
                self._written[load[-1]][load, slot] = load_number
                self._verified[swap[-1]] += [(swap, slot, load)] if load_number else []

    def _is_weak(self, load: int) -> bool:
        access = self._accesses[load]
        return not (access.volatile or access.synchronizes or access.space in (Space.LOCAL, Space.CONSTANT))

    def effects(self, index: int, meaning: Semantics, code: Code) -> Iterator[Effect]:
        """Yield the effects that go before an instruction's own. `code` is the code that runs."""
        if not self._calls:
            return
        values: dict[Register, Value] = {}

        def assign(register: Register, when: Value, value: Value) -> None:
            values[register] = select(when, value, values.get(register, _value(register)))

        if paths := self._partly_expected.get(index):
            when = Value(self._accesses[index].when, BOOL) & self._calls.is_off(paths)
            yield self._as_weak(index, *ranked_place(self._accesses[index], code.arch), when, code)
        for (path, slot), load_number in self._written.get(index, {}).items():
            when = Value(self._accesses[index].when, BOOL) & self._calls.is_on(path)
            offset, window = ranked_place(self._accesses[index], code.arch)
            has_rival = _value(slot.tag) >> _NUMBER_SHIFT != 0 if load_number else FALSE
            kept = select(has_rival, number(U32, _SEVERAL), load_number)
            assign(slot.offset, when, offset)
            assign(slot.tag, when, window & _RANKED_WINDOW_MASK | kept << _NUMBER_SHIFT)
        for path, slot, load in self._verified.get(index, ()):
            swap = meaning.accesses[0].access
            when = Value(swap.when, BOOL) & self._calls.is_on(path)
            yield self._check(slot, load, swap, when, code)
            assign(slot.tag, when, number(U32, 0))
        # The slots are also emptied at the kernel's start, and in the driver's functions, whose index is negative.
        if index <= 0 or self._may_order(index, meaning):
            values |= {slot.tag: number(U32, 0) for slot in self._slots}
        yield from (Write(register, value.node, TRUE.node) for register, value in values.items())
        yield from self._calls.effects(index)

    def _check(self, slot: _Slot, load: CallPath, swap: Access, when: Value, code: Code) -> Call:
        """Return the call that checks a load again, in the lanes in which it is in its slot and the swap misses it."""
        access = self._accesses[load[-1]]
        offset, window = ranked_place(swap, code.arch)
        tag = _value(slot.tag)
        distance = (_value(slot.offset) ^ offset) & -max(access.size, swap.size) | (tag ^ window) & _WINDOW_MASK
        when &= (tag >> _NUMBER_SHIFT == self._numbers[load]) & (distance != 0)
        return self._as_weak(load[-1], _value(slot.offset), tag & _RANKED_WINDOW_MASK, when, code)

    def _as_weak(self, load: int, offset: Value, window: Value, when: Value, code: Code) -> Call:
        """Return the call that checks a load from some place as a weak one."""
        access = self._accesses[load]
        pc = code.index_at[self._facts.code.instructions[load].address]
        mode = WEAK_LOAD | AccessMode.READ_ONLY.value * access.read_only
        operands = [offset.node, window.node]
        return call(on_unverified_load, pc, access.size, mode, access.space.value, when=when, operands=operands)

    def _may_order(self, index: int, meaning: Semantics) -> bool:
        """Whether an instruction may order a load before another thread's write, so that a later check is too late."""
        if self._facts.code.instructions[index].members:  # The votes that the compiler adds have no member mask.
            return True
        for effect in meaning.effects:
            if isinstance(effect, Call) and (effect.moves or effect.accumulates or effect.in_place):
                return True
            if isinstance(effect, Control) and effect.action in _ORDERING:
                return True
        writes = [effect for effect in meaning.accesses if not isinstance(effect, Load)]
        flags = (e for e in writes if isinstance(e, Atomic) or e.access.volatile or e.access.space is Space.SHARED)
        return any(effect.access.synchronizes for effect in writes) or self._has_fences and any(flags)


def _value(register: Register) -> Value:
    return raw(register_leaf(register))


@native
def on_unverified_load(warp: Warp, pc: int, lanes: int, load_pc: int, size: int, mode: int, space: int) -> None:
    accesses.on_access(warp, load_pc, lanes, size, mode, space)
