"""Memory that is allocated and freed in stream order, from a pool or by a graph."""

import threading
import weakref

from warplens.checks.footprint import WRITES, Footprint
from warplens.dropin.abi import C
from warplens.dropin.model import pages
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.memory import Allocation, Kind, Memory
from warplens.dropin.model.queues import Command, Work
from warplens.dropin.model.referee import Referee, Use
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.watching.order import Cursor

_CHUNK = 32 << 20  # An H100's pools grow by this much.


class Pool(Handled):
    """It holds no memory of its own, but keeps the books of one that does."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, memory: Memory, device: int, kind: Kind = Kind.POOLED, most_bytes: int = 0) -> None:
        super().__init__()
        self.memory = memory
        self.device = device
        self.kind = kind
        self.most_bytes = most_bytes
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
        self.most_used = 0
        self.reserved = 0
        self.most_reserved = 0
        self.claimed: set[Allocation] = set()
        """Those that the program has been given, and has not yet asked to have freed."""

    def reserve(self, size: int) -> Allocation:
        require(not self.most_bytes or self.used + size <= self.most_bytes, Status.OUT_OF_MEMORY)
        allocation = self.memory.reserve(size, self.kind, self.device, self)
        if self.kind is Kind.POOLED:
            allocation.granted = self.granted
        return allocation

    def claim(self, allocation: Allocation) -> None:
        if allocation not in self.claimed:
            self.claimed.add(allocation)
            self.used += allocation.size
        self.most_used = max(self.most_used, self.used)
        self.reserved = max(self.reserved, _in_chunks(self.used))
        self.most_reserved = max(self.most_reserved, self.reserved)

    def disclaim(self, allocation: Allocation) -> None:
        if allocation in self.claimed:
            self.claimed.remove(allocation)
            self.used -= allocation.size

    def trim(self, keep: int) -> None:
        self.reserved = min(self.reserved, _in_chunks(max(self.used, keep)))


def _in_chunks(size: int) -> int:
    return size + -size % _CHUNK


class Allocate(Command):
    """A graph's allocation. It has the same address in every launch, for as long as any graph has this command."""

    node_type = C.CU_GRAPH_NODE_TYPE_MEM_ALLOC

    def __init__(self, lock: threading.RLock, pool: Pool, size: int) -> None:
        self._lock = lock
        self.pool = pool
        self.allocation = pool.reserve(size)
        self.allocation.is_held_by_graph = True
        weakref.finalize(self, _forget, lock, pool, self.allocation).atexit = False

    def require_freed(self) -> None:
        if self.allocation in self.pool.claimed:
            raise Failure(Status.INVALID_VALUE, "the graph's allocation from its last launch has not been freed")

    def issued(self, work: Work) -> Command:
        self.pool.claim(self.allocation)
        return self

    def placed(self, cursor: Cursor, referee: Referee) -> Command:
        """A copy would not keep the allocation."""
        return self

    def start(self) -> None:
        with self._lock:
            self.pool.memory.bring_to_life(self.allocation)


def _forget(lock: threading.RLock, pool: Pool, allocation: Allocation) -> None:
    """If it is still in use, it becomes an allocation like any other."""
    with lock:
        allocation.is_held_by_graph = False
        if not allocation.is_live:
            pool.memory.free(allocation)


class Free(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_MEM_FREE
    runs_after_fault = True

    def __init__(self, lock: threading.RLock, memory: Memory, allocation: Allocation) -> None:
        self._lock = lock
        self._memory = memory
        self.allocation = allocation

    def issued(self, work: Work) -> Command:
        if isinstance(self.allocation.owner, Pool):
            self.allocation.owner.disclaim(self.allocation)
        return self

    def start(self) -> None:
        allocation = self.allocation
        if self.standing:
            whole = Footprint.of_all(allocation.size, WRITES)
            self.standing.record("a free", [Use(allocation, whole)], frees=True)
        with self._lock:
            if allocation.contents and allocation.is_held_by_graph:
                allocation.contents.definedness.set(0, allocation.size, is_defined=False)
            if self.allocation.is_held_by_graph:
                self._memory.retire(self.allocation)
                pages.discard(self.allocation.room)
            else:
                self._memory.free(self.allocation)
