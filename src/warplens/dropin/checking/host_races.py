"""Find the host's accesses to pinned and managed memory that race with a command for which it has not yet waited."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from warplens.checks.footprint import Footprint, Mark
from warplens.dropin import session
from warplens.dropin.checking import host_touches
from warplens.dropin.checking.accesses import ANY_WRITE, CommandAccesses, overlap
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.order import Timestamp, VectorClock
from warplens.dropin.checking.page_faults import PageFault, PageFaultLog
from warplens.dropin.checking.reports import report_host_finding
from warplens.dropin.checking.stacks import HostStack
from warplens.launch.memory.address_space import Bytes
from warplens.program.addresses import WINDOW_BITS

_REMEDY = "wait for the stream, or for an event after that command, first"
_NO_PAGE_MAP = "the host's early use of a stream's results is not found: /proc/self/pagemap is closed"
_SHARED_PAGE = "the host used a page of which a pending command writes a part, and "
_FIRST_ACCESS_ONLY = _SHARED_PAGE + "only its first access to such a page is checked"
_NO_FAULT_LOG = _SHARED_PAGE + "this system's ban on perf_event_open hides which bytes it used"


@dataclass(eq=False)
class _Pending:
    """A command that uses an allocation, from its submission until the host synchronizes with it."""

    first_run: int
    first_fault: int
    """The host's accesses from these positions in the allocation's lists on came after the submission."""
    may_write: bool = False
    sources: list[tuple[Bytes, int]] = field(default_factory=list)
    """The bytes that the command copies from, each with its checksum at submission."""
    writes: int = 0
    """The allocation's count of writes at submission."""
    commands: dict[str, CommandAccesses] = field(default_factory=dict)
    """The command's accesses, once it has run. The commands of a graph's loop share one timestamp."""


@dataclass(eq=False)
class _Watched:
    """An allocation with pending commands, and what the host has done to it meanwhile."""

    pending: dict[Timestamp, _Pending] = field(default_factory=dict)
    runs: list[range] = field(default_factory=list)
    """Ranges of whole pages, in each of which the host has accessed some byte."""
    faults: list[PageFault] = field(default_factory=list)
    """The accesses whose exact addresses are known."""
    writes: int = 0
    """How many commands and host functions may have written to the allocation."""


class HostRaceDetector:
    """Watches the host from a command's submission on, and judges its accesses when it synchronizes with the command.

    Only by then is it known which bytes a kernel writes.
    """

    def __init__(self) -> None:
        self._watched: dict[TrackedAllocation, _Watched] = {}
        self._fault_log = PageFaultLog()

    def timestamps(self) -> Iterable[Timestamp]:
        return (timestamp for watched in self._watched.values() for timestamp in watched.pending)

    def watch_target(self, timestamp: Timestamp, allocation: TrackedAllocation) -> None:
        """Start watching for the host to touch an allocation that a submitted command may write."""
        if allocation.host_view is not None:
            self._fault_log.include_this_thread()
            self._collect_faults()
            self._collect_runs(allocation)
            host_touches.forget(allocation.host_view)
            self._pending(timestamp, allocation).may_write = True

    def watch_source(self, timestamp: Timestamp, allocation: TrackedAllocation, source: Bytes) -> None:
        """Start watching for the host to change the bytes that a submitted copy will read."""
        self._pending(timestamp, allocation).sources.append((source, _checksum(source)))

    def _pending(self, timestamp: Timestamp, allocation: TrackedAllocation) -> _Pending:
        watched = self._watched.setdefault(allocation, _Watched())
        new = _Pending(len(watched.runs), len(watched.faults), writes=watched.writes)
        return watched.pending.setdefault(timestamp, new)

    def _collect_faults(self) -> None:
        """Give each logged page fault to the watched allocation that it is in."""
        if not self._watched:
            self._fault_log.skip()
        elif faults := self._fault_log.read():
            by_window = {
                window: watched
                for each, watched in self._watched.items()
                for window in range(each.address >> WINDOW_BITS, (each.address + each.size >> WINDOW_BITS) + 1)
            }
            for fault in faults:
                if watched := by_window.get(fault.address >> WINDOW_BITS):
                    watched.faults.append(fault)

    def _collect_runs(self, allocation: TrackedAllocation) -> None:
        watched = self._watched.get(allocation)
        if watched and allocation.host_view is not None and any(each.may_write for each in watched.pending.values()):
            try:
                watched.runs += host_touches.touched(allocation.host_view)
            except OSError:
                session.blind_spot(_NO_PAGE_MAP)

    def record(self, command: CommandAccesses) -> None:
        """Take note of the accesses of a command that has run."""
        for allocation, footprint in command if self._watched else ():
            if watched := self._watched.get(allocation):
                watched.writes += footprint.has(ANY_WRITE)
                if pending := watched.pending.get(command.timestamp):
                    pending.commands[command.name] = command

    def note_host_function(self) -> None:
        """A stream's host function may prepare the data of later copies."""
        for watched in self._watched.values():
            watched.writes += 1

    def synchronize(self, host: VectorClock, may_have_polled: bool) -> None:
        """Check and forget the pending commands that happen before the host's clock.

        If the host `may_have_polled`, it may have known for a while that they were over, so nothing is checked.
        """
        self._collect_faults()
        for allocation, watched in list(self._watched.items()):
            over = [timestamp for timestamp in watched.pending if timestamp.is_before(host)]
            if over and not may_have_polled:
                self._collect_runs(allocation)
            for pending in map(watched.pending.pop, over):
                for command in () if may_have_polled else pending.commands.values():
                    _check_sources(allocation, watched, pending, command)
                    if pending.may_write:
                        self._check_target(allocation, watched, pending, command)
            if not watched.pending:
                del self._watched[allocation]

    def _check_target(
        self, allocation: TrackedAllocation, watched: _Watched, pending: _Pending, command: CommandAccesses
    ) -> None:
        runs = set(watched.runs[pending.first_run :])
        faults = watched.faults[pending.first_fault :]
        if not runs and not faults:
            return
        footprints = command.footprints_in(allocation)
        message = f"the host uses {allocation.name} while {command} may still be writing it"
        for fault in () if _may_wait_for_host(command) else faults:
            offset = fault.address - allocation.address
            if any(_writes_byte(footprint, offset) for footprint in footprints):
                _report(command, f"{message}, at offset {offset}", fault)
                return
        if any(footprint.writes_all(run.start, run.stop) for footprint in footprints for run in runs):
            _report(command, message)
        elif any(_writes_any(footprint, run) for footprint in footprints for run in runs):
            session.blind_spot(_FIRST_ACCESS_ONLY if self._fault_log.is_complete else _NO_FAULT_LOG)


def _check_sources(
    allocation: TrackedAllocation, watched: _Watched, pending: _Pending, command: CommandAccesses
) -> None:
    can_tell = pending.writes == watched.writes and not command.timestamp.follows_opaque_wait
    if can_tell and any(checksum != _checksum(source) for source, checksum in pending.sources):
        _report(command, f"the host changes {allocation.name} while {command} may still be reading it")


def _checksum(source: Bytes) -> int:
    return zlib.crc32(np.ascontiguousarray(source).data)


def _may_wait_for_host(command: CommandAccesses) -> bool:
    """Whether the host can hold a command back with a flag, and so can safely use its memory after submitting it."""
    polls = any(allocation.is_for_host and footprint.has(Mark.STRONG_READ) for allocation, footprint in command)
    return polls or command.timestamp.follows_opaque_wait


def _writes_byte(footprint: Footprint, offset: int) -> bool:
    word, byte = divmod(offset, 4)
    return footprint.first <= word < footprint.end and bool(
        footprint.marks[word - footprint.first] & Mark.WRITTEN << byte
    )


def _writes_any(footprint: Footprint, run: range) -> bool:
    touched = Footprint.of_all(len(run), Mark.READ)._replace(first=run.start // 4)
    return overlap(footprint, ANY_WRITE, touched, Mark.READ)


def _report(command: CommandAccesses, message: str, fault: PageFault | None = None) -> None:
    stacks = {"the command is from": command.timestamp.stack}
    if fault and command.timestamp.stack.addresses:
        # A stack has return addresses, which lie just after their instructions.
        stacks["the host's access is in"] = HostStack(addresses=(fault.instruction + 1,))
    report_host_finding("race", command.name, message, _REMEDY, stacks)
