"""Merge the checks of loads that differ only by constant displacements, so that one call checks a whole *load group*.

The group's first load, its *leader*, tries to check them all, and sets a hidden predicate if it could. Otherwise each
load is checked by itself. Nothing between the loads may change what the checker knows, so checking early is exact.
"""

from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic import accesses
from warplens.checks.dynamic.slices import registers_in
from warplens.ir import ops, warp
from warplens.ir.effects import Access, CheckAccess, Effect, Load, Semantics, Space, Write
from warplens.ir.nodes import Node, leaf, register_leaf
from warplens.ir.types import BOOL, U32, signed
from warplens.ir.values import FALSE, TRUE, Value
from warplens.isa import Trait
from warplens.program.operands import Register

_FLAGS = [Register("UP", number).hidden(3) for number in range(7)]
_MOST_MEMBERS = 32


class Member(NamedTuple):
    """A load of a group: its instruction's index, and how far its addresses are from the leader's."""

    instruction: int
    displacement: int


@dataclass
class LoadGroup:
    """Some loads in order, and the hidden predicate that is true from the leader to the last if all are checked."""

    flag: Register
    members: list[Member] = field(default_factory=list)


class _Open(NamedTuple):
    """A group that may get more loads, with its leader's displacement and the registers that must not change."""

    group: LoadGroup
    displacement: int
    registers: set[Register]


def _terms(total: Node) -> list[Node]:
    return [term for arg in total.args for term in _terms(arg)] if total.op is ops.ADD else [total]


def _base_and_displacement(access: Access) -> tuple[Hashable, int]:
    """Split an address into a constant and the rest. The high word of a sum has the constant's sign and carry."""
    low, high = access.low, _terms(access.high)
    if low.op is ops.CONSTANT and access.space is Space.SHARED:
        return None, signed(U32.bits, low.detail)
    if low.op is ops.ADD and low.args[1].op is ops.CONSTANT:
        displacement = signed(U32.bits, low.args[1].detail)
        if access.space is Space.SHARED:
            return low.args[0], displacement
        carries = [
            t for t in high if t.op is ops.ZEXT and t.args[0].op is ops.ULT and t.args[0].args == (low, low.args[1])
        ]
        signs = [term for term in high if term.op is ops.CONSTANT and term.detail == U32.mask]
        if len(carries) == 1 and len(signs) == (displacement < 0):
            return (low.args[0], *(term for term in high if term not in carries + signs)), displacement
    return low if access.space is Space.SHARED else (low, *high), 0


def _plain_load(meaning: Semantics) -> Access | None:
    """Return the access of an instruction that does nothing but make a weak load into registers."""
    loads = [effect for effect in meaning.effects if not isinstance(effect, Write)]
    if len(loads) != 1 or not isinstance(loads[0], Load):
        return None
    access = loads[0].access
    return None if access.volatile or access.synchronizes or access.partial else access


def find_groups(facts: Facts, excluded: Container[int]) -> Iterator[LoadGroup]:
    """Yield a kernel's groups of two or more loads. A load in `excluded` is not weak, or needs more than its check."""
    groups = []
    for block in facts.flow.blocks:
        current: dict[Hashable, _Open] = {}
        for index in block.indices:
            meaning = facts.semantics.get(index)
            access = _plain_load(meaning) if meaning and index not in excluded else None
            is_alone = not (facts.traits[index] & Trait.WARP_COLLECTIVE or facts.code.instructions[index].members)
            computes = meaning and meaning.effects and all(isinstance(effect, Write) for effect in meaning.effects)
            if not (meaning and is_alone and (access or computes)) or access and access.space is Space.GENERIC:
                current.clear()
                continue
            if access and access.space in (Space.SHARED, Space.GLOBAL):
                base, displacement = _base_and_displacement(access)
                key = base, access.space, access.size, access.when, access.read_only, displacement % access.size
                free = [flag for flag in _FLAGS if all(each.group.flag != flag for each in current.values())]
                if key not in current and free:
                    registers = set(registers_in([access.low, access.high, access.when]))
                    current[key] = _Open(LoadGroup(free[0]), displacement, registers)
                    groups.append(current[key].group)
                if key in current:
                    current[key].group.members.append(Member(index, displacement - current[key].displacement))
            current = {
                key: each
                for key, each in current.items()
                if each.registers.isdisjoint(meaning.writes) and len(each.group.members) < _MOST_MEMBERS
            }
    return (group for group in groups if len(group.members) > 1)


def merged(group: LoadGroup, index: int, meaning: Semantics) -> Semantics:
    """Rewrite the instrumented semantics of one of a group's loads."""
    effects: list[Effect] = []
    is_checked = Value(register_leaf(group.flag), BOOL)
    for effect in meaning.effects:
        if not isinstance(effect, CheckAccess):
            effects.append(effect)
            continue
        when = Value(effect.when, BOOL)
        if index == group.members[0].instruction:
            is_left = leaf(ops.LOADED, U32, "load group", uniform=False)
            effects.append(replace(effect, routine=accesses.on_reads, shortcut=accesses.try_reads, results=(is_left,)))
            is_checked = warp.ballot(Value(is_left, U32) != 0) == 0
            effects.append(Write(group.flag, is_checked.node, TRUE.node))
        effects.append(replace(effect, when=(when & ~is_checked).node))
        if index == group.members[-1].instruction:
            effects.append(Write(group.flag, FALSE.node, TRUE.node))
    return replace(meaning, effects=tuple(effects))
