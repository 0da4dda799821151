"""What a watched run keeps of the calls to `malloc` and `free`, and the leaks that it finds in the end."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warplens.checks.dynamic.layout import WatchMemory
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Bytes
from warplens.program.addresses import WINDOW_BITS, Window


class Call(NamedTuple):
    pc: int
    block: int
    warp: int
    lane: int


class Allocation(NamedTuple):
    """One from an earlier launch has no `call`."""

    start: int
    size: int
    call: Call | None = None
    freed_at: int | None = None


class HeapHistory:
    """It is a launch's `HeapWatcher`."""

    def __init__(self, launch: Launch, memory: WatchMemory) -> None:
        assert launch.heap
        self._launch = launch
        self._heap = launch.heap
        self._memory = memory
        self._allocations = {start: Allocation(start, size) for start, size in list(launch.heap.sizes.items())}

    def allocated(self, address: int, size: int, pc: int, block: int, warp: int, lane: int) -> None:
        start = address - Window.HEAP.address
        self._allocations[start] = Allocation(start, size, Call(pc, block, warp, lane))
        self._memory.renew_heap(start, size)

    def freed(self, address: int, pc: int) -> None:
        start = address - Window.HEAP.address
        if start in self._allocations:
            self._allocations[start] = self._allocations[start]._replace(freed_at=pc)

    def nearest(self, offset: int) -> Allocation | None:
        def distance(each: Allocation) -> int:
            return max(each.start - offset, offset - each.start - each.size + 1, 0)

        return min(self._allocations.values(), key=distance, default=None)

    def leaks(self) -> list[Allocation]:
        """This launch's allocations that nothing in memory points into any more, directly or through others."""
        lost = {s: each for s, each in self._allocations.items() if each.call and s in self._heap.sizes}
        if not lost:
            return []
        starts = sorted(lost)
        roots = [self._contents(start) for start in list(self._heap.sizes) if start not in lost]
        for buffer in self._launch.space.buffers:
            if buffer.address != Window.HEAP.address and self._memory.is_written(buffer):
                roots.append(buffer.bytes)
        while roots:
            for offset in _pointers(roots.pop()):
                start = starts[max(bisect.bisect(starts, offset) - 1, 0)]
                if start in lost and 0 <= offset - start <= lost[start].size:
                    del lost[start]
                    roots.append(self._contents(start))
        return list(lost.values())

    def _contents(self, start: int) -> Bytes:
        return self._heap.bytes[start : start + self._heap.sizes.get(start, 0)]


def _pointers(memory: Bytes) -> Iterator[int]:
    """The offsets in the heap that aligned words of some memory may point to."""
    words = memory[: memory.size & -8].view(np.uint64)
    in_heap = words[words >> np.uint64(WINDOW_BITS) == np.uint64(Window.HEAP)]
    return (word - Window.HEAP.address for word in in_heap.tolist())
