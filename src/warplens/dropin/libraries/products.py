"""cuBLAS's products of matrices, with each other and with vectors, and its sums of matrices."""

from typing import NamedTuple

import numpy as np

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries import rounding
from warplens.dropin.libraries.datatypes import (
    BF16,
    C32,
    DEFAULT_COMPUTE_TYPES,
    DTYPES,
    I8,
    I32,
    PRODUCT_TYPES,
    Array,
    ProductTypes,
    compute_type_name,
    is_classic_type,
    store,
    type_name,
)
from warplens.dropin.libraries.handles import BlasHandle, type_of, typed_names
from warplens.dropin.libraries.operands import (
    StoredMatrices,
    compute,
    conjugated,
    is_known_zero,
    present,
    scaled_sum,
    vector,
)
from warplens.dropin.libraries.statuses import require_or, require_supported, require_valid
from warplens.dropin.status import Failure, Status, require, unsupported

_COMPUTE_TYPES_BY_MATH_MODE = {
    (C.CUBLAS_COMPUTE_16F, C.CUBLAS_PEDANTIC_MATH): C.CUBLAS_COMPUTE_16F_PEDANTIC,
    (C.CUBLAS_COMPUTE_32F, C.CUBLAS_PEDANTIC_MATH): C.CUBLAS_COMPUTE_32F_PEDANTIC,
    (C.CUBLAS_COMPUTE_32F, C.CUBLAS_TENSOR_OP_MATH): C.CUBLAS_COMPUTE_32F_FAST_16F,
    (C.CUBLAS_COMPUTE_32F, C.CUBLAS_TF32_TENSOR_OP_MATH): C.CUBLAS_COMPUTE_32F_FAST_TF32,
    (C.CUBLAS_COMPUTE_32F, C.CUBLAS_FP32_EMULATED_BF16X9_MATH): C.CUBLAS_COMPUTE_32F_EMULATED_16BFX9,
}
"""How a handle's math mode changes the compute type of a product."""


class _Gemm(NamedTuple):
    """The arguments of any kind of `gemm`. `compute_type` may be a data type, as in older programs."""

    a_operation: int
    b_operation: int
    m: int
    n: int
    k: int
    alpha: int
    a: StoredMatrices
    b: StoredMatrices
    beta: int
    c: StoredMatrices
    batch: int
    compute_type: int


def _gemm_arguments(call: ApiCall, arguments: tuple[int, ...]) -> _Gemm:
    """Read the arguments in order. The function's name says which of the optional ones it has."""
    has_types, is_batched, is_strided = call.name.endswith("Ex"), "Batched" in call.name, "Strided" in call.name
    is_generic = call.name.startswith("cublasGemm")
    rest = iter(arguments)

    def matrices(name: str) -> StoredMatrices:
        address, type, leading = next(rest), next(rest) if has_types else type_of(call), next(rest)
        return StoredMatrices(name, address, type, leading, next(rest) if is_strided else None if is_batched else 0)

    a_operation, b_operation, m, n, k, alpha = (next(rest) for _ in range(6))
    a, b, beta, c = matrices("A"), matrices("B"), next(rest), matrices("C")
    batch = next(rest) if is_batched else 1
    compute_type = next(rest) if is_generic else type_of(call)
    if is_generic:
        require(next(rest) in abi.names("CUBLAS_GEMM_"))
        require_supported(not is_batched or compute_type != BF16, "CUDA_R_16BF is no compute type")
        require(a.type != b.type or is_classic_type(a.type))
        require(
            is_classic_type(c.type)
            and (not is_batched or compute_type in PRODUCT_TYPES or is_classic_type(compute_type))
        )
        require_supported(a.type == b.type or not is_batched, "A and B differ in their types")
        require_or(C.CUBLAS_STATUS_EXECUTION_FAILED, batch >= 0)
    else:
        require_supported((c.type == C32) == (compute_type == C32), f"it has no result of type {type_name(c.type)}")
    return _Gemm(a_operation, b_operation, m, n, k, alpha, a, b, beta, c, batch, compute_type)


def _checked_types(gemm: _Gemm, compute_type: int) -> ProductTypes:
    a, b, c = gemm.a.type, gemm.b.type, gemm.c.type
    for types in PRODUCT_TYPES.get(compute_type, ()):
        if types[:4] == (a, b, c, c) and is_classic_type(a) and c != I8:
            return types
    if a == b == C.CUDA_C_8I and c == C32:
        raise unsupported(f"a product of {type_name(a)}")
    cause = f"{type_name(a)} by {type_name(b)} into {type_name(c)} with {compute_type_name(gemm.compute_type)}"
    raise Failure(Status.NOT_SUPPORTED, f"cuBLAS can't multiply {cause}")


def _check_integer_layout(gemm: _Gemm) -> None:
    """The kernels for 32-bit sums load four 8-bit factors at a time."""
    numbers = [number for side in (gemm.a, gemm.b) for number in (side.address, side.leading, side.stride or 0)]
    if C.CUBLAS_OP_N not in (gemm.a_operation, gemm.b_operation):
        numbers += [gemm.m, gemm.n, gemm.k, gemm.c.leading]
    rule = "8-bit factors need addresses and strides that are multiples of 4, and if both are transposed, sizes too"
    require_supported(not any(number % 4 for number in numbers), rule)


def _under_math_mode(blas: BlasHandle, gemm: _Gemm, compute_type: int) -> int:
    mode = blas.settings["MathMode"] & ~C.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    mode &= ~C.CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH
    is_explicit = gemm.compute_type in PRODUCT_TYPES
    if mode == C.CUBLAS_PEDANTIC_MATH and is_explicit or mode == C.CUBLAS_TENSOR_OP_MATH and gemm.a.type == C32:
        return compute_type
    return _COMPUTE_TYPES_BY_MATH_MODE.get((compute_type, mode), compute_type)


@api(
    " ".join(typed_names(stem, "HSDCZ") for stem in ("gemm", "gemmBatched", "gemmStridedBatched"))
    + " cublasCgemm3m cublasZgemm3m cublasSgemmEx cublasCgemmEx"
    + " cublasGemmEx cublasGemmBatchedEx cublasGemmStridedBatchedEx"
)
def multiply_matrices(blas: BlasHandle, *arguments: int, call: ApiCall) -> None:
    def multiply(alpha: Array, a: Array, b: Array, beta: Array, c: Array) -> None:
        product = multiplier(conjugated(a, gemm.a_operation), conjugated(b, gemm.b_operation))
        store(c, scaled_sum(alpha if a.size else np.zeros(()), product, beta, c))

    gemm = _gemm_arguments(call, arguments)
    batch, m, n, k = shape = rounding.ProductShape(gemm.batch, gemm.m, gemm.n, gemm.k)
    gemm.a.check(batch, m, k, gemm.a_operation)
    gemm.b.check(batch, k, n, gemm.b_operation)
    gemm.c.check(batch, m, n)
    is_empty = not (batch and m and n)
    if is_empty and "Batched" in call.name:  # Only these functions return before they look at the types.
        return
    compute_type = DEFAULT_COMPUTE_TYPES.get(gemm.compute_type, gemm.compute_type)
    types = _checked_types(gemm, compute_type)
    if is_empty:
        return
    a, b = gemm.a.read_as(batch, m, k, gemm.a_operation), gemm.b.read_as(batch, k, n, gemm.b_operation)
    c = gemm.c.read_as(batch, m, n).written()
    alpha, beta = (blas.scalar(name, getattr(gemm, name), DTYPES[types.scale]) for name in ("alpha", "beta"))
    if is_known_zero(alpha):
        a, b = a._replace(shape=(batch, m, 0)), b._replace(shape=(batch, 0, n))
    require(gemm.a.address and gemm.b.address or not all(a.shape))
    require(gemm.c.address)
    if types.c == I32:
        _check_integer_layout(gemm)
    arch = blas.stream.context.device.arch
    compute_type = _under_math_mode(blas, gemm, compute_type)
    multiplier = rounding.multiplier(arch, types, compute_type, shape)
    arithmetic = rounding.arithmetic(arch, types, compute_type)
    compute(blas.stream, call, multiply, alpha, a, b, beta, c, arithmetic=arithmetic)


@api(typed_names("gemv"))
def multiply_vector(blas: BlasHandle, operation: int, m: int, n: int, *arguments: int, call: ApiCall) -> None:
    """Unlike the reference BLAS, cuBLAS accepts negative sizes, which give no work, and steps of zero."""

    def multiply(alpha: Array, a: Array, x: Array, beta: Array, y: Array) -> None:
        y[...] = scaled_sum(alpha, conjugated(a[0], operation) @ x, beta, y)

    alpha, a, lda, x, x_step, beta, y, y_step = arguments
    if min(m, n) <= 0:
        return
    dtype = DTYPES[type_of(call)]
    rows, columns = (m, n) if operation == C.CUBLAS_OP_N else (n, m)
    matrix = StoredMatrices("A", a, type_of(call), lda).read_as(1, rows, columns, operation)
    factor = blas.scalar("alpha", alpha, dtype)
    if is_known_zero(factor):
        columns, matrix = 0, matrix._replace(shape=(1, rows, 0))
    require(y and (a and x or not columns))
    result = blas.scalar("beta", beta, dtype), vector("y", y, dtype, rows, y_step).written()
    compute(blas.stream, call, multiply, factor, matrix, vector("x", x, dtype, columns, x_step), *result)


@api(f"{typed_names('ger', 'SD')} {typed_names('geru', 'CZ')} {typed_names('gerc', 'CZ')}")
def add_outer_product(blas: BlasHandle, m: int, n: int, *arguments: int, call: ApiCall) -> None:
    def add(alpha: Array, x: Array, y: Array, a: Array) -> None:
        if alpha:
            a += alpha * np.outer(x, y.conj() if call.name.endswith("c") else y)

    alpha, x, x_step, y, y_step, a, lda = arguments
    require(x_step and y_step)
    matrix = StoredMatrices("A", a, type_of(call), lda).read_as(1, m, n).written()
    if m and n:
        vectors = vector("x", x, matrix.dtype, m, x_step), vector("y", y, matrix.dtype, n, y_step)
        compute(blas.stream, call, add, blas.scalar("alpha", alpha, matrix.dtype), *vectors, matrix)


@api(typed_names("syrk"))
def update_symmetric(
    blas: BlasHandle, fill: int, operation: int, n: int, k: int, *arguments: int, call: ApiCall
) -> None:
    """Only one triangle of C changes. A real matrix's conjugate transpose is its transpose."""

    def update(alpha: Array, a: Array, beta: Array, c: Array) -> None:
        triangle = np.tri(n, dtype=bool) if fill == C.CUBLAS_FILL_MODE_LOWER else np.tri(n, dtype=bool).T
        np.copyto(c, scaled_sum(alpha, a @ a.mT, beta, c), where=triangle)

    alpha, a, lda, beta, c, ldc = arguments
    factor = StoredMatrices("A", a, type_of(call), lda).read_as(1, n, k, operation)
    result = StoredMatrices("C", c, type_of(call), ldc).read_as(1, n, n).written()
    require(fill in (C.CUBLAS_FILL_MODE_LOWER, C.CUBLAS_FILL_MODE_UPPER))
    require(operation != C.CUBLAS_OP_C or result.dtype.kind != "c")
    if n:
        scale = blas.scalar("alpha", alpha, result.dtype)
        factor = factor._replace(shape=(1, n, 0)) if is_known_zero(scale) else factor
        require(c and (a or not all(factor.shape)))
        compute(blas.stream, call, update, scale, factor, blas.scalar("beta", beta, result.dtype), result)


@api(typed_names("geam"))
def add_matrices(
    blas: BlasHandle, a_operation: int, b_operation: int, m: int, n: int, *arguments: int, call: ApiCall
) -> None:
    def add(alpha: Array, a: Array | None, beta: Array, b: Array | None, c: Array) -> None:
        first = conjugated(present(a), a_operation) if alpha else c
        c[...] = scaled_sum(alpha, first, beta, b if b is None else conjugated(b, b_operation))

    alpha, a, lda, beta, b, ldb, c, ldc = arguments
    result = StoredMatrices("C", c, type_of(call), ldc).read_as(1, m, n).written()
    terms = []
    for name, address, leading, operation in (("A", a, lda, a_operation), ("B", b, ldb, b_operation)):
        terms.append(StoredMatrices(name, address, type_of(call), leading).read_as(1, m, n, operation))
        rule = f"{name} can be C only if it is not transposed and has the same leading dimension"
        require_valid(address != c or (operation, leading) == (C.CUBLAS_OP_N, ldc), rule)
    if m and n:
        operands: list[object] = []
        for name, address, term in (("alpha", alpha, terms[0]), ("beta", beta, terms[1])):
            factor = blas.scalar(name, address, result.dtype)
            operands += [factor, term if term.address and not is_known_zero(factor) else None]
        compute(blas.stream, call, add, *operands, result)
