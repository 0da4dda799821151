"""Matrix products that lose the precision that a GPU's lose.

The rules are an H100's, as `tests/recorded/conformance/library_rounding.py` measures them.
"""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.libraries.datatypes import BF16, C32, F16, F32, FP8, Array, ProductTypes, widened
from warplens.program.arch import Arch

Multiplier = Callable[[Array, Array], Array]
"""Multiplies two batches of matrices, each of which has the type that it is stored in."""

_TF32_SINCE = 80
_SHORT_FP8_SUMS = 89, 90
"""The architectures whose tensor cores keep only `_FP8_SUM_BITS` bits after the point while they add fp8 products."""
_FP8_SUM_BITS = 13
_FP8_STEP = 32
_FP8_PROMOTION_PERIOD = 128
"""Without fast accumulation, a partial sum moves to single precision after this many products."""
_HALF_STEP = 16
"""One tensor core instruction adds this many products of 16-bit numbers before it rounds."""
_SPLITS = 8
_CACHED_ELEMENTS = 1 << 18


class ProductShape(NamedTuple):
    batch: int
    m: int
    n: int
    k: int


def multiplier(
    arch: Arch, types: ProductTypes, compute_type: int, shape: ProductShape, fast_accumulation: bool = False
) -> Multiplier:
    """Choose how to multiply. Sums are modelled step by step only where that shows in the type of the result."""
    if compute_type == C.CUBLAS_COMPUTE_16F_PEDANTIC:
        return lambda a, b: _stepwise(a, b, 1, _to_half)
    if compute_type == C.CUBLAS_COMPUTE_16F:
        return _sum_in_half
    if types.a in FP8 and arch.number in _SHORT_FP8_SUMS and (fast_accumulation or types.d in (F16, F32)):
        return lambda a, b: _sum_fp8(a, b, shape.k if fast_accumulation else _FP8_PROMOTION_PERIOD)
    if compute_type == C.CUBLAS_COMPUTE_32F_PEDANTIC or not _uses_tensor_cores(shape):
        return _plain
    if types.a in (F16, BF16) and types.d == F32:
        return lambda a, b: _stepwise(a, b, _HALF_STEP, _truncated_to_single)
    if types.a in (F32, C32) and arch.number >= _TF32_SINCE and _allows_tf32(compute_type):
        return lambda a, b: _plain(_to_tf32(a), _to_tf32(b))
    if types.a == F32 and compute_type == C.CUBLAS_COMPUTE_32F_FAST_16F:
        return lambda a, b: _plain(a.astype(np.float16), b.astype(np.float16))
    return _plain


def arithmetic(arch: Arch, types: ProductTypes, compute_type: int) -> str | None:
    """Return the clock's name for the type that a product computes in, if that is not the type of its factors."""
    if types.a == F32 and arch.number >= _TF32_SINCE and _allows_tf32(compute_type):
        return "tf32"
    is_pedantic = compute_type in (C.CUBLAS_COMPUTE_16F_PEDANTIC, C.CUBLAS_COMPUTE_32F_PEDANTIC)
    return "f32" if is_pedantic and types.a != C32 else None


def _allows_tf32(compute_type: int) -> bool:
    """The modes that allow 16-bit factors allow TF32 too, and cuBLAS prefers that, whatever the environment says."""
    override = os.environ.get("NVIDIA_TF32_OVERRIDE")
    if compute_type == C.CUBLAS_COMPUTE_32F:
        return override == "1"
    if compute_type == C.CUBLAS_COMPUTE_32F_FAST_TF32:
        return override != "0"
    return compute_type in (C.CUBLAS_COMPUTE_32F_FAST_16F, C.CUBLAS_COMPUTE_32F_FAST_16BF)


def _uses_tensor_cores(shape: ProductShape) -> bool:
    """cuBLAS has other kernels, which keep full precision, for vectors and for batches of short sums."""
    return min(shape.m, shape.n, shape.k) > 1 and (shape.batch == 1 or shape.k >= (255 if shape.m % 4 else 32))


def _plain(a: Array, b: Array) -> Array:
    return np.asarray(widened(a) @ widened(b))


def _to_tf32(values: Array) -> Array:
    """Round single-precision numbers, real or complex, to 10 bits after the point, with ties to even."""
    rounded = np.array(values, order="C")
    parts = rounded.view(np.float32)
    bits = parts.view(np.uint32)
    np.copyto(bits, (bits + (0xFFF + ((bits >> 13) & 1))) & 0xFFFFE000, where=~np.isnan(parts))
    return rounded


def _to_half(values: Array) -> Array:
    return values.astype(np.float16)


def _truncated(values: Array, fraction_bits: int) -> Array:
    """Truncate double-precision numbers to a given number of bits after the point."""
    kept = np.uint64((1 << 64) - (1 << (52 - fraction_bits)))
    return np.asarray(values.view(np.uint64) & kept).view(np.float64)


def _truncated_to_single(values: Array) -> Array:
    return _truncated(values, 23).astype(np.float32)


def _pieces(a: Array, b: Array, length: int) -> Iterator[tuple[Array, Array]]:
    """Cut both factors along k."""
    for start in range(0, a.shape[-1], max(length, 1)):
        yield a[..., start : start + length], b[..., start : start + length, :]


def _zeros(a: Array, b: Array) -> Array:
    return np.zeros((*a.shape[:-1], b.shape[-1]), np.float32)


def _stepwise(a: Array, b: Array, step: int, rounded: Callable[[Array], Array]) -> Array:
    """Add `step` products to the sum exactly, round the sum, and repeat."""
    total = _zeros(a, b)
    for left, right in _pieces(a.astype(np.float64), b.astype(np.float64), step):
        total = rounded(total + left @ right)
    return widened(total)


def _sum_in_half(a: Array, b: Array) -> Array:
    """cuBLAS splits long sums among several blocks when the result is too small to keep the GPU busy."""
    k = a.shape[-1]
    total = _zeros(a, b)
    is_split = k >= 1024 and total.size <= 128 * 128
    for left, right in _pieces(a, b, -(-k // _SPLITS) if is_split else k):
        total = widened(_to_half(total + _stepwise(left, right, _HALF_STEP, _to_half)))
    return total


def _sum_fp8(a: Array, b: Array, period: int) -> Array:
    """Add each `period` products as the tensor cores do, and add those partial sums in single precision."""
    total = _zeros(a, b)
    rows = max(_CACHED_ELEMENTS // (_FP8_STEP * max(b.shape[-1], 1)), 1)
    for left, right, result in zip(a, b, total, strict=True):
        for long_left, long_right in _pieces(left, right, period):
            steps = [(_Fp8Factors.of(x.T), _Fp8Factors.of(y)) for x, y in _pieces(long_left, long_right, _FP8_STEP)]
            for start in range(0, len(result), rows):
                result[start : start + rows] += _tensor_core_sum(steps, slice(start, start + rows))
    return total


class _Fp8Factors(NamedTuple):
    """A piece of a matrix whose first axis is k, with the exponent that the hardware sees in each element."""

    values: Array
    exponents: Array

    @classmethod
    def of(cls, stored: Array) -> "_Fp8Factors":
        values = stored.astype(np.float32, order="C")
        lowest = ml_dtypes.finfo(stored.dtype).minexp  # type: ignore[no-untyped-call]
        return cls(values, _exponents(values, lowest))


def _exponents(values: Array, lowest: int) -> Array:
    """A zero gets an exponent below that of any product, so that it does not affect the alignment."""
    return np.where(values == 0, -60, np.maximum(np.frexp(values)[1] - 1, lowest)).astype(np.int8)


def _tensor_core_sum(steps: list[tuple[_Fp8Factors, _Fp8Factors]], rows: slice) -> Array:
    """In each step the products and the sum so far are truncated at a place that the largest exponent decides."""
    total = np.zeros(1, np.float32)
    for left, right in steps:
        largest = (left.exponents[:, rows, None] + right.exponents[:, None]).max(0)
        scale = np.ldexp(np.float32(1), _FP8_SUM_BITS - np.maximum(largest, _exponents(total, -60)))
        products = left.values[:, rows, None] * right.values[:, None]
        products *= scale
        aligned = np.trunc(products, out=products).sum(0) + np.trunc(total * scale)
        total = _truncated((aligned / scale).astype(np.float64), _FP8_SUM_BITS).astype(np.float32)
    return total
