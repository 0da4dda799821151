"""Memory that is allocated and freed in stream order, from a pool or by a graph."""

import threading
import weakref
from collections.abc import MutableMapping
from typing import ClassVar

from warplens.checks.footprint import WRITES, Footprint
from warplens.dropin.abi import C
from warplens.dropin.checking import special_floats
from warplens.dropin.checking.accesses import AllocationAccess
from warplens.dropin.checking.cursor import ChainCursor
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model import pages
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import Allocation, AllocationKind, MemoryManager
from warplens.dropin.model.queues import Command, ContextWork
from warplens.dropin.status import Failure, Status, require

_CHUNK = 32 << 20  # An H100's pools grow by this much.


class Pool(HandleObject):
    """A memory pool. It caches no memory, and only keeps the statistics that a GPU's pool would have."""

    if_unknown = Status.INVALID_VALUE

    def __init__(
        self, memory: MemoryManager, device: int, kind: AllocationKind = AllocationKind.POOLED, max_bytes: int = 0
    ) -> None:
        super().__init__()
        self.memory = memory
        self.device = device
        self.kind = kind
        self.max_bytes = max_bytes
        self.granted = {device}
        self.handle_types = 0
        self.is_imported = False
        """Whether it is another process's pool, from which this process can't allocate."""
        self.policies = dict.fromkeys(
            (
                C.CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
                C.CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
                C.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
            ),
            1,
        )
        self.threshold = 0
        self.used = 0
        self.peak_used = 0
        self.reserved = 0
        self.peak_reserved = 0
        self.in_use: set[Allocation] = set()
        """The allocations that the program has received, and has not yet submitted a free for."""

    def reserve(self, size: int) -> Allocation:
        require(not self.max_bytes or self.used + size <= self.max_bytes, Status.OUT_OF_MEMORY)
        allocation = self.memory.reserve(size, self.kind, self.device, self)
        if self.kind is AllocationKind.POOLED:
            allocation.granted = self.granted
        return allocation

    def mark_used(self, allocation: Allocation) -> None:
        if allocation not in self.in_use:
            self.in_use.add(allocation)
            self.used += allocation.size
        self.peak_used = max(self.peak_used, self.used)
        self.reserved = max(self.reserved, _in_chunks(self.used))
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def mark_free(self, allocation: Allocation) -> None:
        if allocation in self.in_use:
            self.in_use.remove(allocation)
            self.used -= allocation.size

    def trim(self, keep: int) -> None:
        self.reserved = min(self.reserved, _in_chunks(max(self.used, keep)))


def _in_chunks(size: int) -> int:
    return size + -size % _CHUNK


class Allocate(Command):
    """A graph's allocation node. It has the same address in every launch, as long as any graph has the node."""

    node_type = C.CU_GRAPH_NODE_TYPE_MEM_ALLOC

    def __init__(self, lock: threading.RLock, pool: Pool, size: int) -> None:
        self._lock = lock
        self.pool = pool
        self.allocation = pool.reserve(size)
        self.allocation.is_held_by_graph = True
        weakref.finalize(self, _forget, lock, pool, self.allocation).atexit = False

    def require_freed(self) -> None:
        if self.allocation in self.pool.in_use:
            raise Failure(Status.INVALID_VALUE, "the graph's allocation from its last launch has not been freed")

    def submitted(self, work: ContextWork) -> Command:
        self.pool.mark_used(self.allocation)
        return self

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        """Stay the same object, because the allocation's lifetime is tied to this one."""
        return self

    def start(self) -> None:
        with self._lock:
            self.pool.memory.activate(self.allocation)


def _forget(lock: threading.RLock, pool: Pool, allocation: Allocation) -> None:
    """Free an allocation whose graph is gone. If the program still uses it, it becomes an ordinary allocation."""
    with lock:
        allocation.is_held_by_graph = False
        if not allocation.is_live:
            pool.memory.free(allocation)


class GraphTensor(Command):
    """An empty node that holds the memory of a tensor which PyTorch allocates during a capture.

    `--check` has PyTorch use `cudaMallocAsync`, but programs are written for its default allocator. With that one, such
    a tensor can be used and freed before the first replay, and its memory stays until the graph has gone too.
    """

    _by_address: ClassVar[MutableMapping[int, "GraphTensor"]] = weakref.WeakValueDictionary()

    def __init__(self, lock: threading.RLock, pool: Pool, size: int) -> None:
        self._pool = pool
        self.allocation = pool.reserve(size)
        pool.mark_used(self.allocation)
        pool.memory.activate(self.allocation)
        self._by_address[self.allocation.address] = self
        weakref.finalize(self, _free_if_released, lock, pool, self.allocation).atexit = False

    @classmethod
    def at(cls, address: int) -> "GraphTensor | None":
        """Return the holder of the tensor at an address, if a graph still has it."""
        return cls._by_address.get(address)

    def release(self) -> None:
        """Note that the program has freed the tensor."""
        self._pool.mark_free(self.allocation)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        """Stay the same object, because the allocation's lifetime is tied to this one."""
        return self


def _free_if_released(lock: threading.RLock, pool: Pool, allocation: Allocation) -> None:
    with lock:
        if allocation not in pool.in_use:
            pool.memory.free(allocation)


class Free(Command):
    """Frees an allocation in stream order. A graph's allocation keeps its address for the next launch."""

    node_type = C.CU_GRAPH_NODE_TYPE_MEM_FREE
    runs_after_fault = True

    def __init__(self, lock: threading.RLock, memory: MemoryManager, allocation: Allocation, remedy: str = "") -> None:
        self._lock = lock
        self._remedy = remedy
        self._memory = memory
        self.allocation = allocation

    def submitted(self, work: ContextWork) -> Command:
        if isinstance(self.allocation.owner, Pool):
            self.allocation.owner.mark_free(self.allocation)
        return self

    def start(self) -> None:
        allocation = self.allocation
        if self.check_context:
            whole = Footprint.of_all(allocation.size, WRITES)
            self.check_context.record("a free", [AllocationAccess(allocation, whole)], frees=True, remedy=self._remedy)
            special_floats.note_free(allocation, self.check_context.timestamp.stack)
        with self._lock:
            if allocation.undefined and allocation.is_held_by_graph:
                allocation.undefined.definedness.set(0, allocation.size, is_defined=False)
            if self.allocation.is_held_by_graph:
                self._memory.deactivate(self.allocation)
                pages.discard(self.allocation.backing)
            else:
                self._memory.free(self.allocation)
