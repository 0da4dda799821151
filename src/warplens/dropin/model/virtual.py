"""Virtual memory management: ranges of addresses, and physical memory that is mapped into them."""

import os
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.dropin.model import pages
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.memory import Allocation, Kind, Memory
from warplens.dropin.model.status import Status, require

GRANULE = 2 << 20


class Physical(Handled):
    """It lasts until it is released as often as it was retained, and is mapped nowhere. `properties` are C's bytes."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, memory: Memory, file: int, device: int, properties: bytes) -> None:
        super().__init__()
        self.file = file
        self.size = os.fstat(file).st_size
        self.device = device
        self.properties = properties
        self.references = 1
        self.is_shared = False
        """Whether it has been exported to another process, or imported from one."""
        memory.used[device] += self.size
        weakref.finalize(self, _give_back, memory, file, device, self.size).atexit = False

    def retain(self) -> None:
        self.references += 1
        self._held[self.handle] = self

    def release(self) -> None:
        self.references -= 1
        if not self.references:
            super().release()


def _give_back(memory: Memory, file: int, device: int, size: int) -> None:
    os.close(file)
    memory.used[device] -= size


class Mapping(NamedTuple):
    """`access` has the flags of each device that has any."""

    physical: Physical
    start: int
    end: int
    access: dict[int, int]


@dataclass(eq=False)
class Range(Allocation):
    """Kernels of any device with access can reach all of it, up to the end of the last mapping that has access."""

    mappings: dict[int, Mapping] = field(default_factory=dict)
    """By the offset of each granule."""

    @classmethod
    def reserved(cls, memory: Memory, size: int) -> "Range":
        plain = memory.reserve(size, Kind.VIRTUAL, 0, None)
        made = cls(**vars(plain))
        made.usable = 0
        made.granted = set()
        memory.bring_to_life(memory.enter(made))
        return made

    @property
    def is_shared(self) -> bool:
        return any(mapping.physical.is_shared for mapping in self.mappings.values())

    def covers(self, offset: int, size: int) -> bool:
        return all(granule in self.mappings for granule in _granules(offset, size))

    def map(self, offset: int, size: int, physical: Physical, physical_offset: int) -> None:
        require(size and not (offset | size | physical_offset) % GRANULE)
        require(offset + size <= self.size)
        require(physical_offset + size <= physical.size, Status.NOT_SUPPORTED)
        require(not any(granule in self.mappings for granule in _granules(offset, size)))
        pages.show_file(self.room[offset : offset + size], physical.file, physical_offset)
        self.mappings |= dict.fromkeys(_granules(offset, size), Mapping(physical, offset, offset + size, {}))
        self.device = physical.device

    def whole_mappings(self, offset: int, size: int) -> list[Mapping]:
        require(size and self.covers(offset, size))
        found = [self.mappings[granule] for granule in _granules(offset, size)]
        require(found[0].start == offset and found[-1].end == offset + size)
        return found

    def unmap(self, offset: int, size: int) -> None:
        self.whole_mappings(offset, size)
        pages.discard(self.room[offset : offset + size])
        for granule in _granules(offset, size):
            del self.mappings[granule]

    def publish(self, memory: Memory) -> None:
        open_mappings = [mapping for mapping in self.mappings.values() if mapping.access]
        self.usable = max((mapping.end for mapping in open_mappings), default=0)
        self.granted = {device for mapping in open_mappings for device in mapping.access}
        memory.publish(self)


def _granules(offset: int, size: int) -> range:
    return range(offset - offset % GRANULE, offset + size, GRANULE)
