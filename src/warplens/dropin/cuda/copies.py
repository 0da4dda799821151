"""Copying memory. As with unified addressing on a GPU, the pointers themselves say where the memory is."""

import itertools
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
from warplens.dropin.validation import check_structure

_ANY = C.cudaMemcpyDefault
_TO_DEVICE = (C.cudaMemcpyHostToDevice, C.cudaMemcpyDeviceToDevice)
_FROM_DEVICE = (C.cudaMemcpyDeviceToHost, C.cudaMemcpyDeviceToDevice)


def directed(memory: Memory, target: Place, source: Place, extent: Extent, kind: int) -> Copy:
    """Make a copy of the runtime. A side that its `kind` puts on the device can't be in pageable memory."""
    if kind in _TO_DEVICE:
        target = Place(target.address, target.pitch, target.rows, True)
    if kind in _FROM_DEVICE:
        source = Place(source.address, source.pitch, source.rows, True)
    return Copy(memory, target, source, extent)


def submit(stream: Stream, call: Call, command: Copy) -> None:
    """Return when CUDA's documentation says that the call does."""
    if not all(command.extent):
        return
    if not call.is_async:
        stream.refuse_if_captured()
    if command.source.is_pageable and call.is_async and not stream.capture and not stream.is_idle:
        command.stage()
    stream.submit(command)
    is_awaited = command.target.is_pageable if call.is_async else command.target.is_on_host or command.source.is_on_host
    if is_awaited and not stream.capture:
        stream.synchronize()


def _copy(stream: Stream, call: Call, target: Place, source: Place, extent: Extent, kind: int = _ANY) -> None:
    submit(stream, call, directed(stream.context.device.memory, target, source, extent, kind))


def require_direction(kind: int, *allowed: int) -> None:
    """For a copy with a symbol or an array on one side, which is always on the device."""
    require(kind in (*allowed, C.cudaMemcpyDeviceToDevice, _ANY), Status.INVALID_DIRECTION)


def _require_pitch(extent: Extent, *pitches: int) -> None:
    require(extent.height <= 1 or extent.width <= min(pitches), Status.INVALID_PITCH)


@api("cudaMemcpy cudaMemcpyAsync")
def copy(target: int, source: int, size: int, kind: int, stream: Stream, *, call: Call) -> None:
    _copy(stream, call, Place(target), Place(source), Extent(size), kind)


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
    attributes: Pointer,
    firsts: Pointer,
    attribute_count: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    """Each set of attributes applies to the copies from its index in `firsts` up to the next set's."""
    require(not stream.is_legacy and 0 < attribute_count <= count and firsts[0] == 0)
    require(not stream.capture, Status.CAPTURE_UNSUPPORTED)
    commands = []
    for number, (first, end) in enumerate(itertools.pairwise([*firsts[:attribute_count], count])):
        order = check_structure(attributes[number]).srcAccessOrder
        require(first < end <= count and order != C.CU_MEMCPY_SRC_ACCESS_ORDER_INVALID)
        for i in range(first, end):
            require(sizes[i])
            command = Copy(stream.context.device.memory, Place(targets[i]), Place(sources[i]), Extent(sizes[i]))
            if order == C.CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL and command.source.is_on_host:
                command.stage()
            commands.append(command)
    for command in commands:
        submit(stream, call, command)


def to_symbol(system: System, context: Context, symbol: int, source: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    target = part_of_symbol(system, context, symbol, offset, size)
    return directed(system.memory, Place(target), Place(source), Extent(size), kind)


def from_symbol(system: System, context: Context, target: int, symbol: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    source = part_of_symbol(system, context, symbol, offset, size)
    return directed(system.memory, Place(target), Place(source), Extent(size), kind)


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
    extent = Extent(width, height)
    _require_pitch(extent, target_pitch, source_pitch)
    _copy(stream, call, Place(target, target_pitch), Place(source, source_pitch), extent, kind)


def _within(place: Place, start: tuple[int, int, int], extent: Extent) -> Place:
    """Move to where a copy starts. It must stay within the pitch and the rows, where the program has given those."""
    require(not place.pitch or start[0] + extent.width <= place.pitch)
    require(not place.rows or start[1] + extent.height <= place.rows)
    return place._replace(pitch=place.pitch or extent.width, rows=place.rows or extent.height).moved(*start)


def _driver_side(record: Any, side: str, extent: Extent) -> Place:
    def field(name: str) -> int:
        return getattr(record, side + name, 0)  # A copy in two dimensions has no fields for the third.

    start = field("XInBytes"), field("Y"), field("Z")
    kind = field("MemoryType")
    if kind == C.CU_MEMORYTYPE_ARRAY:
        require(field("Array"))
        return Array.of(field("Array")).place(*start, extent)
    address = field("Host") if kind == C.CU_MEMORYTYPE_HOST else field("Device")
    return _within(Place(address, field("Pitch"), field("Height")), start, extent)


def _runtime_side(record: Any, side: str, extent: Extent, unit: int) -> Place:
    """If either side is an array, a GPU counts `x` in its texels on both."""
    start = getattr(record, side + "Pos")
    pointer = getattr(record, side + "Ptr")
    handle = getattr(record, side + "Array")
    require(bool(handle) != bool(pointer.ptr))
    if handle:
        return Array.of(handle).place(start.x * unit, start.y, start.z, extent)
    require(pointer.pitch >= extent.width or extent.height == extent.depth == 1, Status.INVALID_PITCH)
    require(pointer.ysize >= extent.height or extent.depth == 1, Status.INVALID_PITCH)
    rows = pointer.ysize if extent.depth > 1 or start.z else 0
    return _within(Place(pointer.ptr, pointer.pitch, rows), (start.x * unit, start.y, start.z), extent)


def described(memory: Memory, record: Any) -> Copy:
    """From any of the structures for copies in two and three dimensions."""
    if hasattr(record, "WidthInBytes"):
        extent = Extent(record.WidthInBytes, record.Height, getattr(record, "Depth", 1))
        return Copy(memory, _driver_side(record, "dst", extent), _driver_side(record, "src", extent), extent)
    units = {Array.of(array).shape.format.texel_bytes for array in (record.srcArray, record.dstArray) if array}
    require(len(units) <= 1)
    unit = max(units, default=1)
    extent = Extent(record.extent.width * unit, record.extent.height, record.extent.depth)
    if not all(extent):
        return Copy(memory, Place(0), Place(0), extent)
    target, source = (_runtime_side(record, side, extent, unit) for side in ("dst", "src"))
    return directed(memory, target, source, extent, getattr(record, "kind", _ANY))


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
    extent = Extent(width, height)
    _require_pitch(extent, pitch)
    _copy(stream, call, array.place(x, y, 0, extent), Place(source, pitch), extent, kind)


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
    extent = Extent(width, height)
    _require_pitch(extent, pitch)
    _copy(stream, call, Place(target, pitch), array.place(x, y, 0, extent), extent, kind)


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
    require_direction(kind)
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
    _copy(stream, call, _run_in(array, x, y, size), Place(source), Extent(size), kind)


@api("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_from_array(
    target: int, array: Array, x: int, y: int, size: int, kind: int, stream: Stream, *, call: Call
) -> None:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    _copy(stream, call, Place(target), _run_in(array, x, y, size), Extent(size), kind)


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
