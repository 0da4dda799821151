"""Recognise updates in place, in which each thread overwrites bytes of global memory that it alone has read.

Such a write races with nothing, so it can be deferred too. A window starts to remember who made each first read of some
bytes when it has its first conflict, so that all other windows pay nothing for this.
"""

from typing import Annotated

from warplens.checks.dynamic import bitmaps
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    Bitmap,
    Cells,
    CheckerState,
    allocate,
)
from warplens.launch.memory.definedness import CHUNK_SHIFT, bitmap_bytes
from warplens.native.decorators import inline, native, noinline
from warplens.native.records import Array, Record, Words, size_of

_REMEMBERED = 1 << 14
"""How many of a window's latest first reads are remembered."""
_BUCKETS = 1 << 12


class FirstRead(Record):
    """The first read of some bytes: its interned pattern and its base, and the warp that made it."""

    pattern: int
    base: int
    warp: int
    earlier: int
    """The number of the previous read in the same bucket, or 0."""


class Updates(Record):
    """A hash table of a window's first reads, which are numbered from 1 to `count` and lie in a ring."""

    count: int
    conflicts: int
    """How many of the window's accesses have gone to its cells."""
    reread: Annotated[Array[Bitmap], 1]
    """The bytes that more than one thread may have read."""
    buckets: Annotated[Words, _BUCKETS]
    reads: Annotated[Array[FirstRead], _REMEMBERED]


_UPDATES_BYTES = size_of(Updates)


@native
@noinline
def start(checker: CheckerState, cells: Cells) -> Updates:
    """Begin to follow a window's first reads, unless that has begun. The result is null if there is no memory."""
    if not cells.updates:
        cells.updates = allocate(checker, _UPDATES_BYTES + bitmap_bytes(cells.size))
        if cells.updates:
            Updates.at(cells.updates).reread[0].start = cells.updates + _UPDATES_BYTES
    return Updates.at(cells.updates)


@native
@inline
def _warp_of(checker: CheckerState, record: int) -> int:
    """Return the bits of a record that identify its warp, or 0 if an asynchronous unit made the access."""
    is_by_threads = record >> OWNER_SHIFT & OWNER_MASK < checker.warps
    return record & (-1 << EPOCH_SHIFT + checker.clock_bits | OWNER_MASK << OWNER_SHIFT) if is_by_threads else 0


@native
@inline
def _bucket(pattern: AccessPattern) -> int:
    chunk = pattern.base >> CHUNK_SHIFT
    return (chunk + chunk // _BUCKETS) % _BUCKETS


@native
def _is_repeated(updates: Updates, pattern: AccessPattern, warp: int) -> int:
    """Whether a remembered first read was by the same threads as an access, each of the same bytes."""
    number = updates.buckets[_bucket(pattern)]
    while number > max(updates.count - _REMEMBERED, 0):
        read = updates.reads[number % _REMEMBERED]
        if read.pattern == pattern.address and read.base == pattern.base:
            return read.warp == warp
        number = read.earlier
    return False


@native
def note_read(checker: CheckerState, cells: Cells, pattern: AccessPattern, record: int, is_first: int) -> None:
    """Remember a read. It `is_first` if no other read, and no two of its own lanes, have had any of its bytes."""
    updates = Updates.at(cells.updates)
    warp = _warp_of(checker, record)
    if not is_first:
        if not _is_repeated(updates, pattern, warp):
            bitmaps.add(updates.reread[0], pattern, pattern.base)
    elif warp and pattern.is_interned:
        updates.count += 1
        read = updates.reads[updates.count % _REMEMBERED]
        read.pattern = pattern.address
        read.base = pattern.base
        read.warp = warp
        read.earlier = updates.buckets[_bucket(pattern)]
        updates.buckets[_bucket(pattern)] = updates.count


@native
def is_in_place(checker: CheckerState, cells: Cells, pattern: AccessPattern, record: int) -> int:
    """Whether each byte of a write has been read only by the thread that writes it."""
    updates = Updates.at(cells.updates)
    if not updates.address or bitmaps.meets(updates.reread[0], pattern):
        return False
    return _is_repeated(updates, pattern, _warp_of(checker, record))
