"""Act when a launch goes on and no block ends: start more blocks, or else report a deadlock.

The main thread looks at its own workers, which costs the helpers nothing. Only once those spin does it look at the
helpers' workers too, and it keeps each one that spins. A deadlock is certain when it has all of them, and they spin.
"""

from collections import defaultdict

from warplens.launch import admission, faults
from warplens.launch.executable import Translation
from warplens.launch.launch import Launch
from warplens.launch.spinning import SpinDetector
from warplens.launch.team import Team
from warplens.launch.worker import Worker
from warplens.runtime import scheduler

_INTERVALS_AFTER_PROGRESS = 8  # Once a block has ended, a kernel whose blocks can't wait is left alone for so long.


class StallMonitor:
    """Watches the progress of one run. `spinning` has the workers that were seen to spin since a block last ended."""

    def __init__(self, launch: Launch, translation: Translation, team: Team) -> None:
        self._launch = launch
        self._team = team
        self._detector = SpinDetector(launch, translation)
        self._detectors_of_lent = defaultdict[Worker, SpinDetector](lambda: SpinDetector(launch, translation))
        self.until_due = scheduler.FIRST_POLL_INSTRUCTIONS
        """The instructions that the main thread may run before the next inspection."""
        self._inspected: list[Worker] = []
        self._finished = 0
        self.spinning: set[Worker] = set()

    def count(self, instructions: int) -> None:
        """Count instructions that the main thread has run. A poll interval that was cut short counts for less."""
        self.until_due -= instructions

    def inspect(self) -> None:
        """Look for a stall if that is due."""
        team = self._team
        if self.until_due > 0 or not team.own:
            return
        self.until_due = scheduler.POLL_INSTRUCTIONS
        detector = self._detector
        if (finished := team.finished) != self._finished:
            self._finished = finished
            self.until_due *= 1 if self._launch.executable.needs.may_wait else _INTERVALS_AFTER_PROGRESS
            self._forget()
        if team.own != self._inspected:
            self._inspected = list(team.own)
            detector.reset()
        spins = detector.spins(team.own)
        if count := admission.slots_to_add(self._launch, team, detector.stalled, spins):
            admission.add_slots(team, count)
            if spins:
                self._forget()
        elif team.has_lent:
            self.spinning.update(team.own if spins else ())
            for worker in team.recall() if self.spinning else ():
                self.spinning.update([worker] if self._detectors_of_lent[worker].spins([worker]) else ())
        elif spins and (block := team.running_block()) and detector.is_deadlock():
            raise faults.in_running_warp(self._launch, block, "deadlock", detector.cause)

    def _forget(self) -> None:
        self._detector.reset()
        self._detectors_of_lent.clear()
        self.spinning.clear()
