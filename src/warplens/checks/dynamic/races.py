"""Race detection. Each piece of memory has a *cell* with the records of its last write and of two earlier reads.

An access races with a recorded one if either writes, the recorded one does not happen before it, and they are not both
strong (atomic or volatile). `visibility` has the cases in which two strong accesses race too. A read replaces a
recorded read that happens before it where it can, so that the reads most likely to race are kept.
"""

from enum import IntFlag

from warplens.checks.dynamic import log, order, rows, visibility
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    FLAGS,
    LANE_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    SITE_SHIFT,
    STRENGTH_MASK,
    Agent,
    Cause,
    Cells,
    Strength,
    WatchedWarp,
    report_conflict,
    watched_warp,
)
from warplens.checks.dynamic.words import read_words, write_words
from warplens.ir.effects import Space
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, peek, poke
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Use, Warp
from warplens.runtime.units.access import host_address

OFFSETS, WINDOWS, VALUES, UNDEFINED = (row * WARP_SIZE for row in (0, 1, 2, 6))
"""Where an access's operands start: the offsets, the windows, four rows of stored values, and their undefined bits."""
AGENT_SHIFT = 8
_ACQUIRE, _RELEASE, _ARRIVE = range(3)


class AccessMode(IntFlag):
    """What an access does. Its `Agent` is in the bits from `AGENT_SHIFT` up."""

    READS = 1
    WRITES = 2
    STRONG = 4  # It is atomic or volatile.
    SYNCHRONIZES = 8  # It is an operation on an mbarrier.
    REPLACES = 16  # The value that it writes does not depend on the old one.
    HAS_VALUES = 32  # The values that it stores are among the operands.
    DEFINED = 64  # No lane stores an undefined bit.
    ACCUMULATES = 128  # It stores the result of arithmetic on the old value, so equal stores still lose an update.


@native
@noinline
def _refine(cells: Cells, size: int) -> None:
    """Split the cells until each covers at most `size` bytes. Both halves of a cell inherit its records."""
    while cells.granularity > size:
        half = cells.granularity // 2
        for part in range(4 // cells.granularity):
            source = cells.start + 3 * cells.plane * _plane_of(part * cells.granularity)
            target = cells.start + 3 * cells.plane * _plane_of(part * cells.granularity + half)
            for i in range(3 * cells.plane // 8):
                if peek(source + 8 * i, 8):
                    poke(target + 8 * i, 8, peek(source + 8 * i, 8))
        cells.granularity = half


@native
def _plane_of(offset: int) -> int:
    """Return which set of three planes holds the cell at a byte offset.

    Offset 2 gets the second set, so that a kernel whose smallest accesses are of 16 bits needs only two sets.
    """
    return offset >> 1 & 1 | (offset & 1) << 1


@native
def make_record(watched: WatchedWarp, agent: int, site: int) -> int:
    """Return the record of a weak access that lane 0 makes now. The caller adds the real lane and strength."""
    epoch = watched.block.epoch_base | watched.clocks[agent]
    return epoch << EPOCH_SHIFT | site << SITE_SHIFT | order.owner_of(watched, agent) << OWNER_SHIFT


@native
def has_flag_releases(watched: WatchedWarp) -> int:
    """Whether anything has been released through a flag, in this block or on any channel."""
    return watched.checker.time or watched.block.filled[0] & (1 << FLAGS) - 1


@native
def _strength(warp: Warp, mode: int, is_shared: int) -> int:
    """Return the `Strength` of an access.

    A write is a flag if it is to an mbarrier, or is strong and follows a fence.
    """
    watched = watched_warp(warp)
    strength = Strength.STRONG if mode & AccessMode.STRONG else Strength.WEAK
    if not mode & AccessMode.WRITES:
        return strength
    # The code does not mark a volatile store to shared memory, so a store right after a fence is taken to write a flag.
    is_unmarked = is_shared or not warp.worker.launch.independent_threads
    follows_fence = watched.fenced and strength or watched.just_fenced and is_unmarked
    is_threads_own = mode >> AGENT_SHIFT == Agent.THREAD
    return Strength.FLAG if mode & AccessMode.SYNCHRONIZES or follows_fence and is_threads_own else strength


@native
def _try_defer(warp: Warp, lanes: int, size: int, mode: int, record: int) -> int:
    """Try to defer an access to shared memory, and return True if so. Otherwise bring the cells up to date for it."""
    watched = watched_warp(warp)
    block = watched.block
    is_plain = record & STRENGTH_MASK == (Strength.STRONG if mode & AccessMode.WRITES else Strength.WEAK)
    is_plain &= not (mode & AccessMode.WRITES and watched.checker.strong_may_race)
    if (
        is_plain
        and size >= 4
        and not has_flag_releases(watched)
        and log.defer(block, warp.worker.operands, lanes, size, record)
    ):
        return True
    log.flush(watched)
    clock = watched.clocks[mode >> AGENT_SHIFT]
    if mode & AccessMode.WRITES:
        block.latest_write = max(block.latest_write, clock)
    else:
        block.latest_read = max(block.latest_read, clock)
    return False


@native
def check(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int, site: int, irregular: int) -> None:
    """Check an access to one window for races, record it, and perform any acquire or release that it implies.

    Four methods are tried, from the fastest to the most general, and each leaves to the next the lanes that it cannot
    decide: the deferred `log`, whole `rows`, whole `words`, and single cells. Only the last reports races.
    """
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    agent = mode >> AGENT_SHIFT
    writes = mode & AccessMode.WRITES
    is_shared = window == Window.SHARED
    cells = watched.block.cells[0] if is_shared else watched.checker.cells[window]
    strength = _strength(warp, mode, is_shared)
    record = make_record(watched, agent, site) | strength
    has_releases = has_flag_releases(watched)
    if agent != Agent.THREAD and not writes and (watched.block.has_stores if is_shared else cells.is_written):
        visibility.check_proxy(warp, pc, lanes, cells, window, size)
    if is_shared and _try_defer(warp, lanes, size, mode, record):
        return

    cells.is_written |= writes
    watched.block.has_stores |= is_shared and agent == Agent.THREAD and mode & AccessMode.HAS_VALUES
    if size < cells.granularity:
        _refine(cells, size)
    remaining = lanes
    if size >= 4 and strength == Strength.WEAK:
        remaining &= ~rows.record_rows(watched, offsets, lanes & ~irregular, cells, size, record, writes, is_shared)
        if not remaining:
            return
    rows.expand(cells, offsets, remaining)

    arrives = mode & AccessMode.SYNCHRONIZES and writes
    if has_releases and mode & AccessMode.STRONG and mode & AccessMode.READS and not arrives:
        _synchronize_at_addresses(warp, lanes, window, _ACQUIRE, agent)
        watched.has_ticket |= writes and not is_shared
    # Only an ordinary load can find an old value in the SM's cache, so only it needs an acquire. Before Volta, the code
    # does not show acquires.
    watched.needs_acquire = mode & ~AccessMode.DEFINED == AccessMode.READS and warp.worker.launch.independent_threads
    needs_care = strength and (has_releases or watched.checker.strong_may_race)
    if cells.granularity == 4 and writes and strength != Strength.FLAG and not needs_care:
        remaining = write_words(warp, remaining, cells, size, record, is_shared)
    elif cells.granularity == 4 and not writes and strength == Strength.WEAK:
        remaining = read_words(warp, remaining, cells, size, record, is_shared)
    for lane in bits(remaining):
        if offsets[lane] + size <= cells.size:
            for part in range(size // cells.granularity):
                _check_cell(warp, pc, lanes, cells, window, part * cells.granularity, mode, record | lane << LANE_SHIFT)

    if arrives:
        _synchronize_at_addresses(warp, lanes, window, _ARRIVE, agent)
    elif strength == Strength.FLAG:
        _synchronize_at_addresses(warp, lanes, window, _RELEASE, agent)


@native
@noinline
def _synchronize_at_addresses(warp: Warp, lanes: int, window: int, step: int, agent: int) -> None:
    """Perform `step` (an acquire, a release or an arrival) at each address that the lanes use."""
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
def _load_record(watched: WatchedWarp, cell: int, window: int) -> int:
    """Read a record from a cell. Shared memory's cells are not cleared between blocks, so an old block's reads as 0."""
    record = peek(cell, 8)
    return (
        0
        if window == Window.SHARED and (record >> EPOCH_SHIFT ^ watched.block.epoch_base) >> watched.checker.clock_bits
        else record
    )


@native
@noinline
def _check_cell(warp: Warp, pc: int, lanes: int, cells: Cells, window: int, part: int, mode: int, record: int) -> None:
    """Check one lane's access against the cell at byte `part` of the access, report any race, and record the access."""
    watched = watched_warp(warp)
    lane = record >> LANE_SHIFT & 31
    strength = record & STRENGTH_MASK
    offset = warp.worker.operands[OFFSETS + lane] + part
    cell = cells.start + 3 * cells.plane * _plane_of(offset) + 2 * (offset & ~3)
    address = window << WINDOW_BITS | offset
    written = _load_record(watched, cell, window)
    is_shared = window == Window.SHARED
    is_flag = written & STRENGTH_MASK == Strength.FLAG
    # The code does not mark a volatile load of shared memory either, so any load of a flag acquires.
    if is_flag and is_shared and not mode & AccessMode.WRITES:
        order.acquire(watched, address - part, False)
        return
    is_racing = _conflicts(warp, written, record, window)
    if is_racing and not _is_same_value(warp, lanes, address, part, cells.granularity, mode, written, record):
        _report_conflict(warp, pc, address, written, record)
    if not mode & AccessMode.WRITES:
        first = _load_record(watched, cell + cells.plane, window)
        poke(cell + (1 if not first or order.happens_before(watched, first, lane) else 2) * cells.plane, 8, record)
        return
    record = record & ~STRENGTH_MASK | Strength.FLAG if is_flag and strength else record
    for slot in range(1, 1 if is_shared and record & Strength.FLAG else 3):
        read = _load_record(watched, cell + slot * cells.plane, window)
        if _conflicts(warp, read, record, window) and not order.precedes_collective(watched, read):
            _report_conflict(warp, pc, address, read, record)
    poke(cell, 8, record)


@native
def _conflicts(warp: Warp, earlier: int, record: int, window: int) -> int:
    """Whether two recorded accesses to one cell, of which one writes, race."""
    watched = watched_warp(warp)
    if not earlier:
        return False
    if _are_strong(earlier, record) and not (
        watched.checker.strong_may_race and visibility.strong_race(warp, earlier, record, window)
    ):
        return False
    return not order.happens_before(watched, earlier, record >> LANE_SHIFT & 31)


@native
def _are_strong(earlier: int, record: int) -> int:
    return earlier & STRENGTH_MASK and record & STRENGTH_MASK


@native
def _is_same_value(
    warp: Warp, lanes: int, address: int, part: int, size: int, mode: int, written: int, record: int
) -> int:
    """Whether a store writes the value that the cell's memory already has. Such stores may come in any order.

    If an earlier lane of the same instruction made the recorded write, its value is not in memory yet, and is taken
    from the operands.
    """
    if not mode & AccessMode.HAS_VALUES or mode & AccessMode.ACCUMULATES:
        return False
    operands = warp.worker.operands
    other = written >> LANE_SHIFT & 31
    row = VALUES + part // 4 * WARP_SIZE
    lane = record >> LANE_SHIFT & 31
    is_neighbour = (written ^ record) >> OWNER_SHIFT == 0 and lanes >> other & 1 and other < lane
    if is_neighbour and operands[OFFSETS + other] == operands[OFFSETS + lane]:
        old = operands[row + other] >> part % 4 * 8
    else:
        host = host_address(warp, lane, Space.GENERIC, address | watched_warp(warp).remote, size, Use.LOAD)
        if not host:  # The access is about to fault.
            return False
        old = peek(host, 4) if size == 4 else peek(host, 2) if size == 2 else peek(host, 1)
    return not (old ^ operands[row + lane] >> part % 4 * 8) & (1 << 8 * size) - 1


@native
def _report_conflict(warp: Warp, pc: int, address: int, earlier: int, record: int) -> None:
    """Report a conflict with an earlier access, choosing the cause that explains it best."""
    watched = watched_warp(warp)
    owner = earlier >> OWNER_SHIFT & OWNER_MASK
    kind = Cause.UNORDERED + 0
    clock = earlier >> EPOCH_SHIFT ^ watched.block.epoch_base
    if owner // watched.checker.warps != Agent.THREAD and not clock >> watched.checker.clock_bits:
        number = owner % watched.checker.warps
        block_warps = watched.checker.warps // warp.worker.launch.cluster_blocks
        issuer = watched_warp(Warp.at(peer(warp.block, number // block_warps).warps[number % block_warps]))
        kind = Cause.UNORDERED if clock < issuer.vector_clock[owner] else Cause.EARLY_USE
    lane = record >> LANE_SHIFT & 31
    if kind == Cause.UNORDERED and _are_strong(earlier, record):
        kind = visibility.strong_race(warp, earlier, record, address >> WINDOW_BITS)
    elif watched.needs_acquire:
        watched.needs_acquire = False
        kind = Cause.NOT_ACQUIRED if order.happens_before(watched, earlier, lane) else kind
        watched.needs_acquire = True
    report_conflict(warp, pc, lane, address, earlier, kind)
