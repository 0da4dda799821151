"""Virtual memory management."""

import mmap
import os

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.cuda.pools import device_at
from warplens.dropin.marshalling import write_number, write_struct
from warplens.dropin.model import pages
from warplens.dropin.model.system import System
from warplens.dropin.model.virtual import GRANULE, MappedRange, PhysicalAllocation, ReservedRange
from warplens.dropin.status import Failure, Status, require, unsupported
from warplens.dropin.validation import check_structure
from warplens.program.addresses import WINDOW_BITS


def _range_at(system: System, address: int) -> tuple[ReservedRange, int]:
    """Return the reserved range that contains an address, and the address's offset in it."""
    found = system.memory.allocation_at(address)
    if not isinstance(found, ReservedRange):
        raise Failure(Status.INVALID_VALUE)
    return found, address - found.address


def _mapping_at(system: System, address: int) -> MappedRange:
    found, offset = _range_at(system, address)
    require(found.covers(offset, 1))
    return found.mappings[offset - offset % GRANULE]


def require_file_descriptor(handle_type: int) -> None:
    if handle_type != C.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR:
        raise Failure(Status.NOT_SUPPORTED)


@api("cuMemGetAllocationGranularity")
def granularity(out: Pointer, properties: Record, option: int) -> None:
    out[0] = GRANULE


@api("cuMemAddressReserve")
def reserve(out: Pointer, size: int, alignment: int, address_hint: int, flags: int, *, system: System) -> None:
    """Reserve a range of addresses. The hint for its address is ignored, which CUDA allows."""
    require(size and not size % GRANULE and not address_hint % mmap.PAGESIZE and alignment.bit_count() <= 1)
    if alignment > 1 << WINDOW_BITS:
        raise unsupported("an alignment of more than 4 GiB")
    out[0] = ReservedRange.reserved(system.memory, size).address


@api("cuMemAddressFree")
def free(address: int, size: int, *, system: System) -> None:
    found, offset = _range_at(system, address)
    require(not offset and size == found.size and not found.mappings)
    system.memory.free(found)


@api("cuMemCreate")
def create(out: Pointer, size: int, properties: Record, flags: int, *, system: System) -> None:
    """Create physical memory. A request for compression is ignored, since it affects only speed."""
    require(size and not size % GRANULE and properties.type == C.CU_MEM_ALLOCATION_TYPE_PINNED)
    if properties.requestedHandleTypes:
        require_file_descriptor(properties.requestedHandleTypes)
    ordinal = device_at(system, properties.location).ordinal
    system.memory.require_capacity(ordinal, size)
    out[0] = PhysicalAllocation(system.memory, pages.new_file(size), ordinal, bytes(properties)).handle


@api("cuMemRelease")
def release(physical: PhysicalAllocation) -> None:
    physical.release()


@api("cuMemRetainAllocationHandle")
def retain(out: Pointer, address: int, *, system: System) -> None:
    physical = _mapping_at(system, address).physical
    physical.retain()
    out[0] = physical.handle


@api("cuMemGetAllocationPropertiesFromHandle")
def get_properties(out: Record, physical: PhysicalAllocation) -> None:
    write_struct(out, physical.properties)


@api("cuMemMap")
def map_memory(
    address: int, size: int, start: int, physical: PhysicalAllocation, flags: int, *, system: System
) -> None:
    """Map physical memory into a reserved range. A GPU maps only the whole of a physical allocation."""
    found, offset = _range_at(system, address)
    require(not start and size == physical.size, Status.NOT_SUPPORTED)
    found.map(offset, size, physical, start)


@api("cuMemUnmap")
def unmap(address: int, size: int, *, system: System) -> None:
    found, offset = _range_at(system, address)
    found.unmap(offset, size)
    found.publish(system.memory)


@api("cuMemSetAccess")
def set_access(address: int, size: int, entries: Pointer, count: int, *, system: System) -> None:
    found, offset = _range_at(system, address)
    require(count)
    for mapping in found.whole_mappings(offset, size):
        for entry in (check_structure(entries[i]) for i in range(count)):
            ordinal = device_at(system, entry.location, Status.INVALID_VALUE).ordinal
            mapping.access[ordinal] = entry.flags
            if not entry.flags:
                del mapping.access[ordinal]
    found.publish(system.memory)


@api("cuMemGetAccess")
def get_access(flags: Pointer, location: Record, address: int, *, system: System) -> None:
    flags[0] = _mapping_at(system, address).access.get(device_at(system, location).ordinal, 0)


@api("cuMemExportToShareableHandle")
def export(out: int, physical: PhysicalAllocation, handle_type: int, flags: int) -> None:
    require_file_descriptor(handle_type)
    require(abi.ctype("CUmemAllocationProp_st").from_buffer_copy(physical.properties).requestedHandleTypes)
    physical.is_shared = True
    write_number(out, os.dup(physical.file), 4)


@api("cuMemImportFromShareableHandle")
def import_memory(out: Pointer, file: int, handle_type: int, *, system: System) -> None:
    require_file_descriptor(handle_type)
    try:
        own = os.dup(file & 0x7FFFFFFF)
    except OSError:
        raise Failure(Status.INVALID_VALUE) from None
    properties = abi.ctype("CUmemAllocationProp_st")(C.CU_MEM_ALLOCATION_TYPE_PINNED, handle_type)
    properties.location.type = C.CU_MEM_LOCATION_TYPE_DEVICE
    physical = PhysicalAllocation(system.memory, own, 0, bytes(properties))
    physical.is_shared = True
    out[0] = physical.handle
