"""The layout of cells: one for a row of eight words where that will do, and else one for each word or part of a word.

A row has one cell as long as neighbouring lanes only ever use the whole row together. Most kernels go through their
buffers that way, and it takes an eighth of the time and memory. The lane field of a row's record holds the first of its
lanes plus half their number, so its lowest set bit gives the number. Any other access first expands the row into a cell
for each word, and the row stays expanded.
"""

from warplens.checks.dynamic import history
from warplens.checks.dynamic.state import IS_WRITE, LANE_MASK, Cells
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke, poke_row, positions, prefetch
from warplens.native.records import Words

ROW_BYTES = 4 * ROW
EXPANDED = 1
"""In place of a row's last write, this says that the row's records are in the cells of its words."""


@native
@inline
def are_consecutive(offsets: Words, first: int, count: int, size: int) -> int:
    """Whether `count` lanes from `first`, which are a multiple of eight, access adjacent bytes in order."""
    differences = positions() & 0
    for row in range(count // ROW):
        expected = offsets[first] + (ROW * row + positions() << lowest(size))
        differences |= peek_row(offsets.address + 4 * (first + ROW * row), 4) ^ expected
    return not any_in(differences)


@native
def cell_at(start: int, plane: int, offset: int) -> int:
    """Return the address of the first slot of the cell at a byte offset, given the `start` and `plane` of its `Cells`.

    Offset 2 gets the second set of three planes, so that a kernel whose least accesses are of 16 bits needs only two.
    """
    return start + 3 * plane * (offset >> 1 & 1 | (offset & 1) << 1) + 2 * (offset & ~3)


@native
@inline
def has_only_write(cells: Cells, offset: int, record: int) -> int:
    """Whether a record is the only write in every cell of the expanded row at an offset, as it is after a bulk copy."""
    differences = positions() & 0
    for part in range(4 >> lowest(cells.granularity)):
        first = cells.start + 3 * part * cells.plane + 2 * (offset & -ROW_BYTES)
        second = peek_row(first + cells.plane, 8)
        differences |= peek_row(first, 8) ^ record | second & (IS_WRITE | (second < 0) & ~history.EXTENDED)
    return not any_in(differences)


@native
@inline
def refine(cells: Cells, size: int) -> None:
    """Split the cells until each covers at most `size` bytes. Both halves of a cell inherit its records."""
    if size < cells.granularity:
        _split(cells, size)


@native
@noinline
def _split(cells: Cells, size: int) -> None:
    plane = cells.plane
    while cells.granularity > size:
        half = cells.granularity // 2
        for row in range(cells.row_plane // 8):
            if peek(cells.rows + 8 * row, 8) == EXPANDED:
                for part in range(ROW_BYTES // cells.granularity):
                    offset = row * ROW_BYTES + part * cells.granularity
                    _copy_cell(cell_at(cells.start, plane, offset + half), cell_at(cells.start, plane, offset), plane)
        cells.granularity = half


@native
def _copy_cell(target: int, source: int, plane: int) -> None:
    for slot in range(3):
        if peek(source + slot * plane, 8):
            poke(target + slot * plane, 8, peek(source + slot * plane, 8))
    if peek(source + plane, 8) < 0:
        history.retain(peek(source + plane, 8) & ~history.EXTENDED)
        history.retain(peek(source + 2 * plane, 8))


@native
@noinline
def expand(cells: Cells, offsets: Words, lanes: int) -> None:
    """Expand the rows that the lanes' offsets fall in, so that the cells of their words are valid."""
    rows = cells.rows
    start = cells.start
    plane = cells.plane
    last = -1
    for lane in bits(lanes):
        row = offsets[lane] // ROW_BYTES
        if row != last and offsets[lane] < cells.size:
            last = row
            prefetch(start + plane + 2 * ROW_BYTES * row)
            if peek(rows + 8 * row, 8) != EXPANDED:
                _expand_row(cells, row)


@native
def expand_if_used(cells: Cells, row: int) -> int:
    """Expand a row unless nothing has accessed it, and return whether anything has."""
    written = peek(cells.rows + 8 * row, 8)
    is_used = written or peek(cells.rows + cells.row_plane + 8 * row, 8)
    if is_used and written != EXPANDED:
        _expand_row(cells, row)
    return is_used


@native
@noinline
def _expand_row(cells: Cells, row: int) -> None:
    """Copy a row's three records to each of its cells, with the lane that accessed each word."""
    for plane in range(3):
        record = peek(cells.rows + plane * cells.row_plane + 8 * row, 8)
        half = lowest(record)
        if record:
            for part in range(4 // cells.granularity):
                lane = (
                    (record & LANE_MASK)
                    - (1 << half)
                    + (4 * positions() + (part << 1 & 2 | part >> 1) << half + 1 >> 5)
                )
                poke_row(
                    cells.start + (3 * part + plane) * cells.plane + 2 * ROW_BYTES * row, 8, record & ~LANE_MASK | lane
                )
    poke(cells.rows + 8 * row, 8, EXPANDED)
