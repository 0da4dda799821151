"""What a pointer points to, and advice on managed memory. There is only one place for that to be."""

from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.answers import give, give_number, take_number
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.model.devices import Context
from warplens.dropin.model.memory import ON_HOST, Allocation, Kind
from warplens.dropin.model.pools import Pool
from warplens.dropin.model.status import Failure, Status, require, unsupported
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System

_NO_DEVICE = -2
_HOST = -1
_ACCESSED_BY = C.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY
_WORDS = {
    C.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    C.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
    C.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    C.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    C.CU_POINTER_ATTRIBUTE_MAPPED,
    C.CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
    C.CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
    C.CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE,
}
"""The attributes that have four bytes. The others have eight."""


def _holding(system: System, address: int, status: Status = Status.INVALID_VALUE) -> Allocation:
    found = system.memory.holding(address)
    if not found:
        raise Failure(status)
    return found


def _attributes(system: System, address: int) -> dict[int, int]:
    found = system.memory.holding(address)
    if not found:
        return {C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: _NO_DEVICE}
    offset = system.memory.offset(found, address)
    is_on_host = found.kind in ON_HOST
    context = found.owner if isinstance(found.owner, Context) else system.devices[found.device].primary
    return {
        C.CU_POINTER_ATTRIBUTE_CONTEXT: context.handle,
        C.CU_POINTER_ATTRIBUTE_MEMORY_TYPE: C.CU_MEMORYTYPE_HOST if is_on_host else C.CU_MEMORYTYPE_DEVICE,
        C.CU_POINTER_ATTRIBUTE_DEVICE_POINTER: found.address + offset,
        C.CU_POINTER_ATTRIBUTE_HOST_POINTER: found.host + offset if is_on_host or found.kind is Kind.MANAGED else 0,
        C.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: found.notes.get("synchronous", 0),
        C.CU_POINTER_ATTRIBUTE_BUFFER_ID: found.number,
        C.CU_POINTER_ATTRIBUTE_IS_MANAGED: found.kind is Kind.MANAGED,
        C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: found.device,
        C.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: found.kind is Kind.DEVICE,
        C.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: address - offset,
        C.CU_POINTER_ATTRIBUTE_RANGE_SIZE: found.size,
        C.CU_POINTER_ATTRIBUTE_MAPPED: found.covers(offset, 1),
        C.CU_POINTER_ATTRIBUTE_ACCESS_FLAGS: C.CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE,
        C.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: found.owner.handle if isinstance(found.owner, Pool) else 0,
        C.CU_POINTER_ATTRIBUTE_MAPPING_SIZE: found.size,
        C.CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: found.address,
        C.CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID: found.number,
    }


def _give_attribute(result: int, which: int, attributes: dict[int, int]) -> None:
    require(0 < which <= C.CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE)
    if which == C.CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        raise Failure(Status.NOT_SUPPORTED)
    give_number(result, attributes.get(which, 0), 4 if which in _WORDS else 8)


@api("cuPointerGetAttribute")
def get_attribute(result: int, which: int, address: int, *, system: System) -> None:
    _holding(system, address)
    attributes = _attributes(system, address)
    require(which != C.CU_POINTER_ATTRIBUTE_HOST_POINTER or attributes[which])
    _give_attribute(result, which, attributes)


@api("cuPointerGetAttributes")
def get_attributes(count: int, which: Pointer, results: Pointer, address: int, *, system: System) -> None:
    attributes = _attributes(system, address)
    for i in range(count):
        _give_attribute(results[i], which[i], attributes)


@api("cuPointerSetAttribute")
def set_attribute(value: int, which: int, address: int, *, system: System) -> None:
    require(which == C.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    _holding(system, address).notes["synchronous"] = take_number(value, 4)


@api("cudaPointerGetAttributes")
def describe(answer: Record, address: int, *, system: System) -> None:
    attributes = _attributes(system, address)
    is_managed = attributes.get(C.CU_POINTER_ATTRIBUTE_IS_MANAGED)
    answer.type = C.cudaMemoryTypeManaged if is_managed else attributes.get(C.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0)
    answer.device = attributes[C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    answer.devicePointer = attributes.get(C.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 0)
    answer.hostPointer = attributes.get(C.CU_POINTER_ATTRIBUTE_HOST_POINTER, address)


@api("cuMemGetAddressRange")
def extent(start: Pointer, size: Pointer, address: int, *, system: System) -> None:
    found = _holding(system, address, Status.NOT_FOUND)
    give(start, found.address)
    give(size, found.size)


def _managed(system: System, address: int, size: int) -> Allocation:
    found = _holding(system, address)
    require(found.kind in (Kind.MANAGED, Kind.VARIABLE) and found.covers(address - found.address, size))
    return found


def _ordinal(location: Any) -> int:
    return int(location.id) if location.type == C.CU_MEM_LOCATION_TYPE_DEVICE else _HOST


@api("cuMemAdvise_v1")
def advise_for_device(address: int, size: int, advice: int, ordinal: int, *, system: System) -> None:
    """It is kept for the whole allocation."""
    changes: dict[int, tuple[object, int]] = {
        C.CU_MEM_ADVISE_SET_READ_MOSTLY: (C.CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1),
        C.CU_MEM_ADVISE_UNSET_READ_MOSTLY: (C.CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 0),
        C.CU_MEM_ADVISE_SET_PREFERRED_LOCATION: (C.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, ordinal),
        C.CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: (C.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, _NO_DEVICE),
        C.CU_MEM_ADVISE_SET_ACCESSED_BY: ((_ACCESSED_BY, ordinal), 1),
        C.CU_MEM_ADVISE_UNSET_ACCESSED_BY: ((_ACCESSED_BY, ordinal), 0),
    }
    require(advice in changes)
    note, value = changes[advice]
    _managed(system, address, size).notes[note] = value


@api("cuMemAdvise cudaMemAdvise")
def advise(address: int, size: int, advice: int, location: Record, *, system: System) -> None:
    advise_for_device(address, size, advice, _ordinal(location), system=system)


@api("cuMemPrefetchAsync_v1")
def prefetch_to_device(address: int, size: int, ordinal: int, stream: Stream, *, system: System) -> None:
    _managed(system, address, size).notes[C.CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION] = ordinal


@api("cuMemPrefetchAsync cudaMemPrefetchAsync")
def prefetch(address: int, size: int, location: Record, flags: int, stream: Stream, *, system: System) -> None:
    prefetch_to_device(address, size, _ordinal(location), stream, system=system)


@api("cuStreamAttachMemAsync cudaStreamAttachMemAsync")
def attach(stream: Stream, address: int, size: int, flags: int, *, system: System) -> None:
    _managed(system, address, size)


@api("cuMemRangeGetAttribute cudaMemRangeGetAttribute")
def range_attribute(result: int, room: int, which: int, address: int, size: int, *, system: System) -> None:
    notes = _managed(system, address, size).notes
    if which == _ACCESSED_BY:
        values = [ordinal for ordinal in range(_HOST, len(system.devices)) if notes.get((which, ordinal))]
    elif which == C.CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
        values = [notes.get(which, 0)]
    elif which in (C.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, C.CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION):
        values = [notes.get(which, _NO_DEVICE)]
    else:
        raise unsupported(f"the attribute {which} of a range")
    for position in range(room // 4):
        give_number(result + 4 * position, values[position] if position < len(values) else _NO_DEVICE, 4)
