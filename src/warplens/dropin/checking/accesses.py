"""What a command has read and written, and the finding for two commands that race."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from warplens.checks.footprint import Conflict, Footprint, Mark
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.order import Timestamp
from warplens.dropin.checking.reports import report_host_finding
from warplens.program.source import SourceLine

ANY_READ = 15 * Mark.READ | Mark.STRONG_READ
ANY_WRITE = 15 * Mark.WRITTEN | Mark.STRONG_WRITE
_SMALL_WORDS = 256


class AllocationAccess(NamedTuple):
    """The bytes of one allocation that a command has read or written."""

    allocation: TrackedAllocation
    footprint: Footprint


class _Compressed(NamedTuple):
    first: int
    marks: bytes


class CommandAccesses:
    """All the accesses of one command, which iteration yields.

    A command that `has_fences` may synchronize with another through a flag. A `remedy` replaces the usual advice when
    the command races with another.
    """

    def __init__(
        self,
        timestamp: Timestamp,
        name: str,
        accesses: Sequence[AllocationAccess],
        has_fences: bool = False,
        frees: bool = False,
        remedy: str = "",
    ) -> None:
        self.timestamp = timestamp
        self.name = name
        self.has_fences = has_fences
        self.frees = frees
        self.remedy = remedy
        self.signals_host = any(each.is_for_host and used.has(Mark.STRONG_WRITE) for each, used in accesses)
        """Whether the command wrote a flag that the host may be polling."""
        self._allocations = [access.allocation for access in accesses]
        self._footprints: list[Footprint | _Compressed] = [access.footprint for access in accesses]

    def __str__(self) -> str:
        return f"{self.name} in {self.timestamp.where}"

    def __iter__(self) -> Iterator[AllocationAccess]:
        return (AllocationAccess(each, self.footprint(index)) for index, each in enumerate(self._allocations))

    def footprint(self, index: int) -> Footprint:
        stored = self._footprints[index]
        if isinstance(stored, _Compressed):
            return Footprint(stored.first, np.frombuffer(zlib.decompress(stored.marks), np.uint16))
        return stored

    def footprints_in(self, allocation: TrackedAllocation) -> list[Footprint]:
        return [self.footprint(index) for index, each in enumerate(self._allocations) if each is allocation]

    def compress(self, index: int) -> None:
        """Store a footprint in less memory, since it is old and will seldom be needed."""
        stored = self._footprints[index]
        if isinstance(stored, Footprint) and not stored.is_even and len(stored.marks) > _SMALL_WORDS:
            self._footprints[index] = _Compressed(stored.first, zlib.compress(stored.marks.tobytes(), 1))

    def may_follow(self, earlier: "CommandAccesses") -> bool:
        """Whether a flag in memory may have ordered this command after an earlier one, directly or through the host."""
        if earlier.signals_host:
            return True
        pairs = ((ours, theirs) for each, ours in self for theirs in earlier.footprints_in(each))
        return (self.has_fences or earlier.has_fences) and any(ours.signals(theirs) for ours, theirs in pairs)


def overlap(first: Footprint, first_marks: int, second: Footprint, second_marks: int) -> bool:
    """Whether some word has any of `first_marks` in one footprint, and any of `second_marks` in the other."""
    start = max(first.first, second.first)
    count = max(min(first.end, second.end) - start, 0)
    ours, theirs = (each.marks[start - each.first :][:count] for each in (first, second))
    return bool(((ours & first_marks != 0) & (theirs & second_marks != 0)).any())


class Race(NamedTuple):
    """A conflict in an allocation between a command and an earlier one that does not happen before it."""

    command: CommandAccesses
    earlier: CommandAccesses
    allocation: TrackedAllocation
    conflict: Conflict

    def report(self, cause: str = "nothing orders the two", remedy: str = "", source: SourceLine | None = None) -> None:
        """Report the race. `source` is the line of the later command's access, if that is known."""
        command, earlier, allocation, conflict = self
        place = allocation.name if command.frees else f"offset {conflict.offset} of {allocation.name}"
        place += f" at {source}" if source else ""
        theirs = f"{earlier} {_verb(earlier, conflict.earlier_writes)}"
        message = f"{command} {_verb(command, conflict.writes)} {place}, which {theirs}; {cause}"
        stacks = {
            "the first is from": command.timestamp.stack,
            "the second is from": earlier.timestamp.stack,
            "the memory is from": allocation.stack,
        }
        report_host_finding("race", command.name, message, remedy or self._remedy(), stacks)

    def _remedy(self) -> str:
        if self.command.timestamp.stack is self.earlier.timestamp.stack:
            return "add an edge between the two nodes"
        return self.command.remedy or self.earlier.remedy or "record an event after one, for the other to wait for"


def _verb(command: CommandAccesses, writes: bool) -> str:
    return "frees" if command.frees else "writes" if writes else "reads"
