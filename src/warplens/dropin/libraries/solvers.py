"""cuBLAS's triangular solvers, and its batched factorisations. These need SciPy."""

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries import lapack
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.handles import BlasHandle, type_of, typed_names
from warplens.dropin.libraries.operands import StoredMatrices, compute, vector
from warplens.dropin.libraries.statuses import require_or, require_supported
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.status import require


def _integers(name: str, address: int, batch: int, count: int = 1) -> StridedArray:
    """An array with `count` integers for each matrix of a batch. It is empty if the address is null."""
    return StridedArray(name, address, np.dtype(np.int32), (batch, count if address else 0), (count, 1))


def _batch(name: str, call: ApiCall, address: int, leading: int, *shape: int) -> StridedArray:
    """A batch of matrices that the program gives as an array of pointers."""
    return StoredMatrices(name, address, type_of(call), leading, stride=None).read_as(*shape)


def _check_arguments(info: Pointer, conditions: dict[int, bool]) -> None:
    """As in LAPACK, `info` gets zero, or minus the number of the first argument whose condition does not hold."""
    require(info)
    info[0] = next((-number for number, holds in conditions.items() if not holds), 0)
    require(not info[0])


@api(f"{typed_names('trsm')} {typed_names('trsmBatched')}")
def solve_triangular(
    blas: BlasHandle,
    side: int,
    half: int,
    operation: int,
    diagonal: int,
    m: int,
    n: int,
    *arguments: int,
    call: ApiCall,
) -> None:
    lapack.require_scipy(call)
    options = {"side": side, "lower": half == C.CUBLAS_FILL_MODE_LOWER, "trans_a": operation, "diag": diagonal}

    def solve(alpha: Array, triangles: Array, sides: Array) -> None:
        for a, b in zip(triangles, sides, strict=True):
            if b.size:
                b[...] = lapack.routine("trsm", a)(1, a, alpha * b, **options)

    alpha, a, lda, b, ldb, *rest = arguments
    require({side, half, diagonal} <= {0, 1} and C.CUBLAS_OP_N <= operation <= C.CUBLAS_OP_C)
    batch, stride = (rest[0], None) if rest else (1, 0)
    order = m if side == C.CUBLAS_SIDE_LEFT else n
    triangles = StoredMatrices("A", a, type_of(call), lda, stride).read_as(batch, order, order)
    sides = StoredMatrices("B", b, type_of(call), ldb, stride).read_as(batch, m, n).written()
    if all(sides.shape):
        compute(blas.stream, call, solve, blas.scalar("alpha", alpha, sides.dtype), triangles, sides)


@api(typed_names("trsv"))
def solve_triangular_vector(
    blas: BlasHandle,
    half: int,
    operation: int,
    diagonal: int,
    n: int,
    a: int,
    lda: int,
    x: int,
    step: int,
    *,
    call: ApiCall,
) -> None:
    def solve(triangles: Array, x: Array) -> None:
        options = {"lower": half == C.CUBLAS_FILL_MODE_LOWER, "trans_a": operation, "diag": diagonal}
        x[...] = lapack.routine("trsm", x)(1, triangles[0], x[:, None], **options)[:, 0]

    lapack.require_scipy(call)
    require({half, diagonal} <= {0, 1} and C.CUBLAS_OP_N <= operation <= C.CUBLAS_OP_C and step)
    triangles = StoredMatrices("A", a, type_of(call), lda).read_as(1, n, n)
    if n:
        compute(blas.stream, call, solve, triangles, vector("x", x, triangles.dtype, n, step).written())


@api(typed_names("getrfBatched"))
def factor_lu(blas: BlasHandle, n: int, a: int, lda: int, pivots: int, info: int, batch: int, *, call: ApiCall) -> None:
    lapack.require_scipy(call)

    def factor(matrices: Array, pivots: Array, infos: Array) -> None:
        for a, swaps, info in zip(matrices, pivots, infos, strict=True):
            info[...] = lapack.factor_lu(a, swaps)

    if not n:
        return
    results = _integers("the pivots", pivots, batch, n).written(), _integers("info", info, batch).written()
    compute(blas.stream, call, factor, _batch("A", call, a, lda, batch, n, n).written(), *results)


@api(typed_names("getrsBatched"))
def solve_lu(
    blas: BlasHandle,
    operation: int,
    n: int,
    columns: int,
    a: int,
    lda: int,
    pivots: int,
    b: int,
    ldb: int,
    info: Pointer,
    batch: int,
    *,
    call: ApiCall,
) -> None:
    lapack.require_scipy(call)

    def solve(matrices: Array, pivots: Array, sides: Array) -> None:
        for a, swaps, b in zip(matrices, pivots, sides, strict=True):
            lapack.solve_lu(a, swaps, b, operation)

    is_operation = C.CUBLAS_OP_N <= operation <= C.CUBLAS_OP_C
    _check_arguments(info, {1: is_operation, 2: n >= 0, 3: columns >= 0, 5: lda >= max(n, 1), 8: ldb >= max(n, 1)})
    require_or(C.CUBLAS_STATUS_EXECUTION_FAILED, batch > 0)
    factors = _batch("A", call, a, lda, batch, n, n), _integers("the pivots", pivots, batch, n)
    compute(blas.stream, call, solve, *factors, _batch("B", call, b, ldb, batch, n, columns).written())


@api(typed_names("getriBatched"))
def invert_lu(
    blas: BlasHandle, n: int, a: int, lda: int, pivots: int, c: int, ldc: int, info: int, batch: int, *, call: ApiCall
) -> None:
    def invert(matrices: Array, pivots: Array, inverses: Array, infos: Array) -> None:
        for a, swaps, inverse, info in zip(matrices, pivots, inverses, infos, strict=True):
            inverse[...] = np.eye(n)
            lapack.solve_lu(a, swaps, inverse, C.CUBLAS_OP_N)
            info[...] = lapack.first_zero(a.diagonal())

    lapack.require_scipy(call)
    factors = _batch("A", call, a, lda, batch, n, n), _integers("the pivots", pivots, batch, n)
    results = _batch("C", call, c, ldc, batch, n, n).written(), _integers("info", info, batch).written()
    if n:
        compute(blas.stream, call, invert, *factors, *results)


@api(typed_names("geqrfBatched"))
def factor_qr(
    blas: BlasHandle, m: int, n: int, a: int, lda: int, taus: int, info: Pointer, batch: int, *, call: ApiCall
) -> None:
    lapack.require_scipy(call)

    def factor(matrices: Array, taus: Array) -> None:
        for a, tau in zip(matrices, taus, strict=True):
            lapack.factor_qr(a, tau[:, 0])

    _check_arguments(info, {1: m >= 0, 2: n >= 0, 4: lda >= max(m, 1), 7: batch >= 0})
    scalars = _batch("tau", call, taus, max(min(m, n), 1), batch, min(m, n), 1).written()
    compute(blas.stream, call, factor, _batch("A", call, a, lda, batch, m, n).written(), scalars)


@api(typed_names("gelsBatched"))
def solve_least_squares(
    blas: BlasHandle,
    operation: int,
    m: int,
    n: int,
    columns: int,
    a: int,
    lda: int,
    c: int,
    ldc: int,
    info: Pointer,
    infos: int,
    batch: int,
    *,
    call: ApiCall,
) -> None:
    lapack.require_scipy(call)

    def solve(matrices: Array, sides: Array, infos: Array) -> None:
        for a, c, info in zip(matrices, sides, infos, strict=True):
            if a.size and c.size:
                a[...], c[...], info[...] = lapack.routine("gels", a)(a, c)

    sizes = {1: m >= 0, 2: columns >= 0, 3: n >= 0}
    _check_arguments(info, sizes | {5: lda >= max(m, 1), 7: ldc >= max(m, 1), 8: batch >= 0})
    if not (m and n and columns and batch):
        return
    require_supported(operation == C.CUBLAS_OP_N and m >= n, "the system can't be transposed or underdetermined")
    matrices = _batch("A", call, a, lda, batch, m, n).written()
    sides = _batch("C", call, c, ldc, batch, m, columns).written()
    compute(blas.stream, call, solve, matrices, sides, _integers("info", infos, batch).written())
