"""`--floats` across a program's commands: the births in the stand-ins, and the NaNs that an earlier finding explains.

An infinity in a command's input may be a mask's, and a NaN from that is a finding. But it may also come from an
overflow that has been reported, so the allocations that such an overflow can have reached are remembered.
"""

import contextlib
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
_REMEDY = "use a wider type for the result, or scale the operands down; a solver needs a matrix that is not singular"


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


def _is_read(
    function: Callable[..., None], before: Sequence[object], written: Sequence[int], now: Sequence[Any]
) -> bool:
    """Whether a call has used the special values that its results overwrote: without them, it gives something else."""
    trial = list(before)
    for position in written:
        old = trial[position]
        assert isinstance(old, np.ndarray)
        trial[position] = np.where(np.isfinite(old), old, np.ones((), old.dtype))
    for position, each in enumerate(before):
        if position not in written and isinstance(each, np.ndarray):
            twins = (trial[other] for other in written if _is_same_view(now[position], now[other]))
            trial[position] = next(twins, each)
    function(*trial)
    return any(np.asarray(trial[position]).tobytes() != now[position].tobytes() for position in written)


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
        inputs = _floats(each for each, is_lost in zip(before, is_overwritten, strict=True) if not is_lost)
        if not np.isfinite(old).all() and _is_read(function, before, written, arrays):
            inputs = _floats(before)
        if finding := _birth(name, results[position], new, is_new, inputs, follow(accesses)):
            overflows |= finding.kind == "overflow" and not is_suppressed(finding)
            report_host_finding(finding.kind, name, finding.message, finding.remedy, {"it is from": stack})
        break
    follow(accesses, overflows)


def _birth(
    name: str, label: str, result: _Array, is_new: _Array, inputs: list[_Array], is_reached: bool
) -> Finding | None:
    """Describe the new special values in a result, unless those among the `inputs` explain them."""
    has_infinity = any(np.isinf(each).any() for each in inputs)
    has_nan = any(np.isnan(each).any() for each in inputs)
    infinities, nans = is_new & np.isinf(result), is_new & np.isnan(result)
    if infinities.any() and not has_infinity:
        kind, places, cause = (
            "overflow",
            infinities,
            f"finite operands give a result that is too large for {result.dtype}",
        )
    elif nans.any() and not has_nan and not (has_infinity and is_reached):
        cause = "an infinity among the operands gives a NaN" if has_infinity else "finite operands give a NaN"
        kind, places = "nan", nans
    else:
        return None
    first = ", ".join(map(str, np.argwhere(np.atleast_1d(places))[0].tolist()))
    message = (
        f"in {name}, {cause}. That is so in {np.count_nonzero(places):,} of the elements of {label}, first at [{first}]"
    )
    return Finding(kind, name, 0, message, _REMEDY)
