"""cuBLAS's triangular solvers, and its batched factorisations. These need SciPy."""

from typing import Any

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.answers import give
from warplens.dropin.calls import Call, Pointer, api
from warplens.dropin.libraries.handles import Blas, Stored, named, type_of
from warplens.dropin.libraries.operands import Array, Operand, compute
from warplens.dropin.model.status import Failure, Status, require, unsupported
from warplens.dropin.session import not_run


def _routine(name: str, call: Call) -> Any:
    """BLAS's or LAPACK's, for the type of a call."""
    try:
        from scipy import linalg
    except ImportError:
        advice = "the stand-in for this function needs SciPy: `pip install scipy`"
        not_run(f"{call.name}: {advice}")
        raise Failure(Status.NOT_SUPPORTED, advice) from None
    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=type_of(call))


def _integers(name: str, address: int, batch: int, count: int = 1) -> Operand:
    """So many for each matrix, or none if the address is null."""
    return Operand(name, address, np.dtype(np.int32), (batch, count if address else 0), (count, 1))


def _batch(name: str, call: Call, address: int, leading: int, *shape: int) -> Operand:
    return Stored(name, address, type_of(call), leading, stride=None).read_as(*shape)


@api(f"{named('trsm')} {named('trsmBatched')}")
def solve_triangular(
    blas: Blas, side: int, half: int, operation: int, diagonal: int, m: int, n: int, *arguments: int, call: Call
) -> None:
    trsm = _routine("trsm", call)
    options = {"side": side, "lower": half == C.CUBLAS_FILL_MODE_LOWER, "trans_a": operation, "diag": diagonal}

    def solve(alpha: Array, triangles: Array, sides: Array) -> None:
        for a, b in zip(triangles, sides, strict=True):
            if b.size:
                b[...] = trsm(alpha.item(), a, b, **options)

    alpha, a, lda, b, ldb, *rest = arguments
    require({side, half, diagonal} <= {0, 1} and C.CUBLAS_OP_N <= operation <= C.CUBLAS_OP_C)
    batch, stride = (rest[0], None) if rest else (1, 0)
    dtype = type_of(call)
    order = m if side == C.CUBLAS_SIDE_LEFT else n
    triangles = Stored("A", a, dtype, lda, stride).read_as(batch, order, order)
    sides = Stored("B", b, dtype, ldb, stride).read_as(batch, m, n).written()
    compute(blas.stream, call, solve, blas.scalar("alpha", alpha, dtype), triangles, sides)


def _eliminate(a: Array) -> int:
    """LU without pivoting, which LAPACK lacks. It returns the position of the first zero pivot, counted from 1."""
    for i in range(len(a)):
        a[i + 1 :, i] /= a[i, i]
        a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])
    return next((i + 1 for i in range(len(a)) if not a[i, i]), 0)


@api(named("getrfBatched"))
def factor_lu(blas: Blas, n: int, a: int, lda: int, pivots: int, info: int, batch: int, *, call: Call) -> None:
    getrf = _routine("getrf", call)

    def factor(matrices: Array, pivots: Array, infos: Array) -> None:
        for a, swaps, info in zip(matrices, pivots, infos, strict=True):
            if swaps.size:
                a[...], rows, info[...] = getrf(a)
                swaps[...] = rows + 1
            else:
                info[...] = _eliminate(a)

    results = _integers("the pivots", pivots, batch, n).written(), _integers("info", info, batch).written()
    compute(blas.stream, call, factor, _batch("A", call, a, lda, batch, n, n).written(), *results)


def _rows_swapped(swaps: Array, order: int) -> Array:
    return swaps - 1 if swaps.size else np.arange(order, dtype=np.int32)


@api(named("getrsBatched"))
def solve_lu(
    blas: Blas,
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
    call: Call,
) -> None:
    getrs = _routine("getrs", call)

    def solve(matrices: Array, pivots: Array, sides: Array) -> None:
        if pivots.size and not 1 <= pivots.min() <= pivots.max() <= n:
            raise Failure(Status.ILLEGAL_ADDRESS, f"{call.name} is given a pivot that is no row of its matrix")
        for a, swaps, b in zip(matrices, pivots, sides, strict=True):
            if b.size:
                b[...] = getrs(a, _rows_swapped(swaps, n), b, trans=operation)[0]

    require(C.CUBLAS_OP_N <= operation <= C.CUBLAS_OP_C)
    factors = _batch("A", call, a, lda, batch, n, n), _integers("the pivots", pivots, batch, n)
    compute(blas.stream, call, solve, *factors, _batch("B", call, b, ldb, batch, n, columns).written())
    give(info, 0)


@api(named("geqrfBatched"))
def factor_qr(
    blas: Blas, m: int, n: int, a: int, lda: int, taus: int, info: Pointer, batch: int, *, call: Call
) -> None:
    geqrf = _routine("geqrf", call)

    def factor(matrices: Array, taus: Array) -> None:
        for a, tau in zip(matrices, taus, strict=True):
            if a.size:
                a[...], tau[:, 0] = geqrf(a)[:2]

    scalars = _batch("tau", call, taus, max(min(m, n), 1), batch, min(m, n), 1).written()
    compute(blas.stream, call, factor, _batch("A", call, a, lda, batch, m, n).written(), scalars)
    give(info, 0)


@api(named("gelsBatched"))
def solve_least_squares(
    blas: Blas,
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
    call: Call,
) -> None:
    gels = _routine("gels", call)

    def solve(matrices: Array, sides: Array, infos: Array) -> None:
        for a, c, info in zip(matrices, sides, infos, strict=True):
            if a.size and c.size:
                a[...], c[...], info[...] = gels(a, c)

    if operation != C.CUBLAS_OP_N or m < n:
        raise unsupported("a system that is transposed, or has fewer equations than unknowns,")
    matrices = _batch("A", call, a, lda, batch, m, n).written()
    sides = _batch("C", call, c, ldc, batch, m, columns).written()
    compute(blas.stream, call, solve, matrices, sides, _integers("info", infos, batch).written())
    give(info, 0)
