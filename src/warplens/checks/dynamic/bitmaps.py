"""Bitmaps, with a bit for each byte of a window, that say which bytes have been used in some way."""

import ctypes

import numpy as np

from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import Bitmap, Cells, Plane
from warplens.checks.footprint import Footprint, Mark
from warplens.launch.memory.definedness import CHUNK_BYTES, CHUNK_SHIFT
from warplens.native.decorators import inline, native
from warplens.native.intrinsics import ROW, bits, peek, peek_row, poke, poke_row, popcount, positions
from warplens.native.records import Words

_LINE_SHIFT = CHUNK_SHIFT + 3  # A cache line of a bitmap is one row of its words.


@native
@inline
def _extend(bitmap: Bitmap, low: int, high: int) -> None:
    bitmap.low = min(bitmap.low, low) if bitmap.high else low
    bitmap.high = max(bitmap.high, high)


@native
@inline
def add(bitmap: Bitmap, pattern: AccessPattern, base: int) -> int:
    """Set the bits of a pattern that is not empty, and return how many of them were clear."""
    first = bitmap.start + (base >> 3)
    added = 0
    for position in range(pattern.count):
        chunk = pattern.chunks[position]
        place = first + 8 * chunk.number
        old = peek(place, 8)
        added += popcount(chunk.mask & ~old)
        poke(place, 8, old | chunk.mask)
    bitmap.count += added
    _extend(bitmap, base + pattern.low, base + pattern.high)
    return added


@native
def add_bytes(bitmap: Bitmap, offset: int, size: int) -> None:
    """Set the bits of some bytes that lie in one chunk."""
    place = bitmap.start + 8 * (offset >> CHUNK_SHIFT)
    mask = (1 << size) - 1 << offset % CHUNK_BYTES
    bitmap.count += popcount(mask & ~peek(place, 8))
    poke(place, 8, peek(place, 8) | mask)
    _extend(bitmap, offset, offset + size)


@native
@inline
def meets(bitmap: Bitmap, pattern: AccessPattern) -> int:
    """Whether any bit of a pattern is set."""
    if pattern.base + pattern.low >= bitmap.high or pattern.base + pattern.high <= bitmap.low:
        return False
    first = bitmap.start + (pattern.base >> 3)
    common = 0
    for position in range(pattern.count):
        chunk = pattern.chunks[position]
        common |= peek(first + 8 * chunk.number, 8) & chunk.mask
    return common != 0


@native
def lanes_with_clear_bits(bitmap: Bitmap, offsets: Words, lanes: int, size: int) -> int:
    """Return those of some lanes that access a byte whose bit is clear."""
    found = 0
    for lane in bits(lanes):
        offset = offsets[lane] & -size
        clear = ~peek(bitmap.start + 8 * (offset >> CHUNK_SHIFT), 8) >> offset % CHUNK_BYTES
        found |= (clear & (1 << size) - 1 != 0) << lane
    return found


@native
def add_all(bitmap: Bitmap, other: Bitmap) -> None:
    """Set the bits that another bitmap has. This does not update `count`."""
    if other.high:
        for line in range(other.low >> _LINE_SHIFT, (other.high - 1 >> _LINE_SHIFT) + 1):
            place = bitmap.start + 8 * ROW * line
            poke_row(place, 8, peek_row(place, 8) | peek_row(other.start + 8 * ROW * line, 8))
        _extend(bitmap, other.low, other.high)


@native
def clear(bitmap: Bitmap) -> None:
    if bitmap.high:
        for line in range(bitmap.low >> _LINE_SHIFT, (bitmap.high - 1 >> _LINE_SHIFT) + 1):
            poke_row(bitmap.start + 8 * ROW * line, 8, positions() & 0)
        bitmap.low = bitmap.high = bitmap.count = 0


def _marks_by_byte(plane: Plane) -> np.ndarray:
    """Return a table from a byte of a bitmap to the `Mark`s of the two words that it covers, side by side."""
    halves = np.stack([np.arange(256) & 15, np.arange(256) >> 4], axis=1)
    is_strong = plane in (Plane.STRONG_READ, Plane.STRONG_WRITE)
    return ((halves != 0 if is_strong else halves) * Mark[plane.name]).astype(np.uint16).view(np.uint32)[:, 0]


_MARKS = {plane: _marks_by_byte(plane) for plane in Plane}
_WORDS_AT_A_TIME = 1 << 20


def footprint(cells: Cells) -> Footprint | None:
    """Return the footprint that a window's bitmaps describe, or None if they are empty."""
    used = {plane: (each.low, each.high, each.count) for plane in Plane if (each := cells.bitmaps[plane]).high}
    if not used:
        return None
    first = min(low for low, _, _ in used.values()) // 4
    end = (max(high for _, high, _ in used.values()) + 3) // 4
    if all(count == 4 * (end - first) for _, _, count in used.values()):
        mark = sum(_MARKS[plane].item(0x0F) for plane in used)
        return Footprint(first, np.broadcast_to(np.uint16(mark), end - first))
    pairs = np.zeros((end + 1) // 2 - first // 2, np.uint32)
    for plane, (low, high, _) in used.items():
        for start in range(low // 8, (high + 7) // 8, _WORDS_AT_A_TIME):
            count = min((high + 7) // 8 - start, _WORDS_AT_A_TIME)
            part = np.frombuffer(ctypes.string_at(cells.bitmaps[plane].start + start, count), np.uint8)
            pairs[start - first // 2 :][:count] |= _MARKS[plane].take(part)
    return Footprint(first, pairs.view(np.uint16)[first % 2 :][: end - first])
