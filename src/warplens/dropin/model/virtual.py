"""Virtual memory management: ranges of addresses, and physical memory that is mapped into them."""

import os
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.dropin.abi import C
from warplens.dropin.model import pages
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import Allocation, AllocationKind, MemoryManager
from warplens.dropin.status import Status, require
from warplens.launch.memory.address_space import MappedPart

GRANULE = 2 << 20


class PhysicalAllocation(HandleObject):
    """Memory from `cuMemCreate`, which lasts until it has no references and no mappings.

    `properties` has the bytes of the program's `CUmemAllocationProp`.
    """

    if_unknown = Status.INVALID_VALUE

    def __init__(self, memory: MemoryManager, file: int, device: int, properties: bytes) -> None:
        super().__init__()
        self.file = file
        self.size = os.fstat(file).st_size
        self.device = device
        self.properties = properties
        self.references = 1
        self.is_shared = False
        """Whether it has been exported to another process, or imported from one."""
        memory.used[device] += self.size
        weakref.finalize(self, _close, memory, file, device, self.size).atexit = False

    def retain(self) -> None:
        self.references += 1
        self._held[self.handle] = self

    def release(self) -> None:
        self.references -= 1
        if not self.references:
            super().release()


def _close(memory: MemoryManager, file: int, device: int, size: int) -> None:
    os.close(file)
    memory.used[device] -= size


class MappedRange(NamedTuple):
    """One mapping of physical memory. `access` has the flags of each device that has any access."""

    physical: PhysicalAllocation
    start: int
    end: int
    access: dict[int, int]


@dataclass(eq=False)
class ReservedRange(Allocation):
    """A reserved range of addresses. A device can access the mappings for which it has been given access."""

    mappings: dict[int, MappedRange] = field(default_factory=dict)
    """The mapping of each mapped granule, by the granule's offset."""

    @classmethod
    def reserved(cls, memory: MemoryManager, size: int) -> "ReservedRange":
        plain = memory.reserve(size, AllocationKind.VIRTUAL, 0, None)
        made = cls(**vars(plain))
        made.usable = 0
        made.granted = set()
        memory.activate(memory.index(made))
        return made

    @property
    def is_shared(self) -> bool:
        return any(mapping.physical.is_shared for mapping in self.mappings.values())

    def covers(self, offset: int, size: int) -> bool:
        return all(granule in self.mappings for granule in _granules(offset, size))

    def allows_copy(self, offset: int, size: int, writes: bool) -> bool:
        needed = C.CU_MEM_ACCESS_FLAGS_PROT_READWRITE if writes else C.CU_MEM_ACCESS_FLAGS_PROT_READ
        return all(max(self.mappings[at].access.values(), default=0) >= needed for at in _granules(offset, size))

    def parts_for(self, device: int) -> tuple[MappedPart, ...]:
        parts: list[MappedPart] = []
        for start, mapping in sorted(self.mappings.items()):
            if flags := mapping.access.get(device):
                is_writable = flags == C.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                continues = parts and parts[-1].end == start and parts[-1].is_writable == is_writable
                parts.append(MappedPart(parts.pop().start if continues else start, start + GRANULE, is_writable))
        return tuple(parts)

    def map(self, offset: int, size: int, physical: PhysicalAllocation, physical_offset: int) -> None:
        require(size and not (offset | size | physical_offset) % GRANULE)
        require(offset + size <= self.size)
        require(physical_offset + size <= physical.size, Status.NOT_SUPPORTED)
        require(not any(granule in self.mappings for granule in _granules(offset, size)))
        pages.map_file(self.backing[offset : offset + size], physical.file, physical_offset)
        self.mappings |= dict.fromkeys(_granules(offset, size), MappedRange(physical, offset, offset + size, {}))
        self.device = physical.device

    def whole_mappings(self, offset: int, size: int) -> list[MappedRange]:
        """Return the mapping of each granule in a range, which must consist of whole mappings."""
        require(size and self.covers(offset, size))
        found = [self.mappings[granule] for granule in _granules(offset, size)]
        require(found[0].start == offset and found[-1].end == offset + size)
        return found

    def unmap(self, offset: int, size: int) -> None:
        """Remove the mappings in a range, which may have gaps but may not cut a mapping in two."""
        require(size and not (offset | size) % GRANULE)
        found = {at: self.mappings[at] for at in _granules(offset, size) if at in self.mappings}
        require(all(offset <= mapping.start and mapping.end <= offset + size for mapping in found.values()))
        if found:
            pages.discard(self.backing[min(found) : max(found) + GRANULE])
        for granule in found:
            del self.mappings[granule]

    def publish(self, memory: MemoryManager) -> None:
        """Update the devices' page tables after the mappings or their access have changed."""
        self.usable = max((mapping.end for mapping in self.mappings.values() if mapping.access), default=0)
        self.granted = {device for mapping in self.mappings.values() for device in mapping.access}
        memory.publish(self)


def _granules(offset: int, size: int) -> range:
    return range(offset - offset % GRANULE, offset + size, GRANULE)
