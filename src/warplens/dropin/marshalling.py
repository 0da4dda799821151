"""Ways of giving a result to a program in C."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from warplens.dropin.status import require


def write_optional(pointer: Any, value: Any) -> None:
    """For a result that the program need not ask for."""
    if pointer:
        pointer[0] = value


def write_number(address: int, value: int, size: int) -> None:
    write_bytes(address, (value % (1 << 8 * size)).to_bytes(size, "little"))


def write_bytes(address: int, data: bytes) -> None:
    require(address)
    ctypes.memmove(address, data, len(data))


def write_struct(record: Any, data: bytes) -> None:
    write_bytes(ctypes.addressof(record), data[: ctypes.sizeof(record)])


def clear(record: Any) -> None:
    write_struct(record, bytes(ctypes.sizeof(record)))


def write_text(address: int, capacity: int, text: str) -> int:
    """As much as fits. It returns how many bytes that was, without the final zero."""
    require(capacity > 0)
    data = text.encode(errors="replace")[: capacity - 1]
    write_bytes(address, data + b"\0")
    return len(data)


def write_list(array: Any, count: Any, values: Sequence[Any], filler: Any = 0) -> None:
    """Without an array, only the count. Otherwise `count` comes as the room in it, and the rest of that is filled."""
    if array:
        for position in range(count[0]):
            array[position] = values[position] if position < len(values) else filler
    count[0] = min(count[0], len(values)) if array else len(values)


def read_number(address: int, size: int) -> int:
    require(address)
    return int.from_bytes(ctypes.string_at(address, size), "little")


def uint64_array(values: Iterable[int]) -> Any:
    listed = list(values)
    return (ctypes.c_uint64 * max(len(listed), 1))(*listed)


@functools.cache
def _kept(text: str) -> Any:
    return ctypes.create_string_buffer(text.encode(errors="replace"))


def static_string(text: str) -> int:
    """The address of a string that stays."""
    return ctypes.addressof(_kept(text))
