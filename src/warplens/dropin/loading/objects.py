"""The shared objects that this process has loaded."""

import ctypes
import functools
import itertools
import os
from pathlib import Path
from typing import NamedTuple

_LIBC = ctypes.CDLL(None)
_DEEPEST_STACK = 64
_FORWARDING_LIBRARIES = (b"libcuda.", b"libcudart.", b"libwarplens.")


class _Place(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_uint64),
        ("symbol", ctypes.c_char_p),
        ("symbol_address", ctypes.c_uint64),
    )


class Mapping(NamedTuple):
    """A range of the process's addresses. `permissions` are such as `rw-p`, and `path` may be empty."""

    start: int
    end: int
    permissions: str
    path: str


def mappings() -> list[Mapping]:
    """Return all that the process has mapped, in the order of the addresses."""
    found = []
    for line in map(os.fsdecode, Path("/proc/self/maps").read_bytes().splitlines()):
        extent, permissions, _, _, _, *path = line.split(maxsplit=5)
        start, _, end = extent.partition("-")
        found.append(Mapping(int(start, 16), int(end, 16), permissions, "".join(path)))
    return found


@functools.cache
def _library(soname: str) -> ctypes.CDLL:
    return ctypes.CDLL(soname)


def address_of(soname: str, symbol: str) -> int:
    return ctypes.cast(_library(soname)[symbol], ctypes.c_void_p).value or 0


def call(soname: str, symbol: str) -> int:
    """Call a function that has no parameters and returns an address."""
    return int(ctypes.CFUNCTYPE(ctypes.c_uint64)(address_of(soname, symbol))())


def _place_of(address: int) -> _Place:
    place = _Place()
    _LIBC.dladdr(ctypes.c_uint64(address), ctypes.byref(place))
    return place


def file_at(address: int) -> tuple[str, int]:
    """Return the path and the start of the object that contains an address. The path is empty if none does."""
    place = _place_of(address)
    return os.fsdecode(place.file or b""), place.base


def symbol_at(address: int) -> str:
    """Return the exported symbol that contains an address, or "" if none does."""
    return os.fsdecode(_place_of(address).symbol or b"")


def return_addresses(most: int) -> tuple[int, ...]:
    """Return up to `most` return addresses from this thread's native stack, innermost first."""
    addresses = (ctypes.c_uint64 * most)()
    return tuple(addresses[: _LIBC.backtrace(addresses, most)])


def caller() -> tuple[str, str]:
    """Return the path of the file whose code made the current CUDA call, and its function's name if it exports that."""
    places = map(_place_of, return_addresses(_DEEPEST_STACK))
    for place, outer in itertools.pairwise(places):
        if os.path.basename(place.file or b"").startswith(_FORWARDING_LIBRARIES):
            return os.fsdecode(outer.file or b""), os.fsdecode(outer.symbol or b"")
    return "this program", ""
