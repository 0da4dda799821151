"""Read a saved launch's memory by device address, as any one of several runs left it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.launch.memory.address_space import Buffer, Bytes

Addresses = NDArray[np.int64]
Bits = NDArray[np.uint64]
Flags = NDArray[np.bool_]


def aligned(addresses: Addresses, width: int) -> Addresses:
    """The sorted addresses of the elements of `width` bytes that hold some bytes."""
    return np.unique(addresses & -width)


def positions_in(table: Addresses, addresses: Addresses) -> tuple[Addresses, Flags]:
    """Look up addresses in a sorted table. Return their positions, and which of them were found."""
    if not table.size:
        return np.zeros_like(addresses), np.zeros(addresses.shape, bool)
    positions = np.searchsorted(table, addresses).clip(max=table.size - 1)
    return positions, table[positions] == addresses


class MemoryImage(NamedTuple):
    """The contents of `buffers`, except that the bytes at the sorted addresses `changed` have other `values`."""

    buffers: Sequence[Buffer]
    changed: Addresses = np.zeros(0, np.int64)
    values: Bytes = np.zeros(0, np.uint8)

    @staticmethod
    def of(buffers: Sequence[Buffer], pieces: Iterable[tuple[Buffer, int, Bytes]]) -> "MemoryImage":
        """Keep only the bytes in which some pieces differ from the buffers. Each piece has its buffer and offset."""
        empty = MemoryImage(buffers)
        addresses, values = [empty.changed], [empty.values]
        for buffer, start, piece in pieces:
            offsets = np.flatnonzero(buffer.bytes[start : start + piece.size] != piece)
            addresses.append(buffer.address + start + offsets)
            values.append(piece[offsets])
        changed, first = np.unique(np.concatenate(addresses), return_index=True)
        return MemoryImage(buffers, changed, np.concatenate(values)[first])

    def read(self, elements: Addresses, width: int) -> Bits:
        """The bits of elements of `width` bytes, at sorted addresses. Bytes outside the buffers read as zeros."""
        addresses = (elements[:, None] + np.arange(width)).ravel()
        data = np.zeros(addresses.size, np.uint8)
        for buffer in self.buffers:
            inside = slice(*np.searchsorted(addresses, [buffer.address, buffer.address + buffer.bytes.size]))
            data[inside] = buffer.bytes[addresses[inside] - buffer.address]
        positions, found = positions_in(self.changed, addresses)
        data[found] = self.values[positions[found]]
        return data.view(f"<u{width}").astype(np.uint64)
