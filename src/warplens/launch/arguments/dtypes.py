"""The number types that buffers and arguments have, under short names such as `f32`."""

import functools
import math
from typing import Any

import numpy as np

from warplens.errors import InputError

_NUMPY = {f"{letter}{8 * size}": f"{letter}{size}" for letter in "iu" for size in (1, 2, 4, 8)}
_NUMPY |= {"f16": "f2", "f32": "f4", "f64": "f8"}
_ML_DTYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
NAMES = (*_NUMPY, *_ML_DTYPES)


def named(name: str) -> np.dtype[Any]:
    """Return the NumPy type for a short name."""
    if name in _NUMPY:
        return np.dtype(_NUMPY[name])
    if name not in _ML_DTYPES:
        raise InputError(f"there is no type {name!r}; expected one of {', '.join(NAMES)}")
    import ml_dtypes  # Most runs do not need this module, and start sooner without it.

    scalar: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[name])
    return np.dtype(scalar)


@functools.lru_cache(maxsize=64)
def type_name(dtype: np.dtype[Any]) -> str:
    """Return the short name of a NumPy type, or NumPy's own name if it has none."""
    short = {np.dtype(code).name: name for name, code in _NUMPY.items()} | {v: k for k, v in _ML_DTYPES.items()}
    return short.get(str(dtype), str(dtype))


def is_float(dtype: np.dtype[Any]) -> bool:
    return type_name(dtype) in _ML_DTYPES or dtype.kind == "f"


def holds(dtype: np.dtype[Any], number: int | float) -> bool:
    """Return whether a float type can hold a number, rounded if necessary. `e4m3` has no infinity."""
    if isinstance(number, float) and not math.isfinite(number):
        return math.isnan(number) or type_name(dtype) != "e4m3"
    if abs(number) > float(np.finfo(np.float64).max):
        return False
    with np.errstate(over="ignore"):
        return math.isfinite(np.array(float(number), dtype).item())
