"""Encode a number as a parameter or a field. It is converted where its meaning is plain, and refused otherwise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments import dtypes
from warplens.program.types import Pointer, Scalar


def from_number(name: str, number: int | float, type: Scalar | Pointer | None, size: int) -> bytes:
    """Encode a Python number in `size` bytes. If `type` is unknown, the number's own type decides: integer or float."""
    if isinstance(type, Pointer):
        if number != 0:
            raise InputError(f"{name} is a pointer; expected a buffer, not {number}")
        return bytes(size)
    if type and type.is_float:
        return _float(name, number, type.name, size)
    if type is None and isinstance(number, float):
        return _float(name, number, f"f{8 * size}", size)
    if isinstance(number, float) and not number.is_integer():
        raise InputError(f"{name} is {number}, but the parameter is an integer of {size} bytes")
    if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
        raise InputError(f"{name} is {number}, which does not fit in {size} bytes")
    return (int(number) % (1 << 8 * size)).to_bytes(size, "little")


def _float(name: str, number: int | float, type_name: str, size: int) -> bytes:
    if type_name not in dtypes.NAMES or not dtypes.holds(dtypes.named(type_name), number):
        raise InputError(f"{name} is {number}, which is not a float of {size} bytes ({type_name})")
    return np.array(float(number), dtypes.named(type_name)).tobytes()


def from_typed(name: str, value: NDArray[Any], type: Scalar | Pointer, warn: Callable[[str], None]) -> bytes:
    """Encode a NumPy scalar of the right size.

    A value that is unsigned or has no number type gives its bits. Any other is converted to `type`.
    """
    given = dtypes.type_name(value.dtype)
    is_float = dtypes.is_float(value.dtype)
    wants_float = isinstance(type, Scalar) and type.is_float
    if given == str(type) or given not in dtypes.NAMES or not (is_float or wants_float):
        return value.tobytes()
    if value.dtype.kind == "u":
        meaning = value.view(dtypes.named(str(type))).item()
        warn(f"{name} is {given} for a float ({type}), so it gives the bits: they mean {meaning}")
        return value.tobytes()
    return from_number(name, value.item(), type, type.size)
