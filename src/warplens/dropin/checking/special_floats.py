"""`--floats` across a program's commands: the births in the stand-ins, and the NaNs that an earlier finding explains.

An infinity in a command's input may be a mask's, and a NaN from that is a finding. But it may also come from an
overflow that has been reported, so the allocations that such an overflow can have reached are remembered.
"""

import contextlib
import copy
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from warplens.checks.finding import Finding
from warplens.dropin.checking.accesses import ANY_READ, ANY_WRITE, AllocationAccess
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.reports import is_suppressed, report_host_finding
from warplens.dropin.checking.stacks import HostStack

if TYPE_CHECKING:
    from warplens.checks.dynamic.grid_effects import GridEffects
    from warplens.views.sources import Sources

_Array = NDArray[Any]
_reached: set[int] = set()
"""The numbers of the allocations that a reported overflow may have reached."""
_PRODUCT = re.compile("gemm|gemv|matmul|ger|geam|axpy|scal|dot", re.IGNORECASE)
"""In these calls, an operand of zero takes no part in any result."""
_REMEDIES = {
    "overflow": "use a wider type for the result, or scale the operands down",
    "nan": "look for an infinity that meets a zero or its own negative, or for a matrix that is singular",
}


def forget_overflows() -> None:
    """Start a new test or cell, to which the overflows so far have not been reported."""
    _reached.clear()


def follow(accesses: Sequence[AllocationAccess], overflows: bool = False) -> bool:
    """Note what a command has written, and return whether it has read what a reported overflow may have reached."""
    is_reached = any(each.number in _reached and used.has(ANY_READ) for each, used in accesses)
    if is_reached or overflows:
        _reached.update(each.number for each, used in accesses if used.has(ANY_WRITE))
    return is_reached


def without_consequences(
    found: list[Finding], effects: "list[GridEffects]", allocations: Mapping[int, TrackedAllocation], sources: "Sources"
) -> list[Finding]:
    """Return a launch's findings, without the NaNs that it may only have made of a reported overflow."""
    used = ((allocations.get(window), footprint) for grid in effects for window, footprint in grid.footprints.items())
    overflows = any(each.kind == "overflow" and not is_suppressed(each, sources) for each in found)
    is_reached = follow([AllocationAccess(each, footprint) for each, footprint in used if each], overflows)
    return [each for each in found if not (is_reached and each.is_from_infinity)]


def _floats(arrays: Iterable[object]) -> list[_Array]:
    return [each for each in arrays if isinstance(each, np.ndarray) and each.dtype.kind not in "iub"]


def _results_without(
    unwanted: Callable[[_Array], _Array],
    function: Callable[..., None],
    before: Sequence[Any],
    now: Sequence[Any],
    position: int,
) -> _Array:
    """Repeat a call on copies of its arrays, with zeros for the `unwanted` elements, and return one of its results."""
    trial = [
        np.where(unwanted(each), np.zeros((), each.dtype), each)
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
            of_finite = is_new & all(np.isfinite(each).all() for each in inputs)
            of_infinite = is_new & np.isnan(new) & (not any(np.isnan(each).any() for each in inputs))
        causes = [
            ("overflow", of_finite & np.isinf(new), f"finite operands give a result that is too large for {new.dtype}"),
            ("nan", of_finite, "finite operands give a NaN"),
            ("nan", of_infinite & (not follow(accesses)), "an infinity among the operands gives a NaN"),
        ]
        for kind, places, cause in itertools.islice((each for each in causes if each[1].any()), 1):
            first = ", ".join(map(str, np.argwhere(np.atleast_1d(places))[0].tolist()))
            where = f"{np.count_nonzero(places):,} of the elements of {results[position]}, first at [{first}]"
            finding = Finding(kind, name, 0, f"in {name}, {cause}. That is so in {where}", _REMEDIES[kind])
            overflows = kind == "overflow" and not is_suppressed(finding)
            report_host_finding(kind, name, finding.message, finding.remedy, {"it is from": stack})
        break
    follow(accesses, overflows)
