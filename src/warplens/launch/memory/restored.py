"""Restore the memory of a saved launch at the device addresses that it had."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warplens.launch.memory.address_space import Buffer, Bytes, MappedPart, ResidentArguments, reserved
from warplens.program.addresses import WINDOW_BITS


class SavedBuffer(NamedTuple):
    name: str
    address: int
    size: int
    is_read_only: bool = False
    slack: int = 0


class ParameterView(NamedTuple):
    """The array that a parameter points to: a range of bytes in the buffer with some number, and its element type."""

    buffer: int
    start: int
    end: int
    dtype: np.dtype[Any]


def read_only(buffer: Buffer) -> Buffer:
    """Return the same buffer, with a store to it being a fault."""
    return buffer._replace(parts=(MappedPart(0, buffer.bytes.size, is_writable=False),))


def buffers_at(places: Sequence[SavedBuffer]) -> list[Buffer]:
    """Make zeroed buffers at the given addresses.

    A GPU puts many allocations in one window. Those share one mapping on the host, in which they lie as they did on the
    GPU. The system backs only the pages that are used.
    """
    mappings: list[list[int]] = []
    mapping_of = {}
    for place in sorted(places, key=lambda place: place.address):
        start = place.address >> WINDOW_BITS << WINDOW_BITS
        if not mappings or start > mappings[-1][1]:
            mappings.append([start, start])
        mappings[-1][1] = max(mappings[-1][1], place.address + place.size)
        mapping_of[place] = len(mappings) - 1
    regions = ((start, reserved(end - start + 1, "for this launch's addresses")) for start, end in mappings)
    memories = [(start, np.frombuffer(region, np.uint8)) for start, region in regions]
    buffers = []
    for place in places:
        start, memory = memories[mapping_of[place]]
        buffer = Buffer(place.name, place.address, memory[place.address - start :][: place.size], slack=place.slack)
        buffers.append(read_only(buffer) if place.is_read_only else buffer)
    return buffers


class RestoredArguments(ResidentArguments):
    """The arguments of a saved launch. A copy of them gets memory of its own, laid out in the same way."""

    def __init__(
        self,
        parameters: bytes,
        buffers: Sequence[Buffer],
        views: Sequence[ParameterView | None],
        is_followed: bool = False,
    ) -> None:
        super().__init__(parameters, buffers)
        self.views = views
        self.is_followed = is_followed
        # Unless it follows every access, the checker looks for one in a buffer's slack only where there are gaps.
        self.has_gaps = any(each.address % (1 << WINDOW_BITS) or each.slack and not is_followed for each in buffers)
        self.pointed_to = [view and _viewed(buffers[view.buffer], view) for view in views]
        """The bytes that each parameter points to, with their address."""
        self.arrays = [
            view and part and part.bytes.view(view.dtype) for view, part in zip(views, self.pointed_to, strict=True)
        ]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        saved = [
            (SavedBuffer(each.name, each.address, each.bytes.size, each.is_read_only, each.slack), each.bytes)
            for each in self.buffers
        ]
        return _copied, (self.parameters, saved, self.views), {"textures": self.textures}


def _viewed(buffer: Buffer, view: ParameterView) -> Buffer:
    return Buffer(buffer.name, buffer.address + view.start, buffer.bytes[view.start : view.end])


def _copied(
    parameters: bytes, given: list[tuple[SavedBuffer, Bytes]], views: list[ParameterView | None]
) -> RestoredArguments:
    buffers = buffers_at([place for place, _ in given])
    for buffer, (_, data) in zip(buffers, given, strict=True):
        buffer.bytes[:] = data
    return RestoredArguments(parameters, buffers, views)
