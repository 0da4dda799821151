"""Memory and events that processes share."""

import os

from warplens.dropin.abi import C
from warplens.dropin.answers import give_number, give_record
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.cuda.allocation import free_after_work
from warplens.dropin.cuda.virtual import require_file_descriptor
from warplens.dropin.model import pages, sharing
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event
from warplens.dropin.model.memory import Allocation, Kind
from warplens.dropin.model.pools import Pool
from warplens.dropin.model.sharing import Ticket
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.system import System


def _export(answer: Record, system: System, allocation: Allocation | None, kind: Kind) -> None:
    if not allocation or allocation.kind is not kind:
        raise Failure(Status.INVALID_VALUE)
    if allocation.file is None:
        system.drain()
    give_record(answer, sharing.export(system.memory, allocation).packed())


def _foreign(record: Record) -> Ticket:
    ticket = Ticket.unpacked(bytes(record))
    require(not ticket.is_own, Status.INVALID_CONTEXT)
    return ticket


@api("cuIpcGetMemHandle cudaIpcGetMemHandle")
def export_memory(answer: Record, address: int, *, system: System) -> None:
    _export(answer, system, system.memory.holding(address), Kind.DEVICE)


@api("cuIpcOpenMemHandle cudaIpcOpenMemHandle")
def open_memory(address: Pointer, record: Record, flags: int, *, system: System, context: Context) -> None:
    address[0] = sharing.imported(system.memory, _foreign(record), context.device.ordinal, context).address


@api("cuIpcCloseMemHandle cudaIpcCloseMemHandle")
def close_memory(address: int, *, system: System, context: Context) -> None:
    free_after_work(system, context, system.memory.starting_at(address, Kind.IMPORTED))


@api("cuIpcGetEventHandle cudaIpcGetEventHandle")
def export_event(answer: Record, event: Event) -> None:
    if not event.ticket:
        raise Failure(Status.INVALID_HANDLE)
    give_record(answer, event.ticket.packed())


@api("cuIpcOpenEventHandle cudaIpcOpenEventHandle")
def open_event(answer: Pointer, record: Record, *, context: Context) -> None:
    ticket = _foreign(record)
    event = Event(C.CU_EVENT_INTERPROCESS | C.CU_EVENT_DISABLE_TIMING, context)
    event.share(ticket)
    answer[0] = event.handle


@api("cuMemPoolExportToShareableHandle cudaMemPoolExportToShareableHandle")
def export_pool(answer: int, pool: Pool, handle_type: int, flags: int) -> None:
    """Each allocation is shared by itself. The file only says which device the pool is on, by its size."""
    require(pool.handle_types & handle_type)
    require_file_descriptor(handle_type)
    give_number(answer, pages.new_file(pool.device), 4)


@api("cuMemPoolImportFromShareableHandle cudaMemPoolImportFromShareableHandle")
def import_pool(answer: Pointer, file: int, handle_type: int, flags: int, *, system: System) -> None:
    require_file_descriptor(handle_type)
    try:
        ordinal = os.fstat(file & 0x7FFFFFFF).st_size
    except OSError:
        raise Failure(Status.INVALID_VALUE) from None
    pool = Pool(system.memory, system.device(ordinal).ordinal)
    pool.is_imported = True
    answer[0] = pool.handle


@api("cuMemPoolExportPointer cudaMemPoolExportPointer")
def export_pointer(answer: Record, address: int, *, system: System) -> None:
    allocation = system.memory.holding(address)
    require(allocation and isinstance(allocation.owner, Pool) and allocation.owner.handle_types)
    _export(answer, system, allocation, Kind.POOLED)


@api("cuMemPoolImportPointer cudaMemPoolImportPointer")
def import_pointer(address: Pointer, pool: Pool, record: Record, *, system: System) -> None:
    allocation = sharing.imported(system.memory, Ticket.unpacked(bytes(record)), pool.device, pool)
    allocation.granted = pool.granted
    pool.claim(allocation)
    system.memory.publish(allocation)
    address[0] = allocation.address
