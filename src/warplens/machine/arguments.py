"""From a launch's Python arguments to the bytes of its parameters."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.machine.memory import AddressSpace
from warplens.program.module import Kernel, Parameter

DTYPES = {
    f"{letter}{bits}": np.dtype(f"{letter}{bits // 8}")
    for letter in "iuf"
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
}
_MAX_PARAMETER_BYTES = 32764
Place = Callable[[NDArray[Any], str], int]


class Resource(ABC):
    """An array that a kernel reaches through a descriptor."""

    array: NDArray[Any]

    @abstractmethod
    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        """The argument's value, as a 0-d array, for the array at a device address."""


@functools.lru_cache(maxsize=64)
def type_name(dtype: np.dtype[Any]) -> str:
    return next((name for name, known in DTYPES.items() if known == dtype), str(dtype))


def describe(kernel: Kernel) -> str:
    """The parameters that a kernel takes."""
    names = (p.type if p.type and p.type[0] != "b" else f"{p.size} bytes" for p in kernel.parameters or ())
    return f"({', '.join(names)})"


def pack(kernel: Kernel, args: Sequence[object], space: AddressSpace, optional: bool = False) -> bytes:
    """Where the parameters are unknown, each is aligned as in C."""
    if not isinstance(args, tuple | list):
        raise InputError(f"the arguments must be a tuple or a list, not {type(args).__name__}")
    if kernel.parameters is not None and (args or not optional) and len(args) != len(kernel.parameters):
        count = len(kernel.parameters)
        raise InputError(
            f"{kernel.signature} takes {count} argument{'s' * (count != 1)} {describe(kernel)}, not {len(args)}"
        )
    packed = bytearray()
    for index, argument in enumerate(args):
        parameter = kernel.parameters[index] if kernel.parameters else None
        value = _value(kernel, f"argument {index}", argument, parameter, space)
        if parameter and value.nbytes != parameter.size:
            given = (
                "a buffer"
                if isinstance(argument, np.ndarray) and argument.ndim
                else f"{type_name(value.dtype)}, of {value.nbytes} bytes"
            )
            expected = f"{parameter.type}, of " if parameter.type and parameter.type[0] != "b" else ""
            raise InputError(
                f"argument {index} is {given}, but {kernel.signature} takes {expected}{parameter.size} bytes there"
            )
        offset = (
            parameter.offset
            if parameter
            else len(packed) + -(kernel.parameter_base + len(packed)) % _alignment(argument, value)
        )
        if offset + value.nbytes > _MAX_PARAMETER_BYTES:
            raise InputError(f"a kernel's parameters take at most {_MAX_PARAMETER_BYTES} bytes")
        packed = packed.ljust(offset, b"\0")
        packed[offset : offset + value.nbytes] = value.tobytes()
    return bytes(packed)


def _alignment(argument: object, value: NDArray[Any]) -> int:
    return min(value.nbytes, 64) if isinstance(argument, Resource) else value.dtype.alignment


def _value(
    kernel: Kernel, name: str, argument: object, parameter: Parameter | None, space: AddressSpace
) -> NDArray[Any]:
    pointer, place = f"u{kernel.pointer_bytes}", space.place
    if isinstance(argument, Resource):
        value = argument.encode(buffer_address(name, argument.array, place), space)
        by_pointer = parameter and parameter.size == kernel.pointer_bytes < value.nbytes
        return np.array(place(value.reshape(1), f"{name}'s tensor map"), pointer) if by_pointer else value
    if argument is None:
        return np.zeros((), pointer)
    if not isinstance(argument, np.ndarray | np.generic):
        if isinstance(argument, int | float):
            return _number(name, argument, parameter)
        raise InputError(f"{name} is a {type(argument).__name__}; expected a NumPy array, a NumPy scalar or a number")
    array = np.asarray(argument)
    if not array.ndim:
        _require_plain(name, array)
        return array
    if parameter and parameter.type and parameter.type[0] == "f":
        raise InputError(f"{name} is a buffer, but {kernel.signature} takes {parameter.type} there")
    return np.array(buffer_address(name, array, place), pointer)


def buffer_address(name: str, array: NDArray[Any], place: Place) -> int:
    _require_plain(name, array)
    if not array.flags.c_contiguous:
        raise InputError(f"{name} is not contiguous; expected an array in C order, such as np.ascontiguousarray makes")
    if not array.flags.writeable:
        raise InputError(f"{name} is read-only; expected a writable array, since a kernel may store to any buffer")
    return place(array, f"{name} ({type_name(array.dtype)}[{','.join(map(str, array.shape))}])")


def _require_plain(name: str, array: NDArray[Any]) -> None:
    if array.dtype.hasobject or not array.dtype.isnative:
        raise InputError(f"{name} has the dtype {array.dtype}; expected plain data in this machine's byte order")


def _number(name: str, number: int | float, parameter: Parameter | None) -> NDArray[Any]:
    """A Python number takes the parameter's type where that is known; else it is an integer or a float of its size."""
    size, known = (parameter.size, parameter.type) if parameter else (4, None)
    if known == "pointer" and number != 0:
        raise InputError(f"{name} is a pointer; expected a buffer, not {number}")
    if known and known[0] == "f" or isinstance(number, float) and not known:
        dtype = DTYPES.get(f"f{8 * size}")
        if dtype is None or abs(number) > float(np.finfo(dtype).max) and abs(number) != float("inf"):
            raise InputError(f"{name} is {number}, which is not a float of {size} bytes")
        return np.array(number, dtype)
    if isinstance(number, float) and not number.is_integer() or size not in (1, 2, 4, 8):
        kind = "an integer" if size in (1, 2, 4, 8) else "a structure"
        raise InputError(f"{name} is {number}, but the parameter is {kind} of {size} bytes")
    if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
        raise InputError(f"{name} is {number}, which does not fit in {size} bytes")
    return np.array(int(number) % (1 << 8 * size), f"u{size}")
