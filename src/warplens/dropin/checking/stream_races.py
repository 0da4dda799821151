"""Find races between commands of different streams, and between a command and the host."""

import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.checks.footprint import Conflict, Footprint, Mark
from warplens.dropin import session
from warplens.dropin.checking import host_touches
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.order import HappensBefore, Timestamp, VectorClock
from warplens.dropin.checking.reports import report_host_finding
from warplens.launch.memory.address_space import Bytes

_MAX_REMEMBERED = 64
"""The number of unsynchronized commands that are remembered for one allocation."""
_WAIT = "wait for the stream, or for an event after that command, first"


class AllocationAccess(NamedTuple):
    """The bytes of one allocation that a command has read or written."""

    allocation: TrackedAllocation
    footprint: Footprint


class CommandAccesses(NamedTuple):
    """All the accesses of one command. A command that `has_fences` may synchronize with another through a flag."""

    timestamp: Timestamp
    name: str
    accesses: Sequence[AllocationAccess]
    has_fences: bool = False
    frees: bool = False

    def __str__(self) -> str:
        return f"{self.name} in {self.timestamp.where}"

    def signals(self, other: "CommandAccesses") -> bool:
        """Whether the two commands may have synchronized through a flag in memory."""
        pairs = ((a, b) for a in self.accesses for b in other.accesses if a.allocation is b.allocation)
        return (self.has_fences or other.has_fences) and any(a.footprint.signals(b.footprint) for a, b in pairs)

    @property
    def signals_host(self) -> bool:
        """Whether the command wrote a flag that the host may be polling."""
        return any(
            access.allocation.is_for_host and access.footprint.has(Mark.STRONG_WRITE) for access in self.accesses
        )


@dataclass(eq=False)
class _PendingHostAccess:
    """A command that uses memory which the host can access, from its submission until the host synchronizes.

    For a copy from the host, `checksum` is that of the `source` at submission, and `writes` counts the commands that
    had written to the allocation by then. For a target, `touched` has the ranges that the host has accessed since.
    """

    timestamp: Timestamp
    source: Bytes | None = None
    checksum: int = 0
    writes: int = 0
    command: CommandAccesses | None = None
    touched: list[range] = field(default_factory=list)


class StreamRaceDetector:
    """Compares each command's accesses with those of the commands that do not happen before it."""

    def __init__(self, lock: threading.RLock, is_busy: Callable[[], bool]) -> None:
        self.order = HappensBefore()
        self._lock = lock
        self._is_busy = is_busy
        self._history: dict[TrackedAllocation, list[tuple[CommandAccesses, Footprint]]] = {}
        self._pending: dict[TrackedAllocation, deque[_PendingHostAccess]] = {}
        self._writes = Counter[TrackedAllocation]()

    def record(self, command: CommandAccesses) -> None:
        """Check the accesses of a command that has run, and remember them."""
        with self._lock:
            command.timestamp.ran_at = next(self.order.serials)
            for allocation, footprint in command.accesses:
                self._compare(command, allocation, footprint)
                for pending in self._pending.get(allocation, ()):
                    pending.command = command if pending.timestamp is command.timestamp else pending.command
                if allocation in self._pending and footprint.has(15 * Mark.WRITTEN | Mark.STRONG_WRITE):
                    self._writes[allocation] += 1
            if command.signals_host:
                self.inform_host(command.timestamp.clock, may_have_polled=True)

    def _compare(self, command: CommandAccesses, allocation: TrackedAllocation, footprint: Footprint) -> None:
        """Report conflicts with unordered commands, and drop the earlier accesses that this one supersedes."""
        kept = []
        for earlier, theirs in self._history.get(allocation, ()):
            if earlier.timestamp.is_before(command.timestamp.clock):
                if footprint.covers(theirs):
                    continue
            elif (conflict := footprint.conflict_with(theirs)) and not (
                command.signals(earlier) or earlier.signals_host
            ):
                _report_race(command, earlier, allocation, conflict)
            kept.append((earlier, theirs))
        self._history[allocation] = [*kept[1 - _MAX_REMEMBERED :], (command, footprint)]

    def watch_target(self, timestamp: Timestamp, allocation: TrackedAllocation) -> None:
        """Start watching for the host to touch an allocation that a submitted command may write."""
        if allocation.host_view is not None:
            self._collect_touches(allocation)
            host_touches.forget(allocation.host_view)
            self._add(allocation, _PendingHostAccess(timestamp))

    def watch_source(self, timestamp: Timestamp, allocation: TrackedAllocation, source: Bytes) -> None:
        """Start watching for the host to change the bytes that a submitted copy will read."""
        self._add(allocation, _PendingHostAccess(timestamp, source, zlib.crc32(source.data), self._writes[allocation]))

    def _add(self, allocation: TrackedAllocation, pending: _PendingHostAccess) -> None:
        self._pending.setdefault(allocation, deque(maxlen=_MAX_REMEMBERED)).append(pending)

    def _collect_touches(self, allocation: TrackedAllocation) -> None:
        """Add the pages that the host has touched to each pending command that may write the allocation."""
        pendings = [pending for pending in self._pending.get(allocation, ()) if pending.source is None]
        if not pendings or allocation.host_view is None:
            return
        try:
            runs = host_touches.touched(allocation.host_view)
        except OSError:
            session.blind_spot("the host's early use of a stream's results is not found: /proc/self/pagemap is closed")
            return
        for pending in pendings:
            pending.touched = [*pending.touched, *runs][:_MAX_REMEMBERED]

    def inform_host(self, clock: VectorClock, may_have_polled: bool = False) -> None:
        """Note that the host has synchronized with `clock`, and check its accesses against the commands before that.

        If the host `may_have_polled`, it may have known for a while that they were over, so its accesses are not
        checked.
        """
        with self._lock:
            host = self.order.host = self.order.joined(self.order.host, clock)
            for allocation, pendings in list(self._pending.items()):
                over = [pending for pending in pendings if pending.timestamp.is_before(host)]
                if over and not may_have_polled:
                    self._collect_touches(allocation)
                    for pending in over:
                        self._check_host(allocation, pending)
                for pending in over:
                    pendings.remove(pending)
                if not pendings:
                    del self._pending[allocation]
                    del self._writes[allocation]
            if not self._is_busy():
                self._forget_finished()

    def call_host(self, clock: VectorClock) -> None:
        """Note that a stream calls a host function, which may use earlier results and prepare later commands' data."""
        with self._lock:
            self.inform_host(clock)
            self._writes.update(self._pending.keys())

    def _check_host(self, allocation: TrackedAllocation, pending: _PendingHostAccess) -> None:
        """Report a race if the host used a command's memory before it synchronized with that command."""
        if not (command := pending.command):
            return
        if pending.source is not None:
            if pending.writes == self._writes[allocation] and pending.checksum != zlib.crc32(pending.source.data):
                _report_host(command, f"the host changes {allocation.name} while {command} may still be reading it")
            return
        footprints = [access.footprint for access in command.accesses if access.allocation is allocation]
        if any(each.writes_all(run.start, run.stop) for each in footprints for run in pending.touched):
            _report_host(command, f"the host uses {allocation.name} while {command} may still be writing it")

    def _forget_finished(self) -> None:
        """Forget the commands that the host has synchronized with, since every later command comes after them."""
        for allocation, history in list(self._history.items()):
            history[:] = [each for each in history if not each[0].timestamp.is_before(self.order.host)]
            if not history:
                del self._history[allocation]
        turns = [command.timestamp for history in self._history.values() for command, _ in history]
        turns += (pending.timestamp for pendings in self._pending.values() for pending in pendings)
        self.order.settled = min((timestamp.serial for timestamp in turns), default=next(self.order.serials)) - 1


class CheckContext(NamedTuple):
    """What a submitted command needs in order to report its accesses: the detector, and its own timestamp."""

    detector: StreamRaceDetector
    timestamp: Timestamp

    def record(
        self, name: str, accesses: Sequence[AllocationAccess], has_fences: bool = False, frees: bool = False
    ) -> None:
        self.detector.record(CommandAccesses(self.timestamp, name, accesses, has_fences, frees))


def _report_race(
    command: CommandAccesses, earlier: CommandAccesses, allocation: TrackedAllocation, conflict: Conflict
) -> None:
    def verb(each: CommandAccesses, writes: bool) -> str:
        return "frees" if each.frees else "writes" if writes else "reads"

    place = allocation.name if command.frees else f"offset {conflict.offset} of {allocation.name}"
    theirs = f"{earlier} {verb(earlier, conflict.earlier_writes)}"
    message = f"{command} {verb(command, conflict.writes)} {place}, which {theirs}; nothing orders the two"
    is_in_graph = command.timestamp.stack is earlier.timestamp.stack
    remedy = (
        "add an edge between the two nodes" if is_in_graph else "record an event after one, for the other to wait for"
    )
    stacks = {"the first is from": command.timestamp.stack, "the second is from": earlier.timestamp.stack}
    report_host_finding("race", command.name, message, remedy, stacks | {"the memory is from": allocation.stack})


def _report_host(command: CommandAccesses, message: str) -> None:
    report_host_finding("race", command.name, message, _WAIT, {"the command is from": command.timestamp.stack})
