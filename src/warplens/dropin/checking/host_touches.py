"""Find the pages of pinned or managed memory that the host has touched, at no cost to the program's accesses.

The program has its own mapping of that memory. Dropping the pages of this mapping loses no data, and Linux reports
which of them have been mapped again. It also maps the neighbours of a touched page, so a run of pages shows only that
at least one of them was touched.
"""

import ctypes
import io
import mmap
import os

import numpy as np

from warplens.launch.memory.address_space import Bytes

_ENTRY_BYTES = 8
_LIBC = ctypes.CDLL(None)


def forget(view: Bytes) -> None:
    """Drop the pages of the program's mapping, so that they count as untouched."""
    _LIBC.madvise(ctypes.c_uint64(view.ctypes.data), ctypes.c_size_t(view.size), mmap.MADV_DONTNEED)


def touched(view: Bytes) -> list[range]:
    """Return the byte ranges of the pages mapped since `forget`. Raise `OSError` if the system does not say."""
    count = -(-view.size // mmap.PAGESIZE)
    with io.FileIO("/proc/self/pagemap") as file:
        entries = os.pread(file.fileno(), count * _ENTRY_BYTES, view.ctypes.data // mmap.PAGESIZE * _ENTRY_BYTES)
    is_present = np.frombuffer(entries, np.int64) < 0
    edges = np.flatnonzero(np.diff(is_present, prepend=False, append=False)) * mmap.PAGESIZE
    return [range(start, min(end, view.size)) for start, end in edges.reshape(-1, 2).tolist()]
