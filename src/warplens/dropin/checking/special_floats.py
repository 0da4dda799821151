"""`--floats` across a program's commands: the births in the stand-ins, and which of a launch's findings are due.

An infinity in a command's input may be a mask's, and a NaN from that is a finding. But it may also come from an
overflow that has been reported, so the allocations that such an overflow can have reached are remembered.
"""

import contextlib
import copy
import functools
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.api.loaded import LoadedKernel
from warplens.checks.finding import Finding
from warplens.dropin.checking.accesses import ANY_READ, ANY_WRITE, AllocationAccess
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.post_launch import log_entry_of
from warplens.dropin.checking.reports import is_suppressed, report_host_finding
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.temporaries import Command, HeldFinding, HeldFindings, has_negative_infinity, is_same_call
from warplens.program.source import is_generated

_Array = NDArray[Any]
_reached: set[int] = set()
"""The numbers of the allocations that a reported overflow may have reached."""
_held = HeldFindings()
_recent = deque[tuple[HostStack, Sequence[AllocationAccess]]](maxlen=8)
"""The latest launches, among which are the earlier steps of a library's operator."""
_PRODUCT = re.compile("gemm|gemv|matmul|ger|geam|axpy|scal|dot", re.IGNORECASE)
"""In these calls, an operand of zero takes no part in any result."""
_UNREMARKABLE = 0.7390851
"""A value that, unlike zero, is unlikely to make a matrix singular."""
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


def _floats(arrays: Iterable[object]) -> list[_Array]:
    return [each for each in arrays if isinstance(each, np.ndarray) and each.dtype.kind not in "iub"]


def _results_without(
    unwanted: Callable[[_Array], _Array],
    function: Callable[..., None],
    before: Sequence[Any],
    now: Sequence[Any],
    position: int,
    filler: float = 0,
) -> _Array:
    """Repeat a call on copies of its arrays, with a `filler` for the `unwanted` elements, and return a result."""
    trial = [
        np.where(unwanted(each), np.full((), filler, each.dtype), each)
        if _floats([each])
        else copy.copy(each)
        if isinstance(each, np.ndarray)
        else each
        for each in before
    ]
    twins = (isinstance(each, np.ndarray) and _is_same_view(each, now[position]) for each in now)
    function(*(trial[position] if is_twin else each for each, is_twin in zip(trial, twins, strict=True)))
    return np.asarray(trial[position])


def _is_special(array: _Array) -> _Array:
    return np.asarray(~np.isfinite(array))


def _is_same_view(a: _Array, b: _Array) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.dtype) == (b.ctypes.data, b.shape, b.strides, b.dtype)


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
    written = [position for position in results if _floats([arrays[position]])]
    is_overwritten = [
        isinstance(each, np.ndarray) and any(np.may_share_memory(each, arrays[position]) for position in written)
        for each in arrays
    ]
    before = [each.copy() if is_lost else each for each, is_lost in zip(arrays, is_overwritten, strict=True)]
    yield
    overflows = False
    is_explained = _follow_overflows(accesses) or _reads_held_overflow(accesses)
    for position in written:
        old, new = before[position], arrays[position]
        if not (is_new := np.isnan(new) & ~np.isnan(old) | np.isinf(new) & (new != old)).any():
            continue
        without = functools.partial(_results_without, function=function, before=before, now=arrays, position=position)
        inputs = _floats(before)
        if _PRODUCT.search(name):  # Each element is judged by whether it is still special without the special operands.
            of_finite = is_new & _is_special(without(_is_special))
            of_infinite = is_new & np.isnan(new) & np.isnan(without(np.isnan))
        else:
            if not np.isfinite(old).all() and without(_is_special).tobytes() == new.tobytes():
                inputs = []
            of_finite = is_new
            if not all(np.isfinite(each).all() for each in inputs):  # An element may not depend on the special ones.
                again = without(_is_special, filler=_UNREMARKABLE)
                of_finite = is_new & ((again == new) | np.isnan(again) & np.isnan(new))
            of_infinite = is_new & np.isnan(new) & (not any(np.isnan(each).any() for each in inputs))
        causes = [
            ("overflow", of_finite & np.isinf(new), f"finite operands give a result that is too large for {new.dtype}"),
            ("nan", of_finite, "finite operands give a NaN"),
            ("nan", of_infinite & (not is_explained), "an infinity among the operands gives a NaN"),
        ]
        for kind, places, cause in itertools.islice((each for each in causes if each[1].any()), 1):
            first = ", ".join(map(str, np.argwhere(np.atleast_1d(places))[0].tolist()))
            where = f"{np.count_nonzero(places):,} of the elements of {results[position]}, first at [{first}]"
            message = f"in {name}, {cause}. That is so in {where}"
            is_reported = report_host_finding(kind, name, message, _REMEDIES[kind], {"it is from": stack})
            overflows = is_reported and kind == "overflow"
        break
    _follow_overflows(accesses, overflows)
    _held.follow(Command(accesses, stack, lambda: any(arrays[position].itemsize == 2 for position in written)))
