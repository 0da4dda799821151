"""Lay out the shadow memory of a window of global memory, when a launch first uses that window."""

from warplens.checks.dynamic import global_log, sharing
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import Cells, CheckerState, Plane
from warplens.launch.memory.definedness import DefinedBits, bitmap_bytes
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW
from warplens.native.records import size_of
from warplens.program.addresses import Window

LARGE_BYTES = 2 << 20
"""An array of this size gets huge pages. They are faster, but would waste too much memory on a smaller one."""
_CELLS_BYTES = size_of(Cells)
_PLANES = len(Plane)


def most_bytes(checker: CheckerState, sizes: int, windows: int) -> int:
    """Return a bound on the shadow memory of some windows, given the sum of their `sizes`."""
    return (4 + 24 // checker.granularity) * sizes + (2 * checker.spare_log_bytes + (1 << 14)) * windows


@native
def shape_planes(cells: Cells, size: int) -> None:
    """Set the sizes of the planes that a window of `size` bytes has."""
    cells.size = size
    cells.granularity = 4
    cells.row_plane = 8 * (size // ROW_BYTES + 1)
    cells.plane = ROW * cells.row_plane


@native
@inline
def cells_of(checker: CheckerState, window: int) -> Cells:
    cells = checker.windows[window].cells
    return cells if cells.address else _open(checker, window)


@native
def _take(checker: CheckerState, size: int, count: int) -> int:
    """Return the address of `count` arrays of `size` zeroed bytes."""
    kind = size >= LARGE_BYTES
    start = checker.shadow_memory[kind]
    checker.shadow_memory[kind] = start + count * size + 63 & -64
    return start


@native
@noinline
def _open(checker: CheckerState, number: int) -> Cells:
    """Make the cells of a window. One with no memory gets none."""
    window = checker.windows[number]
    if not window.size:
        return checker.no_cells[0]
    cells = window.cells = Cells.at(_take(checker, _CELLS_BYTES, 1))
    shape_planes(cells, window.size)
    cells.window = number
    cells.next = checker.opened
    checker.opened = cells.address
    cells.slack = window.slack
    cells.is_input = window.is_input
    cells.defined = DefinedBits.at(window.defined)
    cells.defined_offset = window.defined_offset
    cells.has_footprint = checker.keeps_footprints and number >= Window.FIRST_BUFFER
    cells.used_pages = _take(checker, sharing.page_count(cells.size), 1) if checker.keeps_bitmaps else 0
    cells.defers = number != Window.HEAP  # The heap's cells are cleared for each allocation.
    for plane in range(_PLANES):
        cells.bitmaps[plane].start = _take(checker, bitmap_bytes(cells.size), 1)
    is_large = bitmap_bytes(cells.size) >= LARGE_BYTES
    cells.log = cells.log_end = checker.shadow_memory[is_large]
    checker.shadow_memory[is_large] += global_log.capacity(checker, cells) + 63 & -64
    cells.rows = _take(checker, cells.row_plane, 3)
    cells.start = _take(checker, cells.plane, 3 * (4 // checker.granularity))
    return cells
