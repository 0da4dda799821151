"""Build the table of segments that `runtime.units.segments` searches."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from warplens.native.records import array_at


class SegmentRow(NamedTuple):
    """The fields of a `runtime.state.MappedSegment`, in its order."""

    start: int
    end: int
    host: int
    canonical: int
    is_writable: bool


_HEADER_WORDS = 2
_NO_SEGMENTS = np.zeros(_HEADER_WORDS, np.int64)


class Segments:
    """Owns a word that points to the current `SegmentTable`, so that the table can change while a launch runs."""

    def __init__(self) -> None:
        self.count = 0
        self._table = _NO_SEGMENTS
        self._pointer = np.array([array_at(self._table)], np.int64)
        self.address = array_at(self._pointer)

    def replace(self, rows: Iterable[SegmentRow]) -> object:
        """Publish a new table. Return the old one, which must be kept for as long as a launch may be reading it."""
        ordered = sorted(rows)
        old = self._table
        if ordered or self.count:
            self.count = len(ordered)
            self._table = np.array([self.count, 0, *(field for row in ordered for field in row)], np.int64)
            self._table[1] = array_at(self._table[_HEADER_WORDS:])
            self._pointer[0] = array_at(self._table)
        return old
