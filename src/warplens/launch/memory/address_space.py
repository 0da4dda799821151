"""One launch's address space: which host memory lies behind each window of device addresses."""

import ctypes
import mmap
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError, UnsupportedError
from warplens.launch.memory.address_allocator import ADDRESSES
from warplens.launch.memory.definedness import Definedness
from warplens.launch.memory.segments import SegmentRow, Segments
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window

Bytes = NDArray[np.uint8]
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
ALLOCATION_GRANULE = 512
"""A GPU lets kernels use the rest of an allocation's last granule, and programs that work there rely on it unawares."""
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


class MappedPart(NamedTuple):
    """The offsets in a reserved range between which a device has access."""

    start: int
    end: int
    is_writable: bool


class Buffer(NamedTuple):
    """Host memory at a device address.

    A buffer has a `definedness` only if every write to it is watched. Its last `slack` bytes only fill up a word or a
    granule. If it has `parts`, kernels can access only those. An `alias` is a second address for those parts.
    """

    name: str
    address: int
    bytes: Bytes
    definedness: Definedness | None = None
    slack: int = 0
    parts: tuple[MappedPart, ...] | None = None
    alias: int = 0

    @property
    def size(self) -> int:
        return self.bytes.size - self.slack

    @property
    def is_read_only(self) -> bool:
        return bool(self.parts) and not any(part.is_writable for part in self.parts or ())

    @property
    def plain_size(self) -> int:
        """How many bytes from the start can be both read and written, which is all that a window can describe."""
        if self.parts is None:
            return self.bytes.size
        return self.parts[0].end if self.parts and not self.parts[0].start and self.parts[0].is_writable else 0

    def segments(self) -> Iterator[SegmentRow]:
        """Yield the segments for the addresses that its windows leave out."""
        host = self.bytes.ctypes.data
        first = self.alias or self.address
        for start, end, is_writable in self.parts or ():
            yield SegmentRow(first + start, first + end, host + start, self.address + start, is_writable)


class PageTable(NamedTuple):
    """The tables of an owner that keeps them up to date while launches run. `ranges` has a row for each window."""

    ranges: NDArray[np.int64]
    segments: Segments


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
        self._page_table = None if resident is None else resident.page_table
        self.segments = Segments() if self._page_table is None else self._page_table.segments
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
        """Return the arguments of a grid that this launch's threads have launched, which reaches the same buffers."""
        if self._resident is not None:
            arguments = ResidentArguments(parameters, self._resident.buffers, self._resident.page_table)
            arguments.is_followed = self._resident.is_followed
            arguments.current_buffers = self._resident.current_buffers
        else:
            placed = [buffer for buffer in self._own if buffer.address >= Window.FIRST_BUFFER.address]
            arguments = ResidentArguments(parameters, placed)
        arguments.textures = self.textures
        arguments.has_gaps = self.has_gaps
        return arguments

    def adopt(self, buffers: Collection[Buffer]) -> None:
        """Add buffers to the snapshot of a program's memory, in place of any freed ones at their addresses."""
        assert self._resident is not None
        self._resident.buffers = list({each.address: each for each in (*self._resident.buffers, *buffers)}.values())

    def fix(self, window: int, memory: Bytes, name: str) -> None:
        self._own.append(Buffer(name, window << WINDOW_BITS, memory))

    def add(self, buffers: Collection[Buffer]) -> None:
        """Memory that has its addresses. Whoever keeps a table of windows up to date has added it already."""
        if self._page_table is None and self._bits == WINDOW_BITS:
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
                address = ADDRESSES.address(extent, array.nbytes, _keeper(array if owner is None else owner, array))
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
        """Return the table of windows, which has a `HostRange` for each, and fill in the segments."""
        if self._page_table is None:
            buffers = self.buffers
            last = max((buffer.address >> WINDOW_BITS) + (buffer.bytes.size >> self._bits) + 1 for buffer in buffers)
            ranges = np.zeros((max(last + 2, Window.FIRST_BUFFER), 2), np.int64)
            self.segments.replace([row for buffer in buffers if buffer.parts for row in buffer.segments()])
        else:
            buffers = self._own
            ranges = self._page_table.ranges
            ranges[: Window.FIRST_BUFFER] = 0
        for buffer in buffers:
            set_ranges(ranges, buffer, self._bits)
        if self.has_gaps:
            self._share_windows(ranges)
        return ranges

    def window_extents(self, ranges: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return, for each window of a table, the end of its last buffer, including what only segments describe."""
        extents = ranges.copy()
        for buffer in sorted(self.buffers, key=_end) if self.segments.count else ():
            set_ranges(extents, buffer._replace(parts=None), self._bits)
        return extents[:, 1]

    @property
    def has_gaps(self) -> bool:
        """Whether some buffers start inside a window, as those of a launch from a GPU do."""
        return self._resident is not None and self._resident.has_gaps

    def _share_windows(self, ranges: NDArray[np.int64]) -> None:
        """Describe the windows that have gaps by segments, so that an access between two buffers faults.

        What the launch itself has in such a window is copied below the window's first buffer.
        """
        assert self._resident is not None
        buffers = sorted(self._resident.buffers, key=_end)
        lowest: dict[int, int] = {}
        for buffer in buffers:
            set_ranges(ranges, buffer)
            window, offset = divmod(buffer.address, 1 << WINDOW_BITS)
            lowest[window] = min(lowest.get(window, offset), offset)
        ranges[[each.address >> WINDOW_BITS for each in buffers if each.address % (1 << WINDOW_BITS)], 1] = 0
        self.segments.replace(_padded_segments(buffers))
        for own in self._own:
            if (window := own.address >> WINDOW_BITS) in lowest:
                if window == Window.HEAP or lowest[window] < own.bytes.size:
                    raise UnsupportedError(f"some of this launch's memory is at the address of {own.name} here")
                ctypes.memmove(int(ranges[window, 0]), own.bytes.ctypes.data, own.bytes.size)
                ranges[window, 1] = own.bytes.size

    def nearest(self, address: int) -> tuple[Buffer, int] | None:
        """The buffer that an address was probably meant for, and its offset there."""

        def offset(buffer: Buffer) -> int:
            if buffer.alias and abs(address - buffer.alias) < abs(address - buffer.address):
                return address - buffer.alias
            windows, rest = divmod(address - buffer.address, 1 << WINDOW_BITS)
            return (windows << self._bits) + rest

        def distance(buffer: Buffer) -> int:
            return max(-offset(buffer), offset(buffer) - buffer.bytes.size, 0)

        best = min(self.buffers, key=lambda buffer: (distance(buffer), -buffer.address), default=None)
        return (best, offset(best)) if best and distance(best) < 1 << self._bits else None


class ResidentArguments:
    """Takes the place of a launch's arguments: the parameters' bytes, and memory that already has device addresses.

    If the arguments are `is_followed`, a watched run keeps the buffers' definedness and footprints up to date.
    """

    def __init__(self, parameters: bytes, buffers: Collection[Buffer], page_table: PageTable | None = None) -> None:
        self.parameters = parameters
        self.buffers = buffers
        self.page_table = page_table
        self.current_buffers: Collection[Buffer] = ()
        """If `buffers` is a snapshot of a program's memory, a live view of it, so that a fault can be told from the
        use of a later allocation.
        """
        self.is_followed = False
        self.is_dependent = False
        """Whether a GPU may start the launch before an earlier one has ended."""
        self.has_gaps = False
        self.textures: list[list[int]] = []
        self.arrays: Sequence[NDArray[Any] | None] = ()
        """For a saved launch, the array that each parameter points into, or None for one that is no pointer."""


Arguments = Sequence[object] | ResidentArguments


def argument_values(arguments: Arguments) -> Sequence[object]:
    """Return one value for each parameter, among which a launch's output arrays are."""
    return arguments.arrays if isinstance(arguments, ResidentArguments) else arguments


def set_ranges(ranges: NDArray[np.int64], buffer: Buffer, bits: int = WINDOW_BITS) -> None:
    """Enter a buffer in each window that it occupies."""
    window_size = 1 << bits
    first, skipped = divmod(buffer.address, 1 << WINDOW_BITS)
    plain_size = buffer.plain_size
    for window, done in enumerate(range(-skipped, buffer.bytes.size, window_size), first):
        ranges[window] = buffer.bytes.ctypes.data + done, max(min(plain_size - done, window_size), 0)


def _end(buffer: Buffer) -> int:
    return buffer.address + buffer.bytes.size


def _padded_segments(buffers: Iterable[Buffer]) -> list[SegmentRow]:
    """Return segments that cover the buffers and the rest of their last granules. Overlapping ones are merged."""
    rows: list[SegmentRow] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.address):
        end = _end(buffer) + -_end(buffer) % ALLOCATION_GRANULE
        is_writable = not buffer.is_read_only
        overlaps = bool(rows) and buffer.address < rows[-1].end
        if overlaps and is_writable == rows[-1].is_writable:
            rows[-1] = rows[-1]._replace(end=max(end, rows[-1].end))
            continue
        if overlaps:
            rows[-1] = rows[-1]._replace(end=buffer.address)
        rows.append(SegmentRow(buffer.address, end, buffer.bytes.ctypes.data, buffer.address, is_writable))
    return rows


def _keeper(owner: object, array: NDArray[Any]) -> object:
    """What lives for as long as an array's memory does. A view is often made for one launch only."""
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner if type(owner).__weakrefoffset__ else array
