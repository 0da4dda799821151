"""Which pages of pinned or managed memory the host has touched, at no cost to the program's own accesses.

The program has a mapping of its own. Dropping that one's pages loses no data, and the system says which have come back.
It brings back the neighbours of a page too, so a run of pages only shows that one of them was touched.
"""

import ctypes
import mmap
import os

import numpy as np

from warplens.launch.memory.address_space import Bytes

_ENTRY_BYTES = 8
_LIBC = ctypes.CDLL(None)


def forget(view: Bytes) -> None:
    _LIBC.madvise(ctypes.c_uint64(view.ctypes.data), ctypes.c_size_t(view.size), mmap.MADV_DONTNEED)


def touched(view: Bytes) -> list[range]:
    """The runs of bytes since `forget`. It raises `OSError` where the system does not say."""
    count = -(-view.size // mmap.PAGESIZE)
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        entries = os.pread(file.fileno(), count * _ENTRY_BYTES, view.ctypes.data // mmap.PAGESIZE * _ENTRY_BYTES)
    is_present = np.frombuffer(entries, np.int64) < 0
    edges = np.flatnonzero(np.diff(is_present, prepend=False, append=False)) * mmap.PAGESIZE
    return [range(start, min(end, view.size)) for start, end in edges.reshape(-1, 2).tolist()]
