"""Decide which of the findings of `--floats` are reported, across a program's launches, copies and library calls.

An infinity in a command's input may be a mask's, and a NaN from that is a finding. But it may also come from an
overflow that has been reported, so the allocations that such an overflow can have reached are remembered.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warplens.api.loaded import LoadedKernel
from warplens.checks.finding import Finding
from warplens.dropin.checking.accesses import ANY_READ, ANY_WRITE, AllocationAccess
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.library_births import WatchedCall
from warplens.dropin.checking.post_launch import log_entry_of
from warplens.dropin.checking.reports import is_suppressed, report_host_finding
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.temporaries import Command, HeldFinding, HeldFindings, has_negative_infinity, is_same_call
from warplens.program.source import is_generated

_reached: set[int] = set()
"""The numbers of the allocations that a reported overflow may have reached."""
_held = HeldFindings()
_recent = deque[tuple[HostStack, Sequence[AllocationAccess]]](maxlen=8)
"""The latest launches, among which are the earlier steps of a library's operator."""
_REMEDIES = {
    "overflow": "use a wider type for the result, or scale the operands down",
    "nan": "look for an infinity that meets a zero or its own negative, or for a matrix that is singular",
}


def conclude() -> None:
    """End a program, a test or a cell. The overflows so far have not been reported to the next one."""
    _held.conclude()
    _reached.clear()
    _recent.clear()


def _follow_overflows(accesses: Sequence[AllocationAccess], overflows: bool = False) -> bool:
    """Note what a command has written, and return whether it has read what a reported overflow may have reached."""
    is_reached = any(each.number in _reached and used.has(ANY_READ) for each, used in accesses)
    if is_reached or overflows:
        _reached.update(each.number for each, used in accesses if used.has(ANY_WRITE))
    return is_reached


def _reads_held_overflow(accesses: Sequence[AllocationAccess]) -> bool:
    return any(each.is_overflow for each in _held.read_by(accesses))


def note_transfer(accesses: Sequence[AllocationAccess], stack: HostStack, is_to_host: bool = False) -> None:
    """Follow the values of the held findings through a copy or a fill that has run."""
    if is_to_host:
        _held.report_read_by(accesses)
    _held.follow(Command(accesses, stack))


def note_free(allocation: TrackedAllocation, stack: HostStack) -> None:
    _held.note_free(allocation, stack)


@dataclass
class WatchedLaunch:
    """A launch that has run. Its kernel `is_installed` if it came with a package, and `report` tells the user."""

    kernel: LoadedKernel
    is_installed: bool
    parameters: bytes
    stack: HostStack
    accesses: Sequence[AllocationAccess]
    report: Callable[[Finding], None]

    def due_findings(self, found: list[Finding]) -> list[Finding]:
        """Return the findings to report now. The others are held back, or are only consequences of an infinity."""
        _recent.append((self.stack, self.accesses))
        births = [e for e in found if e.kind in _REMEDIES and not is_suppressed(e, self.kernel.sources)]
        own = [each for each in births if not self._is_in_library(each)]
        if any(each.is_from_infinity for each in own):
            _held.report_read_by(self.accesses)
        is_explained = _reads_held_overflow(self.accesses)
        is_explained |= _follow_overflows(self.accesses, any(each.kind == "overflow" for each in own))
        command = Command(self.accesses, self.stack, self._has_halves, self.parameters)
        _held.follow(command)
        due = [each for each in found if not (is_explained and each.is_from_infinity)]
        held = [each for each in due if each in births and each not in own]
        for each in (each for each in held if not self._undoes_exponential(each)):
            report = functools.partial(_report_late, each, self.report)
            entry = functools.partial(log_entry_of, self.kernel, each, self.stack)
            _held.hold(HeldFinding(each.kind == "overflow", report, entry), command)
        return [each for each in due if each not in held]

    def _is_in_library(self, finding: Finding) -> bool:
        return is_generated(finding.source.file) if finding.source else self.is_installed

    def _has_halves(self) -> bool:
        return _computes_halves(self.kernel)

    def _undoes_exponential(self, finding: Finding) -> bool:
        """Whether the logarithm of zero only gives back a -inf that the same call has read, as in `logsumexp`."""
        if not finding.is_logarithm_of_zero:
            return False
        inputs = [each for stack, accesses in list(_recent) if is_same_call(stack, self.stack) for each in accesses]
        return has_negative_infinity(inputs, self.accesses, self._has_halves())


def _report_late(finding: Finding, report: Callable[[Finding], None], reached: list[TrackedAllocation]) -> None:
    _reached.update(each.number for each in reached if finding.kind == "overflow")
    report(finding)


@functools.lru_cache(maxsize=64)
def _computes_halves(kernel: LoadedKernel) -> bool:
    from warplens.checks.dynamic.floats.operations import computes_halves

    return computes_halves(kernel.info.code)


@contextlib.contextmanager
def watching_call(
    name: str,
    function: Callable[..., None],
    arrays: Sequence[Any],
    results: Mapping[int, str],
    accesses: Sequence[AllocationAccess],
    stack: HostStack,
) -> Iterator[None]:
    """Report a special value that a stand-in makes, while the body of the `with` statement calls its `function`.

    `results` has the position and the name of each of the `arrays` that it writes.
    """
    call = WatchedCall(name, function, arrays, results)
    yield
    overflows = False
    if birth := call.birth(is_explained=_follow_overflows(accesses) or _reads_held_overflow(accesses)):
        is_reported = report_host_finding(birth.kind, name, birth.message, _REMEDIES[birth.kind], {"it is from": stack})
        overflows = is_reported and birth.kind == "overflow"
    _follow_overflows(accesses, overflows)
    _held.follow(Command(accesses, stack, call.writes_halves))
