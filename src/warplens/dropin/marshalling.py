"""Write results to a C program's memory, and read the values that it passes by address."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from warplens.dropin.status import require


def write_optional(pointer: Any, value: Any) -> None:
    """Store a result through a pointer, unless the program passed null because it does not want that result."""
    if pointer:
        pointer[0] = value


def write_number(address: int, value: int, size: int) -> None:
    """Store an integer of `size` bytes."""
    write_bytes(address, (value % (1 << 8 * size)).to_bytes(size, "little"))


def write_bytes(address: int, data: bytes) -> None:
    require(address)
    ctypes.memmove(address, data, len(data))


def write_struct(record: Any, data: bytes) -> None:
    """Overwrite the start of a ctypes structure with as much of `data` as fits."""
    write_bytes(ctypes.addressof(record), data[: ctypes.sizeof(record)])


def clear(record: Any) -> None:
    write_struct(record, bytes(ctypes.sizeof(record)))


def write_text(address: int, capacity: int, text: str) -> int:
    """Store as much of a string as fits, and return its length without the final zero."""
    require(capacity > 0)
    data = text.encode(errors="replace")[: capacity - 1]
    write_bytes(address, data + b"\0")
    return len(data)


def write_list(array: Any, count: Any, values: Sequence[Any], filler: Any = 0) -> None:
    """Store a list's length in `count`, and its values in `array` unless that is null.

    With an array, `count` comes in as its capacity, and `filler` goes into the unused elements.
    """
    if array:
        for position in range(count[0]):
            array[position] = values[position] if position < len(values) else filler
    count[0] = min(count[0], len(values)) if array else len(values)


def read_number(address: int, size: int) -> int:
    """Read an unsigned integer of `size` bytes."""
    require(address)
    return int.from_bytes(ctypes.string_at(address, size), "little")


def uint64_array(values: Iterable[int]) -> Any:
    """Return a ctypes array of the values. It has a valid address even if there are none."""
    listed = list(values)
    return (ctypes.c_uint64 * max(len(listed), 1))(*listed)


@functools.cache
def _kept(text: str) -> Any:
    return ctypes.create_string_buffer(text.encode(errors="replace"))


def static_string(text: str) -> int:
    """Return the address of a C string that lives as long as the process."""
    return ctypes.addressof(_kept(text))
