"""Read floats of any type as wider ones, in which their rounding can be measured."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.longdouble]


def as_floats(bits: NDArray[np.uint64], dtype: np.dtype[Any]) -> Reals:
    with np.errstate(invalid="ignore"):
        return bits.astype(f"<u{dtype.itemsize}").view(dtype).astype(np.float64).astype(np.longdouble)


def float_info(dtype: np.dtype[Any]) -> Any:
    """`numpy.finfo`, for bf16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def spacing(magnitudes: Reals, dtype: np.dtype[Any]) -> Reals:
    """The distance between neighbouring floats of a type, at some magnitudes."""
    info = float_info(dtype)
    exponents = np.frexp(np.maximum(magnitudes, float(info.tiny)))[1]
    distances: Reals = np.ldexp(np.longdouble(1), exponents - 1 - int(info.nmant))
    return distances
