"""Map the host pages that back device memory."""

import ctypes
import mmap
import os
import weakref

import numpy as np

from warplens.dropin.loading import objects
from warplens.dropin.status import Failure, Status
from warplens.launch.memory.address_space import NO_RESERVE, Bytes

_CLOSE_ON_EXEC = 1
_FIXED = 0x10
_FIXED_IF_FREE = 0x100000
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE
_FAILED = (1 << 64) - 1
_HUGE_ENOUGH = 4 << 20
_WRITABLE = 0x200
_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_uint64, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_uint64
_LIBC.mmap.argtypes = [ctypes.c_uint64] * 4 + [ctypes.c_int, ctypes.c_uint64]
_LIBC.munmap.argtypes = [ctypes.c_uint64] * 2
_LIBC.madvise.argtypes = [ctypes.c_uint64] * 3


def host_bytes(address: int, size: int) -> Bytes:
    """Return a view of memory that the caller does not own."""
    return np.frombuffer(_view(address, size, _WRITABLE), np.uint8)


def _map(address: int, size: int, flags: int, file: int = -1, offset: int = 0) -> int:
    start: int = _LIBC.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, offset)
    if start == _FAILED:
        raise Failure(Status.OUT_OF_MEMORY)
    return start


def allocate(size: int, address: int = 0) -> Bytes:
    """Map zeroed pages, at `address` if that is given. They stay mapped as long as any view of them exists."""
    start = _map(address, size, _PRIVATE | (_FIXED_IF_FREE if address else 0))
    if size >= _HUGE_ENOUGH:
        _LIBC.madvise(start, size, mmap.MADV_HUGEPAGE)
    memory = host_bytes(start, size)
    weakref.finalize(memory, _LIBC.munmap, start, size).atexit = False
    return memory


def _mappings(address: int, size: int) -> list[objects.Mapping] | None:
    """Return the mappings that hold a range, or None if a part is not mapped."""
    found = []
    end = address + size
    for mapping in objects.mappings():
        if mapping.start <= address < min(mapping.end, end):
            found.append(mapping)
            address = mapping.end
    return found if address >= end else None


def is_shared(memory: Bytes) -> bool:
    """Whether some memory is in a mapping that other processes can have too."""
    return any(each.permissions.endswith("s") for each in _mappings(memory.ctypes.data, memory.size) or ())


def is_accessible(address: int, size: int, for_writing: bool) -> bool:
    """Whether the program has mapped all of a range, with the access that is needed."""
    mappings = _mappings(address, size)
    return mappings is not None and all(each.permissions.startswith("rw" if for_writing else "r") for each in mappings)


def new_file(size: int) -> int:
    """Create a file in memory, which several addresses and processes can map, and return its descriptor."""
    # Some builds of Python, such as conda-forge's, lack `os.memfd_create`.
    file: int = _LIBC.memfd_create(b"warplens", _CLOSE_ON_EXEC)
    if file < 0:
        raise Failure(Status.OPERATING_SYSTEM, f"memory can't be shared: {os.strerror(ctypes.get_errno())}")
    os.ftruncate(file, size)
    return file


def map_file(memory: Bytes, file: int, offset: int = 0) -> None:
    """Replace pages that came from `allocate` with a shared mapping of a file."""
    _map(memory.ctypes.data, memory.size, mmap.MAP_SHARED | _FIXED, file, offset)


def second_view(memory: Bytes) -> Bytes:
    """Return a second mapping of pages that have just come from `allocate`. Their contents are lost."""
    file = new_file(memory.size)
    try:
        other = allocate(memory.size)
        for view in (memory, other):
            map_file(view, file)
    finally:
        os.close(file)
    return other


def discard(memory: Bytes) -> None:
    """Replace pages that came from `allocate` with zeroed ones."""
    _map(memory.ctypes.data, memory.size, _PRIVATE | _FIXED)
