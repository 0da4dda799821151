"""The observer that notes which global memory a launch reads and writes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.clock.l2 import GRANULE_BITS
from warplens.dropin.clock.operations import Span
from warplens.ir.effects import Space
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.records import Array
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.events import Events
from warplens.runtime.state import Use, Warp

_READ, _WRITTEN = 1, 2
_MOST_SPANS = 32
"""The spans that are kept for one buffer. Beyond that, those with the shortest gaps between them are merged."""


@native
def mark_access(maps: Array[int], warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Mark the granules that some lanes access. `maps` has the number of windows, and then each window's map."""
    if space != Space.GLOBAL and space != Space.GENERIC:
        return
    worker = warp.worker
    for lane in bits(lanes):
        if worker.high[lane] < maps[0] and maps[1 + worker.high[lane]]:
            place = maps[1 + worker.high[lane]] + (worker.low[lane] >> GRANULE_BITS)
            poke(place, 1, peek(place, 1) | (_READ if use == Use.LOAD else _WRITTEN))


def _spans(address: int, marked: NDArray[np.bool_]) -> list[Span]:
    """Convert a buffer's marked granules to spans."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    if len(starts) > _MOST_SPANS:
        widest = np.sort(np.argsort(starts[1:] - ends[:-1])[1 - _MOST_SPANS :])
        starts, ends = starts[np.append(0, widest + 1)], ends[np.append(widest, -1)]
    return [
        Span(address + (start << GRANULE_BITS), end - start << GRANULE_BITS, float(marked[start:end].mean()))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    ]


class FootprintRecorder(Observer):
    """Keeps a map for each buffer, with a byte for each granule. An atomic counts as a write."""

    events = Events(on_access=mark_access, on_unit_access=mark_access)

    def __init__(self, launch: Launch) -> None:
        self.selection = Selection(launch)
        self._maps: dict[int, NDArray[Any]] = {}
        self._table = np.zeros(1 + len(launch.window_table), np.int64)
        self._table[0] = len(launch.window_table)
        for buffer in launch.space.buffers:
            first, offset = divmod(buffer.address, 1 << WINDOW_BITS)
            last = first + (offset + buffer.bytes.size >> WINDOW_BITS)
            if first >= Window.FIRST_BUFFER:
                # A map covers whole windows, because the units report an access before they check it.
                marks = zeros(last + 1 - first << WINDOW_BITS - GRANULE_BITS)
                self._maps[first << WINDOW_BITS] = marks[: (offset + buffer.bytes.size >> GRANULE_BITS) + 1]
                steps = np.arange(last + 1 - first) << WINDOW_BITS - GRANULE_BITS
                self._table[1 + first : 2 + last] = marks.ctypes.data + steps

    def attach(self, worker: int) -> int:
        return int(self._table.ctypes.data)

    def spans(self) -> tuple[list[Span], list[Span]]:
        """Return what the launch has read, and what it has written."""
        reads, writes = (
            [span for address, marks in self._maps.items() for span in _spans(address, marks & mark != 0)]
            for mark in (_READ, _WRITTEN)
        )
        return reads, writes
