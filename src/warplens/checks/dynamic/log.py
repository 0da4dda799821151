"""The log of a window's deferred accesses, which are not in its cells yet.

`shared_log` and `global_log` decide what goes there.

An entry has an access record, and then a base and the handle of an interned pattern. For an access that has no such
pattern, it has the size and the lanes, followed by each active lane's offset.
"""

from warplens.checks.dynamic import bitmaps, patterns
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import IS_WRITE, Cells, CheckerState, Plane
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, bits, peek, peek_row, poke, poke_row, popcount
from warplens.native.records import Record, Words, size_of
from warplens.program.arch import ALL_LANES, WARP_SIZE

_SIZE_BITS = 31  # A base is a multiple of 64, so these bits are not zero only in an entry that has offsets.


class LogEntry(Record):
    """`place` has the base and the handle, or the size and the lanes, as its low and its high word."""

    record: int
    place: int


ENTRY_BYTES = size_of(LogEntry)
LONGEST_ENTRY = ENTRY_BYTES + 4 * WARP_SIZE


@native
@inline
def append(checker: CheckerState, cells: Cells, record: int, pattern: AccessPattern, offsets: Words) -> None:
    """Add an access to a log that has room for it."""
    if pattern.is_interned:
        entry = LogEntry.at(cells.log_end)
        entry.record = record
        entry.place = pattern.address - checker.patterns << WARP_SIZE | pattern.base
        cells.log_end = entry.address + ENTRY_BYTES
    else:
        append_offsets(cells, record, offsets, pattern.lanes, pattern.size)


@native
@noinline
def append_offsets(cells: Cells, record: int, offsets: Words, lanes: int, size: int) -> None:
    """Add an access that has no interned pattern to a log that has room for it."""
    entry = LogEntry.at(cells.log_end)
    entry.record = record
    entry.place = lanes << WARP_SIZE | size
    place = entry.address + ENTRY_BYTES
    if lanes == ALL_LANES:
        for half in range(2):
            poke_row(place + 8 * ROW * half, 8, peek_row(offsets.address + 8 * ROW * half, 8))
    else:
        for lane in bits(lanes):
            poke(place, 4, offsets[lane])
            place += 4
    cells.log_end = following(entry).address


@native
@inline
def following(entry: LogEntry) -> LogEntry:
    offsets = popcount(entry.place >> WARP_SIZE & ALL_LANES) if entry.place & _SIZE_BITS else 0
    return LogEntry.at(entry.address + ENTRY_BYTES + 4 * offsets)


@native
def move(entry: LogEntry, address: int) -> int:
    """Copy an entry to a lower address, and return the end of the copy."""
    size = following(entry).address - entry.address
    for word in range(size // 4):
        poke(address + 4 * word, 4, peek(entry.address + 4 * word, 4))
    return address + size


@native
def unpack(checker: CheckerState, entry: LogEntry, offsets: Words) -> int:
    """Fill in the offsets of an entry's lanes. Return its group, its size and its lanes, as an `AccessPattern.key`."""
    if not entry.place & _SIZE_BITS:
        pattern = patterns.interned_at(checker, entry.place >> WARP_SIZE)
        patterns.restore_offsets(pattern, entry.place & ALL_LANES, offsets)
        return pattern.key
    lanes = entry.place >> WARP_SIZE & ALL_LANES
    place = entry.address + ENTRY_BYTES
    for lane in bits(lanes):
        offsets[lane] = peek(place, 4)
        place += 4
    return (entry.place & _SIZE_BITS) << WARP_SIZE | lanes


@native
@noinline
def mark(checker: CheckerState, cells: Cells, start: int) -> None:
    """Set the bits of the entries from the address `start` on, in the bitmap of reads or in that of writes."""
    entry = LogEntry.at(start)
    while entry.address < cells.log_end:
        bitmap = cells.bitmaps[Plane.WRITTEN if entry.record & IS_WRITE else Plane.READ]
        size = entry.place & _SIZE_BITS
        if size:
            for position in range(popcount(entry.place >> WARP_SIZE & ALL_LANES)):
                offset = peek(entry.address + ENTRY_BYTES + 4 * position, 4) & -size
                if offset + size <= cells.size:
                    bitmaps.add_bytes(bitmap, offset, size)
        else:
            bitmaps.add(bitmap, patterns.interned_at(checker, entry.place >> WARP_SIZE), entry.place & ALL_LANES)
        entry = following(entry)
