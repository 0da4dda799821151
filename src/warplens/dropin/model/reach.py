"""The memory that one device's kernels can reach, in the form that launches need."""

import numpy as np

from warplens.launch.memory.address_space import Buffer, Bytes, set_ranges, zeros
from warplens.program.addresses import WINDOW_BITS

WINDOWS = 0x40000
_NOTHING = zeros(0)


class Table:
    """A `Range` for each window. A launch puts its own memory in the first, so no two launches use a table at once."""

    def __init__(self) -> None:
        self.ranges = np.zeros((WINDOWS, 2), np.int64)
        self.in_use = False
        self.withdrawn: list[Bytes] = []
        """What went while a launch ran. It is kept until the launch ends, which may be in the middle of an access."""


class Reach:
    def __init__(self) -> None:
        self.buffers: dict[int, Buffer] = {}
        """By first window. One that is out of reach stays, empty, so that a fault can name it."""
        self._tables: list[Table] = []

    def new_table(self) -> Table:
        table = Table()
        for buffer in self.buffers.values():
            set_ranges(table.ranges, buffer)
        self._tables.append(table)
        return table

    def show(self, buffer: Buffer) -> None:
        """It takes the place of any buffer at its address."""
        first = buffer.address >> WINDOW_BITS
        old = self.buffers[first].bytes if first in self.buffers else _NOTHING
        self.buffers[first] = buffer
        for table in self._tables:
            set_ranges(table.ranges, buffer)
            table.ranges[first + _windows(buffer.bytes) : first + _windows(old), 1] = 0
            if table.in_use and old.size:
                table.withdrawn.append(old)

    def hide(self, name: str, address: int) -> None:
        self.show(Buffer(name, address, _NOTHING))


def _windows(memory: Bytes) -> int:
    return -(-memory.size >> WINDOW_BITS)
