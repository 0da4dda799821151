"""Excuse a weak load whose value a compare-and-swap expects, unless that swap is on other bytes.

Such a load is checked as a strong one, and each lane keeps its address in hidden registers. If the swap then misses
those bytes, nothing has verified the value, so the load is checked again as the weak one that it is.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic import accesses
from warplens.checks.dynamic.modes import WEAK_LOAD, AccessMode
from warplens.checks.dynamic.places import ranked_place
from warplens.checks.dynamic.shadows import raw
from warplens.checks.dynamic.value_flow import ValueFlow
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
from warplens.ir.values import TRUE, Value, number, select
from warplens.isa import Trait
from warplens.launch.instruments import call
from warplens.native.decorators import native
from warplens.program.module import Code
from warplens.program.operands import Register
from warplens.runtime.state import Warp

_NUMBER_SHIFT = 24
_MOST_LOADS = 255
_MOST_SLOTS = 8
_WINDOW_MASK = (1 << accesses.RANK_SHIFT) - 1
_RANKED_WINDOW_MASK = (1 << _NUMBER_SHIFT) - 1
_ORDERING = {*BY_MEMBER_MASK, Action.BLOCK_BARRIER, Action.CLUSTER_ARRIVAL, Action.RUNTIME_CALL}


class _Slot(NamedTuple):
    """The latest load for a swap. `tag` has the load's number above its window, and is zero if there is none."""

    offset: Register
    tag: Register


class ExpectedValues:
    """Pairs a kernel's compare-and-swaps with the loads that supply their expected values.

    A swap has one slot for loads of whole words and one for narrower loads, since the compiler builds a narrow swap
    from a load and a swap of the whole word. The slots take their `registers` from the end of `spare`.
    """

    def __init__(self, facts: Facts, value_flow: ValueFlow, spare: Sequence[Register], has_fences: bool) -> None:
        self._facts = facts
        self._has_fences = has_fences
        effects = [(index, effect) for index, meaning in facts.semantics.items() for effect in meaning.accesses]
        swaps = {i: e.operands[:1] for i, e in effects if isinstance(e, Atomic) and len(e.operands) == 2}
        self._accesses = {index: effect.access for index, effect in effects if isinstance(effect, Load)}
        self.loads = value_flow.sources(swaps.items()) & self._accesses.keys()
        """The loads that count as strong."""
        self._numbers = {index: n for n, index in enumerate(sorted(filter(self._is_weak, self.loads))[:_MOST_LOADS], 1)}
        self._written: dict[int, dict[_Slot, int]] = defaultdict(dict)
        """For each load, the number that it leaves in each of its slots."""
        self._verified: dict[int, list[tuple[_Slot, int]]] = defaultdict(list)
        """For each swap, the loads whose addresses it compares with its own."""
        pairs = zip(spare[::-2], spare[-2::-2], strict=False)
        most = min(_MOST_SLOTS, max(len(spare) // 4, 2))  # Leave some registers for `Cancellations`.
        supply = itertools.cycle(itertools.islice(itertools.starmap(_Slot, pairs), most))
        for swap, expected in swaps.items() if self._numbers and len(spare) > 1 else ():
            slots: dict[bool, _Slot] = defaultdict(supply.__next__)
            in_round = value_flow.sources([(swap, expected)], self._is_in_one_round) & self._numbers.keys()
            for load in sorted(value_flow.sources([(swap, expected)]) & self.loads):
                slot = slots[self._accesses[load].size < 4]
                self._written[load][slot] = self._numbers[load] if load in in_round else 0
                self._verified[swap] += [(slot, load)] if load in in_round else []
        self._slots = sorted({slot for written in self._written.values() for slot in written})
        self.checked = {load for pairs in self._verified.values() for _, load in pairs}
        """The loads that may be checked again."""
        self.registers = {register for slot in self._slots for register in slot}

    def _is_weak(self, load: int) -> bool:
        access = self._accesses[load]
        return not (access.volatile or access.synchronizes or access.space in (Space.LOCAL, Space.CONSTANT))

    def _is_in_one_round(self, producer: int, reader: int) -> bool:
        """Whether a value stays in its lane and in one round of a loop. If not, its load may be for another swap."""
        code = self._facts.code
        starts = sorted(code.functions)
        one, other = (bisect.bisect(starts, code.instructions[index].address) for index in (producer, reader))
        is_own = Trait.WARP_COLLECTIVE not in self._facts.traits[reader]
        return is_own and (producer < reader or one != other)

    def effects(self, index: int, meaning: Semantics, code: Code) -> Iterator[Effect]:
        """Yield the effects that go before an instruction's own. `code` is the code that runs."""
        tags: dict[_Slot, Value] = {}
        for slot, load_number in self._written.get(index, {}).items():
            when = Value(self._accesses[index].when, BOOL)
            offset, window = ranked_place(self._accesses[index], code.arch)
            yield Write(slot.offset, select(when, offset, _value(slot.offset)).node, TRUE.node)
            tag = window & _RANKED_WINDOW_MASK | load_number << _NUMBER_SHIFT
            tags[slot] = select(when, tag, _value(slot.tag))
        for slot, load in self._verified.get(index, ()):
            swap = meaning.accesses[0].access
            yield self._check(slot, load, swap, code)
            tags[slot] = select(Value(swap.when, BOOL), number(U32, 0), _value(slot.tag))
        # The slots are also emptied at the kernel's start, and in the driver's functions, whose index is negative.
        if self._slots and (index <= 0 or self._may_order(index, meaning)):
            tags = dict.fromkeys(self._slots, number(U32, 0))
        yield from (Write(slot.tag, tag.node, TRUE.node) for slot, tag in tags.items())

    def _check(self, slot: _Slot, load: int, swap: Access, code: Code) -> Call:
        """Return the call that checks a load again, in the lanes in which it is in its slot and the swap misses it."""
        access = self._accesses[load]
        pc = code.index_at[self._facts.code.instructions[load].address]
        offset, window = ranked_place(swap, code.arch)
        tag = _value(slot.tag)
        distance = (_value(slot.offset) ^ offset) & -max(access.size, swap.size) | (tag ^ window) & _WINDOW_MASK
        when = Value(swap.when, BOOL) & (tag >> _NUMBER_SHIFT == self._numbers[load]) & (distance != 0)
        mode = WEAK_LOAD | AccessMode.READ_ONLY.value * access.read_only
        operands = [_value(slot.offset).node, (tag & _RANKED_WINDOW_MASK).node]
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
