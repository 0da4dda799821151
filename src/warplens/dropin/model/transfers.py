"""Commands that copy and fill memory."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.checks.footprint import WRITES, Footprint, Mark
from warplens.dropin.abi import C
from warplens.dropin.checking import special_floats, undefined
from warplens.dropin.checking.accesses import AllocationAccess
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.checking.stream_races import CheckContext
from warplens.dropin.model.memory import ON_HOST, Allocation, MemoryManager
from warplens.dropin.model.queues import Command
from warplens.dropin.status import Status, require

if TYPE_CHECKING:
    from warplens.dropin.clock.order import TimeCursor


class Extent(NamedTuple):
    """The size of a copy or a fill. The width is in bytes."""

    width: int
    height: int = 1
    depth: int = 1


class PitchedPointer(NamedTuple):
    """One side of a copy. `pitch` is the bytes from one row to the next, and `rows` is the rows in a slice."""

    address: int
    pitch: int = 0
    rows: int = 0
    on_device: bool = False

    def moved(self, x: int, y: int, z: int = 0) -> "PitchedPointer":
        return self._replace(address=self.address + x + self.pitch * (y + self.rows * z))


class MemoryRegion:
    """The bytes that one side of a copy or a fill covers. They are found and checked when the command is made."""

    def __init__(self, memory: MemoryManager, place: PitchedPointer, extent: Extent, verb: str) -> None:
        self.place = place
        self.allocation: Allocation | None = None
        self.bytes: NDArray[Any] = np.zeros(0, np.uint8)
        self.span_bytes = 0
        """The distance from the region's first byte to just past its last."""
        if not all(extent):
            return
        width, height, depth = extent
        pitch = place.pitch or width
        slice_pitch = pitch * (place.rows or height)
        require(pitch >= width or height == depth == 1)
        require(slice_pitch >= pitch * height or depth == 1)
        size = self.span_bytes = (depth - 1) * slice_pitch + (height - 1) * pitch + width
        self.bytes, self.allocation = memory.resolve(place.address, size, verb, place.on_device)
        if height * depth > 1:
            self.bytes = np.ndarray((depth, height, width), np.uint8, self.bytes.data, strides=(slice_pitch, pitch, 1))

    @property
    def address(self) -> int:
        return self.place.address

    @property
    def is_pageable(self) -> bool:
        return self.allocation is None

    @property
    def is_on_host(self) -> bool:
        return self.allocation is None or self.allocation.is_for_host

    @property
    def is_host_memory(self) -> bool:
        """Whether the region is pageable or pinned. Unlike with `is_on_host`, managed memory does not count."""
        return self.allocation is None or self.allocation.kind in ON_HOST

    def accesses(self, how: int) -> list[AllocationAccess]:
        """Return the region as accesses with the marks `how`. Pageable memory is not tracked."""
        if not self.allocation:
            return []
        return [AllocationAccess(self.allocation, Footprint.of_view(self.bytes, self.allocation.backing, how))]

    def write_marks(self, view: NDArray[Any], new: Any) -> int:
        """Return the marks for writing `new` to `view`, the region's bytes.

        Storing what is there already is no change.
        """
        is_same = bool((view == new).all()) and undefined.undefined_bits(self.allocation, self.bytes) is None
        return Mark.WRITTEN if is_same else WRITES

    def live_bytes(self, verb: str, check_context: CheckContext | None) -> NDArray[Any]:
        """Return the region's bytes, or fault if they have been freed, which a graph's node can outlive."""
        if self.allocation and not self.allocation.is_live:
            cause = f"it {verb} {self.allocation.name}, now freed"
            raise invalid_access(
                "a stream's copy",
                cause,
                Status.ILLEGAL_ADDRESS,
                check_context.timestamp.stack if check_context else None,
            )
        return self.bytes


class Copy(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_MEMCPY
    remedy = ""
    """The advice for a race with this copy, if its call seems to wait for it and does not."""

    @property
    def name(self) -> str:
        return "a copy"

    def __init__(self, memory: MemoryManager, target: PitchedPointer, source: PitchedPointer, extent: Extent) -> None:
        self.target = MemoryRegion(memory, target, extent, "writes")
        self.source = MemoryRegion(memory, source, extent, "reads")
        self.extent = extent

    def stage(self) -> None:
        """Read the source now, so that the program may overwrite it as soon as its call returns."""
        self.source.bytes = self.source.bytes.copy()
        self.source.allocation = None

    def timed(self, cursor: "TimeCursor") -> Command:
        from warplens.dropin.clock import transfers

        transfers.add_copy(cursor, self.target, self.source, math.prod(self.extent))
        return self

    def watch_host(self) -> None:
        assert self.check_context
        if self.target.allocation:
            self.check_context.watch_target(self.target.allocation)
        if self.source.allocation and self.source.is_on_host:
            host_races = self.check_context.detector.host_races
            host_races.watch_source(self.check_context.timestamp, self.source.allocation, self.source.bytes)

    def start(self) -> None:
        target = self.target.live_bytes("writes", self.check_context)
        source = self.source.live_bytes("reads", self.check_context)
        accesses = self._check(self.check_context) if self.check_context and target.size else []
        target[...] = source
        if self.check_context:
            special_floats.note_transfer(accesses, self.check_context.timestamp.stack, self.target.is_on_host)

    def _check(self, check_context: CheckContext) -> list[AllocationAccess]:
        """Record the copy's accesses, and carry undefined bits to the target or report them if it is on the host."""
        target, source = self.target, self.source
        how = target.write_marks(target.bytes, source.bytes) if target.allocation else WRITES
        accesses = [*source.accesses(Mark.READ), *target.accesses(how)]
        check_context.record(self.name, accesses, remedy=self.remedy)
        mask = undefined.undefined_bits(source.allocation, source.bytes)
        undefined.define(target.allocation, target.bytes, undefined_mask=mask)
        if mask is not None and source.allocation and target.is_on_host:
            undefined.report_on_host(source.allocation, source.bytes, mask, check_context.timestamp.stack)
        elif mask is not None:
            undefined.inherit_provenance(source.allocation, target.allocation)
        return accesses


class MisplacedFill(Command):
    """A captured fill that misses its allocation. A GPU refuses it only when the graph is instantiated."""

    node_type = C.CU_GRAPH_NODE_TYPE_MEMSET

    def __init__(self, cause: str) -> None:
        self.cause = cause


class Fill(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_MEMSET

    @property
    def name(self) -> str:
        return "a fill"

    def __init__(
        self, memory: MemoryManager, target: PitchedPointer, extent: Extent, value: int, element_bytes: int = 1
    ) -> None:
        require(element_bytes in (1, 2, 4) and not target.address % element_bytes)
        require(extent.height <= 1 or not target.pitch % element_bytes)
        self.target = MemoryRegion(memory, target._replace(on_device=True), extent, "fills")
        self.extent = extent
        self.value = value % (1 << 8 * element_bytes)
        self.element_bytes = element_bytes

    def timed(self, cursor: "TimeCursor") -> Command:
        from warplens.dropin.clock import transfers

        transfers.add_fill(cursor, self.target, math.prod(self.extent), self.value)
        return self

    def watch_host(self) -> None:
        if self.check_context and self.target.allocation:
            self.check_context.watch_target(self.target.allocation)

    def start(self) -> None:
        target = self.target
        elements = target.live_bytes("fills", self.check_context).view(f"u{self.element_bytes}")
        if self.check_context and elements.size:
            accesses = target.accesses(target.write_marks(elements, self.value))
            self.check_context.record(self.name, accesses)
            special_floats.note_transfer(accesses, self.check_context.timestamp.stack)
            undefined.define(target.allocation, target.bytes)
        elements[...] = self.value
