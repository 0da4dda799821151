"""Copying memory. As with unified addressing on a GPU, the pointers themselves say where the memory is."""

from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import Call, Pointer, Record, api
from warplens.dropin.cuda.registration import part_of_symbol
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.memory import Memory
from warplens.dropin.model.status import Status, require
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.model.textures import Array
from warplens.dropin.model.transfers import Copy, Extent, Place

_ANY = C.cudaMemcpyDefault


def submit(stream: Stream, call: Call, command: Copy) -> None:
    """Return when CUDA's documentation says that the call does."""
    if not call.is_async:
        stream.refuse_if_captured()
    if command.source.is_pageable and call.is_async and not stream.capture and not stream.is_idle:
        command.stage()
    stream.submit(command)
    is_awaited = command.target.is_pageable if call.is_async else command.target.is_on_host or command.source.is_on_host
    if is_awaited and not stream.capture:
        stream.synchronize()


def _copy(stream: Stream, call: Call, target: Place, source: Place, extent: Extent) -> None:
    submit(stream, call, Copy(stream.context.device.memory, target, source, extent))


def require_direction(kind: int, *allowed: int) -> None:
    is_allowed = kind in (*allowed, C.cudaMemcpyDeviceToDevice, _ANY) if allowed else 0 <= kind <= _ANY
    require(is_allowed, Status.INVALID_DIRECTION)


@api("cudaMemcpy cudaMemcpyAsync")
def copy(target: int, source: int, size: int, kind: int, stream: Stream, *, call: Call) -> None:
    require_direction(kind)
    _copy(stream, call, Place(target), Place(source), Extent(size))


@api("cuMemcpy cuMemcpyAsync cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyHtoD cuMemcpyHtoDAsync")
@api("cuMemcpyDtoH cuMemcpyDtoHAsync")
def copy_as_named(target: int, source: int, size: int, stream: Stream, *, call: Call) -> None:
    places = Place(target, on_device="toD" in call.name), Place(source, on_device="Dto" in call.name)
    _copy(stream, call, *places, Extent(size))


@api("cudaMemcpyPeer cudaMemcpyPeerAsync")
def copy_between_devices(
    target: int, target_device: Device, source: int, source_device: Device, size: int, stream: Stream, *, call: Call
) -> None:
    """Without a stream, it comes after the work of both devices."""
    if not call.is_async:
        target_device.primary.synchronize()
        source_device.primary.synchronize()
    _copy(stream, call, Place(target, on_device=True), Place(source, on_device=True), Extent(size))
    if not call.is_async:
        stream.synchronize()


@api("cuMemcpyPeer cuMemcpyPeerAsync")
def copy_between_contexts(
    target: int, target_context: Context, source: int, source_context: Context, size: int, stream: Stream, *, call: Call
) -> None:
    copy_between_devices(target, target_context.device, source, source_context.device, size, stream, call=call)


@api("cuMemcpyBatchAsync cudaMemcpyBatchAsync")
def copy_batch(
    targets: Pointer,
    sources: Pointer,
    sizes: Pointer,
    count: int,
    attributes: int,
    firsts: int,
    attribute_count: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    """The attributes are hints, and promises that the program makes."""
    for i in range(count):
        copy(targets[i], sources[i], sizes[i], _ANY, stream, call=call)


def to_symbol(system: System, context: Context, symbol: int, source: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    target = part_of_symbol(system, context, symbol, offset, size)
    return Copy(system.memory, Place(target), Place(source), Extent(size))


def from_symbol(system: System, context: Context, target: int, symbol: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    source = part_of_symbol(system, context, symbol, offset, size)
    return Copy(system.memory, Place(target), Place(source), Extent(size))


@api("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_symbol(
    target: int, source: int, size: int, offset: int, kind: int, stream: Stream, *, system: System, call: Call
) -> None:
    describe = to_symbol if "ToSymbol" in call.name else from_symbol
    submit(stream, call, describe(system, stream.context, target, source, size, offset, kind))


@api("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rows(
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    require_direction(kind)
    require(width <= min(target_pitch, source_pitch), Status.INVALID_PITCH)
    _copy(stream, call, Place(target, target_pitch), Place(source, source_pitch), Extent(width, height))


def _driver_side(record: Any, side: str, extent: Extent) -> Place:
    def field(name: str) -> int:
        return getattr(record, side + name, 0)  # A copy in two dimensions has no fields for the third.

    start = field("XInBytes"), field("Y"), field("Z")
    kind = field("MemoryType")
    if kind == C.CU_MEMORYTYPE_ARRAY:
        return Array.of(field("Array")).place(*start, extent)
    require(kind in (C.CU_MEMORYTYPE_HOST, C.CU_MEMORYTYPE_DEVICE, C.CU_MEMORYTYPE_UNIFIED))
    address = field("Host") if kind == C.CU_MEMORYTYPE_HOST else field("Device")
    return Place(address, field("Pitch") or extent.width, field("Height") or extent.height).moved(*start)


def _runtime_side(record: Any, side: str, extent: Extent, unit: int) -> Place:
    """If either side is an array, a GPU counts `x` in its texels on both."""
    start = getattr(record, side + "Pos")
    pointer = getattr(record, side + "Ptr")
    handle = getattr(record, side + "Array")
    require(bool(handle) != bool(pointer.ptr))
    if handle:
        return Array.of(handle).place(start.x * unit, start.y, start.z, extent)
    require(pointer.pitch >= extent.width or extent.height == extent.depth == 1, Status.INVALID_PITCH)
    return Place(pointer.ptr, pointer.pitch, pointer.ysize).moved(start.x * unit, start.y, start.z)


def described(memory: Memory, record: Any) -> Copy:
    """From any of the structures for copies in two and three dimensions."""
    if hasattr(record, "WidthInBytes"):
        extent = Extent(record.WidthInBytes, record.Height, getattr(record, "Depth", 1))
        return Copy(memory, _driver_side(record, "dst", extent), _driver_side(record, "src", extent), extent)
    require_direction(getattr(record, "kind", _ANY))
    array = record.srcArray or record.dstArray
    unit = Array.of(array).shape.format.texel_bytes if array else 1
    extent = Extent(record.extent.width * unit, record.extent.height, record.extent.depth)
    return Copy(memory, _runtime_side(record, "dst", extent, unit), _runtime_side(record, "src", extent, unit), extent)


@api("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DPeer cuMemcpy3DPeerAsync")
@api("cudaMemcpy3D cudaMemcpy3DAsync cudaMemcpy3DPeer cudaMemcpy3DPeerAsync")
def copy_described(record: Record, stream: Stream, *, system: System, call: Call) -> None:
    submit(stream, call, described(system.memory, record))


@api("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_rows_to_array(
    array: Array,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    require(width <= pitch, Status.INVALID_PITCH)
    extent = Extent(width, height)
    _copy(stream, call, array.place(x, y, 0, extent), Place(source, pitch), extent)


@api("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_rows_from_array(
    target: int,
    pitch: int,
    array: Array,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    require(width <= pitch, Status.INVALID_PITCH)
    extent = Extent(width, height)
    _copy(stream, call, Place(target, pitch), array.place(x, y, 0, extent), extent)


@api("cudaMemcpy2DArrayToArray")
def copy_rows_between_arrays(
    target: Array,
    target_x: int,
    target_y: int,
    source: Array,
    source_x: int,
    source_y: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    extent = Extent(width, height)
    _copy(
        stream, call, target.place(target_x, target_y, 0, extent), source.place(source_x, source_y, 0, extent), extent
    )


def _run_in(array: Array, x: int, y: int, size: int) -> Place:
    """Bytes that go on from row to row."""
    offset = y * array.shape.extent.width + x
    require(offset + size <= array.shape.bytes)
    return Place(array.address + offset)


@api("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_to_array(
    array: Array, x: int, y: int, source: int, size: int, kind: int, stream: Stream, *, call: Call
) -> None:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    _copy(stream, call, _run_in(array, x, y, size), Place(source), Extent(size))


@api("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_from_array(
    target: int, array: Array, x: int, y: int, size: int, kind: int, stream: Stream, *, call: Call
) -> None:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    _copy(stream, call, Place(target), _run_in(array, x, y, size), Extent(size))


@api("cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyDtoA")
def copy_to_row(array: Array, offset: int, source: int, size: int, stream: Stream, *, call: Call) -> None:
    copy_to_array(array, offset, 0, source, size, _ANY, stream, call=call)


@api("cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyAtoD")
def copy_from_row(target: int, array: Array, offset: int, size: int, stream: Stream, *, call: Call) -> None:
    copy_from_array(target, array, offset, 0, size, _ANY, stream, call=call)


@api("cuMemcpyAtoA")
def copy_between_rows(
    target: Array, target_x: int, source: Array, source_x: int, size: int, stream: Stream, *, call: Call
) -> None:
    _copy(stream, call, _run_in(target, target_x, 0, size), _run_in(source, source_x, 0, size), Extent(size))
