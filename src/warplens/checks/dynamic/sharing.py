"""Compare and combine what the checkers of several workers have marked in their bitmaps. See `parallel`.

A worker uses scattered parts of a window, and reading the rest of its bitmaps would fault their pages in. So the cells
also have a byte for each *page*, which is the part of a window that one page of a bitmap covers.
"""

from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import Bitmap, Cells, Plane
from warplens.launch.memory.definedness import CHUNK_SHIFT, bitmap_bytes
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, any_in, compare_and_swap, peek, peek_row, poke, popcount, positions
from warplens.native.records import Array

_PAGE_SHIFT = 15
_PAGE_BITMAP_BYTES = 1 << _PAGE_SHIFT - 3
_PAGE_ROWS_BYTES = 8 * (1 << _PAGE_SHIFT) // ROW_BYTES
_SYSTEM_PAGE_BYTES = 4096
_LINE_BYTES = 8 * ROW
_PLANES = len(Plane)


@native
def page_count(size: int) -> int:
    return (size >> _PAGE_SHIFT) + 1


@native
def has_used(cells: Cells, offset: int) -> int:
    """Whether a worker has used the page that an offset lies in."""
    return peek(cells.used_pages + (offset >> _PAGE_SHIFT), 1)


@native
@inline
def mark_pages(cells: Cells, pattern: AccessPattern) -> None:
    """Mark the pages that a pattern touches."""
    low = pattern.base + pattern.low
    if not has_used(cells, low) or (pattern.base + pattern.high - 1 ^ low) >> _PAGE_SHIFT:
        _mark_each_page(cells, pattern)


@native
@noinline
def _mark_each_page(cells: Cells, pattern: AccessPattern) -> None:
    """A new page will most likely be used as the earlier ones were, so its part of their planes is faulted in."""
    for position in range(pattern.count):
        page = pattern.base + (pattern.chunks[position].number << CHUNK_SHIFT) >> _PAGE_SHIFT
        if peek(cells.used_pages + page, 1):
            continue
        poke(cells.used_pages + page, 1, True)
        for plane in range(_PLANES):
            if cells.bitmaps[plane].high:
                fault_in(cells.bitmaps[plane].start + page * _PAGE_BITMAP_BYTES, _bitmap_bytes_in(cells, page))
        first = page * _PAGE_ROWS_BYTES
        for slot in range(0 if cells.defers else 1 + (cells.bitmaps[Plane.READ].high != 0)):
            fault_in(cells.rows + slot * cells.row_plane + first, min(_PAGE_ROWS_BYTES, cells.row_plane - first))


@native
def fault_in(start: int, size: int) -> None:
    """Write to each of the system's pages in some memory, without changing it.

    A fresh page that is read first is mapped a second time when it is written, and that interrupts every other thread.
    """
    for page in range(start // _SYSTEM_PAGE_BYTES, (start + size - 1) // _SYSTEM_PAGE_BYTES + 1):
        compare_and_swap(max(page * _SYSTEM_PAGE_BYTES, start), 1, 0, 0)


@native
def _bitmap_bytes_in(cells: Cells, page: int) -> int:
    return min(bitmap_bytes(cells.size) - page * _PAGE_BITMAP_BYTES, _PAGE_BITMAP_BYTES)


@native
def has_strong_access(window: Array[int], count: int) -> int:
    """Whether any worker has made a strong access to a window, given the addresses of `count` workers' cells."""
    found = 0
    for number in range(count):
        cells = Cells.at(window[number])
        found |= cells.bitmaps[Plane.STRONG_READ].high | cells.bitmaps[Plane.STRONG_WRITE].high
    return found != 0


@native
def bytes_to_compare(window: Array[int], count: int) -> int:
    """Return how many bytes of a window `conflict_in` would look at, summed over the workers."""
    written = 0
    for number in range(count):
        written |= Cells.at(window[number]).bitmaps[Plane.WRITTEN].high
    pages = 0
    for page in range(page_count(Cells.at(window[0]).size) if written else 0):
        user_count = 0
        for number in range(count):
            user_count += peek(Cells.at(window[number]).used_pages + page, 1)
        pages += user_count if user_count > 1 else 0
    return pages << _PAGE_SHIFT


@native
def conflict_in(window: Array[int], count: int, users: Array[int], part: int, parts: int) -> int:
    """Whether one worker has written a byte that another has used, in one of some equal parts of a window.

    `users` is scratch space for `count` addresses.
    """
    pages = page_count(Cells.at(window[0]).size)
    for page in range(pages * part // parts, pages * (part + 1) // parts):
        user_count = 0
        for number in range(count):
            users[user_count] = window[number]
            user_count += peek(Cells.at(window[number]).used_pages + page, 1)
        for line in range(_bitmap_bytes_in(Cells.at(window[0]), page) // _LINE_BYTES if user_count > 1 else 0):
            if _conflict_in_line(users, user_count, page * _PAGE_BITMAP_BYTES + line * _LINE_BYTES):
                return True
    return False


@native
def _conflict_in_line(users: Array[int], count: int, place: int) -> int:
    used = used_twice = written = positions() & 0
    for number in range(count):
        read = Cells.at(users[number]).bitmaps[Plane.READ]
        own = peek_row(Cells.at(users[number]).bitmaps[Plane.WRITTEN].start + place, 8)
        written |= own
        if read.high:
            own |= peek_row(read.start + place, 8)
        used_twice |= used & own
        used |= own
    return any_in(used_twice & written)


@native
def merge(target: Cells, source: Cells) -> None:
    """Add another worker's use of a window to some cells, as far as the checks after the launch look at it."""
    target.is_written |= source.is_written
    for plane in range(_PLANES if target.has_footprint else 0):
        ours = target.bitmaps[plane]
        theirs = source.bitmaps[plane]
        if theirs.high:
            ours.low = min(ours.low, theirs.low) if ours.high else theirs.low
            ours.high = max(ours.high, theirs.high)
            for page in range(theirs.low >> _PAGE_SHIFT, page_count(theirs.high - 1)):
                if peek(source.used_pages + page, 1):
                    _merge_part(ours, theirs, page * _PAGE_BITMAP_BYTES, _bitmap_bytes_in(source, page))


@native
def _merge_part(ours: Bitmap, theirs: Bitmap, start: int, size: int) -> None:
    added = 0
    for word in range(size // 8):
        old = peek(ours.start + start + 8 * word, 8)
        new = peek(theirs.start + start + 8 * word, 8)
        added += popcount(new & ~old)
        poke(ours.start + start + 8 * word, 8, old | new)
    ours.count += added
