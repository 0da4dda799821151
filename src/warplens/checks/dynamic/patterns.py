"""Access patterns: the bytes that a warp's access touches, as masks of 64-byte chunks that count from a base.

A kernel repeats a few patterns at many bases. So a pattern that comes a second time is *interned*, and an access then
takes one comparison to recognise, a few steps to apply to a bitmap, and two words to log.
"""

from typing import Annotated

from warplens.checks.dynamic.state import CheckerState
from warplens.launch.memory.definedness import CHUNK_BYTES, CHUNK_SHIFT
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke_row, popcount, positions
from warplens.native.records import Array, Record, Words, offset_of, size_of
from warplens.program.arch import ALL_LANES, WARP_SIZE

TABLE_BYTES = 1 << 20
"""The size of a launch's `PatternTable`, with the patterns that it has interned."""
_BUCKET_BITS = 9
_LONGEST_CHAIN = 4
_IN_BOTH_HALVES = 1 << 32 | 1
_HALF = 2 * WARP_SIZE  # The bytes of half a warp's offsets, which make one row of pairs.
_FAR = 1 << 62


class Chunk(Record):
    """The `mask` of the bytes that are used in one chunk, whose `number` counts from the base's."""

    number: int
    mask: int


class AccessPattern(Record):
    """The accesses to `size` bytes by some `lanes`, and with a `group`, those of all the loads that its site leads.

    They lie from `low` to `high`, which count from a base, and in `count` chunks.
    """

    offsets: Annotated[Words, WARP_SIZE]
    """The lanes' offsets less the base, subtracted in pairs. Inactive lanes have the first active lane's."""
    key: int
    base: int
    """The base of the access for which the pattern was last returned."""
    low: int
    high: int
    count: int
    next: int
    lanes: int
    size: int
    group: int
    is_interned: int
    chunks: Annotated[Array[Chunk], 0]


class PatternTable(Record):
    """A hash table of patterns. `seen` has, for each bucket, the hash of the last pattern that was not found there."""

    used: int
    filled: Annotated[Words, WARP_SIZE]
    buckets: Annotated[Words, 1 << _BUCKET_BITS]
    seen: Annotated[Words, 1 << _BUCKET_BITS]
    temporary: Annotated[Array[AccessPattern], 1]
    temporary_chunks: Annotated[Array[Chunk], WARP_SIZE]
    interned: Annotated[Words, 0]


_FIRST = offset_of(PatternTable, "interned")
_HEADER_BYTES = size_of(AccessPattern)
_CHUNK_RECORD_BYTES = size_of(Chunk)


@native
@inline
def interned_at(checker: CheckerState, handle: int) -> AccessPattern:
    """Return the pattern that lies `handle` bytes into the table."""
    return AccessPattern.at(checker.patterns + handle)


@native
@inline
def find(checker: CheckerState, offsets: Words, lanes: int, size: int, group: int) -> AccessPattern:
    """Return the interned pattern of an access, or null if it has none yet."""
    table = PatternTable.at(checker.patterns)
    source = offsets.address if lanes == ALL_LANES else _filled(table, offsets, lanes)
    base = peek(source + 4 * lowest(lanes), 4) & -CHUNK_BYTES
    bases = base * _IN_BOTH_HALVES
    key = group << 40 | size << WARP_SIZE | lanes
    code = (
        (peek(source, 8) - bases) * 0x1E3779B97F4A7C15
        + (peek(source + 72, 8) - bases) * 0x42B2AE3D27D4EB4F
        + (peek(source + 120, 8) - bases) * 0x165667B19E3779F9
        + key * 0x27D4EB2F165667C5
    )
    bucket = code >> 64 - _BUCKET_BITS & (1 << _BUCKET_BITS) - 1
    handle = table.buckets[bucket]
    chain = 0
    while handle:
        pattern = interned_at(checker, handle)
        first = peek_row(source, 8) - bases ^ peek_row(pattern.address, 8)
        second = peek_row(source + _HALF, 8) - bases ^ peek_row(pattern.address + _HALF, 8)
        if pattern.key == key and not any_in(first | second):
            pattern.base = base
            return pattern
        handle = pattern.next
        chain += 1
    if chain < _LONGEST_CHAIN and table.seen[bucket] == code >> 16 & ALL_LANES:
        return _intern(checker, Words.at(source), key, bucket)
    table.seen[bucket] = code >> 16
    return AccessPattern.at(0)


@native
@noinline
def after_miss(checker: CheckerState, offsets: Words, lanes: int, size: int, interns: int) -> AccessPattern:
    """Return the pattern of a single access that was just not found. If it `interns`, that is done at first sight."""
    pattern = find(checker, offsets, lanes, size, 0) if interns else AccessPattern.at(0)
    return pattern if pattern.address else temporary(checker, offsets, lanes, size)


@native
@noinline
def _filled(table: PatternTable, offsets: Words, lanes: int) -> int:
    """Return the address of a copy of some offsets in which the inactive lanes have the first active lane's."""
    first = offsets[lowest(lanes)]
    for row in range(WARP_SIZE // ROW):
        is_active = -(lanes >> ROW * row >> positions() & 1)
        own = peek_row(offsets.address + 4 * ROW * row, 4)
        poke_row(table.filled.address + 4 * ROW * row, 4, (own ^ first) & is_active ^ first)
    return table.filled.address


@native
@noinline
def _intern(checker: CheckerState, offsets: Words, key: int, bucket: int) -> AccessPattern:
    """Add a pattern to the table, and return it, or null if there is no room."""
    table = PatternTable.at(checker.patterns)
    group = key >> 40
    handle = _FIRST + table.used
    members = checker.groups[group].members if group else 1
    if handle + _HEADER_BYTES + members * WARP_SIZE * _CHUNK_RECORD_BYTES > TABLE_BYTES:
        return AccessPattern.at(0)
    pattern = interned_at(checker, handle)
    _start(pattern, offsets, key & ALL_LANES, key >> WARP_SIZE & 0xFF)
    pattern.key = key
    pattern.group = group
    pattern.is_interned = True
    for half in range(2):
        pairs = peek_row(offsets.address + _HALF * half, 8) - pattern.base * _IN_BOTH_HALVES
        poke_row(pattern.address + _HALF * half, 8, pairs)
    _add_lanes(pattern, offsets, 0)
    member = checker.groups[group].next if group else 0
    while member:
        _add_lanes(pattern, offsets, checker.groups[member].displacement)
        member = checker.groups[member].next
    table.used += _HEADER_BYTES + pattern.count * _CHUNK_RECORD_BYTES + 63 & -64
    pattern.next = table.buckets[bucket]
    table.buckets[bucket] = handle
    return pattern


@native
def _start(pattern: AccessPattern, offsets: Words, lanes: int, size: int) -> None:
    pattern.base = offsets[lowest(lanes)] & -CHUNK_BYTES if lanes else 0
    pattern.lanes = lanes
    pattern.size = size
    pattern.count = 0
    pattern.low = _FAR
    pattern.high = -_FAR


@native
def _add_lanes(pattern: AccessPattern, offsets: Words, displacement: int) -> None:
    """Add one instruction's accesses to a pattern. Each joins a recent chunk if it can."""
    for lane in bits(pattern.lanes):
        place = (offsets[lane] & -pattern.size) + displacement - pattern.base
        pattern.low = min(pattern.low, place)
        pattern.high = max(pattern.high, place + pattern.size)
        position = pattern.count
        for earlier in range(max(pattern.count - WARP_SIZE, 0), pattern.count):
            if pattern.chunks[earlier].number == place >> CHUNK_SHIFT:
                position = earlier
        chunk = pattern.chunks[position]
        if position == pattern.count:
            pattern.count += 1
            chunk.number = place >> CHUNK_SHIFT
            chunk.mask = 0
        chunk.mask |= (1 << pattern.size) - 1 << place % CHUNK_BYTES


@native
@noinline
def temporary(checker: CheckerState, offsets: Words, lanes: int, size: int) -> AccessPattern:
    """Return a pattern with a chunk for each lane, which lasts until the next call.

    A misaligned access is about to fault, so here and in all patterns it counts as the aligned one below.
    """
    pattern = PatternTable.at(checker.patterns).temporary[0]
    _start(pattern, offsets, lanes, size)
    base = pattern.base
    ones = (1 << size) - 1
    low = _FAR if lanes else 0
    high = -_FAR if lanes else -size
    chunk = pattern.chunks[0]
    for lane in bits(lanes):
        place = (offsets[lane] & -size) - base
        low = min(low, place)
        high = max(high, place)
        chunk.number = place >> CHUNK_SHIFT
        chunk.mask = ones << place % CHUNK_BYTES
        chunk = Chunk.at(chunk.address + _CHUNK_RECORD_BYTES)
    pattern.count = popcount(lanes)
    pattern.low = low
    pattern.high = high + size
    return pattern


@native
@inline
def is_within(pattern: AccessPattern, start: int, end: int) -> int:
    return pattern.base + pattern.low >= start and pattern.base + pattern.high <= end


@native
@noinline
def within(checker: CheckerState, offsets: Words, lanes: int, size: int, end: int) -> AccessPattern:
    """Return the pattern of those lanes of a single access that stay below the offset `end`. There may be none."""
    pattern = find(checker, offsets, lanes, size, 0)
    if not pattern.address:
        pattern = temporary(checker, offsets, lanes, size)
    if is_within(pattern, 0, end):
        return pattern
    for lane in bits(lanes):
        lanes &= ~((offsets[lane] + size > end) << lane)
    return temporary(checker, offsets, lanes, size)


@native
def restore_offsets(pattern: AccessPattern, base: int, offsets: Words) -> None:
    """Fill in the offsets that an interned pattern has at a base."""
    for half in range(2):
        poke_row(
            offsets.address + _HALF * half, 8, peek_row(pattern.address + _HALF * half, 8) + base * _IN_BOTH_HALVES
        )


@native
@inline
def displace(offsets: Words, lanes: int, distance: int) -> int:
    """Add a distance to all offsets. Return whether those of some lanes have stayed in their window."""
    outside = positions() & 0
    for row in range(WARP_SIZE // ROW):
        moved = peek_row(offsets.address + 4 * ROW * row, 4) + distance
        outside |= moved >> WARP_SIZE & -(lanes >> ROW * row >> positions() & 1)
        poke_row(offsets.address + 4 * ROW * row, 4, moved)
    return not any_in(outside)
