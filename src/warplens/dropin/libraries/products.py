"""cuBLAS's products of matrices, with each other and with vectors, and their sums."""

from typing import Any, NamedTuple

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import Call, api
from warplens.dropin.libraries.handles import Blas, Stored, conjugated, named, type_of, vector
from warplens.dropin.libraries.operands import Array, compute, data_type, widened
from warplens.dropin.model.status import require


class Product(NamedTuple):
    """The first arguments of every kind of `gemm`."""

    blas: Blas
    a_operation: int
    b_operation: int
    m: int
    n: int
    k: int
    alpha: int


def scaled_sum(alpha: Array, product: Array, beta: Array, old: Array) -> Array:
    """As in every BLAS, a term whose factor is zero is left out, even if it has NaNs."""
    total = widened(alpha) * product if alpha.any() else np.zeros_like(product)
    return np.asarray(total + widened(beta) * widened(old) if beta.any() else total)


def _scale_type(compute_type: int, result: np.dtype[Any]) -> np.dtype[Any]:
    """The type of alpha and beta. Older programs give a data type for the type of the computation."""
    if compute_type in (C.CUBLAS_COMPUTE_16F, C.CUBLAS_COMPUTE_16F_PEDANTIC, C.CUDA_R_16F):
        return np.dtype(np.float16)
    if compute_type in (C.CUBLAS_COMPUTE_32I, C.CUBLAS_COMPUTE_32I_PEDANTIC, C.CUDA_R_32I):
        return np.dtype(np.int32)
    return result if result.itemsize > 4 else np.dtype(np.float32)


def _multiply(
    call: Call, product: Product, a: Stored, b: Stored, beta: int, c: Stored, batch: int, scale_type: np.dtype[Any]
) -> None:
    def multiply(alpha: Array, a: Array, b: Array, beta: Array, c: Array) -> None:
        left = conjugated(widened(a), product.a_operation)
        right = conjugated(widened(b), product.b_operation)
        c[...] = scaled_sum(alpha, left @ right, beta, c)

    blas = product.blas
    compute(
        blas.stream,
        call,
        multiply,
        blas.scalar("alpha", product.alpha, scale_type),
        a.read_as(batch, product.m, product.k, product.a_operation),
        b.read_as(batch, product.k, product.n, product.b_operation),
        blas.scalar("beta", beta, scale_type),
        c.read_as(batch, product.m, product.n).written(),
    )


def _product(blas: Blas, arguments: tuple[int, ...]) -> tuple[Product, tuple[int, ...]]:
    """What all kinds have, and the arguments after that."""
    shared = len(Product._fields) - 1
    return Product(blas, *arguments[:shared]), arguments[shared:]


@api(f"{named('gemm', 'HSDCZ')} {named('gemm3m', 'CZ')} {named('gemmBatched', 'HSDCZ')}")
def gemm(blas: Blas, *arguments: int, call: Call) -> None:
    product, (a, lda, b, ldb, beta, c, ldc, *batch) = _product(blas, arguments)
    dtype = type_of(call)
    stride = None if batch else 0
    factors = Stored("A", a, dtype, lda, stride), Stored("B", b, dtype, ldb, stride)
    _multiply(call, product, *factors, beta, Stored("C", c, dtype, ldc, stride), batch[0] if batch else 1, dtype)


@api(named("gemmStridedBatched", "HSDCZ"))
def strided_gemm(blas: Blas, *arguments: int, call: Call) -> None:
    product, (a, lda, a_stride, b, ldb, b_stride, beta, c, ldc, c_stride, batch) = _product(blas, arguments)
    dtype = type_of(call)
    factors = Stored("A", a, dtype, lda, a_stride), Stored("B", b, dtype, ldb, b_stride)
    _multiply(call, product, *factors, beta, Stored("C", c, dtype, ldc, c_stride), batch, dtype)


@api("cublasSgemmEx cublasCgemmEx cublasGemmEx cublasGemmBatchedEx")
def mixed_gemm(blas: Blas, *arguments: int, call: Call) -> None:
    product, (a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, *rest) = _product(blas, arguments)
    batch, stride = (rest.pop(0), None) if "Batched" in call.name else (1, 0)
    scale_type = _scale_type(rest[0], data_type(c_type)) if rest else type_of(call)
    factors = Stored("A", a, data_type(a_type), lda, stride), Stored("B", b, data_type(b_type), ldb, stride)
    _multiply(call, product, *factors, beta, Stored("C", c, data_type(c_type), ldc, stride), batch, scale_type)


@api("cublasGemmStridedBatchedEx")
def mixed_strided_gemm(blas: Blas, *arguments: int, call: Call) -> None:
    product, (a, a_type, lda, a_stride, b, b_type, ldb, b_stride, *rest) = _product(blas, arguments)
    beta, c, c_type, ldc, c_stride, batch, compute_type, _algorithm = rest
    factors = Stored("A", a, data_type(a_type), lda, a_stride), Stored("B", b, data_type(b_type), ldb, b_stride)
    result = Stored("C", c, data_type(c_type), ldc, c_stride)
    _multiply(call, product, *factors, beta, result, batch, _scale_type(compute_type, data_type(c_type)))


@api(named("gemv"))
def gemv(blas: Blas, operation: int, m: int, n: int, *arguments: int, call: Call) -> None:
    def multiply(alpha: Array, a: Array, x: Array, beta: Array, y: Array) -> None:
        if a.size:
            y[...] = scaled_sum(alpha, conjugated(a[0], operation) @ x, beta, y)

    alpha, a, lda, x, x_step, beta, y, y_step = arguments
    require(x_step and y_step)
    dtype = type_of(call)
    rows, columns = (m, n) if operation == C.CUBLAS_OP_N else (n, m)
    compute(
        blas.stream,
        call,
        multiply,
        blas.scalar("alpha", alpha, dtype),
        Stored("A", a, dtype, lda).read_as(1, rows, columns, operation),
        vector("x", x, dtype, columns, x_step),
        blas.scalar("beta", beta, dtype),
        vector("y", y, dtype, rows, y_step).written(),
    )


@api(f"{named('ger', 'SD')} {named('geru', 'CZ')} {named('gerc', 'CZ')}")
def add_outer_product(blas: Blas, m: int, n: int, *arguments: int, call: Call) -> None:
    def add(alpha: Array, x: Array, y: Array, a: Array) -> None:
        if alpha:
            a += alpha * np.outer(x, y.conj() if call.name.endswith("c") else y)

    alpha, x, x_step, y, y_step, a, lda = arguments
    require(x_step and y_step)
    dtype = type_of(call)
    vectors = vector("x", x, dtype, m, x_step), vector("y", y, dtype, n, y_step)
    matrix = Stored("A", a, dtype, lda).read_as(1, m, n).written()
    compute(blas.stream, call, add, blas.scalar("alpha", alpha, dtype), *vectors, matrix)


@api(named("geam"))
def add_matrices(blas: Blas, a_operation: int, b_operation: int, m: int, n: int, *arguments: int, call: Call) -> None:
    def add(alpha: Array, a: Array, beta: Array, b: Array, c: Array) -> None:
        c[...] = scaled_sum(alpha, conjugated(a, a_operation), beta, conjugated(b, b_operation))

    alpha, a, lda, beta, b, ldb, c, ldc = arguments
    dtype = type_of(call)
    result = Stored("C", c, dtype, ldc).read_as(1, m, n).written()
    # A matrix whose factor is zero need not be there.
    first = Stored("A", a, dtype, lda).read_as(1, m, n, a_operation) if a else result
    second = Stored("B", b, dtype, ldb).read_as(1, m, n, b_operation) if b else result
    factors = blas.scalar("alpha", alpha, dtype), blas.scalar("beta", beta, dtype)
    compute(blas.stream, call, add, factors[0], first, factors[1], second, result)
