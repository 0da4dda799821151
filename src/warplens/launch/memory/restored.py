"""The memory of a saved launch, at the addresses that it had."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.launch.memory.address_space import Buffer, Bytes, ResidentArguments, reserved
from warplens.program.addresses import WINDOW_BITS


class Place(NamedTuple):
    name: str
    address: int
    size: int


class View(NamedTuple):
    """What a parameter points to: some bytes of a buffer, as a type."""

    buffer: int
    start: int
    end: int
    dtype: np.dtype[Any]


def buffers_at(places: Sequence[Place]) -> list[Buffer]:
    """A GPU puts many allocations in one window. Those get one stretch of the host's addresses, backed where used."""
    stretches: list[list[int]] = []
    stretch_of = {}
    for place in sorted(places, key=lambda place: place.address):
        start = place.address >> WINDOW_BITS << WINDOW_BITS
        if not stretches or start > stretches[-1][1]:
            stretches.append([start, start])
        stretches[-1][1] = max(stretches[-1][1], place.address + place.size)
        stretch_of[place] = len(stretches) - 1
    regions = ((start, reserved(end - start + 1, "for this launch's addresses")) for start, end in stretches)
    memories = [(start, np.frombuffer(region, np.uint8)) for start, region in regions]
    buffers = []
    for place in places:
        start, memory = memories[stretch_of[place]]
        buffers.append(Buffer(place.name, place.address, memory[place.address - start :][: place.size]))
    return buffers


class RestoredArguments(ResidentArguments):
    """As a list, it has each parameter's view, or None. A copy has memory of its own, laid out in the same way."""

    def __init__(self, parameters: bytes, buffers: Sequence[Buffer], views: Sequence[View | None]) -> None:
        super().__init__(parameters, buffers)
        self.views = views
        self.has_gaps = any(buffer.address % (1 << WINDOW_BITS) for buffer in buffers)
        self.extend(view and _viewed(buffers, view) for view in views)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _copied, (self.parameters, [tuple(buffer[:3]) for buffer in self.buffers], self.views)


def _viewed(buffers: Sequence[Buffer], view: View) -> NDArray[Any]:
    return buffers[view.buffer].bytes[view.start : view.end].view(view.dtype)


def _copied(parameters: bytes, given: list[tuple[str, int, Bytes]], views: list[View | None]) -> RestoredArguments:
    buffers = buffers_at([Place(name, address, data.size) for name, address, data in given])
    for buffer, (_, _, data) in zip(buffers, given, strict=True):
        buffer.bytes[:] = data
    return RestoredArguments(parameters, buffers, views)
