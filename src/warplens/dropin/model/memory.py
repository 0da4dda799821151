"""The address space that all devices share. As with a launch's buffers, each allocation has windows of its own.

Memory that the host can access is mapped at its device address. Other memory gets addresses that no host pointer has.
"""

import itertools
import os
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.solver import reachable
from warplens.dropin import jax
from warplens.dropin.abi import C
from warplens.dropin.checking.allocations import UndefinedState
from warplens.dropin.checking.leaks import LeakTracker
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.model import pages
from warplens.dropin.model.page_tables import DevicePageTable
from warplens.dropin.status import Failure, Status, require
from warplens.launch.memory.address_space import ALLOCATION_GRANULE, Buffer, Bytes, MappedPart
from warplens.launch.memory.definedness import Definedness
from warplens.launch.memory.window_pool import WindowPool, windows_for
from warplens.program.addresses import WINDOW_BITS, WINDOW_COUNT

DEVICE_BYTES = 16 << 30
_SHARED_WINDOWS = range(0x100, 0x5000)
_DEVICE_WINDOWS = range(0x8001, WINDOW_COUNT)
_NOT_ON_DEVICE = (
    "; the call needs device memory there. A copy takes its destination first, its direction must match its pointers, "
    "and a `__device__` or `__constant__` variable needs `cudaMemcpyToSymbol` or `cudaMemcpyFromSymbol`"
)
_WIDEST_ALIGNMENT = 256
_SCANNED_BYTES = 1024  # An allocation up to this size may be a structure that holds pointers.
_QUARANTINE = 1024  # Freed windows are not used again until this many others have been freed.


def _checked_granule() -> int:
    """Under a check, an access past this rounding is a fault. XLA widens loads up to the largest vector."""
    return 32 if jax.has_started() else 4


class AllocationKind(Enum):
    DEVICE = "device memory"
    POOLED = "device memory from a pool"
    ARRAY = "an array"
    VIRTUAL = "a reserved range"
    IMPORTED = "another process's memory"
    VARIABLE = "a module's variables"
    MANAGED = "managed memory"
    PINNED = "pinned memory"
    REGISTERED = "registered host memory"


ON_HOST = (AllocationKind.PINNED, AllocationKind.REGISTERED)
_AT_HOST_ADDRESS = (AllocationKind.PINNED, AllocationKind.MANAGED, AllocationKind.VARIABLE)
_ON_DEVICE = (AllocationKind.DEVICE, AllocationKind.POOLED, AllocationKind.ARRAY, AllocationKind.VARIABLE)
_FREED_BY_PROGRAM = (
    AllocationKind.DEVICE,
    AllocationKind.POOLED,
    AllocationKind.MANAGED,
    AllocationKind.PINNED,
    AllocationKind.ARRAY,
)


@dataclass(eq=False)
class Allocation:
    """A range of device addresses. `backing` is its host memory, of which kernels can reach `usable` bytes."""

    number: int
    kind: AllocationKind
    address: int
    size: int
    backing: Bytes
    usable: int
    device: int
    name: str
    owner: object = None
    """The context or the pool that the allocation belongs to."""
    flags: int = 0
    granted: set[int] | None = None
    """The devices that have access to the allocation, or None if peer access decides that."""
    is_live: bool = False
    is_internal: bool = False
    """Whether warplens made the allocation for itself, so that the program can't free it."""
    is_held_by_graph: bool = False
    """Whether the allocation keeps its address when it is freed, for its graph's next launch."""
    file: int | None = None
    """The descriptor of the file that holds the pages, once they are shared with other processes."""
    attributes: dict[object, int] = field(default_factory=dict)
    """The attributes that the program has set. They have no effect here, but can be read back."""
    advice: dict[object, NDArray[np.int16]] = field(default_factory=dict)
    """For managed memory, the value of each kind of advice on each page."""
    stack: HostStack = field(default_factory=HostStack)
    free_note: str = ""
    """What a fault adds to "now freed"."""
    host_view: Bytes | None = None
    """Under `--check`, the program's own mapping of the memory. Kernels and copies use `backing`."""
    undefined: UndefinedState | None = None
    is_at_host_address: bool = False
    """Whether it is registered memory that kernels use by the host's address. `address` is then only for our tables."""

    @property
    def device_pointer(self) -> int:
        """The address that the program gives to its kernels."""
        return self.host if self.is_at_host_address else self.address

    @property
    def host(self) -> int:
        """The address by which the program accesses the memory on the host."""
        return int((self.backing if self.host_view is None else self.host_view).ctypes.data)

    @property
    def is_for_host(self) -> bool:
        return self.kind in (*ON_HOST, AllocationKind.MANAGED)

    @property
    def needs_freeing(self) -> bool:
        return self.kind in _FREED_BY_PROGRAM and self.is_live and not self.is_internal

    @property
    def is_shared(self) -> bool:
        """Whether another process may be able to write it."""
        return (
            self.file is not None
            or self.kind in (AllocationKind.IMPORTED, AllocationKind.REGISTERED)
            and pages.is_shared(self.backing)
        )

    def covers(self, offset: int, size: int) -> bool:
        """Whether all the bytes of a range exist."""
        return offset + size <= self.size

    def allows_copy(self, offset: int, size: int, writes: bool) -> bool:
        """Whether a copy or a fill may read, or write, some of the bytes that the allocation covers."""
        return not (writes and self.is_at_host_address and self.flags & C.CU_MEMHOSTREGISTER_READ_ONLY)

    def parts_for(self, device: int) -> tuple[MappedPart, ...] | None:
        """Return the parts that a device can access, or None if its windows describe all of it."""
        if not self.is_at_host_address:
            return None
        return (MappedPart(0, self.size, is_writable=not self.flags & C.CU_MEMHOSTREGISTER_READ_ONLY),)


class ResolvedRange(NamedTuple):
    """The host bytes behind a range of addresses, and their allocation, which is None for pageable memory."""

    bytes: Bytes
    allocation: Allocation | None


def _windows_taken(allocation: Allocation) -> int:
    return windows_for(allocation.address % (1 << WINDOW_BITS) + allocation.backing.size)


class MemoryManager:
    """All allocations, and each device's page table.

    With `is_strict`, kernels can't access any byte past an allocation's end. With `is_checked`, allocations also get
    the state that `--check` needs.
    """

    def __init__(self, devices: int, is_strict: bool, is_checked: bool) -> None:
        self.is_checked = is_checked
        self.page_tables = [DevicePageTable() for _ in range(devices)]
        self.used = [0] * devices
        self.peers: set[tuple[int, int]] = set()
        """The pairs of a device and another device whose memory it can access."""
        self.leaks = LeakTracker() if is_checked else None
        self._is_strict = is_strict
        self._numbers = itertools.count(1)
        self._shared_windows = WindowPool(_SHARED_WINDOWS, _QUARANTINE)
        self._device_windows = WindowPool(_DEVICE_WINDOWS, _QUARANTINE)
        self._by_window: dict[int, Allocation] = {}
        self._registered: set[Allocation] = set()

    @property
    def allocations(self) -> list[Allocation]:
        return list(dict.fromkeys(self._by_window.values()))

    @property
    def is_shared_with_other_processes(self) -> bool:
        return any(each.is_shared for each in self.allocations)

    def by_window(self) -> dict[int, Allocation]:
        """Return a copy of the table from windows to allocations."""
        return dict(self._by_window)

    def allocate(self, size: int, kind: AllocationKind, device: int, owner: object, flags: int = 0) -> Allocation:
        allocation = self.reserve(size, kind, device, owner)
        allocation.flags = flags
        if self.is_checked and kind in (AllocationKind.PINNED, AllocationKind.MANAGED):
            allocation.host_view = allocation.backing
            allocation.backing = pages.second_view(allocation.host_view)
        self.activate(allocation)
        return allocation

    def reserve(self, size: int, kind: AllocationKind, device: int, owner: object) -> Allocation:
        """Make an allocation that has its address, but that is not accessible until it is activated."""
        if kind in _ON_DEVICE:
            self.require_capacity(device, size)
        usable = size + -size % (
            _checked_granule() if self.is_checked else 1 if self._is_strict else ALLOCATION_GRANULE
        )
        address = self._new_address(usable, kind)
        backing = pages.allocate(usable, address if kind in _AT_HOST_ADDRESS else 0)
        number = next(self._numbers)
        name = f"allocation {number} ({kind.value})"
        allocation = Allocation(number, kind, address, size, backing, usable, device, name, owner)
        if self.is_checked:
            allocation.stack = HostStack.current()
        if self.is_checked and kind in (AllocationKind.DEVICE, AllocationKind.POOLED):
            allocation.undefined = UndefinedState(Definedness(max(size, usable), is_defined=False))
            allocation.undefined.definedness.set(size, usable - size, is_defined=True)
        return self.index(allocation)

    def require_capacity(self, device: int, size: int) -> None:
        require(self.used[device] + size <= DEVICE_BYTES, Status.OUT_OF_MEMORY)

    def register(self, memory: Bytes, device: int, owner: object, flags: int = 0, name: str = "") -> Allocation:
        """Let kernels use memory that someone else owns. Without an `owner`, it gets a device address of its own."""
        kind = AllocationKind.REGISTERED
        # The checker needs an access to be aligned in the same way under both addresses.
        skipped = memory.ctypes.data % _WIDEST_ALIGNMENT if owner else 0
        address = self._new_address(skipped + memory.size, kind) + skipped
        number = next(self._numbers)
        name = name or f"allocation {number} ({kind.value})"
        allocation = Allocation(number, kind, address, memory.size, memory, memory.size, device, name, owner, flags)
        allocation.is_at_host_address = owner is not None
        self._registered.add(allocation)
        self.activate(self.index(allocation))
        return allocation

    def _new_address(self, size: int, kind: AllocationKind) -> int:
        if (window := self._pool_for(kind).acquire(windows_for(size))) is None:
            raise Failure(Status.OUT_OF_MEMORY, "there are too many allocations")
        return window << WINDOW_BITS

    def _pool_for(self, kind: AllocationKind) -> WindowPool:
        return self._shared_windows if kind in _AT_HOST_ADDRESS else self._device_windows

    def index(self, allocation: Allocation) -> Allocation:
        """Enter an allocation in the table by which addresses are looked up."""
        first = allocation.address >> WINDOW_BITS
        for window in range(first, first + _windows_taken(allocation) - 1):
            self._by_window[window] = allocation
        return allocation

    def activate(self, allocation: Allocation) -> None:
        """Make a reserved allocation accessible, and count it as used."""
        if not allocation.is_live and allocation.kind in _ON_DEVICE:
            self.used[allocation.device] += allocation.size
        allocation.is_live = True
        self.publish(allocation)

    def publish(self, allocation: Allocation) -> None:
        """Update every device's page table for an allocation."""
        for device, page_table in enumerate(self.page_tables):
            if not allocation.is_live:
                page_table.unmap(f"{allocation.name}, now freed{allocation.free_note}", allocation.address)
            elif self.can_reach(device, allocation):
                usable = allocation.backing[: allocation.usable]
                definedness = allocation.undefined.definedness if allocation.undefined else None
                slack = max(usable.size - allocation.size, 0)
                alias = allocation.host if allocation.is_at_host_address else 0
                parts = allocation.parts_for(device)
                page_table.map(Buffer(allocation.name, allocation.address, usable, definedness, slack, parts, alias))
            else:
                page_table.unmap(f"{allocation.name}, to which device {device} has no access", allocation.address)

    def publish_all(self) -> None:
        for allocation in self.allocations:
            self.publish(allocation)

    def can_reach(self, device: int, allocation: Allocation) -> bool:
        if not allocation.is_live:
            return False
        if allocation.granted is not None:
            return device in allocation.granted
        if allocation.is_for_host:
            return True
        return device == allocation.device or (device, allocation.device) in self.peers

    def deactivate(self, allocation: Allocation) -> None:
        """Make an allocation inaccessible, but keep its address reserved."""
        if allocation.is_live and allocation.kind in _ON_DEVICE:
            self.used[allocation.device] -= allocation.size
        allocation.is_live = False
        self.publish(allocation)

    def free(self, allocation: Allocation) -> None:
        first = allocation.address >> WINDOW_BITS
        if self._by_window.get(first) is not allocation:
            return
        self.deactivate(allocation)
        count = _windows_taken(allocation)
        for window in range(first, first + count - 1):
            del self._by_window[window]
        self._pool_for(allocation.kind).release(first, count)
        self._registered.discard(allocation)
        if self.leaks:
            self.leaks.note_free(allocation)
        if allocation.file is not None:
            os.close(allocation.file)

    def allocation_at(self, address: int) -> Allocation | None:
        """Return the allocation that contains a device or host address."""
        if found := self._by_window.get(address >> WINDOW_BITS):
            return found if address < found.address + found.size else None
        return self.registered_over(address, 1)

    def pointed_to(self, parameters: bytes) -> set[Allocation]:
        """Return the allocations that a kernel's parameters point into, and those that small host-visible ones do."""

        def targets(data: bytes | Bytes) -> list[Allocation]:
            words = np.frombuffer(data[: len(data) & -8], np.uint64)
            return list(filter(None, map(self.allocation_at, set(words[words >> WINDOW_BITS != 0].tolist()))))

        def inner_targets(allocation: Allocation) -> list[Allocation]:
            is_scanned = allocation.host_view is not None and allocation.size <= _SCANNED_BYTES
            return targets(allocation.backing) if is_scanned else []

        return reachable(targets(parameters), inner_targets)

    def registered_over(self, address: int, size: int) -> Allocation | None:
        """Return a registration that overlaps a range of host addresses."""
        return next((each for each in list(self._registered) if -size < address - each.host < each.size), None)

    def starting_at(self, address: int, *kinds: AllocationKind) -> Allocation:
        """Return the allocation that a program wants to free.

        It must start at the address and be of one of the `kinds`.
        """
        found = self.allocation_at(address)
        if not found or found.address != address or found.kind not in kinds:
            raise invalid_access("a free on the host", f"it frees {self.describe(address)}")
        return found

    def offset(self, allocation: Allocation, address: int) -> int:
        """Return the offset of a device or host address in the allocation that contains it."""
        return address - (allocation.address if self.is_ours(address) else allocation.host)

    def is_ours(self, address: int) -> bool:
        """Whether an address is in or near a device's windows, and so is not pageable host memory."""
        window = _nearest_window(address)
        return window >= _DEVICE_WINDOWS.start or window in self.page_tables[0].buffers or window in self._by_window

    def resolve(self, address: int, size: int, verb: str, on_device: bool = False) -> ResolvedRange:
        """Find the bytes of a copy or a fill, or fail. With `on_device`, they can't be in pageable memory.

        `verb` says what the command does to them, for messages.
        """
        require(address)
        if found := self.within_allocation(address, size):
            allocation = found.allocation
            if allocation and not allocation.allows_copy(address - allocation.address, size, writes=verb != "reads"):
                cause = f"it {verb} {size:,} bytes at {self.describe(address)}, and no device has that access there"
                raise invalid_access("a copy on the host", cause)
            return found
        is_pageable = not (self.is_ours(address) or self.registered_over(address, 1))
        if on_device or not is_pageable:
            hint = _NOT_ON_DEVICE if is_pageable else ""
            raise invalid_access("a copy on the host", f"it {verb} {size:,} bytes at {self.describe(address)}{hint}")
        return ResolvedRange(pages.host_bytes(address, size), None)

    def within_allocation(self, address: int, size: int) -> ResolvedRange | None:
        """Find a range's bytes, or return None unless one allocation has all of them."""
        found = self.allocation_at(address)
        if not found:
            return None
        offset = self.offset(found, address)
        return ResolvedRange(found.backing[offset : offset + size], found) if found.covers(offset, size) else None

    def describe(self, address: int) -> str:
        """Describe an address for a message, as an offset in the nearest allocation."""
        window = _nearest_window(address)
        if found := self._by_window.get(address >> WINDOW_BITS) or self._by_window.get(window):
            return f"offset {address - found.address} of {found.name}, which has {found.size:,} bytes"
        if found := self.registered_over(address, 1):
            return f"offset {address - found.host} of {found.name}, which has {found.size:,} bytes"
        if freed := self.page_tables[0].buffers.get(window):
            return f"offset {address - freed.address} of {freed.name}"
        return f"{address:#x}, which is in no allocation"


def _nearest_window(address: int) -> int:
    return address + (1 << WINDOW_BITS - 1) >> WINDOW_BITS
