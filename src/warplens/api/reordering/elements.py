"""A table of the elements whose values differ between runs: what each run left there, and which thread wrote it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from warplens.api.reordering.memory import Addresses, Bits, Flags, MemoryImage, aligned, positions_in
from warplens.api.reordering.orders import OrderedRun, split

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mixed(*columns: NDArray[np.generic]) -> Bits:
    """Hash each row of some columns of integers."""
    state = np.ones(np.shape(columns[0]), np.uint64)
    for column in columns:
        state = (state ^ state >> np.uint64(29)) * _MULTIPLIER + column.astype(np.uint64)
        state = (state ^ state >> np.uint64(32)) * _MULTIPLIER
    return state ^ state >> np.uint64(31)


def numbered(*columns: NDArray[np.generic]) -> Addresses:
    """Number the distinct rows of some columns from 0, and return each row's number."""
    return np.unique(mixed(*columns), return_inverse=True)[1]


def checksums(groups: Addresses, hashes: Bits, count: int) -> Bits:
    """Add up the hashes of each group. Two groups with the same members, in any order, have the same checksum."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, groups, hashes)
    return sums


def _width(differing: Addresses, runs: Sequence[OrderedRun]) -> int:
    """The size of the smallest write to any differing byte, or 1 if no run writes one."""
    for width in (1, 2, 4, 8):
        elements = aligned(differing, width)
        if any(positions_in(elements, run.writes["address"][run.writes["size"] == width])[1].any() for run in runs):
            return width
    return 1


class ElementTable:
    """The elements that any run, or the GPU, leaves otherwise than the first run. Arrays have a column for each.

    `values` has a row for each run. So have the arrays that describe each element's last write, which are 0 where a
    run made none: `threads` and `pcs`, both counted from 1, and `tickets` and `counters`, as in `OrderedRun`.
    """

    def __init__(self, differing: Addresses, gpu: MemoryImage, runs: Sequence[OrderedRun]) -> None:
        self.width = _width(differing, runs)
        self.addresses = aligned(np.concatenate([gpu.changed, *(run.memory.changed for run in runs)]), self.width)
        self.gpu = gpu.read(self.addresses, self.width)
        self.values = np.array([run.memory.read(self.addresses, self.width) for run in runs])
        self.writes = [split(run.writes, self.width, self.addresses) for run in runs]
        self.threads, self.pcs, self.tickets, self.counters = np.zeros((4, *self.values.shape), np.int64)
        for row, (run, (owners, origins, pieces)) in enumerate(zip(runs, self.writes, strict=True)):
            last = np.flatnonzero(np.diff(owners, append=-1))
            self.threads[row, owners[last]] = pieces["thread"][last] + 1
            self.pcs[row, owners[last]] = pieces["pc"][last] + 1
            self.tickets[row, owners[last]] = run.tickets[origins[last]]
            self.counters[row, owners[last]] = run.counters[origins[last]]
        self.value_varies: Flags = (self.values != self.values[0]).any(axis=0)
        self.writer_varies: Flags = (self.threads != self.threads[0]).any(axis=0)

    def as_first_written(self, field: Addresses) -> Addresses:
        """Take each element's entry in a field from the first run that wrote the element."""
        return np.take_along_axis(field, (self.threads != 0).argmax(axis=0)[None], axis=0).ravel()
