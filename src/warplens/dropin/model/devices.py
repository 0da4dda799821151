"""Devices and their contexts."""

from typing import Protocol

from warplens.dropin.abi import C
from warplens.dropin.model.attributes import attributes
from warplens.dropin.model.cards import Card, device_name
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.launch_contexts import LaunchContextPool
from warplens.dropin.model.memory import MemoryManager
from warplens.dropin.model.pools import Pool
from warplens.dropin.model.queues import ContextWork
from warplens.dropin.model.textures import Textures
from warplens.dropin.model.timeline import Timeline
from warplens.dropin.status import Status, require
from warplens.launch.memory.heap import HEAP_BYTES, Heap
from warplens.program.addresses import DEFAULT_STACK_BYTES
from warplens.program.arch import KIB, Arch
from warplens.timing.gpu import Gpu

_MAX_STACK_BYTES = 512 * KIB
_MAX_HEAP_BYTES = (1 << 32) - 1  # The heap must fit in one window.
_DEFAULT_LIMITS = {
    C.CU_LIMIT_STACK_SIZE: DEFAULT_STACK_BYTES,
    C.CU_LIMIT_PRINTF_FIFO_SIZE: 8_650_752,
    C.CU_LIMIT_MALLOC_HEAP_SIZE: HEAP_BYTES,
    C.CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH: 2,
    C.CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT: 2048,
    C.CU_LIMIT_MAX_L2_FETCH_GRANULARITY: 64,
    C.CU_LIMIT_PERSISTING_L2_CACHE_SIZE: 0,
    C.CU_LIMIT_CIG_ENABLED: 0,
}
_READ_ONLY_LIMITS = (C.CU_LIMIT_SHMEM_SIZE, C.CU_LIMIT_CIG_ENABLED)
_MAX_FETCH_BYTES = 128
_STACK_GRANULE = 16


class _LoadedFunction(Protocol):
    def calls(self, name: str) -> bool: ...


def _default_limits(arch: Arch) -> dict[int, int]:
    """Return a new context's limits. From Hopper on a kernel can't wait for child grids, so it has no sync depth."""
    limits = _DEFAULT_LIMITS | {C.CU_LIMIT_SHMEM_SIZE: arch.multiprocessor.shared}
    if arch.number >= 90:
        del limits[C.CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH]
    return limits


class Device:
    """One GPU. Its contexts share its memory, its heap and its textures."""

    def __init__(self, ordinal: int, arch: Arch, gpu: Gpu | None, memory: MemoryManager, timeline: Timeline) -> None:
        self.ordinal = ordinal
        self.arch = arch
        self.memory = memory
        self.timeline = timeline
        self.name = device_name(arch)
        self.attributes = attributes(arch, gpu)
        self.assign(Card(ordinal))
        self.heap = Heap(is_followed=memory.is_checked)
        self.textures = Textures()
        self.launch_contexts = LaunchContextPool(memory.page_tables[ordinal], timeline.lock)
        self.default_pool = Pool(memory, ordinal)
        self.pool = self.default_pool
        self.graph_pool = Pool(memory, ordinal)
        self.primary = Context(self, 0)
        self.primary.is_active = False
        self.retained = 0

    def assign(self, card: Card) -> None:
        """Give the device the identity of a card."""
        self.card = card
        self.attributes[C.CU_DEVICE_ATTRIBUTE_PCI_BUS_ID] = card.number

    @property
    def multiprocessors(self) -> int:
        return self.attributes[C.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT]

    def start_primary(self) -> None:
        """Activate the primary context as the runtime does, which retains it once."""
        self.primary.is_active = True
        self.retained = self.retained or 1

    def resize_heap(self, size: int) -> None:
        self.heap.resize(size)
        self.launch_contexts.forget_launches()


class Context(HandleObject):
    """A context, with its limits and the work that has been submitted to it."""

    if_unknown = Status.INVALID_CONTEXT

    def __init__(self, device: Device, flags: int) -> None:
        super().__init__()
        self.device = device
        self.flags = flags
        self.is_active = True
        self.work = ContextWork(device.timeline, device.ordinal)
        self.limits = _default_limits(device.arch)
        self.kernels: set[_LoadedFunction] = set()
        """The kernels that have been launched or loaded here since the last reset."""
        self.cache_preference = 0
        self.resets = 0
        """The number of resets so far. Modules that were loaded before the last one must be loaded again."""

    def limit(self, limit: int) -> int:
        require(limit in self.limits, Status.UNSUPPORTED_LIMIT)
        return self.limits[limit]

    def set_limit(self, limit: int, value: int) -> None:
        self.limit(limit)
        most = {
            C.CU_LIMIT_STACK_SIZE: _MAX_STACK_BYTES,
            C.CU_LIMIT_MAX_L2_FETCH_GRANULARITY: _MAX_FETCH_BYTES,
            C.CU_LIMIT_PERSISTING_L2_CACHE_SIZE: self.device.attributes[
                C.CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE
            ],
        }
        require(limit not in _READ_ONLY_LIMITS, Status.NOT_PERMITTED)
        require(value <= most.get(limit, value))
        if limit == C.CU_LIMIT_STACK_SIZE:
            value += -value % _STACK_GRANULE
            if value != self.limits[limit]:
                self.synchronize()
        if limit == C.CU_LIMIT_PRINTF_FIFO_SIZE:
            require(not any(kernel.calls("vprintf") for kernel in self.kernels))
        if limit == C.CU_LIMIT_MALLOC_HEAP_SIZE:
            self.work.wait(self.work.ends(), learned=())
            require(not self.device.heap.has_been_used)
            require(value <= _MAX_HEAP_BYTES, Status.OUT_OF_MEMORY)
            self.device.resize_heap(value)
        self.limits[limit] = value

    def synchronize(self) -> None:
        self.work.wait(self.work.ends(), [self.work.clock], self.work.last_operations())

    def reset(self) -> None:
        """Finish the context's work, and free the memory that it owns. Memory from pools stays."""
        device = self.device
        self.work.wait_until_idle()
        owned = [allocation for allocation in device.memory.allocations if allocation.owner is self]
        if device.memory.leaks:
            device.memory.leaks.report(owned, is_final=True)
        for allocation in owned:
            device.memory.free(allocation)
        self.work.recover()
        self.limits = _default_limits(device.arch)
        self.kernels.clear()
        self.cache_preference = 0
        self.resets += 1
        if self is device.primary:
            self.is_active = False
            device.resize_heap(HEAP_BYTES)
            device.memory.peers = {pair for pair in device.memory.peers if device.ordinal not in pair}
            device.memory.publish_all()
