"""cuBLAS's functions of vectors, which BLAS calls level 1."""

import numpy as np

from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries.datatypes import (
    BF16,
    C32,
    C64,
    DTYPES,
    F16,
    F32,
    F64,
    Array,
    DType,
    is_classic_type,
    widened,
)
from warplens.dropin.libraries.handles import BlasHandle, type_of, typed_names
from warplens.dropin.libraries.operands import compute, vector
from warplens.dropin.libraries.statuses import require_supported
from warplens.dropin.status import require

_DOT_WORKING_TYPES = {F16: F32, BF16: F32, F32: F32, F64: F64, C32: C32, C64: C64}
"""The type in which `DotEx` must be asked to compute, for each type of its vectors and its result."""


def _real_type(dtype: DType) -> DType:
    return np.zeros(0, dtype).real.dtype


def _dot(x: Array, y: Array, result: Array, conjugates: bool) -> None:
    result[...] = (np.vdot if conjugates else np.dot)(widened(x), widened(y))


@api(f"{typed_names('dot', 'SD')} {typed_names('dotu', 'CZ')} {typed_names('dotc', 'CZ')}")
def dot(blas: BlasHandle, n: int, x: int, x_step: int, y: int, y_step: int, result: int, *, call: ApiCall) -> None:
    dtype = DTYPES[type_of(call)]
    operands = vector("x", x, dtype, n, x_step), vector("y", y, dtype, n, y_step), blas.result(result, dtype)
    compute(blas.stream, call, _dot, *operands, call.name.endswith("c"))


@api("cublasDotEx cublasDotcEx")
def dot_of_any_type(
    blas: BlasHandle,
    n: int,
    x: int,
    x_type: int,
    x_step: int,
    y: int,
    y_type: int,
    y_step: int,
    result: int,
    result_type: int,
    working_type: int,
    *,
    call: ApiCall,
) -> None:
    require(all(map(is_classic_type, (x_type, y_type, result_type, working_type))))
    fits = x_type == y_type == result_type and _DOT_WORKING_TYPES.get(x_type) == working_type
    require_supported(fits, "the vectors and the result must have one type, and 16-bit types compute in CUDA_R_32F")
    operands = vector("x", x, DTYPES[x_type], n, x_step), vector("y", y, DTYPES[y_type], n, y_step)
    compute(blas.stream, call, _dot, *operands, blas.result(result, DTYPES[result_type]), "Dotc" in call.name)


@api(typed_names("axpy"))
def add_multiple(
    blas: BlasHandle, n: int, alpha: int, x: int, x_step: int, y: int, y_step: int, *, call: ApiCall
) -> None:
    def add(alpha: Array, x: Array, y: Array) -> None:
        if alpha:
            y += alpha * x

    dtype = DTYPES[type_of(call)]
    operands = vector("x", x, dtype, n, x_step), vector("y", y, dtype, n, y_step).written()
    if n > 0:
        compute(blas.stream, call, add, blas.scalar("alpha", alpha, dtype), *operands)


@api(f"{typed_names('scal')} cublasCsscal cublasZdscal")
def scale(blas: BlasHandle, n: int, alpha: int, x: int, step: int, *, call: ApiCall) -> None:
    def multiply(alpha: Array, x: Array) -> None:
        x *= alpha

    if n <= 0 or step <= 0:
        return
    dtype = DTYPES[type_of(call)]
    factor = blas.scalar("alpha", alpha, _real_type(dtype) if call.name in ("cublasCsscal", "cublasZdscal") else dtype)
    compute(blas.stream, call, multiply, factor, vector("x", x, dtype, n, step).written())


@api(f"{typed_names('copy')} {typed_names('swap')}")
def copy_or_swap(blas: BlasHandle, n: int, x: int, x_step: int, y: int, y_step: int, *, call: ApiCall) -> None:
    is_swap = call.name.endswith("swap")

    def move(x: Array, y: Array) -> None:
        old = y.copy()
        y[...] = x
        if is_swap:
            x[...] = old

    dtype = DTYPES[type_of(call)]
    source = vector("x", x, dtype, n, x_step)._replace(is_written=is_swap)
    compute(blas.stream, call, move, source, vector("y", y, dtype, n, y_step).written())


def _magnitudes(x: Array) -> Array:
    """BLAS measures a complex number by the sum of its parts' absolute values."""
    return np.asarray(np.abs(x.real) + np.abs(x.imag))


@api(f"{typed_names('nrm2', 'SD')} {typed_names('asum', 'SD')} cublasScnrm2 cublasDznrm2 cublasScasum cublasDzasum")
def norm(blas: BlasHandle, n: int, x: int, step: int, result: int, *, call: ApiCall) -> None:
    def measure(x: Array, result: Array) -> None:
        result[...] = (
            np.hypot.reduce(np.abs(x), dtype=np.float64) if call.name.endswith("nrm2") else _magnitudes(x).sum()
        )

    require(result)
    dtype = DTYPES[type_of(call)]
    compute(
        blas.stream,
        call,
        measure,
        vector("x", x, dtype, n if step > 0 else 0, step),
        blas.result(result, _real_type(dtype)),
    )


@api(" ".join(f"cublasI{letter}a{end}" for letter in "sdcz" for end in ("max", "min")))
def find_extreme(blas: BlasHandle, n: int, x: int, step: int, result: int, *, call: ApiCall) -> None:
    """Give the position, counted from 1, of the largest or smallest magnitude. NaNs are passed over."""

    def find(x: Array, result: Array) -> None:
        ranks = _magnitudes(x) if call.name.endswith("max") else -_magnitudes(x)
        result[...] = np.where(np.isnan(ranks), -np.inf, ranks).argmax() + 1 if x.size else 0

    require(result)
    out = blas.result(result, np.dtype(np.int64 if call.symbol.endswith("_64") else np.int32))
    compute(blas.stream, call, find, vector("x", x, DTYPES[type_of(call)], n if step > 0 else 0, step), out)
