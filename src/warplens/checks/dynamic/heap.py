"""The history of a watched run's calls to `malloc` and `free`, and the search for leaks at its end."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warplens.analysis.solver import reachable
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Bytes
from warplens.program.addresses import WINDOW_BITS, Window


class MallocCall(NamedTuple):
    """The instruction and the thread that called `malloc`."""

    pc: int
    block: int
    warp: int
    lane: int


class HeapAllocation(NamedTuple):
    """An allocation on the device heap.

    `call` is None if an earlier launch made it, and `freed_at` is the pc of its `free`.
    """

    start: int
    size: int
    call: MallocCall | None = None
    freed_at: int | None = None


class HeapHistory:
    """Records the allocations of a launch, as its `HeapWatcher`."""

    def __init__(self, launch: Launch, memory: CheckerMemory) -> None:
        assert launch.heap
        self._space = launch.space  # The launch holds this object, and a cycle would keep its buffers alive.
        self._heap = launch.heap
        self._memory = memory
        self._allocations = {start: HeapAllocation(start, size) for start, size in list(launch.heap.sizes.items())}

    def allocated(self, address: int, size: int, pc: int, block: int, warp: int, lane: int) -> None:
        start = address - Window.HEAP.address
        self._allocations[start] = HeapAllocation(start, size, MallocCall(pc, block, warp, lane))
        self._memory.renew_heap(start, size)

    def freed(self, address: int, pc: int) -> None:
        start = address - Window.HEAP.address
        if start in self._allocations:
            self._allocations[start] = self._allocations[start]._replace(freed_at=pc)

    def nearest(self, offset: int) -> HeapAllocation | None:
        """Return the allocation, live or freed, that is closest to an offset in the heap."""

        def distance(each: HeapAllocation) -> int:
            return max(each.start - offset, offset - each.start - each.size + 1, 0)

        return min(self._allocations.values(), key=distance, default=None)

    def leaks(self) -> list[HeapAllocation]:
        """Return this launch's live allocations that no pointer in memory leads to, directly or through other
        allocations.
        """
        candidates = {s: each for s, each in self._allocations.items() if each.call and s in self._heap.sizes}
        if not candidates:
            return []
        starts = sorted(candidates)

        def pointed_to(memory: Bytes) -> Iterator[int]:
            for offset in _pointers(memory):
                start = starts[max(bisect.bisect(starts, offset) - 1, 0)]
                if 0 <= offset - start <= candidates[start].size:
                    yield start

        roots = [self._contents(start) for start in list(self._heap.sizes) if start not in candidates]
        for buffer in self._space.buffers:
            if buffer.address != Window.HEAP.address and self._memory.is_written(buffer):
                roots.append(buffer.bytes)
        from_roots = (start for root in roots for start in pointed_to(root))
        kept = reachable(from_roots, lambda start: pointed_to(self._contents(start)))
        return [allocation for start, allocation in candidates.items() if start not in kept]

    def _contents(self, start: int) -> Bytes:
        return self._heap.bytes[start : start + self._heap.sizes.get(start, 0)]


def _pointers(memory: Bytes) -> Iterator[int]:
    """Yield the heap offsets that the aligned 64-bit words of some memory would point to."""
    words = memory[: memory.size & -8].view(np.uint64)
    in_heap = words[words >> np.uint64(WINDOW_BITS) == np.uint64(Window.HEAP)]
    return (word - Window.HEAP.address for word in in_heap.tolist())
