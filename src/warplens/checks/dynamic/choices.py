"""Branches that only choose among values, just after a shuffle.

In a reduction, the upper lanes take values from lanes that do not exist, and their results are dropped. The compiler
may turn the comparison of such a value into a select or into branches, and neither does harm. So these branches are
treated as a select is: if one is undefined, so is every register that is written on either side.
"""

from typing import NamedTuple

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.ir.effects import Action, Branch, Control, Effect, Write
from warplens.isa import Trait
from warplens.program.operands import Register

DOUBT = Register("R", 0).hidden(3)
"""All ones in the lanes for which a branch of the current choice was undefined."""
_RECONVERGING = (Action.CONVERGE, Action.LEAVE_BARRIER)
_LONGEST = 200


class Choice(NamedTuple):
    """Control enters only through the branch at `start`."""

    start: int
    written: tuple[Register, ...]


def _is_harmless(effect: Effect) -> bool:
    if isinstance(effect, Branch):
        return not effect.is_call
    if isinstance(effect, Control):
        return effect.action in _RECONVERGING
    return isinstance(effect, Write) and (effect.register.file == "B" or not effect.register.is_uniform)


def _region(facts: Facts, start: int) -> range | None:
    """From a branch to where all its paths have met, if they only compute."""
    index = start
    end = start + 1
    while index < end:
        meaning = facts.semantics.get(index)
        if not meaning or index - start > _LONGEST or Trait.WARP_COLLECTIVE in facts.traits[index]:
            return None
        if not all(_is_harmless(effect) for effect in meaning.effects):
            return None
        targets = [facts.code.index_at.get(e.target, -1) for e in meaning.effects if isinstance(e, Branch)]
        if any(target <= index for target in targets):
            return None
        end = max([end, *targets])
        index += 1
    return range(start, end)


def find(facts: Facts) -> dict[int, Choice]:
    """For each instruction that is part of one."""
    found: dict[int, Choice] = {}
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
        if all(source in region for index in region[1:] for source in sources.get(index, ())):
            written = {register for index in region for register in facts.semantics[index].writes}
            found |= dict.fromkeys(region, Choice(start, tuple(sorted(r for r in written if not r.is_uniform))))
    return found
