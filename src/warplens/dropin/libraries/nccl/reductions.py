"""NCCL's data types and reductions. As on a GPU, every step is rounded to the type of the data."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.libraries.datatypes import Array, DType, store, widened
from warplens.dropin.libraries.operands import Scalar


class DataType(NamedTuple):
    name: str
    dtype: DType

    @property
    def is_fp8(self) -> bool:
        return self.name.startswith("ncclFloat8")


_NUMBERS = ("Int8", "Uint8", "Int32", "Uint32", "Int64", "Uint64", "Float16", "Float32", "Float64")
_DTYPES = {name: np.dtype(name.lower()) for name in _NUMBERS} | {
    "Bfloat16": np.dtype(ml_dtypes.bfloat16),
    "Float8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "Float8e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
DATA_TYPES = {getattr(C, f"nccl{name}"): DataType(f"nccl{name}", dtype) for name, dtype in _DTYPES.items()}


class Reduction(NamedTuple):
    """How two values are combined. Each rank first multiplies its own by its `factor`, if it has one."""

    name: str
    step: np.ufunc = np.add
    factor: Scalar | None = None

    def apply(self, factors: Sequence[Array | None], target: Array, *parts: Array) -> None:
        """Combine the ranks' parts in the order of the ranks, so that all of them get the same bits."""
        pairs = zip(parts, factors, strict=True)
        scaled = (part if factor is None else _rounded(np.multiply, part, factor) for part, factor in pairs)
        total = functools.reduce(functools.partial(_rounded, self.step), scaled)
        if self.name == "ncclAvg" and _is_integer(total.dtype):
            total = (total - np.fmod(total, len(parts))) // len(parts)
        target[...] = total


# A minimum or a maximum ignores a NaN.
_BUILT_IN = {
    C.ncclSum: Reduction("ncclSum"),
    C.ncclProd: Reduction("ncclProd", np.multiply),
    C.ncclMax: Reduction("ncclMax", np.fmax),
    C.ncclMin: Reduction("ncclMin", np.fmin),
    C.ncclAvg: Reduction("ncclAvg"),
}


def built_in(code: int, dtype: DType, ranks: int) -> Reduction:
    """An average of floats multiplies before it adds, and one of integers divides the sum, rounding towards zero."""
    if code == C.ncclAvg and not _is_integer(dtype):
        return _BUILT_IN[code]._replace(factor=np.array(1 / ranks).astype(dtype))
    return _BUILT_IN[code]


def _is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def _rounded(step: np.ufunc, first: Array, second: Array) -> Array:
    """Integers wrap. fp8 is computed in half precision, and then saturates."""
    if _is_integer(first.dtype):
        return np.asarray(step(first, second))
    exact = step(widened(first), widened(second))
    result = np.empty_like(first)
    store(result, exact.astype(np.float16) if first.itemsize == 1 else exact)
    return result
