"""A device's page table, which says what memory its kernels can access."""

import contextlib
from collections.abc import Iterator

import numpy as np

from warplens.launch.memory.address_space import Buffer, PageTable, set_ranges, zeros
from warplens.launch.memory.late_buffers import LateBuffers
from warplens.launch.memory.segments import Segments
from warplens.program.addresses import WINDOW_BITS, WINDOW_COUNT

_NOTHING = zeros(0)


class PageTableCopy:
    """One copy of a device's page table. Each running launch needs its own, since it fills in the first windows."""

    def __init__(self, segments: Segments) -> None:
        self.page_table = PageTable(np.zeros((WINDOW_COUNT, 2), np.int64), segments)
        self.in_use = False
        self.kept_alive: list[object] = []
        """Buffers that were freed during a launch. They are kept until it ends, as it may be accessing them."""


class DevicePageTable:
    """The buffers that a device can access. Every change is also made in all copies of the table."""

    def __init__(self) -> None:
        self.buffers: dict[int, Buffer] = {}
        """The buffers by their first windows. An unmapped one stays, empty, so that a fault can name it."""
        self._with_segments: dict[int, Buffer] = {}
        self._segments = Segments()
        self._copies: list[PageTableCopy] = []
        self._followers: list[LateBuffers] = []

    @contextlib.contextmanager
    def late_buffers(self) -> Iterator[LateBuffers]:
        """Collect the buffers that are mapped from now on, for a launch that has a snapshot instead of a copy."""
        self._followers.append(follower := LateBuffers())
        try:
            yield follower
        finally:
            self._followers.remove(follower)

    def new_copy(self) -> PageTableCopy:
        table = PageTableCopy(self._segments)
        for buffer in self.buffers.values():
            set_ranges(table.page_table.ranges, buffer)
        self._copies.append(table)
        return table

    def map(self, buffer: Buffer) -> None:
        """Make a buffer accessible, in place of any other at its address."""
        first = buffer.address >> WINDOW_BITS
        old = self.buffers.get(first, buffer)
        self.buffers[first] = buffer
        old_segments = self._update_segments(first, buffer)
        for table in self._copies:
            set_ranges(table.page_table.ranges, buffer)
            table.page_table.ranges[_end_window(buffer) : _end_window(old), 1] = 0
            if table.in_use:
                table.kept_alive += [old.bytes, old_segments]
        for follower in list(self._followers) if buffer.size else ():
            follower.add(buffer)

    def _update_segments(self, first: int, buffer: Buffer) -> object:
        """Rebuild the table of segments if the buffer affects it, and return the old table's memory in that case."""
        had_segments = self._with_segments.pop(first, None)
        if buffer.parts:
            self._with_segments[first] = buffer
        elif not had_segments:
            return None
        return self._segments.replace(row for each in self._with_segments.values() for row in each.segments())

    def unmap(self, name: str, address: int) -> None:
        """Make the buffer at an address inaccessible. A fault there will call it `name`."""
        self.map(Buffer(name, address >> WINDOW_BITS << WINDOW_BITS, _NOTHING))


def _end_window(buffer: Buffer) -> int:
    return -(-(buffer.address + buffer.bytes.size) >> WINDOW_BITS)
