"""cuBLAS's functions of vectors."""

from typing import Any

import numpy as np

from warplens.dropin.calls import Call, api
from warplens.dropin.libraries.handles import Blas, named, type_of, vector
from warplens.dropin.libraries.operands import Array, compute, data_type, widened


def _real(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.zeros(0, dtype).real.dtype


def _dot(x: Array, y: Array, result: Array, conjugates: bool) -> None:
    result[...] = (np.vdot if conjugates else np.dot)(widened(x), widened(y))


@api(f"{named('dot', 'SD')} {named('dotu', 'CZ')} {named('dotc', 'CZ')}")
def dot(blas: Blas, n: int, x: int, x_step: int, y: int, y_step: int, result: int, *, call: Call) -> None:
    dtype = type_of(call)
    operands = vector("x", x, dtype, n, x_step), vector("y", y, dtype, n, y_step), blas.result(result, dtype)
    compute(blas.stream, call, _dot, *operands, call.name.endswith("c"))


@api("cublasDotEx cublasDotcEx")
def dot_of_any_type(
    blas: Blas,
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
    call: Call,
) -> None:
    operands = vector("x", x, data_type(x_type), n, x_step), vector("y", y, data_type(y_type), n, y_step)
    compute(blas.stream, call, _dot, *operands, blas.result(result, data_type(result_type)), "Dotc" in call.name)


@api(named("axpy"))
def add_multiple(blas: Blas, n: int, alpha: int, x: int, x_step: int, y: int, y_step: int, *, call: Call) -> None:
    def add(alpha: Array, x: Array, y: Array) -> None:
        if alpha:
            y += alpha * x

    dtype = type_of(call)
    operands = vector("x", x, dtype, n, x_step), vector("y", y, dtype, n, y_step).written()
    compute(blas.stream, call, add, blas.scalar("alpha", alpha, dtype), *operands)


@api(f"{named('scal')} cublasCsscal cublasZdscal")
def scale(blas: Blas, n: int, alpha: int, x: int, step: int, *, call: Call) -> None:
    def multiply(alpha: Array, x: Array) -> None:
        x *= alpha

    dtype = type_of(call)
    factor = blas.scalar("alpha", alpha, _real(dtype) if call.name in ("cublasCsscal", "cublasZdscal") else dtype)
    compute(blas.stream, call, multiply, factor, vector("x", x, dtype, n if step > 0 else 0, step).written())


@api(f"{named('copy')} {named('swap')}")
def copy_or_swap(blas: Blas, n: int, x: int, x_step: int, y: int, y_step: int, *, call: Call) -> None:
    is_swap = call.name.endswith("swap")

    def move(x: Array, y: Array) -> None:
        old = y.copy()
        y[...] = x
        if is_swap:
            x[...] = old

    dtype = type_of(call)
    source = vector("x", x, dtype, n, x_step)._replace(is_written=is_swap)
    compute(blas.stream, call, move, source, vector("y", y, dtype, n, y_step).written())


def _sizes(x: Array) -> Array:
    """What BLAS takes for an absolute value."""
    return np.asarray(np.abs(x.real) + np.abs(x.imag))


@api(f"{named('nrm2', 'SD')} {named('asum', 'SD')} cublasScnrm2 cublasDznrm2 cublasScasum cublasDzasum")
def norm(blas: Blas, n: int, x: int, step: int, result: int, *, call: Call) -> None:
    def measure(x: Array, result: Array) -> None:
        result[...] = np.hypot.reduce(np.abs(x), dtype=np.float64) if call.name.endswith("nrm2") else _sizes(x).sum()

    dtype = type_of(call)
    compute(
        blas.stream, call, measure, vector("x", x, dtype, n if step > 0 else 0, step), blas.result(result, _real(dtype))
    )


@api(" ".join(f"cublasI{letter}a{end}" for letter in "sdcz" for end in ("max", "min")))
def extreme(blas: Blas, n: int, x: int, step: int, result: int, *, call: Call) -> None:
    def find(x: Array, result: Array) -> None:
        position = np.argmax if call.name.endswith("max") else np.argmin
        result[...] = position(_sizes(x)) + 1 if x.size else 0

    answer = blas.result(result, np.int64 if call.symbol.endswith("_64") else np.int32)
    compute(blas.stream, call, find, vector("x", x, type_of(call), n if step > 0 else 0, step), answer)
