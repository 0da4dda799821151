"""The factorizations and solvers of one matrix that cuBLAS and cuSOLVER share. SciPy's LAPACK computes them.

Each works in place, and pivots count from 1. An empty array of pivots stands for no pivoting.
"""

import importlib.util
from typing import Any

import numpy as np

from warplens.dropin.calls import ApiCall
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.session import not_run
from warplens.dropin.status import Failure, Status

BLOCK = 64
"""A workspace with room for this many columns lets LAPACK work in blocks."""


def require_scipy(call: ApiCall) -> None:
    """Refuse a call if SciPy is missing. It is imported only by the first computation that uses it."""
    if not importlib.util.find_spec("scipy"):
        advice = "the stand-in for this function needs SciPy: `pip install scipy`"
        not_run(f"{call.name}: {advice}")
        raise Failure(Status.NOT_SUPPORTED, advice)


def routine(name: str, matrix: Array) -> Any:
    """Find the BLAS or LAPACK routine for a matrix's type."""
    from scipy import linalg

    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=matrix.dtype)


def first_zero(diagonal: Array) -> int:
    """Return the position of the first zero, from 1, or else 0."""
    return next((int(position) + 1 for position in np.flatnonzero(diagonal == 0)), 0)


def factor_lu(a: Array, pivots: Array) -> int:
    """Return the position of the first zero pivot."""
    if pivots.size:
        a[...], rows, _ = routine("getrf", a)(a)
        pivots[...] = rows + 1
    else:
        for i in range(min(a.shape)):
            a[i + 1 :, i] /= a[i, i]
            a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])
    return first_zero(a.diagonal())


def check_pivots(rows: Array, order: int) -> None:
    """Fault where a GPU would leave the matrix. LAPACK would leave it too."""
    if rows.size and not 1 <= rows.min() <= rows.max() <= order:
        raise Failure(Status.ILLEGAL_ADDRESS, "a library is given a pivot that is no row of its matrix")


def solve_lu(factors: Array, pivots: Array, sides: Array, operation: int) -> None:
    check_pivots(pivots, len(factors))
    if sides.size:
        rows = pivots - 1 if pivots.size else np.arange(len(factors))
        sides[...] = routine("getrs", factors)(factors, rows, sides, trans=operation)[0]


def factor_qr(a: Array, tau: Array) -> None:
    if a.size:
        a[...], tau[...] = routine("geqrf", a)(a, lwork=BLOCK * a.shape[1])[:2]
