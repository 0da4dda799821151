"""Copying memory. As with unified addressing on a GPU, the pointers themselves say where the memory is."""

import itertools
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.cuda.registration import part_of_symbol
from warplens.dropin.marshalling import write_optional
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.memory import MemoryManager
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.model.textures import CudaArray
from warplens.dropin.model.transfers import Copy, Extent, PitchedPointer
from warplens.dropin.status import Status, require
from warplens.dropin.validation import check_structure

_STAGED_REMEDY = (
    "a copy from pageable memory may still be under way when its call returns: wait for its stream, or make the copy "
    "in the stream that uses the data"
)
_ANY = C.cudaMemcpyDefault
_TO_DEVICE = (C.cudaMemcpyHostToDevice, C.cudaMemcpyDeviceToDevice)
_FROM_DEVICE = (C.cudaMemcpyDeviceToHost, C.cudaMemcpyDeviceToDevice)


def with_direction(
    memory: MemoryManager, target: PitchedPointer, source: PitchedPointer, extent: Extent, kind: int
) -> Copy:
    """Make a copy with a `cudaMemcpyKind`. A side that the `kind` puts on the device can't be pageable memory."""
    if kind in _TO_DEVICE:
        target = PitchedPointer(target.address, target.pitch, target.rows, True)
    if kind in _FROM_DEVICE:
        source = PitchedPointer(source.address, source.pitch, source.rows, True)
    return Copy(memory, target, source, extent)


def submit(stream: Stream, call: ApiCall, command: Copy) -> None:
    """Submit a copy, and wait for it in the cases in which CUDA's documentation says that the call waits."""
    if not all(command.extent):
        return
    if not call.is_async:
        stream.refuse_if_captured()
    if command.source.is_pageable and call.is_async and not stream.capture and not stream.is_idle:
        command.stage()
    if stream.capture:
        stream.submit(command)
    elif _is_awaited(call, command):
        stream.submit(command)
        stream.synchronize()
    elif command.source.is_pageable and not call.is_async:
        # The call waits for the stream's earlier work, and returns once the source has been staged for the copy.
        earlier = stream.queue.clock, stream.queue.implied_clock()
        command.remedy = _STAGED_REMEDY
        stream.submit(command)
        stream.synchronize(learned=earlier)
    else:
        stream.submit(command)


def _is_awaited(call: ApiCall, command: Copy) -> bool:
    """Whether a copy is complete when its call returns."""
    source, target = command.source, command.target
    if call.is_async:
        return target.is_pageable or source.is_host_memory and target.is_host_memory
    return target.is_on_host or source.is_on_host and not source.is_pageable


def _copy(
    stream: Stream, call: ApiCall, target: PitchedPointer, source: PitchedPointer, extent: Extent, kind: int = _ANY
) -> None:
    submit(stream, call, with_direction(stream.context.device.memory, target, source, extent, kind))


def require_direction(kind: int, *allowed: int) -> None:
    """Check the direction of a copy that has a symbol or an array, which is on the device, on one side."""
    require(kind in (*allowed, C.cudaMemcpyDeviceToDevice, _ANY), Status.INVALID_DIRECTION)


def _require_pitch(extent: Extent, *pitches: int) -> None:
    require(extent.height <= 1 or extent.width <= min(pitches), Status.INVALID_PITCH)


@api("cudaMemcpy cudaMemcpyAsync")
def copy(target: int, source: int, size: int, kind: int, stream: Stream, *, call: ApiCall) -> None:
    _copy(stream, call, PitchedPointer(target), PitchedPointer(source), Extent(size), kind)


@api("cuMemcpy cuMemcpyAsync cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyHtoD cuMemcpyHtoDAsync")
@api("cuMemcpyDtoH cuMemcpyDtoHAsync")
def copy_as_named(target: int, source: int, size: int, stream: Stream, *, call: ApiCall) -> None:
    places = PitchedPointer(target, on_device="toD" in call.name), PitchedPointer(source, on_device="Dto" in call.name)
    _copy(stream, call, *places, Extent(size))


@api("cudaMemcpyPeer cudaMemcpyPeerAsync")
def copy_between_devices(
    target: int, target_device: Device, source: int, source_device: Device, size: int, stream: Stream, *, call: ApiCall
) -> None:
    """Copy between two devices.

    Without `Async`, the copy comes after all earlier work of both devices and of the current one, and before all their
    later work. On a GPU the host does not wait for any of that.
    """
    pointers = PitchedPointer(target, on_device=True), PitchedPointer(source, on_device=True)
    if call.is_async:
        _copy(stream, call, *pointers, Extent(size))
        return
    works = {context.work for context in (stream.context, target_device.primary, source_device.primary)}
    for work in works:
        work.wait(work.ends(), learned=())
        stream.context.work.order_after(work.clock)
    _copy(stream, call, *pointers, Extent(size))
    stream.synchronize(learned=())
    for work in works:
        work.order_after(stream.queue.clock)


@api("cuMemcpyPeer cuMemcpyPeerAsync")
def copy_between_contexts(
    target: int,
    target_context: Context,
    source: int,
    source_context: Context,
    size: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    copy_between_devices(target, target_context.device, source, source_context.device, size, stream, call=call)


@api("cuMemcpyBatchAsync_v1 cudaMemcpyBatchAsync@12")
def copy_batch_naming_failure(
    targets: Pointer,
    sources: Pointer,
    sizes: Pointer,
    count: int,
    attributes: Pointer,
    firsts: Pointer,
    attribute_count: int,
    failed: Pointer,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    """Each set of attributes applies to the copies from its index in `firsts` up to the next set's.

    `failed` gets the index of a copy that is invalid, or the largest number if the failure is not one copy's.
    """
    write_optional(failed, -1)
    require(not stream.is_legacy and 0 < attribute_count <= count and firsts[0] == 0)
    require(not stream.capture, Status.CAPTURE_UNSUPPORTED)
    commands = []
    for number, (first, end) in enumerate(itertools.pairwise([*firsts[:attribute_count], count])):
        order = check_structure(attributes[number]).srcAccessOrder
        require(first < end <= count and order != C.CU_MEMCPY_SRC_ACCESS_ORDER_INVALID)
        for i in range(first, end):
            write_optional(failed, i)
            require(sizes[i])
            command = Copy(
                stream.context.device.memory, PitchedPointer(targets[i]), PitchedPointer(sources[i]), Extent(sizes[i])
            )
            if order == C.CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL and command.source.is_on_host:
                command.stage()
            commands.append(command)
        write_optional(failed, -1)
    for command in commands:
        submit(stream, call, command)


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
    call: ApiCall,
) -> None:
    batch = targets, sources, sizes, count, attributes, firsts, attribute_count
    copy_batch_naming_failure(*batch, None, stream, call=call)


def to_symbol(system: System, context: Context, symbol: int, source: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    target = part_of_symbol(system, context, symbol, offset, size)
    return with_direction(system.memory, PitchedPointer(target), PitchedPointer(source), Extent(size), kind)


def from_symbol(system: System, context: Context, target: int, symbol: int, size: int, offset: int, kind: int) -> Copy:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    source = part_of_symbol(system, context, symbol, offset, size)
    return with_direction(system.memory, PitchedPointer(target), PitchedPointer(source), Extent(size), kind)


@api("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_symbol(
    target: int, source: int, size: int, offset: int, kind: int, stream: Stream, *, system: System, call: ApiCall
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
    call: ApiCall,
) -> None:
    extent = Extent(width, height)
    _require_pitch(extent, target_pitch, source_pitch)
    _copy(stream, call, PitchedPointer(target, target_pitch), PitchedPointer(source, source_pitch), extent, kind)


def _within(place: PitchedPointer, start: tuple[int, int, int], extent: Extent) -> PitchedPointer:
    """Return the pointer to a copy's start. The copy must stay within any pitch and rows that the program gave."""
    require(not place.pitch or start[0] + extent.width <= place.pitch)
    require(not place.rows or start[1] + extent.height <= place.rows)
    return place._replace(pitch=place.pitch or extent.width, rows=place.rows or extent.height).moved(*start)


def _driver_side(record: Any, side: str, extent: Extent) -> PitchedPointer:
    """Read the `src` or `dst` side of a copy from one of the driver's structures."""

    def field(name: str) -> int:
        return getattr(record, side + name, 0)  # A copy in two dimensions has no fields for the third.

    start = field("XInBytes"), field("Y"), field("Z")
    kind = field("MemoryType")
    if kind == C.CU_MEMORYTYPE_ARRAY:
        require(field("Array"))
        return CudaArray.of(field("Array")).place(*start, extent)
    address = field("Host") if kind == C.CU_MEMORYTYPE_HOST else field("Device")
    return _within(PitchedPointer(address, field("Pitch"), field("Height")), start, extent)


def _runtime_side(record: Any, side: str, extent: Extent, unit: int) -> PitchedPointer:
    """Read the `src` or `dst` side of a copy from one of the runtime's structures.

    If either side is an array, a GPU counts `x` in that array's texels, of `unit` bytes, on both sides.
    """
    start = getattr(record, side + "Pos")
    pointer = getattr(record, side + "Ptr")
    handle = getattr(record, side + "Array")
    require(bool(handle) != bool(pointer.ptr))
    if handle:
        return CudaArray.of(handle).place(start.x * unit, start.y, start.z, extent)
    require(pointer.pitch >= extent.width or extent.height == extent.depth == 1, Status.INVALID_PITCH)
    require(pointer.ysize >= extent.height or extent.depth == 1, Status.INVALID_PITCH)
    rows = pointer.ysize if extent.depth > 1 or start.z else 0
    return _within(PitchedPointer(pointer.ptr, pointer.pitch, rows), (start.x * unit, start.y, start.z), extent)


def from_struct(memory: MemoryManager, record: Any) -> Copy:
    """Make a copy from any of the structures that describe one in two or three dimensions."""
    if hasattr(record, "WidthInBytes"):
        extent = Extent(record.WidthInBytes, record.Height, getattr(record, "Depth", 1))
        return Copy(memory, _driver_side(record, "dst", extent), _driver_side(record, "src", extent), extent)
    units = {CudaArray.of(array).shape.format.texel_bytes for array in (record.srcArray, record.dstArray) if array}
    require(len(units) <= 1)
    unit = max(units, default=1)
    extent = Extent(record.extent.width * unit, record.extent.height, record.extent.depth)
    if not all(extent):
        return Copy(memory, PitchedPointer(0), PitchedPointer(0), extent)
    target, source = (_runtime_side(record, side, extent, unit) for side in ("dst", "src"))
    return with_direction(memory, target, source, extent, getattr(record, "kind", _ANY))


@api("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DPeer cuMemcpy3DPeerAsync")
@api("cudaMemcpy3D cudaMemcpy3DAsync cudaMemcpy3DPeer cudaMemcpy3DPeerAsync")
def copy_described(record: Record, stream: Stream, *, system: System, call: ApiCall) -> None:
    submit(stream, call, from_struct(system.memory, record))


@api("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_rows_to_array(
    array: CudaArray,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    extent = Extent(width, height)
    _require_pitch(extent, pitch)
    _copy(stream, call, array.place(x, y, 0, extent), PitchedPointer(source, pitch), extent, kind)


@api("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_rows_from_array(
    target: int,
    pitch: int,
    array: CudaArray,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    extent = Extent(width, height)
    _require_pitch(extent, pitch)
    _copy(stream, call, PitchedPointer(target, pitch), array.place(x, y, 0, extent), extent, kind)


@api("cudaMemcpy2DArrayToArray")
def copy_rows_between_arrays(
    target: CudaArray,
    target_x: int,
    target_y: int,
    source: CudaArray,
    source_x: int,
    source_y: int,
    width: int,
    height: int,
    kind: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    require_direction(kind)
    extent = Extent(width, height)
    _copy(
        stream, call, target.place(target_x, target_y, 0, extent), source.place(source_x, source_y, 0, extent), extent
    )


def _linear_range(array: CudaArray, x: int, y: int, size: int) -> PitchedPointer:
    """Return the pointer to `size` consecutive bytes of an array, which may continue across rows."""
    offset = y * array.shape.extent.width + x
    require(offset + size <= array.shape.bytes)
    return PitchedPointer(array.address + offset)


@api("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_to_array(
    array: CudaArray, x: int, y: int, source: int, size: int, kind: int, stream: Stream, *, call: ApiCall
) -> None:
    require_direction(kind, C.cudaMemcpyHostToDevice)
    _copy(stream, call, _linear_range(array, x, y, size), PitchedPointer(source), Extent(size), kind)


@api("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_from_array(
    target: int, array: CudaArray, x: int, y: int, size: int, kind: int, stream: Stream, *, call: ApiCall
) -> None:
    require_direction(kind, C.cudaMemcpyDeviceToHost)
    _copy(stream, call, PitchedPointer(target), _linear_range(array, x, y, size), Extent(size), kind)


@api("cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyDtoA")
def copy_to_row(array: CudaArray, offset: int, source: int, size: int, stream: Stream, *, call: ApiCall) -> None:
    copy_to_array(array, offset, 0, source, size, _ANY, stream, call=call)


@api("cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyAtoD")
def copy_from_row(target: int, array: CudaArray, offset: int, size: int, stream: Stream, *, call: ApiCall) -> None:
    copy_from_array(target, array, offset, 0, size, _ANY, stream, call=call)


@api("cuMemcpyAtoA")
def copy_between_rows(
    target: CudaArray, target_x: int, source: CudaArray, source_x: int, size: int, stream: Stream, *, call: ApiCall
) -> None:
    _copy(
        stream, call, _linear_range(target, target_x, 0, size), _linear_range(source, source_x, 0, size), Extent(size)
    )
