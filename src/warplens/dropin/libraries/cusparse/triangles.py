"""cuSPARSE's triangular solvers, for plain matrices and for those in blocks."""

from typing import Any

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.cusparse import buffers, legacy, rules
from warplens.dropin.libraries.cusparse.descriptors import Dense, SparseMatrix
from warplens.dropin.libraries.cusparse.handles import Descriptor, Properties, SparseHandle
from warplens.dropin.libraries.cusparse.matrices import CSC, SparseView, compute_sparse, operated
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.operands import compute, refuse_capture
from warplens.dropin.libraries.statuses import require_or, require_supported, require_valid
from warplens.dropin.status import require


class Analysis(Descriptor):
    """What a solver has learned of its matrix. `zero_pivot` is the first row of blocks that has one, or else -1."""

    is_done = False
    zero_pivot = -1
    buffer = 0


@api(
    "cusparseSpSV_createDescr cusparseSpSM_createDescr cusparseCreateBsrsv2Info cusparseCreateBsrsm2Info",
    before_init=True,
)
def create_analysis(out: Pointer) -> None:
    out[0] = Analysis().handle


def _substitute(matrix: Any, is_lower: bool, is_unit: bool, sides: Array) -> Array:
    """Solve with one triangle of a CSR matrix. A zero on the diagonal gives infinities, where SciPy would refuse it."""
    from scipy import sparse

    rest = sparse.tril(matrix, -1, "csr") if is_lower else sparse.triu(matrix, 1, "csr")
    diagonal, solution = matrix.diagonal(), np.array(sides)
    for row in range(len(diagonal))[:: 1 if is_lower else -1]:
        part = slice(rest.indptr[row], rest.indptr[row + 1])
        solution[row] -= rest.data[part] @ solution[rest.indices[part]]
        if not is_unit:
            solution[row] /= diagonal[row]
    return solution


@api("cusparseSpSM_bufferSize cusparseSpSM_analysis cusparseSpSM_solve")
def solve_matrix(
    sparse: SparseHandle,
    operation_a: int,
    operation_b: int,
    alpha: int,
    a: SparseMatrix,
    b: Dense,
    c: Dense,
    type: int,
    algorithm: int,
    analysis: Analysis,
    buffer: int = 0,
    *,
    call: ApiCall,
) -> None:
    def solve(alpha: Array, a: SparseView, b: Array, c: Array) -> None:
        c[...] = _substitute(a.matrix(operation_a), is_lower, is_unit, alpha * operated(b, operation_b))

    rows, columns = a.shape_after(operation_a)
    require(not algorithm)
    require_valid(rows == columns, "A must be square")
    require_supported(operation_b != C.CUSPARSE_OPERATION_CONJUGATE_TRANSPOSE, "B can't be conjugated")
    sides = b.shape_after(operation_b)
    require_supported(a.format != CSC, "A can't be in the CSC format")
    rules.require_product(a.shape, c.shape, sides)
    rules.require_no_batch(a, b, c)
    rules.require_types(rules.UNIFORM_TYPES, a.type, b.type, c.type, type)
    is_lower = bool(a.triangle.get(C.CUSPARSE_SPMAT_FILL_MODE)) == bool(operation_a)
    is_unit = bool(a.triangle.get(C.CUSPARSE_SPMAT_DIAG_TYPE))
    if call.name.endswith("analysis"):
        analysis.is_done, analysis.buffer = True, buffer
    elif not buffers.is_only_preparation(call, buffer):
        require_valid(analysis.is_done, "the matrix has not been analysed")
        operands = a.operand("A", is_triangle=True), b.operand("B"), c.operand("C").written()
        kept = buffers.kept(analysis.buffer, "analysis")
        compute_sparse(sparse, call, solve, sparse.scalar("alpha", alpha, a.dtype), *operands, buffer=kept)


@api("cusparseSpSV_bufferSize cusparseSpSV_analysis cusparseSpSV_solve")
def solve_vector(
    sparse: SparseHandle,
    operation: int,
    alpha: int,
    a: SparseMatrix,
    x: Dense,
    y: Dense,
    type: int,
    algorithm: int,
    analysis: Analysis,
    buffer: int = 0,
    *,
    call: ApiCall,
) -> None:
    solve_matrix(sparse, operation, 0, alpha, a, x, y, type, algorithm, analysis, buffer, call=call)


@api(legacy.typed_names("bsrsm2_bufferSize", "bsrsm2_analysis", "bsrsm2_solve"))
def solve_blocks(
    sparse: SparseHandle, direction: int, operation_a: int, operation_x: int, *arguments: int, call: ApiCall
) -> None:
    """The analysis finds blocks that the diagonal lacks, and the solver finds zeros on it."""

    def analyse(a: SparseView) -> None:
        rows, columns = a.coordinates()
        note_zeros(~np.isin(np.arange(order), rows[rows == columns]))

    def solve(alpha: Array, a: SparseView, b: Array, x: Array) -> None:
        matrix = a.matrix(operation_a)
        note_zeros((matrix.diagonal() == 0).reshape(order, size).any(axis=1))
        operated(x, operation_x)[...] = _substitute(matrix, is_lower, is_unit, alpha * operated(b, operation_x))

    def note_zeros(is_zero: Array) -> None:
        analysis.zero_pivot = int(is_zero.argmax()) + a.base if is_zero.any() and not is_unit else -1

    order, n, count, *rest = arguments
    alpha = rest.pop(0) if call.name.endswith("solve") else None
    descriptor, values, offsets, columns, size, info, *rest = rest
    properties, analysis, dtype = Properties.of(descriptor).values, Analysis.of(info), legacy.dtype_of(call)
    a = legacy.general("A", (order, order), dtype, descriptor, count, values, offsets, columns)
    a = legacy.in_blocks(a, size, direction)
    require(min(order, n, count) > 0 and operation_a in range(3) and operation_x in range(2))
    is_lower, is_unit = bool(properties["FillMode"]) == bool(operation_a), bool(properties["DiagType"])
    if buffers.is_only_preparation(call, rest[-1]):
        return
    require(rest[-2] in (C.CUSPARSE_SOLVE_POLICY_NO_LEVEL, C.CUSPARSE_SOLVE_POLICY_USE_LEVEL))
    buffer = buffers.given(rest[-1])
    if alpha is None:
        require_or(C.CUSPARSE_STATUS_EXECUTION_FAILED, not sparse.stream.capture)
        analysis.is_done = True
        compute_sparse(sparse, call, analyse, a, buffer=buffer)
    else:
        require_valid(analysis.is_done, "the matrix has not been analysed")
        b = legacy.dense("B", dtype, (order * size, n), rest[0], rest[1], operation_x)
        x = legacy.dense("X", dtype, (order * size, n), rest[2], rest[3], operation_x)
        compute_sparse(sparse, call, solve, sparse.scalar("alpha", alpha, dtype), a, b, x.written(), buffer=buffer)


@api(legacy.typed_names("bsrsv2_bufferSize", "bsrsv2_analysis", "bsrsv2_solve"))
def solve_blocks_for_vector(
    sparse: SparseHandle, direction: int, operation: int, order: int, *arguments: int, call: ApiCall
) -> None:
    if call.name.endswith("solve"):
        *matrix, size, info, f, x, policy, buffer = arguments
        arguments = *matrix, size, info, f, order * size, x, order * size, policy, buffer
    solve_blocks(sparse, direction, operation, 0, order, 1, *arguments, call=call)


@api("cusparseXbsrsv2_zeroPivot cusparseXbsrsm2_zeroPivot")
def find_zero_pivot(sparse: SparseHandle, analysis: Analysis, position: int, *, call: ApiCall) -> None:
    refuse_capture(sparse.stream, C.CUSPARSE_STATUS_INTERNAL_ERROR)
    sparse.stream.synchronize()
    compute(sparse.stream, call, np.copyto, sparse.result(position, legacy.INDEX), analysis.zero_pivot)
    require_or(C.CUSPARSE_STATUS_ZERO_PIVOT, analysis.zero_pivot < 0)
