"""Read and update which bits of shared or global memory are defined, for a whole access or lane by lane."""

from warplens.checks.dynamic import table
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.reports import UndefinedPassedOn
from warplens.checks.dynamic.state import (
    OFFSETS,
    UNDEFINED,
    VALUES,
    Cells,
    CheckerState,
    WatchedWarp,
    remember_origin,
    report,
    watched_warp,
)
from warplens.checks.dynamic.table import TableEntry
from warplens.launch.memory import definedness
from warplens.launch.memory.definedness import CHUNK_SHIFT
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import bits
from warplens.native.linking import callable_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Warp

_COPIES = 1
"""The scope of the table's entries for the words of shared memory in which undefined values were stored."""


@native
@inline
def has_bytes(cells: Cells, pattern: AccessPattern, defined: int) -> int:
    """Whether any byte of a pattern is `defined` as a whole, or if that is False, whether any is not."""
    first = pattern.base + cells.defined_offset >> CHUNK_SHIFT
    state = cells.defined
    found = 0
    for position in range(pattern.count):
        chunk = pattern.chunks[position]
        found |= (definedness.defined_bytes(state, first + chunk.number) ^ (0 if defined else -1)) & chunk.mask
    return found != 0


@native
@inline
def define(cells: Cells, pattern: AccessPattern) -> None:
    first = pattern.base + cells.defined_offset >> CHUNK_SHIFT
    state = cells.defined
    for position in range(pattern.count):
        chunk = pattern.chunks[position]
        definedness.set_bytes(state, first + chunk.number, chunk.mask, -1)


@native
@noinline
def track_lanes(warp: Warp, pc: int, lanes: int, cells: Cells, size: int, mode: int) -> None:
    """Read or update the undefined bits of each word that some lanes access.

    An atomic that does arithmetic makes its whole word undefined if any input bit is. Until the launch has read
    undefined global memory, a store of undefined bits there is a finding of its own, and the memory counts as defined.
    """
    watched = watched_warp(warp)
    worker = warp.worker
    is_global = cells.window != Window.SHARED
    width = min(size, 4)
    mask = ALL_LANES >> 32 - 8 * width
    for lane in bits(lanes):
        for word in range(size + 3 >> 2):
            offset = worker.operands[OFFSETS + lane] + 4 * word
            slot = word * WARP_SIZE + lane
            address = cells.window << WINDOW_BITS | offset
            old = definedness.undefined_bits(cells.defined, cells.defined_offset + offset, width)
            if mode & AccessMode.READS and old:
                worker.results[slot] = old
                watched.checker.is_tainted |= is_global
                remember_origin(watched, pc, lane, address)
            if mode & AccessMode.WRITES:
                if is_global and old and not mode & AccessMode.REPLACES:
                    pass_on(warp, pc, lane, cells.window, address, pc)
                new = worker.operands[UNDEFINED + slot] & mask if watched.checker.is_tainted or not is_global else 0
                if mode & AccessMode.BITWISE:
                    new |= old & ~worker.operands[VALUES + slot]
                elif not mode & AccessMode.REPLACES:
                    new = mask if old | new else 0
                if new and not is_global:
                    _note_copy(watched, lane, warp.block.index, address)
                if new != old:
                    definedness.set_undefined_bits(cells.defined, cells.defined_offset + offset, width, new)


@native
@noinline
def _note_copy(watched: WatchedWarp, lane: int, block: int, address: int) -> None:
    """Record the origin of the first undefined value that is stored in a word of shared memory."""
    entry = table.find_or_add(watched.checker, address >> 2, _COPIES)
    if entry.address and not entry.lanes:
        origin = 2 * (lane if watched.origins[2 * lane] else watched.origin_lane)
        entry.lanes = 1 << lane
        entry.link = block
        entry.detail = watched.origins[origin] - 1
        entry.location = watched.origins[origin + 1]


@native
def find_copy(checker: CheckerState, address: int) -> int:
    """Return the address of a word's entry from `_note_copy`, or 0."""
    return table.find(checker, address >> 2, _COPIES).address


def first_origin(checker: CheckerState, block: int, pc: int, source: int) -> tuple[int, int]:
    """Follow an undefined value back through shared memory, and return the pc and the source at which it began.

    Only the stores of blocks up to `block` count, since later blocks may have been checked on other threads.
    """
    path = {source: pc}
    while source >> WINDOW_BITS == Window.SHARED and (entry := callable_of(find_copy)(checker.address, source)):
        copy = TableEntry.at(entry)
        if copy.link > block or copy.detail < 0 or copy.location >> 2 == source >> 2:
            break
        if copy.location in path:  # Words that were copied to each other do not show which came first.
            source = next(iter(path))
            break
        source = copy.location
        path[source] = copy.detail
    return path[source], source


@native
def pass_on(warp: Warp, pc: int, lane: int, window: int, source: int, origin_pc: int) -> None:
    """Report a store of an undefined value to a window of global memory, in which it is tracked further."""
    seen = UndefinedPassedOn.at(report(warp, UndefinedPassedOn.KIND, pc, window, lane))
    seen.window = window
    seen.source = source
    seen.origin_pc = origin_pc
