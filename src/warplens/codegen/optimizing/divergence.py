"""Estimate which registers lanes may have written while they were apart, at each point where they come together.

Such a register is not expected to keep a stride pattern. The generated code checks the patterns that are expected, so
a wrong estimate costs only time.
"""

from collections.abc import Sequence

from warplens.analysis.cfg.flow import Flow, is_call, transfers
from warplens.analysis.dataflow.liveness import bits
from warplens.ir.effects import Action, Branch, Control, Semantics
from warplens.program.operands import Register


class DivergentWrites:
    """Lanes are taken to be apart from the first instruction that can split them to their reconvergence point.

    A compiler marks reconvergence points for many branches that turn out to be uniform, so only those count that
    `note` has seen to be otherwise.
    """

    def __init__(self, flow: Flow) -> None:
        self._meanings = flow.meanings
        index_at = self._index_at = flow.code.index_at
        changes = [(pc, change) for pc, meaning in enumerate(flow.meanings) for change in transfers(meaning)]
        called = [
            index_at[c.target] for _, c in changes if isinstance(c, Branch) and c.is_call and c.target in index_at
        ]
        in_functions = self._written(min(called, default=0), len(flow.meanings))
        self._lost = {pc + 1: in_functions for pc, change in changes if is_call(change)}
        self._together: list[tuple[range, int]] = []
        """The instructions before a reconvergence point in which no split has been seen, and that point."""
        begun: dict[Register, int] = {}
        for pc, meaning in enumerate(flow.meanings):
            for change in (change for change in transfers(meaning) if isinstance(change, Control)):
                if change.action is Action.CONVERGE:
                    self._together.append((range(begun.get(Register("B", change.scalars[0].detail), 0), pc), pc + 1))
                elif change.action is Action.PUSH and change.target in index_at:
                    self._together.append((range(pc, index_at[change.target]), index_at[change.target]))
            if isinstance(meaning, Semantics) and not transfers(meaning):
                begun |= {register: pc for register in meaning.writes if register.file == "B"}

    def at(self, pc: int) -> int:
        """Return the bit set of the registers that lanes which meet at `pc` may have written while apart."""
        return self._lost.get(pc, 0)

    def note(self, pc: int, changes: Sequence[Branch | Control]) -> list[int]:
        """Take note of an instruction's changes of control. Return the points at which `at` may have grown.

        Lanes that split at the end of a loop run its whole body apart.
        """
        if not any(map(_may_split, changes)):
            return []
        jumps = (change for change in changes if isinstance(change, Branch) and not change.is_call)
        first = min([pc, *(self._index_at.get(jump.target, pc) for jump in jumps)])
        grown = []
        for number, (span, target) in enumerate(self._together):
            if pc in span:
                self._lost[target] = self.at(target) | self._written(max(first, span.start), span.stop)
                self._together[number] = range(span.start, pc), target
                grown.append(target)
        return grown

    def _written(self, start: int, end: int) -> int:
        return bits(
            r for meaning in self._meanings[start:end] if isinstance(meaning, Semantics) for r in meaning.writes
        )


def _may_split(change: Branch | Control) -> bool:
    if is_call(change):
        return True
    if isinstance(change, Branch):
        return not change.when.uniform
    if change.action in (Action.PUSH, Action.EXIT):
        return False
    return not change.when.uniform or change.per_lane is not None and not change.per_lane.uniform
