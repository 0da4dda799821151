"""The memory that one device's kernels can reach, in the form that launches need."""

import numpy as np

from warplens.launch.memory.address_space import Buffer, PageTable, set_ranges, zeros
from warplens.launch.memory.segments import Segments
from warplens.program.addresses import WINDOW_BITS

WINDOWS = 0x40000
_NOTHING = zeros(0)


class Table:
    """One copy of a device's page table. A launch puts its own memory in the first windows, so it needs its own."""

    def __init__(self, segments: Segments) -> None:
        self.page_table = PageTable(np.zeros((WINDOWS, 2), np.int64), segments)
        self.in_use = False
        self.withdrawn: list[object] = []
        """Memory that was freed during a launch, kept alive until it ends: it may be in the middle of an access."""


class Reach:
    def __init__(self) -> None:
        self.buffers: dict[int, Buffer] = {}
        """The buffers, by their first windows. One that is out of reach stays, empty, so that a fault can name it."""
        self._with_segments: dict[int, Buffer] = {}
        self._segments = Segments()
        self._tables: list[Table] = []

    def new_table(self) -> Table:
        table = Table(self._segments)
        for buffer in self.buffers.values():
            set_ranges(table.page_table.ranges, buffer)
        self._tables.append(table)
        return table

    def show(self, buffer: Buffer) -> None:
        """Make a buffer accessible, in place of any other at its address."""
        first = buffer.address >> WINDOW_BITS
        old = self.buffers.get(first, buffer)
        self.buffers[first] = buffer
        old_segments = self._update_segments(first, buffer)
        for table in self._tables:
            set_ranges(table.page_table.ranges, buffer)
            table.page_table.ranges[_end_window(buffer) : _end_window(old), 1] = 0
            if table.in_use:
                table.withdrawn += [old.bytes, old_segments]

    def _update_segments(self, first: int, buffer: Buffer) -> object:
        """Return the memory of the table that has been replaced, if any has."""
        had_segments = self._with_segments.pop(first, None)
        if buffer.parts:
            self._with_segments[first] = buffer
        elif not had_segments:
            return None
        return self._segments.replace(row for each in self._with_segments.values() for row in each.segments())

    def hide(self, name: str, address: int) -> None:
        self.show(Buffer(name, address >> WINDOW_BITS << WINDOW_BITS, _NOTHING))


def _end_window(buffer: Buffer) -> int:
    return -(-(buffer.address + buffer.bytes.size) >> WINDOW_BITS)
