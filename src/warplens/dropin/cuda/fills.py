"""Filling memory."""

import re

from warplens.dropin.calls import ApiCall, Record, api
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.transfers import Extent, Fill, MisplacedFill, PitchedPointer
from warplens.dropin.status import require


def _element_bytes(call: ApiCall) -> int:
    bits = None if call.is_runtime else re.search(r"D(8|16|32)", call.name)
    return int(bits[1]) // 8 if bits else 1


def _fill(stream: Stream, call: ApiCall, target: PitchedPointer, extent: Extent, value: int) -> None:
    """Submit a fill. Even without `Async`, the call waits for it only if the host can access the memory."""
    memory = stream.context.device.memory
    if stream.capture and call.is_async and all(extent) and not memory.within_allocation(target.address, extent.width):
        stream.submit(MisplacedFill(f"a node fills {extent.width:,} bytes at {memory.describe(target.address)}"))
        return
    command = Fill(memory, target, extent, value, _element_bytes(call))
    if not all(extent):
        return
    if not call.is_async:
        stream.refuse_if_captured()
    stream.submit(command)
    if command.target.is_on_host and not call.is_async:
        stream.synchronize()


@api("cudaMemset cudaMemsetAsync cuMemsetD8 cuMemsetD8Async cuMemsetD16 cuMemsetD16Async cuMemsetD32 cuMemsetD32Async")
def fill(address: int, value: int, count: int, stream: Stream, *, call: ApiCall) -> None:
    _fill(stream, call, PitchedPointer(address), Extent(count * _element_bytes(call)), value)


@api("cudaMemset2D cudaMemset2DAsync cuMemsetD2D8 cuMemsetD2D8Async cuMemsetD2D16 cuMemsetD2D16Async")
@api("cuMemsetD2D32 cuMemsetD2D32Async")
def fill_rows(address: int, pitch: int, value: int, count: int, height: int, stream: Stream, *, call: ApiCall) -> None:
    width = count * _element_bytes(call)
    require(width <= pitch or height <= 1)
    _fill(stream, call, PitchedPointer(address, pitch), Extent(width, height), value)


@api("cudaMemset3D cudaMemset3DAsync")
def fill_volume(target: Record, value: int, extent: Record, stream: Stream, *, call: ApiCall) -> None:
    place = PitchedPointer(target.ptr, target.pitch, target.ysize)
    _fill(stream, call, place, Extent(extent.width, extent.height, extent.depth), value)
