"""The functions that make, split and end communicators, and those for NCCL's memory."""

import ctypes
import itertools
import os
from collections.abc import Container
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, current_context
from warplens.dropin.cuda import allocation
from warplens.dropin.host import shutdown
from warplens.dropin.libraries.nccl import communicators, groups
from warplens.dropin.libraries.nccl.board import Board, Departure
from warplens.dropin.libraries.nccl.communicators import NO_COLOR, Communicator, Job, current_stack
from warplens.dropin.libraries.nccl.groups import Group, require_usage
from warplens.dropin.libraries.nccl.interface import INITIALIZER_MAGIC, nccl_api
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.libraries.statuses import require_valid
from warplens.dropin.marshalling import clear, read_number, write_struct
from warplens.dropin.model import pages
from warplens.dropin.model.devices import Context
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, LibraryFailure, require, unsupported

_CONFIGURATION = next(name for name in abi.STRUCTURES if name.startswith("ncclConfig_v"))
_UNSET = -(1 << 31)
_SWITCH, _POSITIVE = range(2), range(1, 1 << 31)
_SETTINGS: dict[str, Container[int]] = {
    **dict.fromkeys(("blocking", "splitShare", "shrinkShare", "collnetEnable", "nvlinkCentricSched"), _SWITCH),
    **dict.fromkeys(("minCTAs", "maxCTAs", "nvlsCTAs"), _POSITIVE),
    "cgaClusterSize": range(1 << 31),
    "CTAPolicy": range(3),
    "nChannelsPerNetPeer": range(1, 65),
}
"""The values that each setting can have. All but `blocking` only tune a GPU's speed."""
_SHRINK_ABORT = 1
_registrations = itertools.count(16, 16)
_open_ids: set[IpcHandle] = set()
"""The ids that this process has made, and keeps open for other ranks until one of its own has met them."""


def _is_blocking(address: int) -> bool:
    """Check a configuration, which may be null or from an older release, and return its one setting that matters."""
    given = {}
    if address:
        layout = abi.ctype(_CONFIGURATION)
        size = min(read_number(address, 8), ctypes.sizeof(layout))
        record = layout.from_buffer_copy(ctypes.string_at(address, size).ljust(ctypes.sizeof(layout), b"\0"))
        require_valid(record.magic == INITIALIZER_MAGIC, "a configuration starts as NCCL_CONFIG_INITIALIZER")
        given = {name: getattr(record, name) for name in _SETTINGS if getattr(layout, name).offset < size}
    for name, value in given.items():
        require_valid(value == _UNSET or value in _SETTINGS[name], f"the setting {name} can't be {value}")
    require_valid(
        given.get("minCTAs", _UNSET) <= given.get("maxCTAs", _UNSET), "minCTAs needs a maxCTAs that is no less"
    )
    return {"0": False, "1": True}.get(os.environ.get("NCCL_COMM_BLOCKING", ""), given.get("blocking") != 0)


def _new_id() -> IpcHandle:
    if os.environ.get("NCCL_COMM_ID"):
        raise unsupported("NCCL_COMM_ID, which names a place in a network,")
    handle = IpcHandle.for_file(pages.new_file(0))
    _open_ids.add(handle)
    return handle


@nccl_api("ncclGetUniqueId", before_init=True)
def unique_id(out: Record) -> None:
    clear(out)
    write_struct(out, _new_id().packed())


def _unpacked(unique: Any) -> IpcHandle:
    try:
        return IpcHandle.unpacked(bytes(unique))
    except Failure:
        raise LibraryFailure(C.ncclSystemError, "the id is not one that ncclGetUniqueId gave under warplens") from None


def _join(rank: Rank, size: int, function: str) -> Job:
    stack = current_stack()

    def job() -> Job:
        yield from communicators.join(rank, size, function, stack)
        if (handle := rank.board.handle) in _open_ids and handle.is_own:
            _open_ids.remove(handle)
            os.close(handle.file)

    return job()


def _add_rank(
    group: Group, context: Context, handle: IpcHandle, place: tuple[int, int], call: ApiCall, is_blocking: bool
) -> int:
    """Make the communicator for a rank, given by its number and the number of ranks. Return its handle."""
    number, size = place
    try:
        board = Board(handle)
    except Failure:
        cause = f"the id has been used already, or process {handle.process}, which made it, has ended or is elsewhere"
        raise LibraryFailure(C.ncclSystemError, cause) from None
    shutdown.finish_before_os_exit()
    rank = Rank(context, board, f"{handle.process}.{handle.inode}", number)
    communicator = Communicator(rank, is_blocking)
    group.add_job(_join(rank, size, call.name), communicator, is_blocking=is_blocking)
    return communicator.handle


@nccl_api("ncclCommInitRank ncclCommInitRankConfig")
def initialise_rank(
    out: Pointer, size: int, unique: Record, number: int, configuration: int = 0, *, system: System, call: ApiCall
) -> int:
    with groups.member() as group:
        require(out)
        out[0] = 0
        require_valid(0 <= number < size, f"there is no rank {number} among {size}")
        is_blocking = _is_blocking(configuration)
        out[0] = _add_rank(group, current_context(system, call), _unpacked(unique), (number, size), call, is_blocking)
    return groups.end()


@nccl_api("ncclCommInitRankScalable")
def initialise_with_several_ids(
    out: Pointer, size: int, number: int, count: int, ids: Record, configuration: int, *, system: System, call: ApiCall
) -> int:
    """All ranks have the same ids, so the first is enough."""
    require_valid(0 < count <= size, "there must be at least one id, and at most one for each rank")
    return int(initialise_rank(out, size, ids, number, configuration, system=system, call=call))


@nccl_api("ncclCommInitAll")
def initialise_all(out: Pointer, size: int, listed: Pointer, *, system: System, call: ApiCall) -> int:
    require(out and size >= 0)
    ordinals = listed[:size] if listed else range(size)
    for position, ordinal in enumerate(ordinals):
        if not 0 <= ordinal < system.visible_count:
            status = C.ncclInvalidArgument if listed else C.ncclUnhandledCudaError
            raise LibraryFailure(status, f"there is no device {ordinal}; `--devices` sets how many there are")
        require_usage(ordinal not in ordinals[:position], f"device {ordinal} is listed twice")
    with groups.member() as group:
        handle = _new_id()
        for number, device in enumerate(map(system.device, ordinals)):
            if not device.primary.is_active:
                device.start_primary()
            out[number] = _add_rank(group, device.primary, handle, (number, size), call, _is_blocking(0))
    return groups.end()


def _child(parent: Communicator, name: str, configuration: int) -> Communicator:
    is_blocking = _is_blocking(configuration) if configuration else parent.is_blocking
    return Communicator(Rank(parent.rank.context, parent.rank.board, name), is_blocking)


@nccl_api("ncclCommSplit")
def split(handle: int, color: int, order: int, out: Pointer, configuration: int) -> int:
    with groups.member() as group:
        parent = Communicator.of(handle)
        require(out)
        parent.require_ready()
        out[0] = 0
        child = _child(parent, "", 0 if color == NO_COLOR else configuration)
        key = parent.rank.next_key("split")
        child.rank.communicator = f"{key}/{color}"
        job = communicators.split(parent.rank, child.rank, key, (color, order), current_stack())
        group.add_job(job, parent, child, is_blocking=parent.is_blocking)
        if color == NO_COLOR:
            child.release()
        else:
            out[0] = child.handle
    return groups.end()


@nccl_api("ncclCommShrink")
def shrink(handle: int, listed: Pointer, count: int, out: Pointer, configuration: int, flags: int) -> int:
    with groups.member() as group:
        parent = Communicator.of(handle)
        require(out and listed and count > 0)
        rank, excluded = parent.rank, sorted(set(listed[:count]))
        require_valid(rank.number not in excluded, "a rank that is left out must not make this call")
        parent.require_idle()  # A communicator that has failed can still be shrunk.
        require_valid(excluded[0] >= 0 and excluded[-1] < rank.size, f"{excluded} are not all ranks")
        out[0] = 0
        child = _child(parent, "", configuration)
        child.rank.communicator = key = rank.next_key(f"without {excluded}")
        if flags & _SHRINK_ABORT:
            rank.abort("has aborted its operations to shrink the communicator", is_closed=False)
            group.add_job(communicators.leave(rank), parent, is_blocking=parent.is_blocking)
        members = [number for number in range(rank.size) if number not in excluded]
        job = communicators.shrink(rank, child.rank, key, members, current_stack())
        group.add_job(job, parent, child, is_blocking=parent.is_blocking)
        out[0] = child.handle
    return groups.end()


@nccl_api("ncclCommFinalize")
def finalize(handle: int) -> int:
    with groups.member() as group:
        if handle:
            communicator = Communicator.of(handle)
            communicator.require_ready()
            require_valid(not communicator.is_finalized, "the communicator has been finalized or revoked already")
            communicator.is_finalized = True
            job = communicators.leave(communicator.rank, Departure("has finalized its communicator"))
            group.add_job(job, communicator, is_blocking=communicator.is_blocking)
    return groups.end()


@nccl_api("ncclCommRevoke")
def revoke(handle: int, flags: int) -> int:
    if not handle:
        return C.ncclSuccess
    communicator = Communicator.of(handle)
    require(not flags and not communicator.is_finalized)
    communicator.is_finalized = True
    communicator.rank.abort("has revoked its communicator", is_closed=False)
    with groups.member() as group:
        group.add_job(communicators.leave(communicator.rank), communicator, is_blocking=communicator.is_blocking)
    return groups.end()


@nccl_api("ncclCommDestroy ncclCommAbort")
def destroy(handle: int, *, call: ApiCall) -> int:
    """Destroying and aborting both wait, even if the communicator is not blocking."""
    if not handle:
        return C.ncclSuccess
    communicator = Communicator.of(handle)
    if call.name.endswith("Abort"):
        communicator.rank.abort("has aborted its communicator", is_closed=True)
    else:
        communicator.require_idle()
    communicator.release()
    with groups.member() as group:
        job = communicators.leave(communicator.rank, Departure("has destroyed its communicator", is_closed=True))
        group.add_job(job, communicator, is_blocking=True)
    return groups.end()


@nccl_api("ncclMemAlloc")
def allocate(out: Pointer, size: int, *, system: System, context: Context, call: ApiCall) -> None:
    if not out:
        raise LibraryFailure(C.ncclUnhandledCudaError)
    allocation.allocate(out, size, system=system, context=context, call=call)


@nccl_api("ncclMemFree")
def free(address: int, *, system: System, context: Context) -> None:
    allocation.free(address, system=system, context=context)


@nccl_api("ncclCommRegister ncclCommWindowRegister")
def register(communicator: Communicator, address: int, size: int, out: Pointer, flags: int = 0) -> None:
    """Registration only saves copies on a GPU, so a handle stands for nothing."""
    communicator.require_ready()
    out[0] = handle = next(_registrations)
    communicator.registrations.add(handle)


@nccl_api("ncclCommDeregister ncclCommWindowDeregister")
def deregister(communicator: Communicator, handle: int) -> None:
    require_usage(not handle or handle in communicator.registrations, "the communicator has no such registration")
    communicator.registrations.discard(handle)
