"""Allocating and freeing memory, on a device and on the host."""

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.marshalling import write_optional
from warplens.dropin.model import pages
from warplens.dropin.model.devices import Context
from warplens.dropin.model.memory import DEVICE_BYTES, ON_HOST, Allocation, AllocationKind
from warplens.dropin.model.pools import Free
from warplens.dropin.model.queues import Queue, UnorderedWait
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require

_FREED = (AllocationKind.DEVICE, AllocationKind.MANAGED, AllocationKind.POOLED, AllocationKind.IMPORTED)
_ROW_ALIGNMENT = 512
_POOLED_REMEDY = "cudaFree does not wait for the work on memory from a pool: use cudaFreeAsync, or synchronize first"


def new_allocation(system: System, context: Context, size: int, kind: AllocationKind, flags: int = 0) -> Allocation:
    """Allocate memory for the program, unless a stream capture forbids that."""
    system.refuse_unsafe_call()
    return system.memory.allocate(size, kind, context.device.ordinal, context, flags)


def _new_rows(system: System, context: Context, width: int, pitch: int, rows: int) -> int:
    """Allocate pitched memory, and tell the checker which bytes are padding."""
    allocation = new_allocation(system, context, pitch * rows, AllocationKind.DEVICE)
    if allocation.undefined:
        allocation.undefined.width = width
        allocation.undefined.pitch = pitch
    return allocation.address


def free_after_work(system: System, context: Context, allocation: Allocation) -> None:
    """Free memory after waiting for all submitted work, as a GPU does. Any device's work may be using it."""
    system.refuse_unsafe_call()
    reaching = {each.ordinal for each in system.devices if system.memory.can_reach(each.ordinal, allocation)}
    system.drain_devices(reaching | {context.device.ordinal})
    context.work.raise_fault()
    Free(system.lock, system.memory, allocation).submitted(context.work).run()


@api("cuMemAlloc cudaMalloc")
def allocate(address: Pointer, size: int, *, system: System, context: Context, call: ApiCall) -> None:
    address[0] = 0
    require(size or call.is_runtime)
    if size:
        address[0] = new_allocation(system, context, size, AllocationKind.DEVICE).address


@api("cuMemAllocPitch cudaMallocPitch")
def allocate_rows(
    address: Pointer,
    pitch: Pointer,
    width: int,
    height: int,
    element: int = 4,
    *,
    system: System,
    context: Context,
    call: ApiCall,
) -> None:
    require(element in (4, 8, 16) and (width and height or call.is_runtime))
    pitch[0] = width + -width % _ROW_ALIGNMENT
    address[0] = _new_rows(system, context, width, pitch[0], height) if width and height else 0


@api("cudaMalloc3D")
def allocate_volume(out: Record, extent: Record, *, system: System, context: Context) -> None:
    out.pitch = extent.width + -extent.width % _ROW_ALIGNMENT
    out.xsize = extent.width
    out.ysize = extent.height
    rows = extent.height * extent.depth
    out.ptr = _new_rows(system, context, extent.width, out.pitch, rows) if extent.width and rows else 0


@api("cuMemAllocManaged cudaMallocManaged")
def allocate_managed(
    address: Pointer, size: int, flags: int, *, system: System, context: Context, call: ApiCall
) -> None:
    require(flags in (C.CU_MEM_ATTACH_GLOBAL, C.CU_MEM_ATTACH_HOST) and (size or call.is_runtime))
    address[0] = new_allocation(system, context, size, AllocationKind.MANAGED).address if size else 0


@api("cuMemAllocHost cudaMallocHost cuMemHostAlloc cudaHostAlloc")
def allocate_pinned(address: Pointer, size: int, flags: int = 0, *, system: System, context: Context) -> None:
    address[0] = new_allocation(system, context, size, AllocationKind.PINNED, flags).address if size else 0


@api("cuMemFree cudaFree")
def free(address: int, *, system: System, context: Context) -> None:
    if not address:
        return
    allocation = system.memory.starting_at(address, *_FREED)
    if allocation.kind is AllocationKind.POOLED:
        _free_without_waiting(system, context, allocation)
    else:
        free_after_work(system, context, allocation)


def _free_without_waiting(system: System, context: Context, allocation: Allocation) -> None:
    """Free a pool's memory, which on a GPU waits for nothing. Here the memory stays until the earlier work is done."""
    queue = Queue(context.work, is_blocking=False, name="a call on the host")
    queue.submit(UnorderedWait(system.timeline, [end for each in system.contexts for end in each.work.ends()]))
    queue.submit(Free(system.lock, system.memory, allocation, _POOLED_REMEDY))


@api("cuMemFreeHost cudaFreeHost")
def free_pinned(address: int, *, system: System, context: Context) -> None:
    if address:
        free_after_work(system, context, system.memory.starting_at(address, AllocationKind.PINNED))


@api("cuMemHostRegister cudaHostRegister")
def register(address: int, size: int, flags: int, *, system: System, context: Context) -> None:
    memory = system.memory
    require(address and size and not memory.is_ours(address))
    require(not memory.registered_over(address, size), Status.ALREADY_REGISTERED)
    require(pages.is_accessible(address, size, for_writing=not flags & C.CU_MEMHOSTREGISTER_READ_ONLY))
    memory.register(pages.host_bytes(address, size), context.device.ordinal, context, flags)


@api("cuMemHostUnregister cudaHostUnregister")
def unregister(address: int, *, system: System, context: Context) -> None:
    found = system.memory.registered_over(address, 1)
    if not found:
        raise Failure(Status.INVALID_VALUE if not address or system.memory.is_ours(address) else Status.NOT_REGISTERED)
    require(found.host == address)
    free_after_work(system, context, found)


def _on_host(system: System, address: int) -> Allocation:
    found = system.memory.allocation_at(address)
    if not found or found.kind not in (*ON_HOST, AllocationKind.MANAGED):
        raise Failure(Status.INVALID_VALUE)
    return found


@api("cuMemHostGetDevicePointer cudaHostGetDevicePointer")
def device_pointer(out: Pointer, address: int, flags: int, *, system: System, context: Context) -> None:
    found = _on_host(system, address)
    out[0] = found.device_pointer + system.memory.offset(found, address)


@api("cuMemHostGetFlags cudaHostGetFlags")
def host_flags(flags: Pointer, address: int, *, system: System) -> None:
    flags[0] = _on_host(system, address).flags | C.cudaHostAllocMapped


@api("cuMemGetInfo cudaMemGetInfo")
def usage(free: Pointer, total: Pointer, *, system: System, context: Context) -> None:
    write_optional(free, max(DEVICE_BYTES - system.memory.used[context.device.ordinal], 0))
    write_optional(total, DEVICE_BYTES)
