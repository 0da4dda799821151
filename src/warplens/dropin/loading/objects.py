"""The shared objects that this process has loaded."""

import ctypes
import functools
import os

_LIBC = ctypes.CDLL(None)
_DEEPEST_STACK = 64


class _Place(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("file", ctypes.c_char_p), ("base", ctypes.c_uint64), ("rest", ctypes.c_uint64 * 2))


@functools.cache
def _library(soname: str) -> ctypes.CDLL:
    return ctypes.CDLL(soname)


def address_of(soname: str, symbol: str) -> int:
    return ctypes.cast(_library(soname)[symbol], ctypes.c_void_p).value or 0


def call(soname: str, symbol: str) -> int:
    """Call a function that has no parameters and returns an address."""
    return int(ctypes.CFUNCTYPE(ctypes.c_uint64)(address_of(soname, symbol))())


def file_at(address: int) -> tuple[str, int]:
    """Return the path and the start of the object that contains an address. The path is empty if none does."""
    place = _Place()
    _LIBC.dladdr(ctypes.c_uint64(address), ctypes.byref(place))
    return os.fsdecode(place.file or b""), place.base


def return_addresses(most: int) -> tuple[int, ...]:
    """Return up to `most` return addresses from this thread's native stack, innermost first."""
    addresses = (ctypes.c_uint64 * most)()
    return tuple(addresses[: _LIBC.backtrace(addresses, most)])


def caller() -> str:
    """Return the path of the file whose code has called into Python."""
    files = [file_at(address)[0] for address in return_addresses(_DEEPEST_STACK)]
    # The stack leads out through libffi, the interpreter, libffi again, and a forwarding library's dispatcher.
    is_ffi = ["ffi" in os.path.basename(file) or "_ctypes" in file for file in files]
    exits = [depth for depth in range(1, len(files)) if is_ffi[depth - 1] and not is_ffi[depth]]
    return files[exits[1] + 1] if len(exits) > 1 and exits[1] + 1 < len(files) else "this program"
