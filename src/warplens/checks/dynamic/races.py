"""The race detector's entry point, which chooses a path for each access, and performs its releases and acquires.

docs/memory-model.md has the rules. Four paths are tried, from the fastest to the most general, and each leaves to the
next the lanes that it cannot decide: the deferred `log`, whole rows and single cells in their `compact` form, and the
`general` path. Only the last reports races.
"""

from warplens.checks.dynamic import compact, general, history, log, rows, thread_states
from warplens.checks.dynamic.history import MIXED
from warplens.checks.dynamic.log import ANY_WRITES, Unsettled
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, SIZE_SHIFT, SIZES, AccessMode
from warplens.checks.dynamic.state import (
    IS_STRONG,
    IS_WRITE,
    LANE_MASK,
    LOG_ENTRIES,
    OFFSETS,
    VALUES,
    Agent,
    CellAccess,
    Loss,
    make_record,
    note_write,
    recorded_lane,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, invoke, lowest
from warplens.native.records import Words
from warplens.program.addresses import NARROW_WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Warp

_AGENT = AGENT_MASK << AGENT_SHIFT
_GROUPED = _AGENT | (AccessMode.HAS_VALUES | AccessMode.STRONG | AccessMode.MBARRIER).value
_ON_AN_MBARRIER = AccessMode.MBARRIER.value | AccessMode.PENDING_COUNT.value
_NOT_OWN = _AGENT | AccessMode.MBARRIER.value


@native
@noinline
def check(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int, site: int, irregular: int) -> None:
    """Check an access to one window for races, record it, and perform any acquire or release that it implies."""
    watched = watched_warp(warp)
    checker = watched.checker
    access = checker.access
    access.warp = warp
    access.pc = pc
    access.window = window
    access.is_shared = window == Window.SHARED
    access.cells = watched.block.cells[0] if window == Window.SHARED else checker.cells[window]
    access.is_saturable = window != Window.SHARED and not checker.has_fences
    access.size = size
    access.recorded = 0
    if size < access.cells.granularity:
        rows.refine(access.cells, size)
    mode = mode & ~AccessMode.DEFINED.value | checker.site_modes[site]
    has_state = not mode & _NOT_OWN and (mode & AccessMode.STRONG or mode & AccessMode.WRITES and watched.after_fence)
    remaining = lanes
    while remaining:
        run = thread_states.leading_run(warp, remaining, window, site, mode) if has_state else remaining
        run_mode = thread_states.mode_in_lane(warp, lowest(run), window, site, mode) if has_state else mode
        _check_lanes(
            access, run, run_mode | (size << SIZE_SHIFT & SIZES if run_mode & AccessMode.STRONG else 0), site, irregular
        )
        remaining &= ~run
    if not mode & _AGENT:
        watched.after_fence &= ~lanes
        watched.after_load &= ~lanes
    if has_state:
        thread_states.note_strong_access(warp, lanes, window, site, mode)


@native
def _check_lanes(access: CellAccess, lanes: int, mode: int, site: int, irregular: int) -> None:
    """Check the lanes of an access that have the same mode."""
    warp = access.warp
    watched = watched_warp(warp)
    checker = watched.checker
    offsets = warp.worker.operands
    cells = access.cells
    access.mode = mode
    access.record = make_record(watched, site, mode)
    access.lanes = lanes
    access.known = access.arrival = 0
    # Only an ordinary load can find an old value in the SM's cache, so only it needs an acquire. Before Volta, the code
    # does not show acquires.
    is_cached = mode & (AccessMode.OWN_LOAD | AccessMode.STRONG) == AccessMode.OWN_LOAD and not access.is_shared
    access.needs_acquire = is_cached and warp.worker.launch.independent_threads
    if mode & AccessMode.BY_UNIT:
        access.record |= watched.channels[watched.issuer] if mode & AccessMode.ON_MBARRIER else watched.issuer
        access.lanes = 1 << watched.issuer
    if access.is_shared and _try_defer(access, lanes):
        return
    if mode & AccessMode.WRITES and not access.is_shared:
        cells.is_written = True
        note_write(checker, access.usage)
    access.forgets = not (access.is_shared or access.usage.is_written or history.is_exact(checker))

    has_peers = checker.warps > checker.block_warps
    is_strict = mode & (AccessMode.READ_ONLY | AccessMode.GUARDED) or access.needs_acquire and has_peers
    remaining = lanes
    if (
        access.size >= 4
        and not mode & (AccessMode.STRONG | AccessMode.FOR_WARP | AccessMode.ON_MBARRIER)
        and not general.keeps_values(access, access.mode)
    ):
        remaining &= ~compact.record_rows(access, offsets, lanes & ~irregular, is_strict)
    if remaining:
        rows.expand(cells, offsets, remaining)
        if mode & AccessMode.BY_UNIT and not mode & AccessMode.WRITES and (cells.is_written or access.is_shared):
            invoke(checker.check_proxies, access.address, lanes)
        is_input = not (access.is_shared or cells.is_written) and cells.granularity == 4
        if is_input and not mode & (AccessMode.STRONG | AccessMode.BY_UNIT):
            remaining = compact.read_input(access, offsets, remaining)
        if remaining and _may_stay_compact(access, is_strict):
            remaining = compact.record_cells(access, offsets, remaining, is_strict)
    access.recorded |= lanes & ~remaining
    if remaining:
        _check_generally(access, remaining)


@native
def _may_stay_compact(access: CellAccess, is_strict: int) -> int:
    """Whether the fast paths can take an access: it releases nothing, and its record says all that must be kept."""
    watched = watched_warp(access.warp)
    if access.mode & AccessMode.MBARRIER or general.keeps_values(access, access.mode):
        return False
    if access.mode & (AccessMode.ON_MBARRIER | AccessMode.BY_UNIT) == AccessMode.ON_MBARRIER:
        return False
    is_strong_write = access.mode & AccessMode.STRONG and access.mode & AccessMode.WRITES
    return not (is_strong_write and (is_strict or watched.checker.has_flags or watched.covered & access.lanes))


@native
def defer_read(warp: Warp, lanes: int, size: int, record: int) -> int:
    """Try to defer a weak load of the block's own shared memory by the shortest way. Return whether that was done."""
    watched = watched_warp(warp)
    block = watched.block
    if log.holds_writes(block) or block.unsettled & ANY_WRITES and not _follows_all_writes(warp, lanes, size, record):
        return False
    watched.after_fence &= ~lanes
    watched.after_load &= ~lanes
    return log.append(block, warp.worker.operands, lanes, size, record)


@native
@noinline
def _follows_all_writes(warp: Warp, lanes: int, size: int, record: int) -> int:
    access = watched_warp(warp).checker.access
    access.warp = warp
    access.cells = watched_warp(warp).block.cells[0]
    access.is_shared = True
    access.size = size
    access.mode = access.needs_acquire = access.known = 0
    access.record = record
    access.lanes = lanes
    return compact.follows_all_writes(access, warp.worker.operands, lanes)


@native
def _try_defer(access: CellAccess, lanes: int) -> int:
    """Try to defer an access to shared memory, and return True if so. Otherwise bring the cells up to date for it."""
    warp = access.warp
    watched = watched_warp(warp)
    block = watched.block
    offsets = warp.worker.operands
    mode = access.mode
    is_remote = watched.remote >> NARROW_WINDOW_BITS != warp.block.rank
    is_bulk_read = (
        mode & (AccessMode.BY_UNIT | AccessMode.WRITES) == AccessMode.BY_UNIT
        and mode & _AGENT != Agent.MATRICES << AGENT_SHIFT
    )
    if (is_remote or is_bulk_read) and watched.checker.check_lifetimes and not mode & AccessMode.MBARRIER:
        invoke(watched.checker.check_lifetimes, access.address, lanes)
    if mode & (AccessMode.OWN_LOAD | AccessMode.STRONG) == AccessMode.OWN_LOAD:
        is_deferrable = not log.holds_writes(block) and (
            not block.unsettled & ANY_WRITES or compact.follows_all_writes(access, offsets, lanes)
        )
    else:  # A barrier discards the log, but a unit's read needs to know the latest write even after one.
        is_deferrable = (
            mode & AccessMode.ATOMIC
            and not watched.checker.check_proxies
            and not (mode & (_NOT_OWN | AccessMode.FLAG) or block.unsettled)
            and (not block.logged or variant_of(watched.checker, log.entry_at(block, 0).record).mode == mode)
        )
    if is_deferrable:
        if block.logged == LOG_ENTRIES and mode & AccessMode.WRITES:
            log.drop_older_half(block)
        elif block.logged == LOG_ENTRIES:
            _replay(access)
        log.append(block, offsets, lanes, access.size, access.record)
        return True
    if block.logged and (mode & AccessMode.WRITES or log.holds_writes(block)) and log.may_touch(block, offsets, lanes):
        _replay(access)
    kind = Unsettled.WRITES if mode & AccessMode.WRITES else Unsettled.READS
    block.unsettled |= kind << 2 if mode & _AGENT else kind
    return False


@native
@noinline
def _replay(current: CellAccess) -> None:
    """Record the logged accesses in the cells. They need no check, since `_try_defer` has ruled out races."""
    watched = watched_warp(current.warp)
    block = watched.block
    access = watched.checker.replayed
    cells = block.cells[0]
    access.warp = current.warp
    access.cells = cells
    access.is_shared = access.is_replay = True
    access.value = MIXED
    block.unsettled |= Unsettled.WRITES if log.holds_writes(block) else Unsettled.READS
    watched.checker.losses |= Loss.ATOMICS if block.has_dropped else 0
    shift = lowest(cells.granularity)
    for number in range(block.logged):
        entry = log.entry_at(block, number)
        access.record = entry.record
        access.mode = variant_of(watched.checker, entry.record).mode
        access.size = entry.size
        rows.expand(cells, entry.offsets, entry.lanes)
        lanes = entry.lanes
        while lanes:
            offset = entry.offsets[lowest(lanes)] & -entry.size
            group = _next_group(entry.offsets, lanes, access.mode)
            lanes &= ~group
            is_single_read = not (entry.record & IS_WRITE or group & group - 1)
            for part in range(entry.size >> shift if offset + entry.size <= cells.size else 0):
                access.cell = rows.cell_at(cells.start, cells.plane, offset + (part << shift))
                if not (
                    is_single_read
                    and compact.read(access, watched, access.cell, cells.plane, entry.record | lowest(group))
                ):
                    general.visit(access, entry.record, group)
    log.clear(block)


@native
def _next_group(offsets: Words, lanes: int, mode: int) -> int:
    """Return the first of some lanes. For a read, add the lanes after it that have the same offset."""
    group = lanes & -lanes
    if not mode & (AccessMode.WRITES | AccessMode.BY_UNIT):
        for lane in bits(lanes):
            if offsets[lane] != offsets[lowest(lanes)]:
                break
            group |= 1 << lane
    return group


@native
def _equal_stores(access: CellAccess, lanes: int) -> int:
    """Return the first of some lanes, and those after it that store the same value at the same offset."""
    operands = access.warp.worker.operands
    first = lowest(lanes)
    group = 0
    for lane in bits(lanes):
        differences = operands[OFFSETS + lane] ^ operands[OFFSETS + first]
        for word in range((access.size + 3) // 4):
            differences |= operands[VALUES + word * WARP_SIZE + lane] ^ operands[VALUES + word * WARP_SIZE + first]
        if differences:
            break
        group |= 1 << lane
    return group


@native
@noinline
def _check_generally(access: CellAccess, lanes: int) -> None:
    """Take some lanes through the general path, in order. Each acquires and releases after its own check."""
    watched = watched_warp(access.warp)
    offsets = access.warp.worker.operands
    cells = access.cells
    step = cells.granularity
    mode = access.mode
    record = access.record & ~LANE_MASK
    while lanes:
        lane = lowest(lanes)
        offset = offsets[lane] & -access.size
        group = (
            _equal_stores(access, lanes)
            if mode & _GROUPED == AccessMode.HAS_VALUES
            else _next_group(offsets, lanes, mode)
        )
        lanes &= ~group
        access.lanes = 1 << watched.issuer if mode & AccessMode.BY_UNIT else group
        recorded = 1 << recorded_lane(access, lane) if mode & (AccessMode.BY_UNIT | AccessMode.ON_MBARRIER) else group
        after_flags = 0
        after_mbarrier = 0
        for part in range(access.size // step if offset + access.size <= cells.size else 0):
            access.offset = offset + part * step
            access.cell = rows.cell_at(cells.start, cells.plane, access.offset)
            access.value_mask = ALL_LANES >> 32 - 8 * step << access.offset % 4 * 8
            access.value = general.stored_value(access, lane) if mode & AccessMode.HAS_VALUES else MIXED
            previous = general.visit(access, record, recorded)
            if previous & IS_STRONG:
                is_mbarrier = variant_of(watched.checker, previous).mode & _ON_AN_MBARRIER
                after_mbarrier |= (1 << step) - 1 << part * step if is_mbarrier else 0
                after_flags |= 0 if is_mbarrier else (1 << step) - 1 << part * step
        access.recorded |= group
        if watched.checker.synchronize and (mode & AccessMode.STRONG or after_flags | after_mbarrier):
            invoke(
                watched.checker.synchronize,
                access.address,
                offset,
                record | lowest(recorded),
                after_flags,
                after_mbarrier,
            )
