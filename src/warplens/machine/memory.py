"""Device memory: what a module keeps between launches, and the windows through which one launch sees the host."""

import bisect
import threading
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.program.addresses import (
    CONSTANT_BANK_BYTES,
    NARROW_WINDOW_BITS,
    USER_CONSTANT_BANK,
    WINDOW_BITS,
    Window,
)
from warplens.program.module import Data

Bytes = NDArray[np.uint8]
HEAP_BYTES = 8 << 20
_HEAP_ALIGNMENT = 16
_NARROW_WINDOWS = 1 << 32 - NARROW_WINDOW_BITS


def zeros(size: int) -> Bytes:
    """Zeroed memory on a cache line's boundary. The system supplies large amounts only as they are touched."""
    try:
        raw = np.zeros(size + 64, np.uint8)
    except MemoryError:
        raise InputError(f"there is not enough memory for {size:,} bytes") from None
    return raw[-raw.ctypes.data % 64 :][:size]


def copy_of(data: bytes, size: int) -> Bytes:
    memory = zeros(size)
    memory[: len(data)] = np.frombuffer(data, np.uint8)
    return memory


def constant_banks(banks: Mapping[int, bytes]) -> dict[int, Bytes]:
    return {number: copy_of(data, CONSTANT_BANK_BYTES) for number, data in banks.items()}


class Heap:
    """The memory behind `malloc` in device code, handed out first fit."""

    def __init__(self) -> None:
        self.bytes = zeros(HEAP_BYTES)
        self._free = [(0, HEAP_BYTES)]
        self._sizes: dict[int, int] = {}
        self._lock = threading.Lock()

    def allocate(self, size: int) -> int:
        size = max(size + -size % _HEAP_ALIGNMENT, _HEAP_ALIGNMENT)
        with self._lock:
            for position, (start, end) in enumerate(self._free):
                if end - start >= size:
                    self._free[position : position + 1] = [(start + size, end)] if end - start > size else []
                    self._sizes[start] = size
                    return Window.HEAP.address + start
        return 0

    def free(self, address: int) -> bool:
        """False if `address` is not that of an allocation."""
        start = address - Window.HEAP.address
        with self._lock:
            if start not in self._sizes:
                return False
            end = start + self._sizes.pop(start)
            position = bisect.bisect(self._free, (start, end))
            if position < len(self._free) and self._free[position][0] == end:
                end = self._free.pop(position)[1]
            if position and self._free[position - 1][1] == start:
                position -= 1
                start = self._free.pop(position)[0]
            self._free.insert(position, (start, end))
        return True


class ModuleMemory:
    """A module's variables and heap. As on a GPU, they keep their values from one launch to the next."""

    def __init__(self, data: Data) -> None:
        self.variables = data.variables
        self.banks = constant_banks(data.banks)
        self.heap: Heap | None = None
        self.windows: dict[int, Bytes] = {
            Window.ZEROED_DATA: zeros(data.zeroed_bytes),
            Window.INITIAL_DATA: copy_of(data.initial, len(data.initial)),
            Window.USER_CONSTANTS: self.banks.get(USER_CONSTANT_BANK, zeros(0)),
        }

    def variable(self, name: str) -> Bytes:
        variable = self.variables[name]
        return self.windows[variable.window][variable.offset : variable.offset + variable.size]


class Buffer(NamedTuple):
    name: str
    address: int
    bytes: Bytes


class AddressSpace:
    """Every window starts at a buffer or goes on from the one before, and an empty one follows each buffer."""

    def __init__(self, pointer_bytes: int, resident: "Resident | None" = None) -> None:
        self._own: list[Buffer] = []
        self._resident = resident
        self.textures: list[list[int]] = []
        self._bits = WINDOW_BITS if pointer_bytes == 8 else NARROW_WINDOW_BITS
        self._ranges = [(0, 0)] * Window.FIRST_BUFFER
        self._placed: dict[tuple[int, int], int] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return [*self._own, *(() if self._resident is None else self._resident.buffers)]

    def fix(self, window: int, memory: Bytes, name: str) -> None:
        self._ranges[window] = (memory.ctypes.data, memory.size)
        self._own.append(Buffer(name, window << WINDOW_BITS, memory))

    def place(self, array: NDArray[Any], name: str) -> int:
        """The device address of an array. One that is passed twice has one address."""
        start, span = array.ctypes.data, 1 << self._bits
        if (start, array.nbytes) not in self._placed:
            window = len(self._ranges)
            self._ranges += [
                (start + done, min(array.nbytes - done, span)) for done in range(0, array.nbytes or 1, span)
            ]
            self._ranges.append((0, 0))
            if self._bits == NARROW_WINDOW_BITS and len(self._ranges) > _NARROW_WINDOWS:
                raise InputError("these buffers do not fit in the 32-bit addresses that this kernel uses")
            self._placed[start, array.nbytes] = window << self._bits
            self._own.append(Buffer(name, window << WINDOW_BITS, array.reshape(-1).view(np.uint8)))
        return self._placed[start, array.nbytes]

    def table(self) -> NDArray[np.int64]:
        """A `Range` for each window."""
        if self._resident is None:
            return np.array(self._ranges, np.int64)
        if (ranges := self._resident.ranges) is None:
            last = max(buffer.address + buffer.bytes.size for buffer in self.buffers) >> WINDOW_BITS
            ranges = np.zeros((max(last + 1, Window.FIRST_BUFFER), 2), np.int64)
            for buffer in self._resident.buffers:
                set_ranges(ranges, buffer)
        ranges[: Window.FIRST_BUFFER] = self._ranges
        return ranges

    def nearest(self, address: int) -> tuple[Buffer, int] | None:
        """The buffer that an address was probably meant for, and its offset there."""

        def offset(buffer: Buffer) -> int:
            windows, rest = divmod(address - buffer.address, 1 << WINDOW_BITS)
            return (windows << self._bits) + rest

        def distance(buffer: Buffer) -> int:
            return max(-offset(buffer), offset(buffer) - buffer.bytes.size, 0)

        best = min(self.buffers, key=distance, default=None)
        return (best, offset(best)) if best and distance(best) < 1 << self._bits else None


class Resident(list[object]):
    """In place of a launch's arguments: their bytes, and memory that already has its device addresses.

    As a list, it has the buffer that each parameter points into. `ranges` is a `Range` for each window, if its owner
    keeps that up to date.
    """

    def __init__(self, parameters: bytes, buffers: Collection[Buffer], ranges: NDArray[np.int64] | None = None) -> None:
        super().__init__()
        self.parameters, self.buffers, self.ranges = parameters, buffers, ranges


def set_ranges(ranges: NDArray[np.int64], buffer: Buffer) -> None:
    span, first = 1 << WINDOW_BITS, buffer.address >> WINDOW_BITS
    for window, done in enumerate(range(0, buffer.bytes.size, span), first):
        ranges[window] = buffer.bytes.ctypes.data + done, min(buffer.bytes.size - done, span)
