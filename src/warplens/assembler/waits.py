"""Give scoreboards to the operations of variable latency, and waits to the instructions that depend on them."""

import itertools

from warplens.analysis.cfg.graph import Edge
from warplens.analysis.dataflow.liveness import BIT, bits
from warplens.analysis.scheduling import latencies
from warplens.analysis.scheduling.copies import copy_scoreboard
from warplens.analysis.scheduling.scoreboards import LateAccess
from warplens.assembler.plan import Plan
from warplens.errors import InputError
from warplens.ir.effects import Commit
from warplens.isa import Unit
from warplens.program.instruction import SCOREBOARDS

_DATA_REGISTERS = bits(register for register in BIT if register.file in ("R", "UR"))
_Pending = frozenset[LateAccess]


class Waits:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.usages = plan.facts.usages
        self._awaited: set[LateAccess] = set()
        commits = [index for index in range(len(plan.words)) if plan.has_effect(index, Commit)]
        counted = {wait.scoreboard for usage in self.usages for wait in usage.waits}
        counted |= {self._copy_board(index) for index in commits}
        # A `DEPBAR` counts what is on its scoreboard, so nothing else may be put there.
        free = [board for board in range(SCOREBOARDS) if board not in counted]
        if not free:
            raise InputError("every scoreboard is counted by a DEPBAR, so none is left to schedule with")
        self._boards = itertools.cycle(free)

    def settle(self) -> None:
        for index in self.plan.habits:
            self._give_boards(index)
        self.plan.facts.graph.forward(lambda root: frozenset(), self._through, _along, _join)
        for index in self.plan.bare:
            if LateAccess(index, False) not in self._awaited and not self.plan.has_effect(index, Commit):
                self.plan.change(index, read_scoreboard=None)
        while self._mend():
            pass

    def _copy_board(self, index: int) -> int:
        """The scoreboard of a group of copies is the one that the next `DEPBAR` names."""
        if index not in self.plan.bare:
            return copy_scoreboard(self.plan.facts.code.instructions[index])
        following = (*self.usages[index:], *self.usages[:index])
        return next((wait.scoreboard for usage in following for wait in usage.waits), 0)

    def _give_boards(self, index: int) -> None:
        plan = self.plan
        habit = plan.habits[index]
        usage = self.usages[index]
        pattern = plan.words[index].pattern
        if plan.has_effect(index, Commit):
            plan.change(
                index, **{"write_scoreboard" if habit.writes_late else "read_scoreboard": self._copy_board(index)}
            )
            return
        is_variable = latencies.is_variable(plan.facts.units[index], plan.code.arch)
        has_result = usage.writes or not plan.is_plain(index)
        writes_late = habit.writes_late and has_result or is_variable and usage.writes & latencies.UNPROTECTED
        if pattern and pattern.takes_write_scoreboard and writes_late:
            plan.change(index, write_scoreboard=next(self._boards))
        if pattern and pattern.takes_read_scoreboard and habit.reads_late and usage.reads & _DATA_REGISTERS:
            plan.change(index, read_scoreboard=next(self._boards))

    def _board(self, operation: LateAccess) -> int | None:
        control = self.plan.controls[operation.instruction]
        return (
            control.write_scoreboard if operation.writes or control.read_scoreboard is None else control.read_scoreboard
        )

    def _through(self, node: int, before: _Pending) -> _Pending:
        """Unlike the checks, this never counts on one operation finishing before another."""
        plan = self.plan
        pending = set(before)
        for index in plan.facts.graph.blocks[node].indices:
            if index >= len(plan.words):
                continue
            pattern = plan.words[index].pattern
            may_wait = pattern is None or pattern.takes_waits
            needed = [operation for operation in pending if may_wait and self._depends(index, operation)]
            self._awaited.update(needed)
            mask = plan.controls[index].wait_mask | sum({1 << (self._board(each) or 0) for each in needed})
            plan.change(index, wait_mask=mask)
            pending = {each for each in pending if not self._is_ended(each, mask)}
            if not plan.has_effect(index, Commit):
                started = (LateAccess(index, writes) for writes in (True, False))
                pending.update(each for each in started if self._board(each) is not None)
        return frozenset(pending)

    def _is_ended(self, operation: LateAccess, mask: int) -> bool:
        """What has written its results has read its sources too."""
        boards = (self._board(operation), self.plan.controls[operation.instruction].write_scoreboard)
        return any(board is not None and mask >> board & 1 for board in boards)

    def _depends(self, index: int, operation: LateAccess) -> bool:
        """Between two instructions that have their own control words, the checks decide."""
        earlier = self.usages[operation.instruction]
        later = self.usages[index]
        if index not in self.plan.bare and operation.instruction not in self.plan.bare:
            return False
        if self._is_fence(index):
            return True
        if operation.writes:  # With no result, what is waited for is the instruction's effect.
            return not earlier.writes or bool(earlier.writes & (later.reads | later.writes))
        return bool(earlier.reads & _DATA_REGISTERS & later.writes & ~earlier.writes)

    def _is_fence(self, index: int) -> bool:
        """What else than registers such an instruction depends on is not known, so it waits for everything."""
        if self.plan.facts.units[index] is Unit.CONTROL:
            return self.plan.leaves_function(index)
        return not self.plan.is_plain(index) and not self.plan.has_effect(index, Commit)

    def _mend(self) -> bool:
        """Add what the checks find missing. It says whether there was anything."""
        plan = self.plan
        before = list(plan.controls)
        for hazard in plan.analysed().scoreboards.hazards:
            earlier, writes, _ = hazard.operation
            if max(earlier, hazard.consumer) >= len(plan.words):
                continue
            if self._board(hazard.operation) is None:
                plan.change(earlier, **{"write_scoreboard" if writes else "read_scoreboard": next(self._boards)})
            board = self._board(hazard.operation) or 0
            plan.change(hazard.consumer, wait_mask=plan.controls[hazard.consumer].wait_mask | 1 << board)
        return plan.controls != before


def _along(edge: Edge, pending: _Pending) -> _Pending:
    return pending


def _join(old: _Pending, new: _Pending) -> _Pending | None:
    return None if new <= old else old | new
