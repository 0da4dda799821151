"""Give scoreboards to variable-latency operations, and waits to the instructions that depend on them."""

import itertools

from warplens.analysis.cfg.graph import Edge
from warplens.analysis.dataflow.liveness import BIT, bits
from warplens.analysis.scheduling import latencies
from warplens.analysis.scheduling.copies import copy_scoreboard
from warplens.analysis.scheduling.scoreboards import LateAccess
from warplens.assembler.schedule import DraftSchedule
from warplens.errors import InputError
from warplens.ir.effects import Commit
from warplens.isa import Unit
from warplens.program.instruction import SCOREBOARDS

_DATA_REGISTERS = bits(register for register in BIT if register.file in ("R", "UR"))
_Pending = frozenset[LateAccess]


class ScoreboardAssigner:
    """Assigns the scoreboards and wait masks of a schedule."""

    def __init__(self, schedule: DraftSchedule) -> None:
        self.schedule = schedule
        self.usages = schedule.facts.usages
        self._awaited: set[LateAccess] = set()
        commits = [index for index in range(len(schedule.words)) if schedule.has_effect(index, Commit)]
        counted = {wait.scoreboard for usage in self.usages for wait in usage.waits}
        counted |= {self._copy_scoreboard(index) for index in commits}
        # A `DEPBAR` counts what is on its scoreboard, so nothing else may be put there.
        free = [board for board in range(SCOREBOARDS) if board not in counted]
        if not free:
            raise InputError("every scoreboard is counted by a DEPBAR, so none is left to schedule with")
        self._free_scoreboards = itertools.cycle(free)

    def assign(self) -> None:
        """Assign scoreboards, add the waits for them, and drop the read scoreboards that nothing waits for."""
        for index in self.schedule.statistics:
            self._give_scoreboards(index)
        self.schedule.facts.graph.forward(lambda root: frozenset(), self._transfer, _along, _join)
        for index in self.schedule.unscheduled:
            if LateAccess(index, False) not in self._awaited and not self.schedule.has_effect(index, Commit):
                self.schedule.change(index, read_scoreboard=None)
        while self._add_missing_waits():
            pass

    def _copy_scoreboard(self, index: int) -> int:
        """Return the scoreboard of a group of copies.

        For a new instruction, it is the one that the next `DEPBAR` names.
        """
        if index not in self.schedule.unscheduled:
            return copy_scoreboard(self.schedule.facts.code.instructions[index])
        following = (*self.usages[index:], *self.usages[:index])
        return next((wait.scoreboard for usage in following for wait in usage.waits), 0)

    def _give_scoreboards(self, index: int) -> None:
        """Give an unscheduled instruction the write and read scoreboards that it needs."""
        schedule = self.schedule
        statistics = schedule.statistics[index]
        usage = self.usages[index]
        pattern = schedule.words[index].pattern
        if schedule.has_effect(index, Commit):
            schedule.change(
                index,
                **{"write_scoreboard" if statistics.writes_late else "read_scoreboard": self._copy_scoreboard(index)},
            )
            return
        is_variable = latencies.is_variable(schedule.facts.units[index], schedule.code.arch)
        has_result = usage.writes or not schedule.is_plain(index)
        writes_late = statistics.writes_late and has_result or is_variable and usage.writes & latencies.UNPROTECTED
        if pattern and pattern.takes_write_scoreboard and writes_late:
            schedule.change(index, write_scoreboard=next(self._free_scoreboards))
        if pattern and pattern.takes_read_scoreboard and statistics.reads_late and usage.reads & _DATA_REGISTERS:
            schedule.change(index, read_scoreboard=next(self._free_scoreboards))

    def _scoreboard_of(self, operation: LateAccess) -> int | None:
        """Return the scoreboard that counts an access, if one does."""
        control = self.schedule.controls[operation.instruction]
        return (
            control.write_scoreboard if operation.writes or control.read_scoreboard is None else control.read_scoreboard
        )

    def _transfer(self, node: int, before: _Pending) -> _Pending:
        """Carry the accesses in flight through a node, and add the waits that its instructions need.

        Unlike the checks, this never relies on one operation finishing before another.
        """
        schedule = self.schedule
        pending = set(before)
        for index in schedule.facts.graph.blocks[node].indices:
            if index >= len(schedule.words):
                continue
            pattern = schedule.words[index].pattern
            may_wait = pattern is None or pattern.takes_waits
            needed = [operation for operation in pending if may_wait and self._depends(index, operation)]
            self._awaited.update(needed)
            mask = schedule.controls[index].wait_mask | sum({1 << (self._scoreboard_of(each) or 0) for each in needed})
            schedule.change(index, wait_mask=mask)
            pending = {each for each in pending if not self._is_ended(each, mask)}
            if not schedule.has_effect(index, Commit):
                started = (LateAccess(index, writes) for writes in (True, False))
                pending.update(each for each in started if self._scoreboard_of(each) is not None)
        return frozenset(pending)

    def _is_ended(self, operation: LateAccess, mask: int) -> bool:
        """Whether a wait mask ends an access. An operation that has written its results has also read its sources."""
        boards = (self._scoreboard_of(operation), self.schedule.controls[operation.instruction].write_scoreboard)
        return any(board is not None and mask >> board & 1 for board in boards)

    def _depends(self, index: int, operation: LateAccess) -> bool:
        """Whether an instruction must wait for an access.

        If both have control words of their own, the checks decide.
        """
        earlier = self.usages[operation.instruction]
        later = self.usages[index]
        if index not in self.schedule.unscheduled and operation.instruction not in self.schedule.unscheduled:
            return False
        if self._is_fence(index):
            return True
        if operation.writes:  # If the operation has no result, the wait is for its side effect.
            return not earlier.writes or bool(earlier.writes & (later.reads | later.writes))
        return bool(earlier.reads & _DATA_REGISTERS & later.writes & ~earlier.writes)

    def _is_fence(self, index: int) -> bool:
        """Whether an instruction must wait for everything, because its dependencies beyond registers are unknown."""
        if self.schedule.facts.units[index] is Unit.CONTROL:
            return self.schedule.leaves_function(index)
        return not self.schedule.is_plain(index) and not self.schedule.has_effect(index, Commit)

    def _add_missing_waits(self) -> bool:
        """Add the waits that the static check finds missing. Return whether anything changed."""
        schedule = self.schedule
        before = list(schedule.controls)
        for hazard in schedule.analysed().scoreboards.hazards:
            earlier, writes, _ = hazard.operation
            if max(earlier, hazard.consumer) >= len(schedule.words):
                continue
            if self._scoreboard_of(hazard.operation) is None:
                schedule.change(
                    earlier, **{"write_scoreboard" if writes else "read_scoreboard": next(self._free_scoreboards)}
                )
            board = self._scoreboard_of(hazard.operation) or 0
            schedule.change(hazard.consumer, wait_mask=schedule.controls[hazard.consumer].wait_mask | 1 << board)
        return schedule.controls != before


def _along(edge: Edge, pending: _Pending) -> _Pending:
    return pending


def _join(old: _Pending, new: _Pending) -> _Pending | None:
    return None if new <= old else old | new
