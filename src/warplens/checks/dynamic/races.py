"""The race detector's entry point, which chooses a path for each access, and performs its releases and acquires.

docs/memory-model.md has the rules. An access that is not deferred to a `log` takes up to three paths, each of which
leaves to the next the lanes that it cannot decide: whole rows and single cells in their `compact` form, and the
`general` path. Only the last reports races.
"""

from warplens.checks.dynamic import bitmaps, compact, general, history, patterns, rows, shared_log, thread_states
from warplens.checks.dynamic.history import MIXED
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, NOT_RECORDED, SIZE_SHIFT, SIZES, AccessMode
from warplens.checks.dynamic.state import (
    IS_STRONG,
    LANE_MASK,
    OFFSETS,
    VALUES,
    Agent,
    CellAccess,
    Cells,
    make_record,
    note_plain_access,
    note_write,
    recorded_lane,
    unit_lane,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, invoke, lowest, peek
from warplens.program.addresses import NARROW_WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Warp

_AGENT = AGENT_MASK << AGENT_SHIFT
_GROUPED = _AGENT | (AccessMode.HAS_VALUES | AccessMode.STRONG | AccessMode.MBARRIER).value
_ON_AN_MBARRIER = AccessMode.MBARRIER.value | AccessMode.PENDING_COUNT.value
_NOT_BY_ROWS = (AccessMode.STRONG | AccessMode.FOR_WARP | AccessMode.ON_MBARRIER).value
_MATRIX_READ = Agent.MATRICES << AGENT_SHIFT | AccessMode.BY_UNIT.value
_NOT_OWN = _AGENT | AccessMode.MBARRIER.value


@native
@noinline
def check(warp: Warp, pc: int, lanes: int, cells: Cells, size: int, mode: int, site: int, is_tentative: int) -> int:
    """Check an access to one window for races, record it, and perform any acquire or release that it implies.

    A weak load that `is_tentative` is kept from the general path, so that checking it again is harmless. Return whether
    the whole job was done.
    """
    window = cells.window
    watched = watched_warp(warp)
    checker = watched.checker
    access = checker.access
    access.warp = warp
    access.pc = pc
    access.window = window
    access.is_shared = window == Window.SHARED
    access.cells = cells
    access.is_saturable = window != Window.SHARED and not checker.has_fences
    access.size = size
    access.recorded = 0
    rows.refine(cells, size)
    mode = (mode | checker.site_modes[site]) & ~NOT_RECORDED
    has_state = not mode & _NOT_OWN and (mode & AccessMode.STRONG or mode & AccessMode.WRITES and watched.after_fence)
    remaining = lanes
    while remaining:
        run = thread_states.leading_run(warp, remaining, window, site, mode) if has_state else remaining
        run_mode = thread_states.mode_in_lane(warp, lowest(run), window, site, mode) if has_state else mode
        run_mode |= size << SIZE_SHIFT & SIZES if run_mode & AccessMode.STRONG else 0
        undecided = _try_fast_paths(access, run, run_mode, site)
        if undecided and is_tentative:
            return False
        if undecided:
            _check_generally(access, undecided)
        remaining &= ~run
    if not mode & _AGENT:
        note_plain_access(watched, lanes)
    if has_state:
        thread_states.note_strong_access(warp, lanes, window, site, mode)
    return True


@native
def _try_fast_paths(access: CellAccess, lanes: int, mode: int, site: int) -> int:
    """Check the lanes of an access that have the same mode, and return those that need the general path."""
    warp = access.warp
    watched = watched_warp(warp)
    checker = watched.checker
    offsets = warp.worker.operands
    cells = access.cells
    access.mode = mode
    access.record = make_record(watched, site, mode)
    access.lanes = lanes
    access.known = access.known_before = access.arrival = 0
    # Only an ordinary load can find an old value in the SM's cache, so only it needs an acquire. Before Volta, the code
    # does not show acquires.
    is_cached = mode & (AccessMode.OWN_LOAD | AccessMode.STRONG) == AccessMode.OWN_LOAD and not access.is_shared
    access.needs_acquire = is_cached and warp.worker.launch.independent_threads
    if mode & AccessMode.BY_UNIT:
        access.record |= unit_lane(watched, mode)
        access.lanes = 1 << watched.issuer
    if access.is_shared and _try_defer(access, lanes):
        return 0
    if mode & AccessMode.WRITES and not access.is_shared:
        cells.is_written = True
        note_write(checker, access.usage)
    access.forgets = not (access.is_shared or access.usage.is_written or history.is_exact(checker))

    has_peers = checker.warps > checker.block_warps
    is_strict = mode & (AccessMode.READ_ONLY | AccessMode.GUARDED) or access.needs_acquire and has_peers
    remaining = lanes
    if not (mode & _NOT_BY_ROWS or general.keeps_values(access, mode)):
        remaining &= ~compact.record_rows(access, offsets, lanes, is_strict)
    elif mode & AccessMode.ATOMIC and _may_stay_compact(access, is_strict):
        remaining = compact.unsaturated_lanes(access, offsets, lanes)
    if remaining:
        rows.expand(cells, offsets, remaining)
        if mode & AccessMode.BY_UNIT and not mode & AccessMode.WRITES and (cells.is_written or access.is_shared):
            invoke(checker.check_proxies, access.address, lanes)
        if _may_stay_compact(access, is_strict):
            remaining = compact.record_cells(access, offsets, remaining, is_strict)
    access.recorded |= lanes & ~remaining
    return remaining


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
def _try_defer(access: CellAccess, lanes: int) -> int:
    """Try to defer an access to shared memory, and return True if so. Otherwise bring the cells up to date for it."""
    warp = access.warp
    watched = watched_warp(warp)
    mode = access.mode
    is_remote = watched.remote >> NARROW_WINDOW_BITS != warp.block.rank
    is_bulk_read = (
        mode & (AccessMode.BY_UNIT | AccessMode.WRITES) == AccessMode.BY_UNIT
        and mode & _AGENT != Agent.MATRICES << AGENT_SHIFT
    )
    if (is_remote or is_bulk_read) and watched.checker.check_lifetimes:
        invoke(watched.checker.check_lifetimes, access.address, lanes)
    if mode & AccessMode.ATOMIC and shared_log.defer_atomic(warp, lanes, access.size, access.record, mode):
        return True
    if mode & (AccessMode.OWN_LOAD | AccessMode.STRONG) == AccessMode.OWN_LOAD:
        pattern = patterns.within(watched.checker, warp.worker.operands, lanes, access.size, access.cells.size)
        if pattern.lanes and shared_log.defer_read(warp, pattern, access.record):
            return True
    elif mode & (_AGENT | AccessMode.BY_UNIT | AccessMode.WRITES) == _MATRIX_READ and _defer_matrix_read(access, lanes):
        return True
    shared_log.make_way(warp, lanes, access.size, mode)
    return False


@native
@noinline
def _defer_matrix_read(access: CellAccess, lanes: int) -> int:
    """Try to defer a read by the matrix unit, and return True if so. What threads have stored needs a proxy fence."""
    warp = access.warp
    watched = watched_warp(warp)
    pattern = patterns.within(watched.checker, warp.worker.operands, lanes, access.size, access.cells.size)
    if not (pattern.lanes and shared_log.may_defer_read(warp, pattern, access.record, access.lanes)):
        return False
    if bitmaps.meets(watched.block.recorded[0], pattern):
        rows.expand(access.cells, warp.worker.operands, lanes)
        invoke(watched.checker.check_proxies, access.address, lanes)
    shared_log.append_read(warp, pattern, access.record, shared_log.Unsettled.ASYNCHRONOUS_READS)
    return True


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
            else general.next_group(offsets, lanes, mode)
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
        if lanes and offsets[lowest(lanes)] == offset <= cells.size - access.size and _has_become_compact(access):
            access.lanes = lanes
            lanes = compact.record_cells(access, offsets, lanes, False) if _may_stay_compact(access, False) else lanes


@native
def _has_become_compact(access: CellAccess) -> int:
    """Whether the cell that an atomic has just visited fits its slots, so that the next lanes can take a fast path."""
    if not (access.mode & AccessMode.ATOMIC and access.is_saturable):
        return False
    return not history.is_exact(watched_warp(access.warp).checker) and peek(access.cell + access.cells.plane, 8) >= 0
