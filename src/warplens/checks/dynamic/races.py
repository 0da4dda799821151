"""Race detection. Each piece of memory has a *cell* with the stamps of its last write and of two earlier reads.

An access races with a stamp if one of the two writes, `order` does not put the stamp first, and they are not both
atomic or volatile, unless `visibility` says that they clash. A read replaces a stamp that happens before it if it can,
so that the reads most likely to race stay.
"""

from enum import IntFlag

from warplens.checks.dynamic import log, order, rows, visibility
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    FLAGS,
    LANE_SHIFT,
    MEMBER_MASK,
    MEMBER_SHIFT,
    SITE_MASK,
    SITE_SHIFT,
    STRENGTH_MASK,
    Agent,
    Cells,
    Strength,
    WatchedWarp,
    What,
    note,
    watched_warp,
)
from warplens.checks.dynamic.words import read_words, write_words
from warplens.ir.effects import Space
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.marks import native, noinline
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp
from warplens.runtime.units.access import host_address

OFFSETS, WINDOWS, VALUES, UNDEFINED = (row * WARP_SIZE for row in (0, 1, 2, 6))
"""The rows of an access's operands."""
AGENT_SHIFT = 8
CLASH_BITS = 2
_ACQUIRE, _RELEASE, _ARRIVE = range(3)


class How(IntFlag):
    """What an access does. The agent that makes it is in the bits above these."""

    READS = 1
    WRITES = 2
    STRONG = 4
    SYNCHRONIZES = 8
    REPLACES = 16
    HAS_VALUES = 32
    DEFINED = 64
    ACCUMULATES = 128


@native
@noinline
def _refine(cells: Cells, size: int) -> None:
    while cells.grain > size:
        half = cells.grain // 2
        for part in range(4 // cells.grain):
            source = cells.start + 3 * cells.plane * _plane_of(part * cells.grain)
            target = cells.start + 3 * cells.plane * _plane_of(part * cells.grain + half)
            for i in range(3 * cells.plane // 8):
                if peek(source + 8 * i, 8):
                    poke(target + 8 * i, 8, peek(source + 8 * i, 8))
        cells.grain = half


@native
def _plane_of(offset: int) -> int:
    """Halves come before odd bytes, so that a kernel with only those needs just two sets of planes."""
    return offset >> 1 & 1 | (offset & 1) << 1


@native
def stamp_of(watched: WatchedWarp, agent: int, site: int) -> int:
    """That of a weak access by lane 0."""
    epoch = watched.shared.base | watched.clocks[agent]
    return epoch << EPOCH_SHIFT | site << SITE_SHIFT | order.member_of(watched, agent) << MEMBER_SHIFT


@native
def are_flags_up(watched: WatchedWarp) -> int:
    return watched.watch.time or watched.shared.filled[0] & (1 << FLAGS) - 1


@native
def _strength(warp: Warp, how: int, is_shared: int) -> int:
    watched = watched_warp(warp)
    strength = Strength.STRONG if how & How.STRONG else Strength.WEAK
    if not how & How.WRITES:
        return strength
    # Shared memory has no mark for a volatile store, so one right after a fence is taken to raise a flag.
    is_unmarked = is_shared or not warp.worker.launch.independent_threads
    follows_fence = watched.fenced and strength or watched.just_fenced and is_unmarked
    is_threads_own = how >> AGENT_SHIFT == Agent.THREAD
    return Strength.FLAG if how & How.SYNCHRONIZES or follows_fence and is_threads_own else strength


@native
def _logs(warp: Warp, lanes: int, size: int, how: int, stamp: int) -> int:
    """True if the log has taken an access to shared memory. Otherwise the cells are made ready for it."""
    watched = watched_warp(warp)
    shared = watched.shared
    is_plain = stamp & STRENGTH_MASK == (Strength.STRONG if how & How.WRITES else Strength.WEAK)
    is_plain &= not (how & How.WRITES and watched.watch.may_clash)
    if (
        is_plain
        and size >= 4
        and not are_flags_up(watched)
        and log.add(shared, warp.worker.operands, lanes, size, stamp)
    ):
        return True
    log.settle(watched)
    clock = watched.clocks[how >> AGENT_SHIFT]
    if how & How.WRITES:
        shared.latest_write = max(shared.latest_write, clock)
    else:
        shared.latest_read = max(shared.latest_read, clock)
    return False


@native
def check(warp: Warp, pc: int, lanes: int, window: int, size: int, how: int, site: int, irregular: int) -> None:
    """Each way of checking leaves the lanes that it can't settle to the next: the log, rows, words, then cells."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    agent = how >> AGENT_SHIFT
    writes = how & How.WRITES
    is_shared = window == Window.SHARED
    cells = watched.shared.cells[0] if is_shared else watched.watch.cells[window]
    strength = _strength(warp, how, is_shared)
    stamp = stamp_of(watched, agent, site) | strength
    flags_are_up = are_flags_up(watched)
    if agent != Agent.THREAD and not writes and (watched.shared.has_stores if is_shared else cells.is_written):
        visibility.check_proxy(warp, pc, lanes, cells, window, size)
    if is_shared and _logs(warp, lanes, size, how, stamp):
        return

    cells.is_written |= writes
    watched.shared.has_stores |= is_shared and agent == Agent.THREAD and how & How.HAS_VALUES
    if size < cells.grain:
        _refine(cells, size)
    left = lanes
    if size >= 4 and strength == Strength.WEAK:
        left &= ~rows.stamp_rows(watched, offsets, lanes & ~irregular, cells, size, stamp, writes, is_shared)
        if not left:
            return
    rows.expand(cells, offsets, left)

    arrives = how & How.SYNCHRONIZES and writes
    if flags_are_up and how & How.STRONG and how & How.READS and not arrives:
        _at_each_place(warp, lanes, window, _ACQUIRE, agent)
        watched.has_ticket |= writes and not is_shared
    # Only an ordinary load can find an old value in the SM's cache. Before Volta, the code shows no acquire.
    watched.needs_acquire = how & ~How.DEFINED == How.READS and warp.worker.launch.independent_threads
    needs_care = strength and (flags_are_up or watched.watch.may_clash)
    if cells.grain == 4 and writes and strength != Strength.FLAG and not needs_care:
        left = write_words(warp, left, cells, size, stamp, is_shared)
    elif cells.grain == 4 and not writes and strength == Strength.WEAK:
        left = read_words(warp, left, cells, size, stamp, is_shared)
    for lane in bits(left):
        if offsets[lane] + size <= cells.size:
            for part in range(size // cells.grain):
                _check_cell(warp, pc, lanes, cells, window, part * cells.grain, how, stamp | lane << LANE_SHIFT)

    if arrives:
        _at_each_place(warp, lanes, window, _ARRIVE, agent)
    elif strength == Strength.FLAG:
        _at_each_place(warp, lanes, window, _RELEASE, agent)


@native
@noinline
def _at_each_place(warp: Warp, lanes: int, window: int, step: int, agent: int) -> None:
    watched = watched_warp(warp)
    previous = -1
    for lane in bits(lanes):
        address = window << WINDOW_BITS | warp.worker.operands[OFFSETS + lane]
        if address == previous:
            continue
        previous = address
        if step == _ACQUIRE:
            order.acquire(watched, address, window != Window.SHARED)
        elif step == _RELEASE:
            order.release(watched, address, window != Window.SHARED)
        else:
            order.arrive(watched, address, agent)


@native
def _current(watched: WatchedWarp, cell: int, window: int) -> int:
    """Shared memory's cells are not cleared between blocks, so what another block left there counts as nothing."""
    stamp = peek(cell, 8)
    return (
        0
        if window == Window.SHARED and (stamp >> EPOCH_SHIFT ^ watched.shared.base) >> watched.watch.clock_bits
        else stamp
    )


@native
@noinline
def _check_cell(warp: Warp, pc: int, lanes: int, cells: Cells, window: int, part: int, how: int, stamp: int) -> None:
    watched = watched_warp(warp)
    lane = stamp >> LANE_SHIFT & 31
    strength = stamp & STRENGTH_MASK
    offset = warp.worker.operands[OFFSETS + lane] + part
    cell = cells.start + 3 * cells.plane * _plane_of(offset) + 2 * (offset & ~3)
    address = window << WINDOW_BITS | offset
    written = _current(watched, cell, window)
    is_shared = window == Window.SHARED
    is_flag = written & STRENGTH_MASK == Strength.FLAG
    if is_flag and is_shared and not how & How.WRITES:  # A volatile load of shared memory has no mark either.
        order.acquire(watched, address - part, False)
        return
    is_racing = _conflicts(warp, written, stamp, window)
    if is_racing and not _is_same_value(warp, lanes, address, part, cells.grain, how, written, stamp):
        _report(warp, pc, address, written, stamp)
    if not how & How.WRITES:
        first = _current(watched, cell + cells.plane, window)
        poke(cell + (1 if not first or order.comes_before(watched, first, lane) else 2) * cells.plane, 8, stamp)
        return
    stamp = stamp & ~STRENGTH_MASK | Strength.FLAG if is_flag and strength else stamp
    for slot in range(1, 1 if is_shared and stamp & Strength.FLAG else 3):
        read = _current(watched, cell + slot * cells.plane, window)
        if _conflicts(warp, read, stamp, window) and not order.has_met_since(watched, read):
            _report(warp, pc, address, read, stamp)
    poke(cell, 8, stamp)


@native
def _conflicts(warp: Warp, earlier: int, stamp: int, window: int) -> int:
    watched = watched_warp(warp)
    if not earlier:
        return False
    if _are_strong(earlier, stamp) and not (watched.watch.may_clash and visibility.clash(warp, earlier, stamp, window)):
        return False
    return not order.comes_before(watched, earlier, stamp >> LANE_SHIFT & 31)


@native
def _are_strong(earlier: int, stamp: int) -> int:
    return earlier & STRENGTH_MASK and stamp & STRENGTH_MASK


@native
def _is_same_value(
    warp: Warp, lanes: int, address: int, part: int, size: int, how: int, written: int, stamp: int
) -> int:
    """Threads may store one value to one place in any order."""
    if not how & How.HAS_VALUES or how & How.ACCUMULATES:
        return False
    operands = warp.worker.operands
    other = written >> LANE_SHIFT & 31
    row = VALUES + part // 4 * WARP_SIZE
    lane = stamp >> LANE_SHIFT & 31
    is_neighbour = (written ^ stamp) >> MEMBER_SHIFT == 0 and lanes >> other & 1 and other < lane
    if is_neighbour and operands[OFFSETS + other] == operands[OFFSETS + lane]:
        old = operands[row + other] >> part % 4 * 8
    else:
        host = host_address(warp, lane, Space.GENERIC, address | watched_warp(warp).remote, size)
        old = peek(host, 4) if size == 4 else peek(host, 2) if size == 2 else peek(host, 1)
    return not (old ^ operands[row + lane] >> part % 4 * 8) & (1 << 8 * size) - 1


@native
def _report(warp: Warp, pc: int, address: int, earlier: int, stamp: int) -> None:
    watched = watched_warp(warp)
    member = earlier >> MEMBER_SHIFT & MEMBER_MASK
    what = What.RACE
    clock = earlier >> EPOCH_SHIFT ^ watched.shared.base
    if member // watched.watch.warps != Agent.THREAD and not clock >> watched.watch.clock_bits:
        number = member % watched.watch.warps
        each = watched.watch.warps // warp.worker.launch.cluster_blocks
        owner = watched_warp(Warp.at(peer(warp.block, number // each).warps[number % each]))
        what = What.RACE if clock < owner.known[member] else What.EARLY_USE
    lane = stamp >> LANE_SHIFT & 31
    cause = earlier >> SITE_SHIFT & SITE_MASK
    if what == What.RACE and _are_strong(earlier, stamp):
        what = What.CLASH
        cause = cause << CLASH_BITS | visibility.clash(warp, earlier, stamp, address >> WINDOW_BITS)
    elif watched.needs_acquire:
        watched.needs_acquire = False
        what = What.NOT_ACQUIRED if order.comes_before(watched, earlier, lane) else what
        watched.needs_acquire = True
    note(warp, what, pc, cause, lane, address, earlier)
