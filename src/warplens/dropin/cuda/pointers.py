"""Pointer attributes, and advice on managed memory. Advice is remembered, but never moves any memory."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.marshalling import read_number, write_number, write_optional
from warplens.dropin.model.devices import Context
from warplens.dropin.model.memory import ON_HOST, Allocation, AllocationKind
from warplens.dropin.model.pools import Pool
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require, unsupported

_NO_DEVICE = -2
_HOST = -1
_ACCESSED_BY = C.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY
_READ_MOSTLY = C.CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY
_PREFERRED_LOCATION = C.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
_LAST_PREFETCH_LOCATION = C.CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
_ADVICE_WITH_LOCATION = (
    C.CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
    C.CU_MEM_ADVISE_SET_ACCESSED_BY,
    C.CU_MEM_ADVISE_UNSET_ACCESSED_BY,
)
_FOUR_BYTE_ATTRIBUTES = {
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


def _allocation_at(system: System, address: int, status: Status = Status.INVALID_VALUE) -> Allocation:
    found = system.memory.allocation_at(address)
    if not found:
        raise Failure(status)
    return found


def _attributes(system: System, address: int) -> dict[int, int]:
    """Return the attributes of an address, by their numbers. Those that are left out are zero."""
    found = system.memory.allocation_at(address)
    if not found:
        return {C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: _NO_DEVICE}
    offset = system.memory.offset(found, address)
    is_on_host = found.kind in ON_HOST
    context = found.owner if isinstance(found.owner, Context) else system.devices[found.device].primary
    return {
        C.CU_POINTER_ATTRIBUTE_CONTEXT: context.handle,
        C.CU_POINTER_ATTRIBUTE_MEMORY_TYPE: C.CU_MEMORYTYPE_HOST if is_on_host else C.CU_MEMORYTYPE_DEVICE,
        C.CU_POINTER_ATTRIBUTE_DEVICE_POINTER: found.device_pointer + offset,
        C.CU_POINTER_ATTRIBUTE_HOST_POINTER: found.host + offset
        if is_on_host or found.kind is AllocationKind.MANAGED
        else 0,
        C.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: found.attributes.get("synchronous", 0),
        C.CU_POINTER_ATTRIBUTE_BUFFER_ID: found.number,
        C.CU_POINTER_ATTRIBUTE_IS_MANAGED: found.kind is AllocationKind.MANAGED,
        C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: found.device,
        C.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: found.kind is AllocationKind.DEVICE,
        C.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: address - offset,
        C.CU_POINTER_ATTRIBUTE_RANGE_SIZE: found.size,
        C.CU_POINTER_ATTRIBUTE_MAPPED: found.covers(offset, 1),
        C.CU_POINTER_ATTRIBUTE_ACCESS_FLAGS: C.CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE,
        C.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: found.owner.handle if isinstance(found.owner, Pool) else 0,
        C.CU_POINTER_ATTRIBUTE_MAPPING_SIZE: found.size,
        C.CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: found.device_pointer,
        C.CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID: found.number,
    }


def _write_attribute(result: int, which: int, attributes: dict[int, int]) -> None:
    require(0 < which <= C.CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE)
    if which == C.CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        raise Failure(Status.NOT_SUPPORTED)
    write_number(result, attributes.get(which, 0), 4 if which in _FOUR_BYTE_ATTRIBUTES else 8)


@api("cuPointerGetAttribute")
def get_attribute(result: int, which: int, address: int, *, system: System) -> None:
    _allocation_at(system, address)
    attributes = _attributes(system, address)
    require(which != C.CU_POINTER_ATTRIBUTE_HOST_POINTER or attributes[which])
    _write_attribute(result, which, attributes)


@api("cuPointerGetAttributes")
def get_attributes(count: int, which: Pointer, results: Pointer, address: int, *, system: System) -> None:
    require(count)
    attributes = _attributes(system, address)
    for i in range(count):
        _write_attribute(results[i], which[i], attributes)


@api("cuPointerSetAttribute")
def set_attribute(value: int, which: int, address: int, *, system: System) -> None:
    require(which == C.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    _allocation_at(system, address).attributes["synchronous"] = read_number(value, 4)


@api("cudaPointerGetAttributes")
def describe(out: Record, address: int, *, system: System) -> None:
    attributes = _attributes(system, address)
    is_managed = attributes.get(C.CU_POINTER_ATTRIBUTE_IS_MANAGED)
    out.type = C.cudaMemoryTypeManaged if is_managed else attributes.get(C.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0)
    out.device = attributes[C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    out.devicePointer = attributes.get(C.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 0)
    out.hostPointer = attributes.get(C.CU_POINTER_ATTRIBUTE_HOST_POINTER, address)


@api("cuMemGetAddressRange")
def extent(start: Pointer, size: Pointer, address: int, *, system: System) -> None:
    found = _allocation_at(system, address, Status.NOT_FOUND)
    write_optional(start, found.device_pointer)
    write_optional(size, found.size)


def _managed(system: System, address: int, size: int) -> Allocation:
    found = _allocation_at(system, address)
    require(
        found.kind in (AllocationKind.MANAGED, AllocationKind.VARIABLE)
        and found.covers(address - found.address, size)
        and size
    )
    return found


def _advice(system: System, address: int, size: int, attribute: object, default: int) -> NDArray[np.int16]:
    """Return a view of an attribute's value for each page that a range of managed memory touches."""
    found = _managed(system, address, size)
    if attribute not in found.advice:
        found.advice[attribute] = np.full(-(-found.size // mmap.PAGESIZE), default, np.int16)
    offset = address - found.address
    return found.advice[attribute][offset // mmap.PAGESIZE : -(-(offset + size) // mmap.PAGESIZE)]


def _common_advice(system: System, address: int, size: int, attribute: object, default: int) -> int:
    """Return the value that an attribute has on every page of a range, or its default if the pages differ."""
    values = _advice(system, address, size, attribute, default)
    return int(values[0]) if (values == values[0]).all() else default


def _ordinal(location: Any) -> int:
    return int(location.id) if location.type == C.CU_MEM_LOCATION_TYPE_DEVICE else _HOST


@api("cuMemAdvise_v1 cudaMemAdvise@12")
def advise_for_device(address: int, size: int, advice: int, ordinal: int, *, system: System) -> None:
    changes: dict[int, tuple[object, int, int]] = {
        C.CU_MEM_ADVISE_SET_READ_MOSTLY: (_READ_MOSTLY, 0, 1),
        C.CU_MEM_ADVISE_UNSET_READ_MOSTLY: (_READ_MOSTLY, 0, 0),
        C.CU_MEM_ADVISE_SET_PREFERRED_LOCATION: (_PREFERRED_LOCATION, _NO_DEVICE, ordinal),
        C.CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: (_PREFERRED_LOCATION, _NO_DEVICE, _NO_DEVICE),
        C.CU_MEM_ADVISE_SET_ACCESSED_BY: ((_ACCESSED_BY, ordinal), 0, 1),
        C.CU_MEM_ADVISE_UNSET_ACCESSED_BY: ((_ACCESSED_BY, ordinal), 0, 0),
    }
    require(advice in changes)
    attribute, default, value = changes[advice]
    if advice in _ADVICE_WITH_LOCATION and ordinal != _HOST:
        system.device(ordinal)
    _advice(system, address, size, attribute, default)[:] = value


@api("cuMemAdvise cudaMemAdvise")
def advise(address: int, size: int, advice: int, location: Record, *, system: System) -> None:
    advise_for_device(address, size, advice, _ordinal(location), system=system)


@api("cuMemPrefetchAsync_v1 cudaMemPrefetchAsync@12")
def prefetch_to_device(address: int, size: int, ordinal: int, stream: Stream, *, system: System) -> None:
    if ordinal != _HOST:
        system.device(ordinal)
    _advice(system, address, size, _LAST_PREFETCH_LOCATION, _NO_DEVICE)[:] = ordinal


@api("cuMemPrefetchAsync cudaMemPrefetchAsync")
def prefetch(address: int, size: int, location: Record, flags: int, stream: Stream, *, system: System) -> None:
    prefetch_to_device(address, size, _ordinal(location), stream, system=system)


@api("cuStreamAttachMemAsync cudaStreamAttachMemAsync")
def attach(stream: Stream, address: int, size: int, flags: int, *, system: System) -> None:
    """Only check the arguments, since every stream can access managed memory. A size of zero means all of it."""
    _managed(system, address, size or 1)


@api("cuMemRangeGetAttribute cudaMemRangeGetAttribute")
def range_attribute(result: int, capacity: int, which: int, address: int, size: int, *, system: System) -> None:
    require(capacity and not capacity % 4 and (capacity == 4 or which == _ACCESSED_BY))
    if which == _ACCESSED_BY:
        ordinals = range(_HOST, len(system.devices))
        values = [ordinal for ordinal in ordinals if _common_advice(system, address, size, (which, ordinal), 0)]
    elif which == _READ_MOSTLY:
        values = [_common_advice(system, address, size, which, 0)]
    elif which in (_PREFERRED_LOCATION, _LAST_PREFETCH_LOCATION):
        values = [_common_advice(system, address, size, which, _NO_DEVICE)]
    else:
        raise unsupported(f"the attribute {which} of a range")
    for position in range(capacity // 4):
        write_number(result + 4 * position, values[position] if position < len(values) else _NO_DEVICE, 4)
