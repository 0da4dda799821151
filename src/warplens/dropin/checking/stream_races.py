"""Find races between commands, and pass each command's accesses on to the other whole-program checks."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warplens.dropin.checking.accesses import AllocationAccess, CommandAccesses, Race
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.cursor import AccessListener
from warplens.dropin.checking.escapes import EscapedCommand
from warplens.dropin.checking.history import AccessHistory
from warplens.dropin.checking.host_races import HostRaceDetector
from warplens.dropin.checking.order import HappensBefore, Timestamp, VectorClock


class StreamRaceDetector:
    """Compares each command's accesses with those of the commands that do not happen before it."""

    def __init__(self, lock: threading.RLock, is_busy: Callable[[], bool]) -> None:
        self.order = HappensBefore()
        self.host_races = HostRaceDetector()
        self.escaped = weakref.WeakSet[EscapedCommand]()
        """The commands that have escaped from a capture, for as long as its graph or an instance of that exists."""
        self._lock = lock
        self._is_busy = is_busy
        self._histories = defaultdict[TrackedAllocation, AccessHistory](AccessHistory)

    def record(self, command: CommandAccesses, listener: AccessListener | None) -> None:
        """Check the accesses of a command that has run, and remember them."""
        with self._lock:
            command.timestamp.ran_at = next(self.order.serials)
            for position, (allocation, _) in enumerate(command):
                for earlier, conflict in self._histories[allocation].add(command, position):
                    if not command.may_follow(earlier):
                        Race(command, earlier, allocation, conflict).report()
            if listener:
                listener(command)
            for escaped in self.escaped or ():
                escaped.note_later(command)
            self.host_races.record(command)
            if command.signals_host:
                self.inform_host(command.timestamp.clock, may_have_polled=True)

    def inform_host(self, clock: VectorClock, may_have_polled: bool = False) -> None:
        """Note that the host has synchronized with `clock`, or `may_have_polled` a flag that implies it."""
        with self._lock:
            self.order.host = self.order.joined(self.order.host, clock)
            self.host_races.synchronize(self.order.host, may_have_polled)
            if not self._is_busy():
                self._forget_finished()

    def call_host(self, clock: VectorClock) -> None:
        """Note that a stream calls a host function, which may use earlier results and prepare later commands' data."""
        with self._lock:
            self.inform_host(clock)
            self.host_races.note_host_function()

    def _forget_finished(self) -> None:
        """Forget the commands that the host has synchronized with, since every later command comes after them."""
        serials = [timestamp.serial for timestamp in self.host_races.timestamps()]
        for allocation, history in list(self._histories.items()):
            remaining = history.forget_before(self.order.host)
            serials += remaining
            if not remaining:
                del self._histories[allocation]
        self.order.settled = min(serials, default=next(self.order.serials)) - 1


class CheckContext(NamedTuple):
    """What a submitted command needs in order to report its accesses."""

    detector: StreamRaceDetector
    timestamp: Timestamp
    listener: AccessListener | None

    def record(
        self,
        name: str,
        accesses: Sequence[AllocationAccess],
        has_fences: bool = False,
        frees: bool = False,
        remedy: str = "",
    ) -> CommandAccesses:
        command = CommandAccesses(self.timestamp, name, accesses, has_fences, frees, remedy)
        self.detector.record(command, self.listener)
        return command

    def watch_target(self, allocation: TrackedAllocation) -> None:
        self.detector.host_races.watch_target(self.timestamp, allocation)
