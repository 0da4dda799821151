"""Save what the stores of a tentative run overwrite in global memory, and put it back if the run is discarded.

Before any worker first stores to a page of a window, one of them saves the whole page. Only the bytes that were stored
to are put back, since another stream or the host may be using their neighbours. The workers' bitmaps say which those
are. Pages of zeros take no memory, so fresh output costs little.
"""

from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from warplens.checks.dynamic import shadow_memory, sharing
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import Cells, CheckerState, Plane, watched_warp
from warplens.ir.effects import Space
from warplens.launch.memory import definedness
from warplens.launch.memory.definedness import CHUNK_BYTES, CHUNK_SHIFT
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import any_in, bits, compare_and_swap, peek, peek_row, poke, poke_row
from warplens.native.records import Array, Record, size_of
from warplens.program.addresses import WINDOW_BITS
from warplens.runtime.state import Stop, Use, Warp
from warplens.runtime.stops import stop
from warplens.runtime.units.access import host_address
from warplens.runtime.units.segments import canonical_address

_PAGE_SHIFT = 12
_PAGE_CHUNKS = 1 << _PAGE_SHIFT - CHUNK_SHIFT
_WINDOW_BYTES = 1 << WINDOW_BITS


class _PageState(IntEnum):
    UNSAVED = 0
    BEING_SAVED = 1
    SAVED = 2


class _SavedPage(Record):
    """Masks for each chunk of a page. Their zeros are the usual case, and are never written."""

    undefined: Annotated[Array[int], _PAGE_CHUNKS]
    unwritable: Annotated[Array[int], _PAGE_CHUNKS]
    stored_by_units: Annotated[Array[int], _PAGE_CHUNKS]
    """A unit's stores reach the bitmaps only afterwards, and not at all if it then faults."""


class SavedWindow(Record):
    """The addresses of a window's `_PageState`s, of its `_SavedPage`s, and of its old bytes. All workers share them."""

    states: int
    pages: int
    bytes: int


_SAVED_PAGE_BYTES = size_of(_SavedPage)
_SAVED_WINDOW_BYTES = size_of(SavedWindow)


def needed_bytes(sizes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return how many bytes each field of a `SavedWindow` points to, for windows of these sizes."""
    pages = -(-sizes >> _PAGE_SHIFT)
    return [pages, pages * _SAVED_PAGE_BYTES, pages << _PAGE_SHIFT]


@native
def _saved_window(checker: CheckerState, cells: Cells) -> SavedWindow:
    return SavedWindow.at(checker.undo + _SAVED_WINDOW_BYTES * cells.window)


@native
def _saved_page(saved: SavedWindow, chunk: int) -> _SavedPage:
    return _SavedPage.at(saved.pages + chunk // _PAGE_CHUNKS * _SAVED_PAGE_BYTES)


@native
def save_pattern(warp: Warp, cells: Cells, pattern: AccessPattern) -> None:
    """Save the pages that a warp is about to store to."""
    saved = _saved_window(watched_warp(warp).checker, cells)
    for position in range(pattern.count):
        _save(warp, cells, saved, (pattern.base >> CHUNK_SHIFT) + pattern.chunks[position].number)


@native
def before_unit_store(checker: CheckerState, warp: Warp, pc: int, address: int, size: int, use: int) -> int:
    """Save the pages that a unit is about to store to, or stop it if it is about to make an atomic access.

    Another stream's atomics may be changing the same word, so that could not be undone.
    """
    address = canonical_address(warp, address) if checker.has_aliases else address
    if use == Use.ATOMIC or address >> WINDOW_BITS >= warp.window_count:
        stop(warp, pc, Stop.OBSERVER, 0, 0)
        return True
    cells = shadow_memory.cells_of(checker, address >> WINDOW_BITS)
    saved = _saved_window(checker, cells)
    start = address % _WINDOW_BYTES
    end = min(start + size, cells.size)
    for chunk in range(start >> CHUNK_SHIFT, end + CHUNK_BYTES - 1 >> CHUNK_SHIFT if start < end else 0):
        _save(warp, cells, saved, chunk)
        place = _saved_page(saved, chunk).stored_by_units.address + 8 * (chunk % _PAGE_CHUNKS)
        old = 0
        while not compare_and_swap(place, 8, old, old | definedness.part_of_chunk(chunk, start, end)):
            old = peek(place, 8)
    return False


@native
@inline
def _save(warp: Warp, cells: Cells, saved: SavedWindow, chunk: int) -> None:
    if peek(saved.states + chunk // _PAGE_CHUNKS, 1) != _PageState.SAVED:
        _save_page(warp, cells, saved, chunk // _PAGE_CHUNKS)


@native
@noinline
def _save_page(warp: Warp, cells: Cells, saved: SavedWindow, page: int) -> None:
    """Save a page, or wait for the worker that is saving it."""
    state = saved.states + page
    if not compare_and_swap(state, 1, _PageState.UNSAVED, _PageState.BEING_SAVED):
        while not compare_and_swap(state, 1, _PageState.SAVED, _PageState.SAVED):
            pass
        return
    masks = _saved_page(saved, page * _PAGE_CHUNKS)
    start = page << _PAGE_SHIFT
    end = min(page + 1 << _PAGE_SHIFT, cells.size)
    host = warp.windows[cells.window].start
    is_plain = _is_writable(warp, cells, start, end - start)
    if is_plain:
        sharing.fault_in(host + start, end - start)
    for chunk in range(start >> CHUNK_SHIFT, end + CHUNK_BYTES - 1 >> CHUNK_SHIFT):
        offset = chunk << CHUNK_SHIFT
        if cells.defined.address:
            undefined = ~definedness.defined_bytes(cells.defined, (cells.defined_offset >> CHUNK_SHIFT) + chunk)
            if undefined:
                masks.undefined[chunk % _PAGE_CHUNKS] = undefined
        if offset + CHUNK_BYTES <= end and (is_plain or _is_writable(warp, cells, offset, CHUNK_BYTES)):
            old = peek_row(host + offset, 8)
            if any_in(old):
                poke_row(saved.bytes + offset, 8, old)
            continue
        for byte in range(min(CHUNK_BYTES, end - offset)):
            if _is_writable(warp, cells, offset + byte, 1):
                poke(saved.bytes + offset + byte, 1, peek(host + offset + byte, 1))
            else:
                masks.unwritable[chunk % _PAGE_CHUNKS] |= 1 << byte
    compare_and_swap(state, 1, _PageState.BEING_SAVED, _PageState.SAVED)


@native
@noinline
def _is_writable(warp: Warp, cells: Cells, offset: int, size: int) -> int:
    return host_address(warp, 0, Space.GLOBAL, cells.window << WINDOW_BITS | offset, size, Use.STORE) != 0


@native
def restore(checker: CheckerState, cells: Cells, host: int) -> None:
    """Put back the bytes that a worker has stored to, in a window that lies at `host`, and their definedness.

    A tentative run only ever makes bytes defined.
    """
    saved = _saved_window(checker, cells)
    for chunk in range(cells.size + CHUNK_BYTES - 1 >> CHUNK_SHIFT):
        if not peek(saved.states + chunk // _PAGE_CHUNKS, 1):
            continue
        masks = _saved_page(saved, chunk)
        stored = masks.stored_by_units[chunk % _PAGE_CHUNKS]
        if sharing.has_used(cells, chunk << CHUNK_SHIFT):
            stored |= peek(cells.bitmaps[Plane.WRITTEN].start + 8 * chunk, 8)
            stored |= peek(cells.bitmaps[Plane.STRONG_WRITE].start + 8 * chunk, 8)
        undefined = stored & masks.undefined[chunk % _PAGE_CHUNKS]
        if undefined:
            definedness.set_bytes(cells.defined, (cells.defined_offset >> CHUNK_SHIFT) + chunk, undefined, 0)
        stored &= ~masks.unwritable[chunk % _PAGE_CHUNKS]
        offset = chunk << CHUNK_SHIFT
        if stored == -1:
            poke_row(host + offset, 8, peek_row(saved.bytes + offset, 8))
        for byte in bits(0 if stored == -1 else stored):
            poke(host + offset + byte, 1, peek(saved.bytes + offset + byte, 1))
