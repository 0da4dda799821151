"""cuSPARSE's products: sparse by dense, dense by dense at a pattern's entries, and sparse by sparse."""

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.cusparse import buffers, legacy, rules
from warplens.dropin.libraries.cusparse.descriptors import Data, DenseMatrix, DenseVector, SparseMatrix
from warplens.dropin.libraries.cusparse.handles import Descriptor, SparseHandle
from warplens.dropin.libraries.cusparse.matrices import (
    COO,
    CSC,
    CSR,
    Sparse,
    SparseView,
    compute_sparse,
    entries,
    operated,
)
from warplens.dropin.libraries.datatypes import (
    BF16,
    C32,
    C64,
    DTYPES,
    F16,
    F32,
    F64,
    I8,
    I32,
    Array,
    DType,
    store,
    widened,
)
from warplens.dropin.libraries.operands import refuse_capture, scaled_sum
from warplens.dropin.libraries.statuses import require_supported, require_valid
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.status import require, unsupported

_SAMPLED_TYPES = rules.UNIFORM_TYPES | {(F16, F16, F16, F32), (F16, F16, F32, F32)}
_MATRIX_TYPES = _SAMPLED_TYPES | {(BF16, BF16, BF16, F32), (BF16, BF16, F32, F32)}
_MATRIX_TYPES |= {(I8, I8, F32, F32), (I8, I8, I32, I32), (F32, C32, C32, C32), (F64, C64, C64, C64)}
_VECTOR_TYPES = _MATRIX_TYPES | {(F32, F64, F64, F64)}
_SPARSE_TYPES = rules.UNIFORM_TYPES | {(F16,) * 4, (BF16,) * 4}

_MATRIX_ALGORITHMS = {
    CSR: (C.CUSPARSE_SPMM_CSR_ALG1, C.CUSPARSE_SPMM_CSR_ALG2, C.CUSPARSE_SPMM_CSR_ALG3),
    CSC: (C.CUSPARSE_SPMM_CSR_ALG1, C.CUSPARSE_SPMM_CSR_ALG2),
    COO: (C.CUSPARSE_SPMM_COO_ALG1, C.CUSPARSE_SPMM_COO_ALG2, C.CUSPARSE_SPMM_COO_ALG3, C.CUSPARSE_SPMM_COO_ALG4),
}
_VECTOR_ALGORITHMS = {
    **dict.fromkeys([CSR, CSC], (C.CUSPARSE_SPMV_CSR_ALG1, C.CUSPARSE_SPMV_CSR_ALG2)),
    COO: (C.CUSPARSE_SPMV_COO_ALG1, C.CUSPARSE_SPMV_COO_ALG2),
}
_SAMPLED_ELEMENTS = 1 << 22
"""A sampled product gathers at most about this many elements of its factors at a time."""


def _multiply(
    sparse: SparseHandle,
    call: ApiCall,
    operations: tuple[int, int],
    scalars: tuple[int, int, DType],
    operands: tuple[Sparse, StridedArray, StridedArray],
    buffer: int = 0,
) -> None:
    """Submit `C = alpha * op(A) @ op(B) + beta * C`. `scalars` has the addresses of alpha and beta, and their type."""

    def multiply(alpha: Array, beta: Array, a: SparseView, b: Array, c: Array) -> None:
        store(c, scaled_sum(alpha, a.matrix(operations[0]) @ operated(widened(b), operations[1]), beta, c))

    (alpha, beta, dtype), (a, b, c) = scalars, operands
    factors = sparse.scalar("alpha", alpha, dtype), sparse.scalar("beta", beta, dtype)
    compute_sparse(sparse, call, multiply, *factors, a, b, c.written(), buffer=buffers.given(buffer))


def _require_algorithm(algorithm: int, allowed: tuple[int, ...]) -> None:
    require_valid(not algorithm or algorithm in allowed, f"the algorithm {algorithm} is not one for this format")


def _require_one_batch(*operands: Data) -> None:
    require_valid(len({each.batch for each in operands}) == 1, "all matrices must have the same number of batches")


@api("cusparseSpMV cusparseSpMV_bufferSize cusparseSpMV_preprocess")
def multiply_vector(
    sparse: SparseHandle,
    operation: int,
    alpha: int,
    a: SparseMatrix,
    x: DenseVector,
    beta: int,
    y: DenseVector,
    type: int,
    algorithm: int,
    buffer: int,
    *,
    call: ApiCall,
) -> None:
    rules.require_product(a.shape_after(operation), x.shape, y.shape)
    _require_algorithm(algorithm, _VECTOR_ALGORITHMS[a.format])
    rules.require_no_batch(a)
    rules.require_types(_VECTOR_TYPES, a.type, x.type, y.type, type)
    operands = a.operand("A"), x.operand("x"), y.operand("y")
    if not buffers.is_only_preparation(call, buffer):
        _multiply(sparse, call, (operation, 0), (alpha, beta, DTYPES[type]), operands, buffer)


@api("cusparseSpMM cusparseSpMM_bufferSize cusparseSpMM_preprocess")
def multiply_matrix(
    sparse: SparseHandle,
    operation_a: int,
    operation_b: int,
    alpha: int,
    a: SparseMatrix,
    b: DenseMatrix,
    beta: int,
    c: DenseMatrix,
    type: int,
    algorithm: int,
    buffer: int,
    *,
    call: ApiCall,
) -> None:
    rules.require_product(a.shape_after(operation_a), b.shape_after(operation_b), c.shape)
    _require_algorithm(algorithm, _MATRIX_ALGORITHMS[a.format])
    _require_one_batch(a, b, c)
    rules.require_types(_MATRIX_TYPES, a.type, b.type, c.type, type)
    operands = a.operand("A"), b.operand("B"), c.operand("C")
    if not buffers.is_only_preparation(call, buffer):
        _multiply(sparse, call, (operation_a, operation_b), (alpha, beta, DTYPES[type]), operands, buffer)


@api(legacy.typed_names("bsrmm"))
def multiply_blocks(
    sparse: SparseHandle, direction: int, operation_a: int, operation_b: int, *arguments: int, call: ApiCall
) -> None:
    rows, n, columns, count, alpha, descriptor, *arrays, size, b, ldb, beta, c, ldc = arguments
    dtype = legacy.dtype_of(call)
    a = legacy.in_blocks(legacy.general("A", (rows, columns), dtype, descriptor, count, *arrays), size, direction)
    require_valid(size > 1, "blocks must be larger than 1 x 1")
    require_valid(not operation_a and operation_b in range(2), "A can't be transposed, and B can't be conjugated")
    factor = legacy.dense("B", dtype, (columns * size, n), b, ldb, operation_b)
    result = legacy.dense("C", dtype, (rows * size, n), c, ldc, 0)
    _multiply(sparse, call, (operation_a, operation_b), (alpha, beta, dtype), (a, factor, result))


@api(legacy.typed_names("bsrmv"))
def multiply_blocks_by_vector(
    sparse: SparseHandle, direction: int, operation: int, *arguments: int, call: ApiCall
) -> None:
    rows, columns, *matrix, size, x, beta, y = arguments
    vectors = x, columns * size, beta, y, rows * size
    multiply_blocks(sparse, direction, operation, 0, rows, 1, columns, *matrix, size, *vectors, call=call)


@api("cusparseSDDMM cusparseSDDMM_bufferSize cusparseSDDMM_preprocess")
def multiply_sampled(
    sparse: SparseHandle,
    operation_a: int,
    operation_b: int,
    alpha: int,
    a: DenseMatrix,
    b: DenseMatrix,
    beta: int,
    c: SparseMatrix,
    type: int,
    algorithm: int,
    buffer: int,
    *,
    call: ApiCall,
) -> None:
    def multiply(alpha: Array, beta: Array, a: Array, b: Array, c: SparseView) -> None:
        a, b = operated(widened(a), operation_a), operated(widened(b), operation_b).T
        rows, columns = c.coordinates()
        step = _SAMPLED_ELEMENTS // max(a.shape[1], 1) + 1
        for part in (slice(start, min(start + step, len(rows))) for start in range(0, len(rows), step)):
            products = np.einsum("ek,ek->e", a[rows[part]], b[columns[part]])
            store(c.values[part], scaled_sum(alpha, products, beta, c.values[part]))

    rules.require_product(a.shape_after(operation_a), b.shape_after(operation_b), c.shape)
    _require_algorithm(algorithm, ())
    _require_one_batch(a, b, c)
    require_supported(c.format == CSR, "C must be in the CSR format")
    if C.CUSPARSE_OPERATION_CONJUGATE_TRANSPOSE in (operation_a, operation_b):
        raise unsupported("a sampled product with a conjugated factor")
    rules.require_types(_SAMPLED_TYPES, a.type, b.type, c.type, type)
    operands = a.operand("A"), b.operand("B"), c.operand("C").written("values")
    if not buffers.is_only_preparation(call, buffer):
        factors = sparse.scalar("alpha", alpha, DTYPES[type]), sparse.scalar("beta", beta, DTYPES[type])
        compute_sparse(sparse, call, multiply, *factors, *operands, buffer=buffers.given(buffer))


class SparseProduct(Descriptor):
    """Holds the rows, the columns and the values of a product, from its computation until it is copied."""

    entries: tuple[Array, ...] = ()
    buffer = 0


@api("cusparseSpGEMM_createDescr", before_init=True)
def create_sparse_product(out: Pointer) -> None:
    out[0] = SparseProduct().handle


@api("cusparseSpGEMM_workEstimation cusparseSpGEMM_compute cusparseSpGEMM_copy")
def multiply_sparse(
    sparse: SparseHandle,
    operation_a: int,
    operation_b: int,
    alpha: int,
    a: SparseMatrix,
    b: SparseMatrix,
    beta: int,
    c: SparseMatrix,
    type: int,
    algorithm: int,
    product: SparseProduct,
    size: int = 0,
    buffer: int = 0,
    *,
    call: ApiCall,
) -> None:
    """The first two steps are each called twice: without a buffer, they only give its size."""

    def multiply(a: SparseView, b: SparseView) -> None:
        product.entries = entries(a.pattern() @ b.pattern(), a.matrix() @ b.matrix())

    def copy(alpha: Array, beta: Array, c: SparseView, rows: Array, columns: Array, values: Array) -> None:
        if beta.any() and not c.has_pattern(rows, columns):
            raise unsupported("a sparse product whose beta is not zero, and whose C has another pattern,")
        c.store(rows, columns, scaled_sum(alpha, values, beta, c.values[: len(values)]))

    require({operation_a, operation_b} <= {0, 1, 2} and 0 <= algorithm <= C.CUSPARSE_SPGEMM_ALG3)
    require_supported(not (operation_a or operation_b), "the factors can't be transposed")
    require_supported(a.format == b.format == c.format == CSR, "all matrices must be in the CSR format")
    rules.require_no_batch(a, b, c)
    rules.require_product(a.shape, b.shape, c.shape)
    rules.require_types(_SPARSE_TYPES, a.type, b.type, c.type, type)
    factors, result = (a.operand("A"), b.operand("B")), c.operand("C")
    if call.name.endswith("copy"):
        require_valid(product.entries, "the product has not been computed")
        scalars = sparse.scalar("alpha", alpha, DTYPES[type]), sparse.scalar("beta", beta, DTYPES[type])
        kept = buffers.kept(product.buffer, "computation")
        compute_sparse(sparse, call, copy, *scalars, result.written(), *product.entries, buffer=kept)
    elif not buffer:
        buffers.give_size(call, size)
    elif call.name.endswith("compute"):
        refuse_capture(sparse.stream, C.CUSPARSE_STATUS_INTERNAL_ERROR)
        compute_sparse(sparse, call, multiply, *factors, buffer=buffers.given(buffer))
        product.buffer = buffer
        sparse.stream.synchronize()
        c.count = len(product.entries[0])
    else:
        buffers.compute_using(sparse, call, buffers.given(buffer), lambda: None)
