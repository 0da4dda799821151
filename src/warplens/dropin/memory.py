"""Allocating and freeing, and what a pointer points to."""

import ctypes
import struct

from warplens.dropin import contexts, device
from warplens.dropin.allocations import TOTAL_BYTES, Allocation, Kind, host_bytes
from warplens.dropin.calls import Failure, Int, Ints, Status, Uint, Word, Words, api, give
from warplens.dropin.copies import misuse
from warplens.dropin.device import MEMORY

_PITCH_ALIGNMENT = 512
_HOST, _DEVICE, _MANAGED = 1, 2, 3
_ON_HOST = (Kind.PINNED, Kind.REGISTERED)


class Pool(dict[int, int]):
    """Only its attributes."""


_DEFAULT_POOL = device.register(Pool())


def _allocate(size: int, kind: Kind, flags: int = 0) -> int:
    return MEMORY.allocate(size, kind, contexts.for_runtime(), flags).address if size else 0


def _free(address: int, *kinds: Kind) -> None:
    found = MEMORY.holding(address)
    if found and found.address == address and found.kind in kinds:
        MEMORY.free(found)
    elif address:
        raise misuse("free", f"it frees {MEMORY.describe(address)}")


def _holding(address: int) -> Allocation:
    if not (found := MEMORY.holding(address)):
        raise Failure(Status.INVALID_VALUE)
    return found


@api("cuMemAlloc")
def allocate_in_context(address: Words, size: Word) -> None:
    contexts.current()
    if not size:
        raise Failure(Status.INVALID_VALUE)
    allocate(address, size)


@api("cudaMalloc cuMemAllocAsync cudaMallocAsync cuMemAllocFromPoolAsync cudaMallocFromPoolAsync")
def allocate(address: Words, size: Word) -> None:
    address[0] = 0
    address[0] = _allocate(size, Kind.DEVICE)


@api("cuMemAllocPitch cudaMallocPitch")
def allocate_rows(address: Words, pitch: Words, width: Word, height: Word) -> None:
    pitch[0] = width + -width % _PITCH_ALIGNMENT
    allocate(address, pitch[0] * height)


@api("cuMemAllocManaged cudaMallocManaged")
def allocate_managed(address: Words, size: Word) -> None:
    address[0] = _allocate(size, Kind.MANAGED)


@api("cuMemAllocHost cudaMallocHost")
def allocate_pinned(address: Words, size: Word) -> None:
    address[0] = _allocate(size, Kind.PINNED)


@api("cuMemHostAlloc cudaHostAlloc")
def allocate_pinned_with_flags(address: Words, size: Word, flags: Uint) -> None:
    address[0] = _allocate(size, Kind.PINNED, flags)


@api("cuMemFree cudaFree cuMemFreeAsync cudaFreeAsync")
def free(address: Word) -> None:
    contexts.for_runtime()
    _free(address, Kind.DEVICE, Kind.MANAGED)


@api("cuMemFreeHost cudaFreeHost")
def free_pinned(address: Word) -> None:
    _free(address, Kind.PINNED)


@api("cuMemHostRegister cudaHostRegister")
def register(address: Word, size: Word, flags: Uint) -> None:
    if not address or not size:
        raise Failure(Status.INVALID_VALUE)
    if MEMORY.holding(address):
        raise Failure(Status.HOST_MEMORY_ALREADY_REGISTERED)
    MEMORY.borrow(host_bytes(address, size), Kind.REGISTERED, contexts.for_runtime(), flags)


@api("cuMemHostUnregister cudaHostUnregister")
def unregister(address: Word) -> None:
    if not (found := MEMORY.holding(address)) or found.kind is not Kind.REGISTERED:
        raise Failure(Status.HOST_MEMORY_NOT_REGISTERED)
    MEMORY.free(found)


@api("cuMemHostGetDevicePointer cudaHostGetDevicePointer")
def device_pointer(result: Words, address: Word) -> None:
    result[0] = (found := _holding(address)).address + MEMORY.offset(found, address)


@api("cuMemHostGetFlags cudaHostGetFlags")
def host_flags(flags: Ints, address: Word) -> None:
    flags[0] = _holding(address).flags


@api("cuMemGetInfo cudaMemGetInfo")
def usage(free: Words, total: Words) -> None:
    free[0], total[0] = TOTAL_BYTES - MEMORY.used, TOTAL_BYTES


@api("cuMemGetAddressRange")
def extent(start: Words, size: Words, address: Word) -> None:
    if not (found := MEMORY.holding(address)):
        raise Failure(Status.NOT_FOUND)
    give((start, found.address), (size, found.bytes.size))


@api("cuMemAdvise cudaMemAdvise cuMemPrefetchAsync cudaMemPrefetchAsync")
def advise(address: Word) -> None:
    """There is only one place for memory to be."""
    _holding(address)


def _attribute(found: Allocation | None, which: int, address: int) -> bytes:
    if found is None:
        return struct.pack("<i", -2) if which == 9 else bytes(4 if which in (2, 6, 8, 10) else 8)
    offset, shared = MEMORY.offset(found, address), found.kind in (*_ON_HOST, Kind.MANAGED)
    ints = {2: _HOST if found.kind in _ON_HOST else _DEVICE, 6: 1, 8: found.kind is Kind.MANAGED, 9: 0, 10: 0, 13: 1}
    words = {1: found.context or device.PRIMARY_CONTEXT, 3: found.address + offset, 4: (found.host + offset) * shared}
    words |= {7: found.number, 11: found.address, 12: found.bytes.size, 17: 0}
    if which not in ints | words:
        raise Failure(Status.NOT_SUPPORTED, f"the pointer attribute {which} is not supported")
    return struct.pack("<i", ints[which]) if which in ints else struct.pack("<Q", words[which])


@api("cuPointerGetAttribute")
def pointer_attribute(result: Word, which: Int, address: Word) -> None:
    ctypes.memmove(result, value := _attribute(_holding(address), which, address), len(value))


@api("cuPointerGetAttributes")
def pointer_attributes(count: Uint, which: Ints, results: Words, address: Word) -> None:
    for i in range(count):
        ctypes.memmove(results[i], value := _attribute(MEMORY.holding(address), which[i], address), len(value))


@api("cudaPointerGetAttributes")
def describe_pointer(result: Words, address: Word) -> None:
    found = MEMORY.holding(address)
    kind = 0 if not found else _HOST if found.kind in _ON_HOST else _MANAGED if found.kind is Kind.MANAGED else _DEVICE
    on_device, on_host = (int.from_bytes(_attribute(found, which, address), "little") for which in (3, 4))
    result[0], result[1], result[2] = kind if found else 0xFFFFFFFE << 32, on_device, on_host if found else address


@api("cuDeviceGetDefaultMemPool cudaDeviceGetDefaultMemPool cuDeviceGetMemPool cudaDeviceGetMemPool")
def default_pool(pool: Words, ordinal: Int) -> None:
    contexts.require_device(ordinal)
    pool[0] = _DEFAULT_POOL


@api("cuMemPoolSetAttribute cudaMemPoolSetAttribute")
def set_pool_attribute(pool: Word, which: Int, value: Word) -> None:
    device.held(pool, Pool)[which] = int.from_bytes(ctypes.string_at(value, 4 if which < 4 else 8), "little")


@api("cuMemPoolGetAttribute cudaMemPoolGetAttribute")
def get_pool_attribute(pool: Word, which: Int, value: Word) -> None:
    ctypes.memmove(value, device.held(pool, Pool).get(which, 0).to_bytes(8, "little"), 4 if which < 4 else 8)


@api("cuMemPoolTrimTo cudaMemPoolTrimTo")
def trim_pool(pool: Word) -> None:
    device.held(pool, Pool)
