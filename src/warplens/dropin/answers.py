"""Ways of giving a result to a program in C."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from warplens.dropin.model.status import require


def give(pointer: Any, value: Any) -> None:
    """For a result that the program need not ask for."""
    if pointer:
        pointer[0] = value


def give_number(address: int, value: int, size: int) -> None:
    give_bytes(address, (value % (1 << 8 * size)).to_bytes(size, "little"))


def give_bytes(address: int, data: bytes) -> None:
    require(address)
    ctypes.memmove(address, data, len(data))


def give_record(record: Any, data: bytes) -> None:
    give_bytes(ctypes.addressof(record), data[: ctypes.sizeof(record)])


def clear(record: Any) -> None:
    give_record(record, bytes(ctypes.sizeof(record)))


def give_text(address: int, room: int, text: str) -> int:
    """As much as fits. It returns how many bytes that was, without the final zero."""
    require(room > 0)
    data = text.encode(errors="replace")[: room - 1]
    give_bytes(address, data + b"\0")
    return len(data)


def give_list(array: Any, count: Any, values: Sequence[Any], filler: Any = 0) -> None:
    """Without an array, only the count. Otherwise `count` comes as the room in it, and the rest of that is filled."""
    if array:
        for position in range(count[0]):
            array[position] = values[position] if position < len(values) else filler
    count[0] = min(count[0], len(values)) if array else len(values)


def take_number(address: int, size: int) -> int:
    require(address)
    return int.from_bytes(ctypes.string_at(address, size), "little")


def words(values: Iterable[int]) -> Any:
    listed = list(values)
    return (ctypes.c_uint64 * max(len(listed), 1))(*listed)


@functools.cache
def _kept(text: str) -> Any:
    return ctypes.create_string_buffer(text.encode(errors="replace"))


def lasting(text: str) -> int:
    """The address of a string that stays."""
    return ctypes.addressof(_kept(text))
