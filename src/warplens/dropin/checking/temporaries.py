"""Hold back a birth in a library's kernel, and follow its NaNs and infinities through the program's later commands.

A correct operator may store a NaN in a temporary and then mask it. So the finding is reported only if the values reach
the host, or if the last command to read one of them has neither passed it on nor put an ordinary float in its place.
Memory has no types, so the values are known by their bits.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.checks.footprint import Footprint, Mark
from warplens.dropin import session
from warplens.dropin.checking.accesses import ANY_WRITE, AllocationAccess
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.stacks import HostStack

_Offsets = NDArray[np.intp]
_SIGN = 0x8000
_LEAST_SPECIAL = 0x7C00
# These are the top 16 bits, without the sign, of what arithmetic and conversions give in f32 or bf16, f64 and f16.
_INFINITIES = (0x7F80, 0x7FF0, 0x7C00)
_NANS = (0x7FFF, 0x7FC0, 0x7FF8, 0x7E00)
_LOWER_HALVES = (0, 0xE000, 0xFC00, 0xFFFF)
"""The next 16 bits of a wide NaN, which may have been converted from a narrow one."""
_STRONG = {Mark.READ: Mark.STRONG_READ | Mark.STRONG_WRITE, Mark.WRITTEN: Mark.STRONG_WRITE}
_MOST_PASSES = 64
_MOST_HELD = 32


def _bytes_with(mark: Mark, footprint: Footprint, offsets: _Offsets) -> NDArray[np.bool_]:
    """Return which of some bytes a command has read, or which it has written."""
    words = offsets // 4 - footprint.first
    is_inside = (words >= 0) & (words < len(footprint.marks))
    found = np.zeros(len(offsets), np.bool_)
    found[is_inside] = footprint.marks[words[is_inside]] & (mark << offsets[is_inside] % 4 | _STRONG[mark]) != 0
    return found


def _count(mark: Mark, marks: NDArray[np.uint16]) -> int:
    """Return the number of bytes that have a mark, which is `READ` or `WRITTEN`."""
    return sum(int(np.count_nonzero(marks & (mark << byte | _STRONG[mark]))) for byte in range(4))


def _find(tops: Sequence[int], mark: Mark, access: AllocationAccess, has_halves: bool) -> _Offsets:
    """Return the offset of the top byte of each accessed float whose top 16 bits are among `tops`."""
    allocation, footprint = access
    if not footprint.has(15 * mark | _STRONG[mark]):
        return np.zeros(0, np.intp)
    memory = allocation.backing[4 * footprint.first : 4 * footprint.end]
    halves = memory[: len(memory) & -2].view(np.uint16)
    places = np.flatnonzero(halves & _LEAST_SPECIAL == _LEAST_SPECIAL)
    places = places[np.isin(halves[places], tops)]
    if not has_halves:
        places = places[(places % 2 == 1) & np.isin(halves[places - 1], _LOWER_HALVES)]
    offsets = 4 * footprint.first + 2 * places + 1
    return offsets[_bytes_with(mark, footprint, offsets)]


def _among(
    mark: Mark, accesses: Sequence[AllocationAccess], allocation: TrackedAllocation, offsets: _Offsets
) -> NDArray[np.bool_]:
    """Return which of some bytes of an allocation any of the accesses reads, or which it writes."""
    found = np.zeros(len(offsets), np.bool_)
    for footprint in (footprint for each, footprint in accesses if each is allocation):
        found |= _bytes_with(mark, footprint, offsets)
    return found


def has_negative_infinity(
    inputs: Sequence[AllocationAccess], results: Sequence[AllocationAccess], has_halves: bool
) -> bool:
    """Whether memory that the `inputs` have read holds a -inf, which the `results` have not written."""
    tops = [top | _SIGN for top in _INFINITIES]
    found = ((each.allocation, _find(tops, Mark.READ, each, has_halves)) for each in inputs)
    return not all(_among(Mark.WRITTEN, results, *each).all() for each in found)


def is_same_call(a: HostStack, b: HostStack) -> bool:
    """Whether two commands come from the same call. Native stacks also have frames of ours, which may differ."""
    return a.in_python == b.in_python if a.in_python or b.in_python else a.frames() == b.frames()


class Command(NamedTuple):
    """A command that has run. `has_halves` tells whether it computes floats of 16 bits. A kernel has `parameters`."""

    accesses: Sequence[AllocationAccess]
    stack: HostStack
    has_halves: Callable[[], bool] = bool
    parameters: bytes = b""


class _Fate(IntEnum):
    """What has happened to a NaN or an infinity in memory, judging by the last command that read it."""

    UNREAD = 0
    TESTED = 1
    """The command only tested the value, as `isnan` and `argmax` do: its results are ordinary, and smaller than its
    input."""
    CONSUMED = 2
    """The command wrote the value to a result, or wrote an ordinary float in its place. The value also counts as
    consumed if a kernel had a pointer to its array but did not load it, as with the unselected operand of `where`."""


@dataclass
class _Values:
    """The special floats that one command has left in an allocation, by the `offsets` of their top bytes."""

    allocation: TrackedAllocation
    written: Footprint
    has_halves: bool
    offsets: _Offsets
    fates: NDArray[np.uint8]
    stack: HostStack
    is_inner_step: bool = False
    """Whether the call with that `stack` has gone on to another launch."""

    def used(self, mark: Mark, accesses: Sequence[AllocationAccess]) -> NDArray[np.bool_]:
        return _among(mark, accesses, self.allocation, self.offsets)

    def bytes_read(self, accesses: Sequence[AllocationAccess]) -> int:
        """Return how much a command has read of the result that these values are part of."""
        pairs = (footprint.common(self.written) for each, footprint in accesses if each is self.allocation)
        return max(_count(Mark.READ, read[written & ANY_WRITE != 0]) for read, written in pairs)

    def note_launch(self, launch: Command) -> None:
        """Count the unread values as consumed, if a kernel had a pointer into their run of written words."""
        if not (self.fates == _Fate.UNREAD).any():
            return
        self.is_inner_step = self.is_inner_step or is_same_call(launch.stack, self.stack)
        pointers = np.frombuffer(launch.parameters, np.uint64, len(launch.parameters) // 8)
        start = self.allocation.address + 4 * self.written.first
        words = (pointers[(pointers >= start) & (pointers < start + 4 * len(self.written.marks))] - start) // 4
        if words.size:
            is_gap = self.written.marks & ANY_WRITE == 0
            runs = np.cumsum(is_gap)
            is_given = np.isin(runs[self.offsets // 4 - self.written.first], runs[words[~is_gap[words]]])
            self.fates[is_given & (self.fates == _Fate.UNREAD)] = _Fate.CONSUMED


class HeldFinding:
    """A finding, with the places that its values have reached.

    `report` is given the allocations that hold them, and `log_entry` returns the finding as the session would log it.
    """

    def __init__(
        self,
        is_overflow: bool,
        report: Callable[[list[TrackedAllocation]], None],
        log_entry: Callable[[], dict[str, Any]],
    ) -> None:
        self.is_overflow = is_overflow
        self.log_entry = functools.cache(log_entry)
        self.values: list[_Values] = []
        self._report = report
        self._passes = 0

    def report(self) -> None:
        self._report([each.allocation for each in self.values])
        self.values = []

    @property
    def is_consumed(self) -> bool:
        return all((each.fates == _Fate.CONSUMED).all() for each in self.values)

    def is_read_by(self, accesses: Sequence[AllocationAccess]) -> bool:
        return any(each.used(Mark.READ, accesses).any() for each in self.values)

    def add_results(self, command: Command, has_halves: bool) -> bool:
        """Attribute each special float that a command has written to this finding. Return whether there is any."""
        tops = [top | sign for top in _NANS + _INFINITIES * self.is_overflow for sign in (0, _SIGN)]
        before = len(self.values)
        for access in command.accesses:
            if (offsets := _find(tops, Mark.WRITTEN, access, has_halves)).size:
                fates = np.full(len(offsets), _Fate.UNREAD, np.uint8)
                self.values.append(_Values(*access, has_halves, offsets, fates, command.stack))
        return len(self.values) > before

    def note_free(self, allocation: TrackedAllocation, stack: HostStack) -> None:
        """Report the finding if a free loses values that nothing has consumed, unless they are a call's own scratch."""
        for each in [each for each in self.values if each.allocation is allocation]:
            is_scratch = each.is_inner_step and is_same_call(stack, each.stack)
            if (each.fates == _Fate.TESTED).any() or not is_scratch and (each.fates == _Fate.UNREAD).any():
                self.report()
                return
        self.values = [each for each in self.values if each.allocation is not allocation]

    def follow(self, command: Command) -> None:
        """Note what a command did with the values, and report the finding if that settles it."""
        accesses = command.accesses
        earlier = list(self.values)
        for each in earlier if command.parameters else ():
            each.note_launch(command)
        reads = [(each, is_read) for each in earlier if (is_read := each.used(Mark.READ, accesses)).any()]
        if reads:
            passes_on = self.add_results(command, any(each.has_halves for each, _ in reads) or command.has_halves())
            self._passes += passes_on
            written = sum(_count(Mark.WRITTEN, footprint.marks) for _, footprint in accesses)
            for each, is_read in reads:
                is_consumed = passes_on or written >= each.bytes_read(accesses)
                each.fates[is_read] = _Fate.CONSUMED if is_consumed else _Fate.TESTED
        was_noticed = False
        for each in earlier:
            if (is_lost := each.used(Mark.WRITTEN, accesses)).any():
                was_noticed |= bool((each.fates[is_lost] == _Fate.TESTED).any())
                each.offsets, each.fates = each.offsets[~is_lost], each.fates[~is_lost]
        self.values = [each for each in self.values if each.offsets.size]
        if was_noticed or self._passes > _MOST_PASSES or self.is_on_host:
            self.report()

    @property
    def is_on_host(self) -> bool:
        return any(each.allocation.is_for_host for each in self.values)


class HeldFindings:
    """The findings of a process that are still held back. Commands run on the threads of their streams."""

    def __init__(self) -> None:
        self._held: list[HeldFinding] = []
        self._logged: list[HeldFinding] = []
        self._lock = threading.RLock()

    def _log(self) -> None:
        """Tell the session what `conclude` would report now, in case the process is ended before that."""
        if (due := [each for each in self._held if not each.is_consumed]) != self._logged:
            self._logged = due
            session.report(holder=os.getpid(), held=[each.log_entry() for each in due])

    def hold(self, finding: HeldFinding, launch: Command) -> None:
        """Hold back the finding of a launch, unless its values can't be followed."""
        with self._lock:
            if not finding.add_results(launch, launch.has_halves()) or finding.is_on_host:
                finding.report()
                return
            self._held.append(finding)
            if len(self._held) > _MOST_HELD:
                oldest = next((each for each in self._held if each.is_consumed), self._held[0])
                self._held.remove(oldest)
                if not oldest.is_consumed:
                    oldest.report()
            self._log()

    def read_by(self, accesses: Sequence[AllocationAccess]) -> list[HeldFinding]:
        with self._lock:
            return [each for each in self._held if each.is_read_by(accesses)]

    def follow(self, command: Command) -> None:
        self._for_each(lambda each: each.follow(command))

    def note_free(self, allocation: TrackedAllocation, stack: HostStack) -> None:
        self._for_each(lambda each: each.note_free(allocation, stack))

    def _for_each(self, step: Callable[[HeldFinding], None]) -> None:
        with self._lock:
            for each in self._held:
                step(each)
            self._held = [each for each in self._held if each.values]
            self._log()

    def report_read_by(self, accesses: Sequence[AllocationAccess]) -> None:
        """Report the findings whose values a command has read."""
        with self._lock:
            for each in self.read_by(accesses):
                each.report()
            self._log()

    def conclude(self) -> None:
        """Report each finding that has a value which nothing has consumed, and forget the others."""
        with self._lock:
            held, self._held = self._held, []
            for each in held:
                if not each.is_consumed:
                    each.report()
            self._log()
