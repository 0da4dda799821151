"""The part of cuSOLVER's sparse interface that solves a square system."""

import contextlib

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries.cusparse import legacy
from warplens.dropin.libraries.cusparse.handles import Properties, SparseHandle
from warplens.dropin.libraries.cusparse.matrices import SparseView, compute_sparse
from warplens.dropin.libraries.datatypes import DTYPES, LETTERS, Array
from warplens.dropin.libraries.operands import refuse_capture, vector
from warplens.dropin.libraries.statuses import require_or
from warplens.dropin.status import require

_ORDERINGS = range(4)


class SparseSolverHandle(SparseHandle):
    pass


SparseSolverHandle.define_functions("cusolverSp", "Create Destroy SetStream")


def _solve(a: SparseView, b: Array, tolerance: float, x: Array, singularity: Array) -> None:
    """`singularity` is the first small element of R's diagonal, or -1. Only a doubtful matrix is made dense."""
    from scipy.linalg import solve_triangular
    from scipy.sparse.linalg import splu

    matrix = a.matrix().tocsc()
    with contextlib.suppress(RuntimeError):
        factors = splu(matrix)
        if abs(factors.U.diagonal()).min() > tolerance:
            x[...], singularity[...] = factors.solve(np.array(b)), -1
            return
    q, r = np.linalg.qr(matrix.toarray())
    singularity[...] = next(iter(np.flatnonzero(abs(r.diagonal()) <= max(tolerance, 0))), -1)
    x[...] = solve_triangular(r, q.conj().T @ b, check_finite=False) if r.diagonal().all() else np.nan


@api(" ".join(f"cusolverSp{letter}csrlsvqr" for letter in "SDCZ"))
def solve_by_qr(
    solver: SparseSolverHandle,
    m: int,
    count: int,
    properties: Properties,
    values: int,
    offsets: int,
    columns: int,
    b: int,
    tolerance: float,
    ordering: int,
    x: int,
    singularity: int,
    *,
    call: ApiCall,
) -> None:
    require(m > 0 and count > 0 and ordering in _ORDERINGS)
    require_or(C.CUSOLVER_STATUS_MATRIX_TYPE_NOT_SUPPORTED, properties.values["Type"] == C.CUSPARSE_MATRIX_TYPE_GENERAL)
    refuse_capture(solver.stream, C.CUSOLVER_STATUS_EXECUTION_FAILED)
    dtype = DTYPES[LETTERS[call.name.removeprefix("cusolverSp")[0]]]
    a = legacy.csr("A", (m, m), dtype, properties.base, count, values, offsets, columns)
    results = vector("x", x, dtype, m, 1).written(), solver.result(singularity, legacy.INDEX)
    compute_sparse(solver, call, _solve, a, vector("b", b, dtype, m, 1), tolerance, *results)
