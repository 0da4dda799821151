"""Learn the exact addresses of the host's page faults from Linux's performance events.

The kernel writes each fault of a thread to a ring buffer. Unlike protecting pages and handling signals, this can't
change what the program does: system calls and the program's own handlers work as they always do.
"""

import ctypes
import mmap
import os
import struct
import threading
from typing import NamedTuple

import numpy as np

from warplens.native.intrinsics import fence
from warplens.native.processors import this_processor

_SOFTWARE_EVENT, _PAGE_FAULTS = 1, 2
_SAMPLE_INSTRUCTION, _SAMPLE_ADDRESS = 1, 8
_EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 5, 1 << 6
_CLOSE_ON_EXEC = 8
_LAYOUT = struct.Struct("<IIQQQQQ16x")
_ATTRIBUTES = _LAYOUT.pack(
    _SOFTWARE_EVENT,
    _LAYOUT.size,
    _PAGE_FAULTS,
    1,  # Every fault is sampled.
    _SAMPLE_INSTRUCTION | _SAMPLE_ADDRESS,
    0,
    _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR,
)
_HEAD, _TAIL = 128, 129
"""The words of the buffer's first page that say how far the kernel has written, and how far we have read."""
_SAMPLE_RECORD = 9
_RING_BYTES = 64 * mmap.PAGESIZE
_LIBC = ctypes.CDLL(None, use_errno=True)


class PageFault(NamedTuple):
    instruction: int
    address: int


class _Ring:
    """The page faults of the thread that creates it. Once the buffer is full, faults are lost until it is read."""

    def __init__(self) -> None:
        arguments = (ctypes.c_long(number) for number in (0, -1, -1, _CLOSE_ON_EXEC))
        call = ctypes.c_long(this_processor().system_calls["perf_event_open"])
        file = _LIBC.syscall(call, ctypes.create_string_buffer(_ATTRIBUTES), *arguments)
        if file < 0:
            raise OSError(ctypes.get_errno(), "perf_event_open failed")
        try:
            words = np.frombuffer(mmap.mmap(file, mmap.PAGESIZE + _RING_BYTES), np.uint64)
        finally:
            os.close(file)
        self._control, self._words = np.split(words, [mmap.PAGESIZE // 8])

    def skip(self) -> None:
        self._control[_TAIL] = self._control[_HEAD]

    def read(self) -> list[PageFault]:
        position, end = (int(self._control[word]) // 8 for word in (_TAIL, _HEAD))
        fence()
        words = self._words.take(np.arange(position, end), mode="wrap").tolist()
        fence()
        self._control[_TAIL] = 8 * end
        faults = []
        start = 0
        while start < len(words):
            if words[start] & 0xFFFFFFFF == _SAMPLE_RECORD:
                faults.append(PageFault(words[start + 1], words[start + 2]))
            start += (words[start] >> 48) // 8
        return faults


class PageFaultLog:
    """The page faults of each thread that has called `include_this_thread`."""

    def __init__(self) -> None:
        self.is_complete = True
        """Whether the system has allowed every thread's faults to be logged. Containers often do not."""
        self._rings: dict[int, _Ring] = {}

    def include_this_thread(self) -> None:
        thread = threading.get_native_id()
        if self.is_complete and thread not in self._rings:
            self._rings = {other: ring for other, ring in self._rings.items() if _is_alive(other)}
            try:
                self._rings[thread] = _Ring()
            except OSError:
                self.is_complete = False

    def skip(self) -> None:
        """Discard the faults so far."""
        for ring in self._rings.values():
            ring.skip()

    def read(self) -> list[PageFault]:
        """Return the faults since the log was last read or skipped."""
        return [fault for ring in self._rings.values() for fault in ring.read()]


def _is_alive(thread: int) -> bool:
    return os.path.exists(f"/proc/self/task/{thread}")
