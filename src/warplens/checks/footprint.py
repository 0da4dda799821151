"""Footprints, which record the bytes of one buffer that a launch, a copy or a library call has used, and how."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Marks = NDArray[np.uint16]


class Mark(IntEnum):
    """The 16 bits that record how a word was used.

    `READ`, `WRITTEN` and `CHANGED` are multiplied by a 4-bit mask of the word's bytes. A store of the value that was
    already there is `WRITTEN` but not `CHANGED`. The strong marks, for atomic or volatile accesses, cover the whole
    word.
    """

    READ = 1
    WRITTEN = 1 << 4
    CHANGED = 1 << 8
    STRONG_READ = 1 << 12
    STRONG_WRITE = 1 << 13


WRITES = Mark.WRITTEN | Mark.CHANGED


class Footprint(NamedTuple):
    """The `Mark`s of consecutive words of a buffer, starting at word number `first`."""

    first: int
    marks: Marks

    @staticmethod
    def of_words(first: int, marks: Marks) -> "Footprint":
        """Make a footprint from a copy of some marks. If they are all equal, the copy stores just one."""
        is_even = marks.min() == marks.max()
        return Footprint(first, np.broadcast_to(marks[:1].copy(), marks.shape) if is_even else marks.copy())

    @staticmethod
    def of_all(size: int, how: int) -> "Footprint":
        """Make a footprint that marks every byte of a buffer of `size` bytes with `how`."""
        return Footprint(0, np.broadcast_to(np.uint16(15 * how), (size + 3) // 4))

    @staticmethod
    def of_view(view: NDArray[Any], memory: NDArray[np.uint8], how: int) -> "Footprint":
        """Make the footprint of the elements of a view into `memory`.

        `how` combines `READ`, `WRITTEN` and `CHANGED`.
        """
        start, end = (bound - memory.ctypes.data for bound in np.lib.array_utils.byte_bounds(view))
        first = start // 4
        count = (end + 3) // 4 - first
        if (view.flags.c_contiguous or view.flags.f_contiguous) and not (start | end) % 4:
            return Footprint(first, np.broadcast_to(np.uint16(15 * how), count))
        used = np.zeros((count, 4), np.uint8)
        laid_like(view, memory[4 * first :], used)[...] = 1
        return Footprint(first, np.packbits(used, 1, bitorder="little")[:, 0] * np.uint16(how))

    @property
    def end(self) -> int:
        return self.first + len(self.marks)

    @property
    def is_even(self) -> bool:
        """Whether one stored mark stands for all the words."""
        return self.marks.strides == (0,) and self.marks.size > 0

    def covers(self, other: "Footprint") -> bool:
        """Whether this footprint has every mark that the other has."""
        if self.first > other.first or self.end < other.end:
            return False
        if self.is_even and other.is_even:
            return not other.marks.item(0) & ~self.marks.item(0)
        ours, theirs = self.common(other)
        return not (theirs & ~ours).any()

    def has(self, marks: int) -> bool:
        """Whether any word has any of these marks."""
        return bool(self.marks.item(0) & marks if self.is_even else (self.marks & np.uint16(marks)).any())

    def conflict_with(self, earlier: "Footprint") -> "Conflict | None":
        """Return a byte on which this footprint conflicts with an earlier one, or None.

        Two accesses that are both atomic or volatile do not conflict, and neither does a store of the value already
        there.
        """
        ours, theirs = self.common(earlier)
        changed = _bytes(ours, Mark.CHANGED)
        read = _bytes(ours, Mark.READ)
        written = _bytes(theirs, Mark.WRITTEN)
        candidates = (
            (read & (written | _whole(theirs, Mark.STRONG_WRITE)) | _whole(ours, Mark.STRONG_READ) & written, 0, 1),
            (changed & (written | _whole(theirs, Mark.STRONG_WRITE)) | _whole(ours, Mark.STRONG_WRITE) & written, 1, 1),
            (changed & _whole(theirs, Mark.STRONG_READ), 1, 0),
            ((changed | _whole(ours, Mark.STRONG_WRITE)) & _bytes(theirs, Mark.READ), 1, 0),
        )
        for shared, writes, they_write in candidates:
            if shared.any():
                word = int(np.argmax(shared != 0))
                byte = (int(shared[word]) & -int(shared[word])).bit_length() - 1
                return Conflict(4 * (max(self.first, earlier.first) + word) + byte, bool(writes), bool(they_write))
        return None

    def signals(self, other: "Footprint") -> bool:
        """Whether the two could synchronize: both access some word atomically, and at least one of them writes it."""
        ours, theirs = self.common(other)
        strong = Mark.STRONG_READ | Mark.STRONG_WRITE
        return bool(((ours & strong != 0) & (theirs & strong != 0) & ((ours | theirs) & Mark.STRONG_WRITE != 0)).any())

    def writes_all(self, start: int, end: int) -> bool:
        """Whether all the bytes from `start` to `end` are written, ignoring a partial word at the end."""
        words = self.marks[start // 4 - self.first : end // 4 - self.first]
        is_inside = self.first <= start // 4 < end // 4 <= self.end
        return is_inside and bool((_bytes(_distinct(words), Mark.WRITTEN) == 15).all())

    def common(self, other: "Footprint") -> tuple[Marks, Marks]:
        """Return both footprints' marks for the words that they share. If neither varies, one word stands for all."""
        first = max(self.first, other.first)
        count = max(min(self.end, other.end) - first, 0)
        if self.marks.strides == other.marks.strides == (0,):
            count = min(count, 1)
        return self.marks[first - self.first :][:count], other.marks[first - other.first :][:count]


def laid_like(view: NDArray[Any], memory: NDArray[np.uint8], twin: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a view of `twin` with the offset and strides of `view` in `memory`, and a last axis of bytes."""
    offset = view.ctypes.data - memory.ctypes.data
    return np.ndarray((*view.shape, view.itemsize), np.uint8, twin.data, offset, (*view.strides, 1))


class Conflict(NamedTuple):
    """The offset of a byte that two footprints conflict on, and which of the two write it."""

    offset: int
    writes: bool
    earlier_writes: bool


def _distinct(marks: Marks) -> Marks:
    """Return just one mark if the array is a broadcast of one value, and otherwise all of them."""
    return marks[:1] if marks.strides == (0,) else marks


def _bytes(marks: Marks, mark: Mark) -> Marks:
    """Return, for each word, the mask of the bytes that have a per-byte mark."""
    return marks // np.uint16(mark) & np.uint16(15)


def _whole(marks: Marks, mark: Mark) -> Marks:
    """Return, for each word, a mask of all four bytes if it has a strong mark."""
    return np.where(marks & np.uint16(mark), np.uint16(15), np.uint16(0))
