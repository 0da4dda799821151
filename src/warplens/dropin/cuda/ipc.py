"""Share memory and events between processes."""

import os

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.cuda.allocation import free_after_work
from warplens.dropin.cuda.virtual import require_file_descriptor
from warplens.dropin.marshalling import write_number, write_struct
from warplens.dropin.model import ipc, pages
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.model.memory import Allocation, AllocationKind
from warplens.dropin.model.pools import Pool
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require


def _export(out: Record, system: System, allocation: Allocation | None, kind: AllocationKind) -> None:
    if not allocation or allocation.kind is not kind:
        raise Failure(Status.INVALID_VALUE)
    if allocation.file is None:
        system.wait_until_idle()
    write_struct(out, ipc.export(system.memory, allocation).packed())


def _foreign(record: Record) -> IpcHandle:
    """Read an IPC handle, which must come from another process."""
    ipc_handle = IpcHandle.unpacked(bytes(record))
    require(not ipc_handle.is_own, Status.INVALID_CONTEXT)
    return ipc_handle


@api("cuIpcGetMemHandle cudaIpcGetMemHandle")
def export_memory(out: Record, address: int, *, system: System) -> None:
    _export(out, system, system.memory.allocation_at(address), AllocationKind.DEVICE)


@api("cuIpcOpenMemHandle cudaIpcOpenMemHandle")
def open_memory(address: Pointer, record: Record, flags: int, *, system: System, context: Context) -> None:
    address[0] = ipc.imported(system.memory, _foreign(record), context.device.ordinal, context).address


@api("cuIpcCloseMemHandle cudaIpcCloseMemHandle")
def close_memory(address: int, *, system: System, context: Context) -> None:
    free_after_work(system, context, system.memory.starting_at(address, AllocationKind.IMPORTED))


@api("cuIpcGetEventHandle cudaIpcGetEventHandle")
def export_event(out: Record, event: Event) -> None:
    if not event.ipc_handle:
        raise Failure(Status.INVALID_HANDLE)
    write_struct(out, event.ipc_handle.packed())


@api("cuIpcOpenEventHandle cudaIpcOpenEventHandle")
def open_event(out: Pointer, record: Record, *, context: Context) -> None:
    ipc_handle = _foreign(record)
    event = Event(C.CU_EVENT_INTERPROCESS | C.CU_EVENT_DISABLE_TIMING, context)
    event.share(ipc_handle)
    out[0] = event.handle


@api("cuMemPoolExportToShareableHandle cudaMemPoolExportToShareableHandle")
def export_pool(out: int, pool: Pool, handle_type: int, flags: int) -> None:
    """Return a file whose size is the ordinal of the pool's device. Each allocation is shared separately."""
    require(pool.handle_types & handle_type)
    require_file_descriptor(handle_type)
    write_number(out, pages.new_file(pool.device), 4)


@api("cuMemPoolImportFromShareableHandle cudaMemPoolImportFromShareableHandle")
def import_pool(out: Pointer, file: int, handle_type: int, flags: int, *, system: System) -> None:
    require_file_descriptor(handle_type)
    try:
        ordinal = os.fstat(file & 0x7FFFFFFF).st_size
    except OSError:
        raise Failure(Status.INVALID_VALUE) from None
    pool = Pool(system.memory, system.device(ordinal).ordinal)
    pool.is_imported = True
    out[0] = pool.handle


@api("cuMemPoolExportPointer cudaMemPoolExportPointer")
def export_pointer(out: Record, address: int, *, system: System) -> None:
    allocation = system.memory.allocation_at(address)
    require(allocation and isinstance(allocation.owner, Pool) and allocation.owner.handle_types)
    _export(out, system, allocation, AllocationKind.POOLED)


@api("cuMemPoolImportPointer cudaMemPoolImportPointer")
def import_pointer(address: Pointer, pool: Pool, record: Record, *, system: System) -> None:
    allocation = ipc.imported(system.memory, IpcHandle.unpacked(bytes(record)), pool.device, pool)
    allocation.granted = pool.granted
    pool.mark_used(allocation)
    system.memory.publish(allocation)
    address[0] = allocation.address
