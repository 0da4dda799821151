"""The memory behind `malloc` in device code."""

import bisect
import threading
from collections.abc import Mapping
from typing import Protocol

from warplens.launch.memory.address_space import copy_of, zeros
from warplens.launch.memory.definedness import Definedness
from warplens.program.addresses import Window

HEAP_BYTES = 8 << 20
GRANULE = 16
FREED = 255
_GAP = 64


class HeapWatcher(Protocol):
    """Is notified of a launch's calls of `malloc` and `free`. `pc` is the calling instruction."""

    def allocated(self, address: int, size: int, pc: int, block: int, warp: int, lane: int) -> None: ...

    def freed(self, address: int, pc: int) -> None: ...


class Heap:
    """A first-fit allocator of the heap's window.

    `sizes` has each allocation's size by its offset. For each granule, `granules` has the number of bytes in use, or
    `FREED`. The heap tracks its `definedness` only if it `is_followed`, which means that every launch on it is watched.
    """

    def __init__(self, size: int = HEAP_BYTES, is_followed: bool = False) -> None:
        self._lock = threading.Lock()
        self._is_followed = is_followed
        self.resize(size)

    def resize(self, size: int) -> None:
        """Replace the heap by an empty one.

        Its allocations are lost, and launches that were prepared before can't be run.
        """
        self.bytes = zeros(size)
        self.granules = zeros(size // GRANULE + 1)
        self.definedness = Definedness(size, is_defined=True) if self._is_followed else None
        self.sizes: dict[int, int] = {}
        self.has_been_used = False
        self._free = [(0, size)]
        self._ends: dict[int, int] = {}
        self._guarded: set[int] = set()
        self._quarantine: list[int] = []

    def allocate(self, size: int, is_guarded: bool = False) -> int:
        """Return the address of the first free range that fits, or zero if there is none.

        While there is room, a guarded allocation gets fresh memory with a gap after it, and is quarantined when freed.
        """
        span = _in_granules(size)
        self.has_been_used = True
        with self._lock:
            if is_guarded and self._free and self._free[-1][1] - self._free[-1][0] >= span + _GAP:
                return self._take(len(self._free) - 1, size, span + _GAP, is_guarded)
            for position, (start, end) in enumerate(self._free):
                if end - start >= span:
                    return self._take(position, size, span, is_guarded=False)
        return self.allocate(size) if self._end_quarantine() else 0

    def _take(self, position: int, size: int, span: int, is_guarded: bool) -> int:
        """Allocate `span` bytes, of which `size` are used, from the start of the free range at `position`."""
        start, end = self._free[position]
        self._free[position : position + 1] = [(start + span, end)] if end - start > span else []
        self._enter(start, size, span)
        if is_guarded:
            self._guarded.add(start)
        return Window.HEAP.address + start

    def _enter(self, start: int, size: int, span: int) -> None:
        """Record an allocation, and mark its granules."""
        self.sizes[start] = size
        self._ends[start] = start + span
        granules = self.granules[start // GRANULE : (start + span) // GRANULE]
        granules[:] = 0
        granules[: size // GRANULE] = GRANULE
        granules[size // GRANULE :][:1] = size % GRANULE

    def restore(self, data: bytes, sizes: Mapping[int, int]) -> None:
        """Take on the contents and the allocations of another heap."""
        self.resize(self.bytes.size)
        self.bytes[:] = copy_of(data, self.bytes.size)
        for start, size in sorted(sizes.items()):
            self._enter(start, size, _in_granules(size))
        gaps = zip([0, *self._ends.values()], [*self.sizes, self.bytes.size], strict=True)
        self._free = [(start, end) for start, end in gaps if start < end]

    def free(self, address: int) -> bool:
        """Free an allocation. Return False if none starts at `address`."""
        start = address - Window.HEAP.address
        with self._lock:
            if start not in self.sizes:
                return False
            self.granules[start // GRANULE :][: _in_granules(self.sizes.pop(start)) // GRANULE] = FREED
            if start in self._guarded:
                self._guarded.remove(start)
                self._quarantine.append(start)
            else:
                self._release(start)
        return True

    def _end_quarantine(self) -> bool:
        """Make the quarantined allocations available again. Return whether there were any."""
        with self._lock:
            starts, self._quarantine = self._quarantine, []
            for start in starts:
                self._release(start)
        return bool(starts)

    def _release(self, start: int) -> None:
        """Return an allocation's range to the free list, merged with its free neighbours."""
        end = self._ends.pop(start)
        position = bisect.bisect(self._free, (start, end))
        if position < len(self._free) and self._free[position][0] == end:
            end = self._free.pop(position)[1]
        if position and self._free[position - 1][1] == start:
            position -= 1
            start = self._free.pop(position)[0]
        self._free.insert(position, (start, end))


def _in_granules(size: int) -> int:
    """Round a size up to whole granules, of which there is at least one."""
    return max(size + -size % GRANULE, GRANULE)
