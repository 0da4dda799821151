"""Find *select regions*: branches just after a shuffle that only choose among values.

In a reduction, the upper lanes take values from lanes that do not exist, and their results are dropped. The compiler
may turn the comparison of such a value into a select or into branches, and neither does harm. So these branches are
treated like a select: an undefined condition is not reported, but makes every register undefined that is written on
either side.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from warplens.analysis.cfg.flow import may_go_on, transfers
from warplens.analysis.facts import Facts
from warplens.ir.effects import Action, Branch, Control, Effect, Write
from warplens.isa import Trait
from warplens.program.operands import SCRATCH, Register

UNDEFINED_BRANCH = Register("R", 0).hidden(SCRATCH)
"""A hidden register that is all ones in the lanes for which a branch of the current region had an undefined condition.
"""
_RECONVERGING = (Action.CONVERGE, Action.LEAVE_BARRIER)
_LONGEST = 200


class SelectRegion(NamedTuple):
    """A select region, and the registers that are written in it. Control enters it only at `start`.

    A subroutine that a region calls has no `start`, since it keeps its caller's `UNDEFINED_BRANCH`.
    """

    start: int | None
    written: tuple[Register, ...]


def _is_harmless(effect: Effect, may_return: bool) -> bool:
    """Whether an effect may occur in a select region: a branch, a reconvergence or a write of a lane's own register."""
    if isinstance(effect, Control):
        return effect.action in _RECONVERGING or may_return and effect.action is Action.RETURN
    if isinstance(effect, Write):
        return effect.register.file == "B" or not effect.register.is_uniform
    return isinstance(effect, Branch)


def _targets(facts: Facts, index: int, of_calls: bool) -> list[int]:
    """Return the indices that an instruction calls, or else those that it branches to."""
    branches = (effect for effect in facts.semantics[index].effects if isinstance(effect, Branch))
    return [facts.code.index_at.get(each.target, -1) for each in branches if each.is_call == of_calls]


def _region(facts: Facts, start: int, is_subroutine: bool = False) -> range | None:
    """Return the instructions from a branch to where its paths rejoin, or from a subroutine's entry to its last return.

    Return None if they loop, are too many, or do anything but compute.
    """
    index = start
    end = start + 1
    while index < end:
        meaning = facts.semantics.get(index)
        if not meaning or index - start > _LONGEST or Trait.WARP_COLLECTIVE in facts.traits[index]:
            return None
        targets = _targets(facts, index, of_calls=False)
        if any(target <= index for target in targets) or is_subroutine and _targets(facts, index, of_calls=True):
            return None
        if not all(_is_harmless(effect, is_subroutine) for effect in meaning.effects):
            return None
        if is_subroutine:
            end = max([end, *(target + 1 for target in targets), index + 1 + may_go_on(meaning)])
        else:
            end = max([end, *targets])
        index += 1
    return range(start, end)


def _written(facts: Facts, indices: Iterable[int]) -> tuple[Register, ...]:
    return tuple(sorted({r for index in indices for r in facts.semantics[index].writes if r.file in ("R", "P")}))


def find(facts: Facts) -> dict[int, SelectRegion]:
    """Map each instruction of a select region to its region.

    That includes the slow path of a division or a square root.
    """
    found: dict[int, SelectRegion] = {}
    sources: dict[int, list[int]] = {}
    for index, meaning in facts.semantics.items():
        for change in transfers(meaning):
            if change.target is not None:
                sources.setdefault(facts.code.index_at.get(change.target, -1), []).append(index)
    for block in facts.flow.blocks:
        start = block.end - 1
        if not any(Trait.CROSSBAR in facts.traits[index] for index in block.indices):
            continue
        region = _region(facts, start)
        if not region or len(region) == 1:
            continue
        if not all(source in region for index in region[1:] for source in sources.get(index, ())):
            continue
        entries = {entry for index in region for entry in _targets(facts, index, of_calls=True)}
        subroutines = [each for entry in entries if (each := _region(facts, entry, is_subroutine=True))]
        if len(subroutines) == len(entries):
            found |= dict.fromkeys(region, SelectRegion(start, _written(facts, itertools.chain(region, *subroutines))))
            for subroutine in subroutines:
                found |= dict.fromkeys(subroutine, SelectRegion(None, _written(facts, subroutine)))
    return found
