"""Find the fences that the compiler has given to one elected lane, with an atomic that it has merged for the warp.

In the source, every lane fences and then signals. So such a fence counts for all the lanes that reach the election.
"""

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.ir.effects import Accessing, Atomic, Branch, Fence
from warplens.isa import Unit


def elected_fences(facts: Facts) -> dict[int, Fence]:
    """Return each such fence, by the index of the branch with which the other lanes skip it."""
    found = {}
    for block in facts.flow.blocks[1:]:
        branch = block.start - 1
        if not any(isinstance(each, Branch) for each in transfers(facts.flow.meanings[branch])):
            continue
        effects = (e for i in range(block.start, block.end) if i in facts.semantics for e in facts.semantics[i].effects)
        match [effect for effect in effects if isinstance(effect, Fence | Accessing)]:
            case [Fence() as fence, Atomic(), *_] if _follows_election(facts, branch):
                found[branch] = fence
    return found


def _follows_election(facts: Facts, branch: int) -> bool:
    """Whether a branch's condition comes from the mask of the active lanes, and from nothing in memory."""

    def producers(index: int) -> list[int]:
        return [each for some in facts.producers.of.get(index, {}).values() for each in some if each in facts.semantics]

    steps = reachable([branch], producers)
    reads_mask = any(facts.units[index] is Unit.VOTE and not facts.usages[index].reads for index in steps)
    return reads_mask and not any(facts.semantics[index].accesses for index in steps)
