"""cuSPARSE's solvers of tridiagonal systems."""

import numpy as np

from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries import lapack
from warplens.dropin.libraries.cusparse import buffers, legacy
from warplens.dropin.libraries.cusparse.handles import SparseHandle
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.statuses import require_valid
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.status import require

_SMALLEST_ORDER = 3


def _check_order(m: int) -> None:
    require_valid(m >= _SMALLEST_ORDER, f"a tridiagonal system needs at least {_SMALLEST_ORDER} rows")


def _solve_with_pivots(lower: Array, diagonal: Array, upper: Array, sides: Array) -> None:
    """cuSPARSE has no status for a singular matrix, so the result is not finite."""
    *_, solution, info = lapack.routine("gtsv", diagonal)(lower[1:], diagonal, upper[:-1], sides)
    sides[...] = np.nan if info else solution


def _solve_without_pivots(lower: Array, diagonal: Array, upper: Array, sides: Array) -> None:
    """Each array has a row for each equation, and a column for each system."""
    pivots = diagonal.copy()
    for row in range(1, len(pivots)):
        factor = lower[row] / pivots[row - 1]
        pivots[row] -= factor * upper[row - 1]
        sides[row] -= factor * sides[row - 1]
    sides[-1] /= pivots[-1]
    for row in reversed(range(len(pivots) - 1)):
        sides[row] = (sides[row] - upper[row] * sides[row + 1]) / pivots[row]


@api(legacy.typed_names("gtsv2", "gtsv2_bufferSizeExt"))
def solve(sparse: SparseHandle, m: int, n: int, *arguments: int, call: ApiCall) -> None:
    *diagonals, b, ldb, buffer = arguments
    _check_order(m)
    dtype = legacy.dtype_of(call)
    sides = legacy.dense("B", dtype, (m, n), b, ldb, 0).written()
    if not buffers.is_only_preparation(call, buffer) and n:
        require(all((*diagonals, b, buffer)))
        lapack.require_scipy(call)
        named = zip(("dl", "d", "du"), diagonals, strict=True)
        vectors = (StridedArray(*each, dtype, (m,), (1,)) for each in named)
        buffers.compute_using(sparse, call, buffers.given(buffer), _solve_with_pivots, *vectors, sides)


@api(legacy.typed_names("gtsv2StridedBatch", "gtsv2StridedBatch_bufferSizeExt"))
def solve_batch(sparse: SparseHandle, m: int, *arguments: int, call: ApiCall) -> None:
    *addresses, batch, stride, buffer = arguments
    _check_order(m)
    require(batch > 0 and stride >= m)
    if not buffers.is_only_preparation(call, buffer):
        require(all((*addresses, buffer)))
        named = zip(("dl", "d", "du", "x"), addresses, strict=True)
        *diagonals, sides = (StridedArray(*each, legacy.dtype_of(call), (m, batch), (1, stride)) for each in named)
        buffers.compute_using(sparse, call, buffers.given(buffer), _solve_without_pivots, *diagonals, sides.written())
