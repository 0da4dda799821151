"""Compare an access with the history of one cell, by all the rules of the memory model, and report what races."""

from warplens.checks.dynamic import history, messages, order, table, views, visibility
from warplens.checks.dynamic.history import MIXED, AccessHistory, HistoryEntry
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import AccessConflict
from warplens.checks.dynamic.state import (
    ACQUIRED,
    EPOCH_SHIFT,
    IS_STRONG,
    IS_WRITE,
    LANE_MASK,
    OWNER_MASK,
    OWNER_SHIFT,
    Agent,
    Cause,
    CellAccess,
    report,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.program.addresses import WINDOW_BITS
from warplens.program.arch import ALL_LANES
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp


@native
def _unordered(access: CellAccess, record: int, lanes: int) -> int:
    """Return those of the access's `lanes` that a recorded access does not happen before."""
    watched = watched_warp(access.warp)
    if access.mode & AccessMode.FOR_WARP:
        return 0 if order.happens_before(watched, record, access.warp.active) else lanes
    return order.unordered_lanes(watched, record, lanes)


@native
@noinline
def check_history(access: CellAccess, earlier: AccessHistory, writes: AccessHistory, reads: AccessHistory) -> None:
    """Check an access against `earlier`, which is one of its cell's two histories."""
    checker = watched_warp(access.warp).checker
    if not earlier.address or earlier.cleared_by == access.record | lowest(access.lanes):
        return
    if earlier.address == writes.address and _is_same_value(access, earlier.value, earlier.strong_modes):
        return
    count = earlier.count
    if access.mode & AccessMode.STRONG and not visibility.may_conflict(
        access.mode, earlier.strong_modes, access.is_shared
    ):
        count = earlier.weak
    has_raced = 0
    for back in range(count):
        history.spend(checker, not back & 7)
        has_raced |= check_entry(access, earlier.entries[count - 1 - back], writes, reads)
    if has_raced:
        history.thin(checker, earlier)
    elif earlier.address == reads.address:
        earlier.cleared_by = access.record | lowest(access.lanes)


@native
def _is_same_value(access: CellAccess, value: int, their_mode: int) -> int:
    """Whether a store writes the value that an earlier one did, so that either order gives the same memory."""
    if value == MIXED or access.value == MIXED or (their_mode | access.mode) & AccessMode.UPDATE:
        return False
    return not (value ^ access.value) & access.value_mask


@native
@noinline
def check_entry(access: CellAccess, entry: HistoryEntry, writes: AccessHistory, reads: AccessHistory) -> int:
    """Check an access against one entry, of which at least one writes. Return whether they race."""
    watched = watched_warp(access.warp)
    checker = watched.checker
    if access.mode & AccessMode.BY_UNIT and _are_one_operation(access, entry.record):
        return False
    cause = visibility.conflict(checker, entry.record, access.record, access.is_shared)
    cause = cause or messages.conflict(access, entry.record)
    if not cause or _is_same_value(access, entry.value, variant_of(checker, entry.record).mode):
        return False
    regardless = visibility.despite_order(checker, entry.record, access.record)
    is_foreign = visibility.are_in_two_blocks(checker, entry.record, access.record)
    needs_acquire = access.needs_acquire and is_foreign
    if not (regardless or needs_acquire) and order.is_in_dense(watched, watched.vector_clock, entry.record):
        return False
    either = access.mode | variant_of(checker, entry.record).mode
    is_update = either & AccessMode.UPDATE and access.mode & AccessMode.WRITES
    ours = 0
    theirs = 0
    partner = 0
    # Only views and the order within a warp tell an entry's lanes apart.
    are_alike = not (watched.has_views or needs_acquire) and entry.record >> OWNER_SHIFT & OWNER_MASK != watched.owner
    for lane in bits(entry.lanes & -entry.lanes if are_alike else entry.lanes):
        earlier = entry.record | lane
        racing = _unordered(access, earlier, access.lanes)
        if cause == Cause.UNFENCED_FLAG:
            racing = messages.signalled_lanes(watched, earlier, racing)
        elif regardless:
            cause = regardless if not racing else cause
            racing = access.lanes
        elif needs_acquire and not views.includes(checker, watched.block.views[ACQUIRED], earlier, True):
            cause = cause if racing else Cause.NOT_ACQUIRED
            racing = access.lanes
        if racing and not regardless and earlier & IS_WRITE and earlier & IS_STRONG and not is_update:
            racing = _not_observed(access, entry, racing, writes, reads)
        partner = lowest(racing) if racing and not ours else partner
        ours |= racing
        theirs |= (racing != 0) << lane
    if ours and cause == Cause.UNORDERED and messages.conflict(access, entry.record):
        is_signalled = messages.signalled_lanes(watched, entry.record | lowest(theirs), ours)
        cause = Cause.UNFENCED_FLAG if is_signalled else cause
    if ours:
        _report_race(access, entry.record, entry.lanes if are_alike else theirs, ours, partner, cause)
    return ours != 0


@native
def _are_one_operation(access: CellAccess, record: int) -> int:
    """Whether a recorded access belongs to the same operation of a unit as this one."""
    checker = watched_warp(access.warp).checker
    difference = record ^ access.record
    is_same_time = not difference >> EPOCH_SHIFT and not difference >> OWNER_SHIFT & OWNER_MASK
    return is_same_time and variant_of(checker, record).site == variant_of(checker, access.record).site


@native
@noinline
def _not_observed(
    access: CellAccess, write: HistoryEntry, lanes: int, writes: AccessHistory, reads: AccessHistory
) -> int:
    """Return those of some lanes that follow no later read, morally strong with a strong write, of its cell."""
    if access.observer:
        lanes = _after_read(access, write, HistoryEntry.at(access.observer), lanes)
    for side in range(2):
        later = reads if side else writes
        position = later.count if later.address else 0
        while position and lanes:
            position -= 1
            entry = later.entries[position]
            if entry.sequence > write.sequence:
                lanes = _after_read(access, write, entry, lanes)
            elif position >= later.weak:
                position = later.weak
            else:
                position = 0
    return lanes


@native
@noinline
def _after_read(access: CellAccess, write: HistoryEntry, read: HistoryEntry, lanes: int) -> int:
    """Take from some lanes those that follow an entry, if that has observed a write."""
    checker = watched_warp(access.warp).checker
    mode = variant_of(checker, read.record).mode
    if mode & (AccessMode.READS | AccessMode.BLIND) != AccessMode.READS or read.sequence <= write.sequence:
        return lanes
    is_same_site = variant_of(checker, read.record).site == variant_of(checker, access.record).site
    if is_same_site and mode & AccessMode.STRONG and not access.mode & AccessMode.STRONG:
        return lanes  # `expected_values` checks this load again, and its first check has observed nothing.
    if not visibility.conflict(checker, write.record, read.record, access.is_shared):
        for lane in bits(read.lanes):
            lanes = lanes and _unordered(access, read.record | lane, lanes)
        access.observer = access.observer if lanes else read.address
    return lanes


@native
@noinline
def _report_race(access: CellAccess, earlier: int, theirs: int, ours: int, partner: int, cause: int) -> None:
    """Report a race between some lanes of an earlier access and some of this one.

    `partner` is one of our lanes that races with the first of theirs.
    """
    warp = access.warp
    watched = watched_warp(warp)
    checker = watched.checker
    earlier_mode = variant_of(checker, earlier).mode
    if earlier_mode >> AGENT_SHIFT & AGENT_MASK and not visibility.are_in_two_clusters(checker, earlier, access.record):
        number = (earlier >> OWNER_SHIFT & OWNER_MASK) % checker.warps
        issuer = Warp.at(peer(warp.block, number // checker.block_warps).warps[number % checker.block_warps])
        is_awaited = order.happens_before(watched_warp(issuer), earlier | lowest(theirs), ALL_LANES)
        cause = cause if is_awaited or cause == Cause.IN_FLIGHT else Cause.EARLY_USE
    if earlier_mode >> AGENT_SHIFT & AGENT_MASK == Agent.BULK_WRITES:
        its_reads = earlier - ((Agent.BULK_WRITES - Agent.COPIES) * checker.warps << OWNER_SHIFT) | lowest(theirs)
        is_read = not _unordered(access, its_reads, 1 << partner)
        is_written = not _unordered(access, earlier | lowest(theirs), 1 << partner)
        cause = Cause.ONLY_SOURCE_READ if is_read and not is_written else cause
    history.note_race(checker)
    seen = report_conflict(access, earlier | lowest(theirs), partner, cause)
    if seen.address:
        seen.spans_warps |= (earlier >> OWNER_SHIFT & OWNER_MASK) % checker.warps != watched.owner
        seen.spans_blocks |= visibility.are_in_two_blocks(checker, earlier, access.record)
        is_global_load = earlier_mode & AccessMode.OWN_LOAD and not access.is_shared
        seen.is_sampled |= is_global_load and seen.spans_blocks and access.cells.is_sampled
    if earlier_mode & AccessMode.OWN_LOAD:
        _add_witness(access, seen, earlier | lowest(theirs), theirs, access.record | partner)
    elif access.mode & AccessMode.OWN_LOAD:
        _add_witness(access, seen, access.record & ~LANE_MASK | partner, ours, earlier | lowest(theirs))


@native
@noinline
def report_conflict(access: CellAccess, earlier: int, lane: int, cause: int) -> AccessConflict:
    """Count an occurrence of a conflict, and return its report."""
    checker = watched_warp(access.warp).checker
    key = variant_of(checker, earlier).site << 8 | cause
    seen = AccessConflict.at(report(access.warp, AccessConflict.KIND, access.pc, key, lane))
    seen.location = access.window << WINDOW_BITS | access.offset
    seen.earlier = earlier
    seen.cause = cause
    seen.is_read_only = (access.mode | variant_of(checker, earlier).mode) & AccessMode.READ_ONLY
    return AccessConflict.at(checker.latest_report)


@native
def _add_witness(access: CellAccess, seen: AccessConflict, load: int, lanes: int, write: int) -> None:
    """Add some lanes of a load to the witnesses of a conflict.

    A witness is a table entry for one warp that ran the load: `scope` identifies the warp, and `lanes` has each lane
    whose load raced. The witness's first occurrence is described by
    the `record` of the load, the `location`, and the write's record as its `detail`.
    """
    checker = watched_warp(access.warp).checker
    tag = load >> EPOCH_SHIFT >> checker.clock_bits
    witness = table.find_or_add(
        checker, seen.address, ~((tag - 1) * checker.warps + (load >> OWNER_SHIFT & OWNER_MASK))
    )
    if witness.address and seen.address:
        if not witness.lanes:
            witness.link = seen.witnesses
            seen.witnesses = witness.address
            witness.record = load
            witness.location = access.window << WINDOW_BITS | access.offset
            witness.detail = write
        witness.lanes |= lanes
