"""One launch's address space: which host memory lies behind each window of device addresses."""

import ctypes
import mmap
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError, UnsupportedError
from warplens.launch.memory.address_book import BOOK
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window

Bytes = NDArray[np.uint8]
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_NARROW_WINDOWS = 1 << 32 - NARROW_WINDOW_BITS


def zeros(size: int) -> Bytes:
    """Zeroed memory on a cache line's boundary. The system supplies large amounts only as they are touched."""
    try:
        raw = np.zeros(size + 64, np.uint8)
    except MemoryError:
        raise InputError(f"there is not enough memory for {size:,} bytes") from None
    return raw[-raw.ctypes.data % 64 :][:size]


def reserved(size: int, purpose: str) -> mmap.mmap:
    """Zeroed address space, which may be far more than the system could back."""
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
    except OSError:
        raise InputError(f"there is not enough memory {purpose}: it needs {size:,} bytes more") from None


def copy_of(data: bytes, size: int) -> Bytes:
    memory = zeros(size)
    memory[: len(data)] = np.frombuffer(data, np.uint8)
    return memory


class Definedness:
    """Which bits of some memory have never been written. Fresh pages are zeros, so `if_clear` says what those mean."""

    def __init__(self, size: int, is_defined: bool) -> None:
        self.bits = zeros(size + -size % 4)
        self.if_clear = 0 if is_defined else 0xFF

    def set(self, start: int, size: int, is_defined: bool) -> None:
        self.bits[start : start + size] = self.if_clear ^ (0 if is_defined else 0xFF)


class Buffer(NamedTuple):
    """It has a `definedness` only if every write to it is watched. Its last `slack` bytes only fill up a word."""

    name: str
    address: int
    bytes: Bytes
    definedness: Definedness | None = None
    slack: int = 0

    @property
    def size(self) -> int:
        return self.bytes.size - self.slack


class AddressSpace:
    """Every window starts at a buffer or goes on from the one before, and an empty one follows each buffer.

    Only a launch from a GPU has buffers inside a window. Those lie on the host as they did there, and have gaps.

    `addresses` has those that an earlier launch gave, by the buffers' names, for a launch on copies of its arrays.
    """

    def __init__(
        self,
        pointer_bytes: int,
        resident: "ResidentArguments | None" = None,
        addresses: Mapping[str, int] | None = None,
    ) -> None:
        self._own: list[Buffer] = []
        self._resident = resident
        self._addresses = addresses
        self.textures: list[list[int]] = [] if resident is None else resident.textures
        self._bits = WINDOW_BITS if pointer_bytes == 8 else NARROW_WINDOW_BITS
        self._next_narrow = int(Window.FIRST_BUFFER)
        self._placed: dict[tuple[int, int], int] = {}
        self.joined: list[Bytes] = []
        """Memory that several arrays are overlapping views of. Each is one buffer, and `views` has those arrays."""
        self.views: dict[str, Buffer] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return [*self._own, *(() if self._resident is None else self._resident.buffers)]

    def inherited(self, parameters: bytes) -> "ResidentArguments":
        """The arguments of a grid that this launch's threads have launched. It reaches the same buffers."""
        if self._resident is not None:
            arguments = ResidentArguments(parameters, self._resident.buffers, self._resident.ranges)
            arguments.is_followed = self._resident.is_followed
        else:
            placed = [buffer for buffer in self._own if buffer.address >= Window.FIRST_BUFFER.address]
            arguments = ResidentArguments(parameters, placed)
        arguments.textures = self.textures
        arguments.has_gaps = self.has_gaps
        return arguments

    def fix(self, window: int, memory: Bytes, name: str) -> None:
        self._own.append(Buffer(name, window << WINDOW_BITS, memory))

    def add(self, buffers: Collection[Buffer]) -> None:
        """Memory that has its addresses. Whoever keeps a table of windows up to date has added it already."""
        is_kept = self._resident is not None and self._resident.ranges is not None
        if not is_kept and self._bits == WINDOW_BITS:
            self._own += buffers

    def place(self, array: NDArray[Any], name: str, owner: object = None) -> int:
        """The device address of an array, or of the tensor that is its `owner`. One passed twice has one address."""
        for whole in self.joined:
            offset = array.ctypes.data - whole.ctypes.data
            if 0 <= offset < whole.size:
                address = self._place(whole, f"the memory that {name} shares", _keeper(owner, array))
                self.views[name] = Buffer(name, address + offset, array.reshape(-1).view(np.uint8))
                return address + offset
        return self._place(array, name, owner)

    def _place(self, array: NDArray[Any], name: str, owner: object) -> int:
        extent = array.ctypes.data, array.nbytes
        if extent not in self._placed:
            if self._bits == NARROW_WINDOW_BITS:
                address = self._narrow_window(array.nbytes) << WINDOW_BITS
            elif self._addresses is not None:
                address = self._addresses[name]
            else:
                address = BOOK.address(extent, array.nbytes, _keeper(array if owner is None else owner, array))
            self._placed[extent] = address >> WINDOW_BITS << self._bits
            self._own.append(Buffer(name, address, array.reshape(-1).view(np.uint8)))
        return self._placed[extent]

    def _narrow_window(self, size: int) -> int:
        """There are so few that each launch numbers them anew."""
        window = self._next_narrow
        self._next_narrow += (max(size - 1, 0) >> NARROW_WINDOW_BITS) + 2
        if self._next_narrow > _NARROW_WINDOWS:
            raise InputError("these buffers do not fit in the 32-bit addresses that this kernel uses")
        return window

    def table(self) -> NDArray[np.int64]:
        """A `Range` for each window."""
        ranges = None if self._resident is None else self._resident.ranges
        if ranges is None:
            buffers = self.buffers
            last = max((buffer.address >> WINDOW_BITS) + (buffer.bytes.size >> self._bits) + 1 for buffer in buffers)
            ranges = np.zeros((max(last + 1, Window.FIRST_BUFFER), 2), np.int64)
        else:
            buffers = self._own
            ranges[: Window.FIRST_BUFFER] = 0
        for buffer in buffers:
            set_ranges(ranges, buffer, self._bits)
        if self.has_gaps:
            self._share_windows(ranges)
        return ranges

    @property
    def has_gaps(self) -> bool:
        return self._resident is not None and self._resident.has_gaps

    def _share_windows(self, ranges: NDArray[np.int64]) -> None:
        """Each window reaches to its last buffer's end. What the launch itself has there is copied below its first."""
        assert self._resident is not None
        lowest: dict[int, int] = {}
        for buffer in sorted(self._resident.buffers, key=lambda buffer: buffer.address + buffer.bytes.size):
            set_ranges(ranges, buffer)
            window, offset = divmod(buffer.address, 1 << WINDOW_BITS)
            lowest[window] = min(lowest.get(window, offset), offset)
        for own in self._own:
            if (window := own.address >> WINDOW_BITS) in lowest:
                if window == Window.HEAP or lowest[window] < own.bytes.size:
                    raise UnsupportedError(f"some of this launch's memory is at the address of {own.name} here")
                ctypes.memmove(int(ranges[window, 0]), own.bytes.ctypes.data, own.bytes.size)

    def nearest(self, address: int) -> tuple[Buffer, int] | None:
        """The buffer that an address was probably meant for, and its offset there."""

        def offset(buffer: Buffer) -> int:
            windows, rest = divmod(address - buffer.address, 1 << WINDOW_BITS)
            return (windows << self._bits) + rest

        def distance(buffer: Buffer) -> int:
            return max(-offset(buffer), offset(buffer) - buffer.bytes.size, 0)

        best = min(self.buffers, key=lambda buffer: (distance(buffer), -buffer.address), default=None)
        return (best, offset(best)) if best and distance(best) < 1 << self._bits else None


class ResidentArguments(list[object]):
    """In place of a launch's arguments: their bytes, and memory that already has its device addresses.

    As a list, it has the buffer that each parameter points into. `ranges` is a `Range` for each window, if its owner
    keeps that up to date. If it `is_followed`, a watched run keeps up the buffers' definedness, and their footprints.
    """

    def __init__(self, parameters: bytes, buffers: Collection[Buffer], ranges: NDArray[np.int64] | None = None) -> None:
        super().__init__()
        self.parameters = parameters
        self.buffers = buffers
        self.ranges = ranges
        self.is_followed = False
        self.has_gaps = False
        self.textures: list[list[int]] = []


def set_ranges(ranges: NDArray[np.int64], buffer: Buffer, bits: int = WINDOW_BITS) -> None:
    span = 1 << bits
    first, skipped = divmod(buffer.address, 1 << WINDOW_BITS)
    for window, done in enumerate(range(-skipped, buffer.bytes.size, span), first):
        ranges[window] = buffer.bytes.ctypes.data + done, min(buffer.bytes.size - done, span)


def _keeper(owner: object, array: NDArray[Any]) -> object:
    """What lives for as long as an array's memory does. A view is often made for one launch only."""
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner if type(owner).__weakrefoffset__ else array
