"""The grids that a grid's threads have launched. They run once it has ended."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

from warplens.launch.request import Dimensions
from warplens.program.module import KernelInfo
from warplens.runtime.state import Warp


class Origin(NamedTuple):
    """The address of a call that launched a kernel, and the thread that made it."""

    address: int
    block: Dimensions
    thread: Dimensions


class StreamPosition(NamedTuple):
    """A child grid's place among its siblings: it is number `index_in_stream` in a stream.

    Through events, it also `follows` a number of the grids of other streams.
    """

    stream: Hashable = None
    index_in_stream: int = 0
    follows: Mapping[Hashable, int] = MappingProxyType({})


TAIL = "tail"
"""The stream of the tail launches, which follow all their siblings."""


def are_ordered(earlier: tuple[StreamPosition, ...], later: tuple[StreamPosition, ...]) -> bool:
    """Whether one grid ends before another starts, or is its ancestor. Each is given by its ancestors' and own places.

    A grid has ended only when all its descendants have.
    """
    for ours, theirs in zip(earlier, later, strict=False):
        if ours[:2] != theirs[:2]:
            return theirs.stream in (TAIL, ours.stream) or theirs.follows.get(ours.stream, 0) > ours.index_in_stream
    return True


class ChildWatcher(Protocol):
    """Is notified of each launch that a grid's threads make."""

    def launched(self, warp: Warp, lane: int, position: StreamPosition) -> None: ...


class ChildGrid(NamedTuple):
    """A launch that a thread has made."""

    kernel: KernelInfo
    grid: Dimensions
    block: Dimensions
    shared_mem: int
    origin: Origin
    parameters: bytes = b""
    position: StreamPosition = StreamPosition()


@dataclass
class ChildGridQueue:
    """The state of the device runtime in one grid.

    `children` and `tail` are the ordinary launches and the tail launches. `prepared` has the grid of each parameter
    buffer, and `errors` the last error of each thread, by its block and thread indices. `streams` has the position
    of each stream's next grid, and `events` what each event follows.
    """

    children: list[ChildGrid] = field(default_factory=list)
    tail: list[ChildGrid] = field(default_factory=list)
    prepared: dict[int, ChildGrid] = field(default_factory=dict)
    errors: dict[tuple[Dimensions, Dimensions], int] = field(default_factory=dict)
    handles: "itertools.count[int]" = field(default_factory=lambda: itertools.count(0x100))
    streams: dict[Hashable, StreamPosition] = field(default_factory=dict)
    events: dict[int, Mapping[Hashable, int]] = field(default_factory=dict)

    def _next_in(self, stream: Hashable) -> StreamPosition:
        return self.streams.get(stream) or StreamPosition(stream)

    def take_position(self, stream: Hashable) -> StreamPosition:
        """Return the position of a grid that is launched into a stream."""
        position = self._next_in(stream)
        self.streams[stream] = position._replace(index_in_stream=position.index_in_stream + 1)
        return position

    def record_event(self, event: int, stream: Hashable) -> None:
        position = self._next_in(stream)
        self.events[event] = {**position.follows, stream: position.index_in_stream}

    def wait_for_event(self, stream: Hashable, event: int) -> None:
        position = self._next_in(stream)
        awaited = {key: max(count, position.follows.get(key, 0)) for key, count in self.events.get(event, {}).items()}
        self.streams[stream] = position._replace(follows={**position.follows, **awaited})
