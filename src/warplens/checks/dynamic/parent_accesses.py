"""Find the accesses of a grid that do not happen before one of its launches, and so may overlap that child grid."""

from collections.abc import Hashable

import numpy as np

from warplens.checks.dynamic import global_log, history, order, rows, shadow_memory, views
from warplens.checks.dynamic.history import AccessHistory
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import IS_STRONG, IS_WRITE, Cells, CheckerState, Loss, watched_warp
from warplens.checks.footprint import Footprint, Mark
from warplens.launch.launch import Launch
from warplens.launch.queued import TAIL, StreamPosition
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.linking import callable_of
from warplens.program.addresses import Window
from warplens.runtime.state import Warp


@native
def defer_nothing(warp: Warp) -> None:
    """From now on, keep every access to a buffer in its cells, where it can be found once the grid has ended."""
    for window in range(Window.FIRST_BUFFER, warp.window_count):
        cells = shadow_memory.cells_of(watched_warp(warp).checker, window)
        if cells.defers:
            global_log.stop(warp, cells)


@native
def keep_present(warp: Warp, lane: int) -> int:
    """Return a view of all that happens before a thread's present, which lasts as long as the checker's memory."""
    watched = watched_warp(warp)
    root = views.new_roots(watched.checker.views, 1)
    root[0] = order.present(watched, 1 << lane)
    return root[0]


@native
def _mark_of(checker: CheckerState, view: int, record: int, part: int) -> int:
    """Return the `Mark`s of a recorded access to the bytes in the mask `part`, unless a view includes it."""
    if not record or views.includes(checker, view, record, True):
        return 0
    if record & IS_STRONG:
        return Mark.STRONG_WRITE if record & IS_WRITE else Mark.STRONG_READ
    return part * (Mark.WRITTEN if record & IS_WRITE else Mark.READ)


@native
def _marks_of_cell(checker: CheckerState, view: int, cell: int, plane: int, part: int) -> int:
    marks = _mark_of(checker, view, peek(cell, 8), part)
    is_extended = peek(cell + plane, 8) < 0
    for slot in range(1, 3):
        held = peek(cell + slot * plane, 8) & ~history.EXTENDED
        marks |= 0 if is_extended else _mark_of(checker, view, held, part)
        entries = AccessHistory.at(held)
        for i in range(entries.count if is_extended and held else 0):
            for lane in bits(entries.entries[i].lanes):
                marks |= _mark_of(checker, view, entries.entries[i].record | lane, part)
    return marks


@native
def replace_marks(checker: CheckerState, cells: Cells, view: int, first: int, count: int, marks: int) -> None:
    """Replace each mark that is not zero, for `count` words from `first`, by that of the accesses outside a view."""
    step = cells.granularity
    for word in range(count):
        offset = 4 * (first + word)
        found = 0
        if peek(marks + 2 * word, 2) and offset < cells.size and rows.expand_if_used(cells, offset // ROW_BYTES):
            for part in range(4 // step):
                cell = rows.cell_at(cells.start, cells.plane, offset + part * step)
                found |= _marks_of_cell(checker, view, cell, cells.plane, (1 << step) - 1 << part * step)
        poke(marks + 2 * word, 2, found)


class ParentAccesses:
    """The `ChildWatcher` of one grid. It remembers what happens before each of the grid's launches."""

    def __init__(self, launch: Launch, memory: CheckerMemory) -> None:
        self.title = launch.kernel.title
        self.has_fences = bool(memory.checker.has_fences)
        self._memory = memory
        self._views: dict[tuple[Hashable, int], int] = {}

    def launched(self, warp: Warp, lane: int, position: StreamPosition) -> None:
        if position.stream == TAIL:
            return
        if not self._views:
            callable_of(defer_nothing)(warp.address)
        self._views[position[:2]] = callable_of(keep_present)(warp.address, lane)

    def beside(self, position: StreamPosition, footprints: dict[int, Footprint]) -> dict[int, Footprint]:
        """Return this grid's accesses to the words of some footprints that do not happen before one of its launches."""
        checker = self._memory.checker
        found = {}
        for cells in self._memory.used_windows() if position[:2] in self._views else ():
            if footprint := footprints.get(cells.window):
                marks = np.array(footprint.marks)
                place = footprint.first, marks.size, marks.ctypes.data
                callable_of(replace_marks)(checker.address, cells.address, self._views[position[:2]], *place)
                found[cells.window] = Footprint(footprint.first, marks)
                checker.losses |= Loss.READS if cells.has_forgotten and footprint.has(15 * Mark.CHANGED) else 0
        return found
