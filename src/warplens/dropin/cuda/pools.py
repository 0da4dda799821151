"""Memory pools, and allocation in stream order."""

from typing import Any

from warplens.dropin import pytorch
from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.marshalling import read_number, write_number
from warplens.dropin.model.devices import Device
from warplens.dropin.model.memory import AllocationKind
from warplens.dropin.model.pools import Allocate, Free, GraphTensor, Pool
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require, unsupported
from warplens.dropin.validation import check_structure

_READ_AND_WRITE = C.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
_FREE_REMEDY = "make the free's stream wait for any other that uses the memory (in PyTorch, call `record_stream`)"


def device_at(system: System, location: Any, if_absent: Status = Status.INVALID_DEVICE) -> Device:
    """Return the device that a `CUmemLocation` names."""
    require(location.type != C.CU_MEM_LOCATION_TYPE_INVALID)
    if location.type != C.CU_MEM_LOCATION_TYPE_DEVICE:
        raise unsupported("a location that is not a device")
    require(0 <= location.id < system.visible_count, if_absent)
    return system.device(location.id)


@api("cuMemAllocFromPoolAsync cudaMallocFromPoolAsync")
def allocate_from(address: Pointer, size: int, pool: Pool, stream: Stream, *, system: System) -> None:
    address[0] = 0
    require(not pool.is_imported)
    if not size:
        return
    if stream.capture:
        kind = GraphTensor if system.is_checking_pytorch else Allocate
        command = kind(system.lock, system.devices[pool.device].graph_pool, size)
        stream.submit(command)
        address[0] = command.allocation.address
    else:
        system.refuse_unsafe_call()
        allocation = pool.reserve(size)
        pool.mark_used(allocation)
        system.memory.activate(allocation)
        address[0] = allocation.address


@api("cuMemAllocAsync cudaMallocAsync")
def allocate(address: Pointer, size: int, stream: Stream, *, system: System) -> None:
    allocate_from(address, size, stream.context.device.pool, stream, system=system)


def freeing(system: System, address: int, in_graph: bool) -> Free:
    """Return the command that frees the allocation at an address, in a stream or as a graph's node."""
    kinds = (
        AllocationKind.POOLED,
        AllocationKind.DEVICE,
        AllocationKind.MANAGED,
        AllocationKind.PINNED,
        AllocationKind.IMPORTED,
    )
    allocation = system.memory.starting_at(address, *kinds)
    require(allocation.kind is not AllocationKind.PINNED or isinstance(allocation.owner, Pool))
    if in_graph:
        require(allocation.owner is system.devices[allocation.device].graph_pool)
    elif isinstance(allocation.owner, Pool) and allocation not in allocation.owner.in_use:
        raise invalid_access("a free on the host", f"it frees {allocation.name}, which is already being freed")
    return Free(system.lock, system.memory, allocation, _FREE_REMEDY)


@api("cuMemFreeAsync cudaFreeAsync")
def free(address: int, stream: Stream, *, system: System) -> None:
    if not address:
        return
    if not stream.capture:
        system.refuse_unsafe_call()
    if holder := GraphTensor.at(address):
        holder.release()
        stream.submit(holder)  # The memory must outlast the stream's earlier work, even if the graph does not.
    else:
        command = freeing(system, address, in_graph=bool(stream.capture))
        command.allocation.free_note = _free_note() if system.memory.is_checked else ""
        if not stream.capture and pytorch.is_sharding(command.allocation.stack):
            stream.deferred_frees.append(command.submitted(stream.context.work))
        else:
            stream.submit(command)


def _free_note() -> str:
    """Say where the program is freeing memory in stream order. Naming native frames would slow every free down."""
    stack = HostStack.current()
    place = f" by {stack.frames()[0]}" if stack.in_python else ""
    return f"{place} in the order of one stream; {_FREE_REMEDY}"


@api("cuMemPoolCreate cudaMemPoolCreate")
def create(out: Pointer, properties: Record, *, system: System) -> None:
    require(out and properties.allocType != C.CU_MEM_ALLOCATION_TYPE_INVALID)
    location = properties.location
    if properties.allocType == C.CU_MEM_ALLOCATION_TYPE_MANAGED:
        pool = Pool(system.memory, 0, AllocationKind.MANAGED, properties.maxSize)
    elif location.type == C.CU_MEM_LOCATION_TYPE_DEVICE:
        device = device_at(system, location, Status.INVALID_VALUE)
        pool = Pool(system.memory, device.ordinal, AllocationKind.POOLED, properties.maxSize)
    else:
        is_on_any_node = location.type == C.CU_MEM_LOCATION_TYPE_HOST
        require(not properties.handleTypes if is_on_any_node else location.type == C.CU_MEM_LOCATION_TYPE_HOST_NUMA)
        pool = Pool(system.memory, 0, AllocationKind.PINNED, properties.maxSize)
    pool.handle_types = properties.handleTypes
    out[0] = pool.handle


@api("cuMemPoolDestroy cudaMemPoolDestroy")
def destroy(pool: Pool, *, system: System) -> None:
    device = system.devices[pool.device]
    require(pool is not device.default_pool)
    if device.pool is pool:
        device.pool = device.default_pool
    pool.release()


@api("cuDeviceGetDefaultMemPool cudaDeviceGetDefaultMemPool")
def default_pool(out: Pointer, device: Device) -> None:
    out[0] = device.default_pool.handle


@api("cuDeviceGetMemPool cudaDeviceGetMemPool")
def current_pool(out: Pointer, device: Device) -> None:
    out[0] = device.pool.handle


@api("cuMemGetDefaultMemPool cudaMemGetDefaultMemPool")
def default_pool_at(out: Pointer, location: Record, type: int, *, system: System) -> None:
    require(type == C.CU_MEM_ALLOCATION_TYPE_PINNED)
    default_pool(out, device_at(system, location))


@api("cuMemGetMemPool cudaMemGetMemPool")
def current_pool_at(out: Pointer, location: Record, type: int, *, system: System) -> None:
    require(type == C.CU_MEM_ALLOCATION_TYPE_PINNED)
    current_pool(out, device_at(system, location))


@api("cuDeviceSetMemPool cudaDeviceSetMemPool")
def set_current_pool(ordinal: int, pool: Pool, *, system: System) -> None:
    require(pool.device == ordinal and pool.kind is AllocationKind.POOLED and not pool.is_imported)
    system.device(ordinal).pool = pool


@api("cuMemPoolSetAttribute cudaMemPoolSetAttribute")
def set_attribute(pool: Pool, which: int, address: int) -> None:
    if which in pool.policies:
        pool.policies[which] = read_number(address, 4)
    elif which == C.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        pool.threshold = read_number(address, 8)
    else:
        require(which in (C.CU_MEMPOOL_ATTR_USED_MEM_HIGH, C.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))
        _reset_mark(pool, address, of_use=which == C.CU_MEMPOOL_ATTR_USED_MEM_HIGH)


def _reset_mark(pool: Pool, address: int, of_use: bool) -> None:
    """Reset a pool's high-water mark of used or of reserved memory. The program must pass zero."""
    require(not read_number(address, 8))
    if of_use:
        pool.peak_used = pool.used
    else:
        pool.peak_reserved = pool.reserved


@api("cuMemPoolGetAttribute cudaMemPoolGetAttribute")
def get_attribute(pool: Pool, which: int, address: int) -> None:
    if which in pool.policies:
        write_number(address, pool.policies[which], 4)
        return
    pool.trim(pool.threshold)
    sizes = {
        C.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: pool.threshold,
        C.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: pool.reserved,
        C.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: pool.peak_reserved,
        C.CU_MEMPOOL_ATTR_USED_MEM_CURRENT: pool.used,
        C.CU_MEMPOOL_ATTR_USED_MEM_HIGH: pool.peak_used,
    }
    if which not in sizes:
        raise unsupported(f"the attribute {which} of a pool")
    write_number(address, sizes[which], 8)


@api("cuMemPoolTrimTo cudaMemPoolTrimTo")
def trim(pool: Pool, keep: int) -> None:
    pool.trim(keep)


@api("cuMemPoolSetAccess cudaMemPoolSetAccess")
def set_access(pool: Pool, entries: Pointer, count: int, *, system: System) -> None:
    for entry in (check_structure(entries[i]) for i in range(count)):
        require(entry.location.type != C.CU_MEM_LOCATION_TYPE_INVALID, Status.NOT_SUPPORTED)
        require(entry.flags != C.CU_MEM_ACCESS_FLAGS_PROT_READ, Status.NOT_SUPPORTED)
        ordinal = device_at(system, entry.location).ordinal
        if entry.flags:
            pool.granted.add(ordinal)
        else:
            require(ordinal != pool.device, Status.INVALID_DEVICE)
            pool.granted.discard(ordinal)
    system.memory.publish_all()


@api("cuMemPoolGetAccess cudaMemPoolGetAccess")
def get_access(flags: Pointer, pool: Pool, location: Record, *, system: System) -> None:
    flags[0] = _READ_AND_WRITE if device_at(system, location, Status.INVALID_VALUE).ordinal in pool.granted else 0


@api("cuDeviceGetGraphMemAttribute cudaDeviceGetGraphMemAttribute")
def get_graph_attribute(device: Device, which: int, address: int) -> None:
    pool = device.graph_pool
    sizes = {
        C.CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT: pool.reserved,
        C.CU_GRAPH_MEM_ATTR_USED_MEM_HIGH: pool.peak_reserved,
        C.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT: pool.reserved,
        C.CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH: pool.peak_reserved,
    }
    require(which in sizes)
    write_number(address, sizes[which], 8)


@api("cuDeviceSetGraphMemAttribute cudaDeviceSetGraphMemAttribute")
def set_graph_attribute(device: Device, which: int, address: int) -> None:
    require(which in (C.CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, C.CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH))
    _reset_mark(device.graph_pool, address, of_use=False)


@api("cuDeviceGraphMemTrim cudaDeviceGraphMemTrim")
def trim_graphs(device: Device) -> None:
    device.graph_pool.trim(0)
