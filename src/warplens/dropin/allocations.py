"""The device's memory. Each allocation has its own windows of the address space, as a launch's buffers do.

Memory that the host shares is mapped at its device address. The rest has addresses that no host pointer has.
"""

import collections
import ctypes
import itertools
import mmap
from dataclasses import dataclass
from enum import Enum

import numpy as np

from warplens.dropin.calls import Failure, Status
from warplens.dropin.session import settings
from warplens.launch.memory.address_space import Buffer, Bytes, set_ranges, zeros
from warplens.program.addresses import WINDOW_BITS

TOTAL_BYTES = 16 << 30
_SHARED_WINDOWS, _DEVICE_WINDOWS = range(0x100, 0x5000), range(0x8001, 0x40000)
_GRANULE = 512  # A GPU lets kernels use the rest of one, and programs that work there rely on it unawares.
_QUARANTINE = 1024  # A freed window is not used again until this many others have been freed.
_FIXED_NOREPLACE, _NO_RESERVE = 0x100000, 0x4000
_EMPTY = zeros(0)
_WRITABLE = 0x200
_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_uint64, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_LIBC = ctypes.CDLL(None)
_LIBC.mmap.restype = ctypes.c_uint64
_LIBC.mmap.argtypes = [ctypes.c_uint64] * 6
_LIBC.munmap.argtypes = [ctypes.c_uint64] * 2


class Kind(Enum):
    DEVICE = "device memory"
    MANAGED = "managed memory"
    PINNED = "pinned memory"
    REGISTERED = "registered host memory"
    VARIABLE = "a variable"


@dataclass
class Allocation:
    number: int
    kind: Kind
    address: int
    bytes: Bytes
    context: int
    flags: int = 0

    @property
    def host(self) -> int:
        return int(self.bytes.ctypes.data)


def host_bytes(address: int, size: int) -> Bytes:
    return np.frombuffer(_view(address, size, _WRITABLE), np.uint8)


class _Windows:
    def __init__(self, numbers: range) -> None:
        self._next, self._end, self.freed = numbers.start, numbers.stop, collections.deque[int]()

    def take(self, size: int) -> int:
        """An empty window follows each allocation."""
        count = (size >> WINDOW_BITS) + 2
        is_full = self._next + count > self._end
        if count == 2 and (len(self.freed) > _QUARANTINE or is_full and self.freed):
            return self.freed.popleft()
        if is_full:
            raise Failure(Status.OUT_OF_MEMORY, "there are too many allocations")
        self._next += count
        return self._next - count


class Allocations:
    def __init__(self) -> None:
        self.ranges = np.zeros((_DEVICE_WINDOWS.stop, 2), np.int64)
        self.buffers: dict[int, Buffer] = {}
        """By first window. One that was freed stays, empty, so that a fault can name it."""
        self.live: dict[int, Allocation] = {}
        self.used, self._numbers = 0, itertools.count(1)
        self._windows = {True: _Windows(_SHARED_WINDOWS), False: _Windows(_DEVICE_WINDOWS)}
        self._borrowed: dict[int, Allocation] = {}

    def allocate(self, size: int, kind: Kind, context: int, flags: int = 0, name: str | None = None) -> Allocation:
        if self.used + size > TOTAL_BYTES:
            raise Failure(Status.OUT_OF_MEMORY)
        address = self._windows[kind is not Kind.DEVICE].take(size) << WINDOW_BITS
        options = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _FIXED_NOREPLACE | _NO_RESERVE
        if (
            kind is not Kind.DEVICE
            and _LIBC.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, options, -1, 0) != address
        ):
            raise Failure(Status.OUT_OF_MEMORY)
        self.used += size
        usable = size if settings().check or settings().capture else size + -size % _GRANULE
        memory = zeros(usable) if kind is Kind.DEVICE else host_bytes(address, usable)
        return self._add(Allocation(next(self._numbers), kind, address, memory[:size], context, flags), memory, name)

    def borrow(self, memory: Bytes, kind: Kind, context: int, flags: int = 0, name: str | None = None) -> Allocation:
        """Give a device address to memory that someone else owns."""
        address = self._windows[False].take(memory.size) << WINDOW_BITS
        self._borrowed[address] = Allocation(next(self._numbers), kind, address, memory, context, flags)
        return self._add(self._borrowed[address], memory, name)

    def _add(self, new: Allocation, usable: Bytes, name: str | None = None) -> Allocation:
        window = new.address >> WINDOW_BITS
        self.buffers[window] = Buffer(name or f"allocation {new.number} ({new.kind.value})", new.address, usable)
        set_ranges(self.ranges, self.buffers[window])
        self.live[window] = new
        return new

    def free(self, old: Allocation) -> None:
        window = old.address >> WINDOW_BITS
        self.ranges[window : window + (old.bytes.size >> WINDOW_BITS) + 1] = 0
        self.buffers[window] = Buffer(f"{self.buffers[window].name}, now freed", old.address, _EMPTY)
        del self.live[window]
        self._windows[window in _SHARED_WINDOWS].freed.append(window)
        self.used -= 0 if self._borrowed.pop(old.address, None) else old.bytes.size
        if window in _SHARED_WINDOWS:
            _LIBC.munmap(old.address, old.bytes.size)

    def holding(self, address: int) -> Allocation | None:
        """The allocation that a device or host address is in."""
        for window in range(address >> WINDOW_BITS, (address - TOTAL_BYTES >> WINDOW_BITS) - 1, -1):
            if (found := self.live.get(window)) and address < found.address + found.bytes.size:
                return found
        borrowed = self._borrowed.values() if not self.is_ours(address) else ()
        return next((found for found in borrowed if 0 <= address - found.host < found.bytes.size), None)

    def offset(self, found: Allocation, address: int) -> int:
        """How far a device or host address is into the allocation that holds it."""
        return address - (found.address if self.is_ours(address) else found.host)

    def is_ours(self, address: int) -> bool:
        """Whether an address can't be an ordinary one of the host."""
        window = address + (1 << 31) >> WINDOW_BITS
        return window >= _DEVICE_WINDOWS.start or window in self.buffers

    def describe(self, address: int) -> str:
        buffer = self.buffers.get(address + (1 << 31) >> WINDOW_BITS)
        if buffer is None:
            return f"{address:#x}, which is in no allocation"
        return f"offset {address - buffer.address} of {buffer.name}, which has {buffer.bytes.size:,} bytes"
