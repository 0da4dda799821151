"""The race detector's fast paths, for the accesses that clearly race with nothing and fit a cell's three slots.

The first slot has the latest write, and the others have reads. If the latest write is an atomic, the second slot may
instead have an earlier write, and the third is then empty. If it is strong, the reads that could observe it are later.
A cell that needs more is extended (see `history`), and is left to the general path.

A record is replaced only if it is settled, or if the same thread repeats the same access. Once histories are compact,
it is also replaced by any later access that stands for it.
"""

from warplens.checks.dynamic import history, order, rows, views, visibility
from warplens.checks.dynamic.history import AccessHistory
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.rows import EXPANDED, ROW_BYTES
from warplens.checks.dynamic.state import (
    ACQUIRED,
    EPOCH_SHIFT,
    IS_STRONG,
    IS_WRITE,
    LANE_MASK,
    OWNER_MASK,
    OWNER_SHIFT,
    THREAD_AND_VARIANT,
    THREAD_BITS,
    VARIANT_MASK,
    VARIANT_SHIFT,
    Agent,
    CellAccess,
    Cells,
    WatchedWarp,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, bits, lowest, peek, poke, prefetch
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE

_VARIANT_BITS = VARIANT_MASK << VARIANT_SHIFT
_SHORT_HISTORY = 32
_IS_SHARED, _MAY_BE_WRITTEN, _FORGETS = (1 << bit for bit in range(EPOCH_SHIFT, EPOCH_SHIFT + 3))


@native
@inline
def _is_ordered(access: CellAccess, watched: WatchedWarp, earlier: int, record: int) -> int:
    """Whether a cheap test shows that an earlier access, if any, happens before this one.

    In shared memory, another cluster's record is a leftover from an earlier block, and counts as no access.
    """
    if not earlier:
        return True
    clock = earlier >> EPOCH_SHIFT ^ watched.block.epoch_base
    if clock >> watched.checker.clock_bits:
        if access.is_shared:
            return True
    elif clock < watched.vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK] or (
        not (earlier ^ record) & THREAD_BITS and not access.mode >> AGENT_SHIFT & AGENT_MASK
    ):
        return True
    return watched.has_views and (earlier == access.known or _is_known_to_all(access, watched, earlier))


@native
@noinline
def _is_known_to_all(access: CellAccess, watched: WatchedWarp, earlier: int) -> int:
    """Whether the view of each accessing lane includes a recorded access. Its lane counts only if it is a channel."""
    checker = watched.checker
    by_lane = variant_of(checker, earlier).mode >> AGENT_SHIFT & AGENT_MASK == Agent.BULK
    ignored = LANE_MASK if earlier & IS_WRITE else LANE_MASK | _VARIANT_BITS & ~IS_WRITE
    if by_lane or (earlier ^ access.known) & ~ignored and (earlier ^ access.known_before) & ~ignored:
        view = -1
        for lane in bits(access.lanes):
            if watched.views[lane] != view:
                view = watched.views[lane]
                if not views.includes(checker, view, earlier, by_lane):
                    return False
        needs_acquire = access.needs_acquire and visibility.are_in_two_clusters(checker, earlier, access.record)
        if needs_acquire and not views.includes(checker, watched.block.views[ACQUIRED], earlier, by_lane):
            return False
        access.known_before = access.known
        access.known = earlier
    return True


@native
def _is_replaceable(access: CellAccess, watched: WatchedWarp, earlier: int, record: int) -> int:
    """Whether a read may take the slot of an earlier record."""
    if not earlier or access.is_shared and history.is_settled(watched, earlier):
        return True
    if (earlier | record) & IS_STRONG or earlier & IS_WRITE:
        return earlier == record
    is_own_cluster = not (earlier ^ record) >> EPOCH_SHIFT >> watched.checker.clock_bits
    if history.is_exact(watched.checker):
        return is_own_cluster and not (earlier ^ record) & THREAD_AND_VARIANT
    if not is_own_cluster:
        return False
    clock = earlier >> EPOCH_SHIFT ^ watched.block.epoch_base
    return not (earlier ^ record) & THREAD_BITS or (
        not access.is_replay and clock < watched.vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK]
    )


@native
def _forget(access: CellAccess) -> int:
    """Forget a read if that is allowed, and return whether it is."""
    if access.forgets:
        access.usage.has_forgotten = True
    return access.forgets


@native
def read(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int) -> int:
    """Try to record a read whose cell's latest write is known to be ordered. Return whether that was done."""
    first = peek(cell + plane, 8)
    if first < 0:
        return first == history.EXTENDED and (_forget(access) or _renew_read(access, watched, cell, plane, record))
    if _is_replaceable(access, watched, first, record):
        poke(cell + plane, 8, record)
        return True
    if first & IS_WRITE:
        return False
    second = peek(cell + 2 * plane, 8)
    if _is_replaceable(access, watched, second, record):
        poke(cell + 2 * plane, 8, record)
        return True
    checker = watched.checker
    if access.is_shared or history.is_exact(checker):
        return False
    if access.is_saturable and not (first | second | record) & IS_STRONG:
        if visibility.are_in_two_clusters(checker, first, second):
            return True
        if visibility.are_in_two_clusters(checker, first, record):
            poke(cell + 2 * plane, 8, record)
            return True
    return _forget(access)


@native
def _weak_reads(access: CellAccess, watched: WatchedWarp, cell: int, plane: int) -> AccessHistory:
    """Return the history of an extended cell of global memory, if it is short and compact and has only weak reads."""
    reads = AccessHistory.at(peek(cell + 2 * plane, 8))
    if access.is_shared or history.is_exact(watched.checker) or peek(cell, 8) & IS_STRONG or not reads.address:
        return AccessHistory.at(0)
    return reads if reads.count == reads.weak <= _SHORT_HISTORY else AccessHistory.at(0)


@native
def _renew_read(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int) -> int:
    """Let a weak read take the place of its thread's earlier one in a history, as each step of a stencil does."""
    reads = _weak_reads(access, watched, cell, plane)
    if not reads.address or reads.references > 1 or record & IS_STRONG:
        return False
    for i in range(reads.count):
        entry = reads.entries[i]
        is_same_warp = not (entry.record ^ record) & THREAD_BITS & ~LANE_MASK
        is_own = is_same_warp and entry.lanes == 1 << (record & LANE_MASK)
        if is_own and not visibility.are_in_two_clusters(watched.checker, entry.record, record):
            entry.record = record & ~LANE_MASK
            reads.cleared_by = 0
            return True
    return False


@native
def _follows_reads(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int) -> int:
    """Whether an extended cell has only a few weak reads, which clearly happen before a write."""
    reads = _weak_reads(access, watched, cell, plane)
    if peek(cell + plane, 8) != history.EXTENDED or not reads.address:
        return False
    for i in range(reads.count):
        for lane in bits(reads.entries[i].lanes):
            if not _is_ordered(access, watched, reads.entries[i].record | lane, record):
                return False
    return True


@native
def _may_release(watched: WatchedWarp, written: int) -> int:
    """Whether a read may acquire anything from a recorded write."""
    return written & IS_STRONG and watched.checker.has_flags


@native
def _try_read(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int, is_strict: int) -> int:
    """Try to check and record a read. If `is_strict`, happens-before does not suffice to order it after a write."""
    written = peek(cell, 8) if access.is_shared or access.cells.is_written else 0
    if written and (is_strict or _may_release(watched, written) or not _is_ordered(access, watched, written, record)):
        return False
    return read(access, watched, cell, plane, record)


@native
def _try_write(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int) -> int:
    """Try to check and record a weak write."""
    written = peek(cell, 8)
    first = peek(cell + plane, 8)
    if not _is_ordered(access, watched, written, record):
        return False
    if first < 0:
        is_done = _follows_reads(access, watched, cell, plane, record)
        poke(cell, 8, record if is_done else written)
        return is_done
    if history.is_exact(watched.checker) and not (_is_spent(access, watched, written, record) and not first & IS_WRITE):
        return False
    if first and not (
        _is_ordered(access, watched, first, record) and _is_ordered(access, watched, peek(cell + 2 * plane, 8), record)
    ):
        return False
    if first & IS_WRITE:
        poke(cell + plane, 8, 0)
    poke(cell, 8, record)
    return True


@native
def _is_spent(access: CellAccess, watched: WatchedWarp, earlier: int, record: int) -> int:
    """Whether even an exact history can do without a write that happens before a new one."""
    if not earlier or access.is_shared and history.is_settled(watched, earlier):
        return True
    return not (earlier ^ record) & THREAD_AND_VARIANT and not visibility.are_in_two_clusters(
        watched.checker, earlier, record
    )


@native
def _try_strong_write(access: CellAccess, watched: WatchedWarp, cell: int, plane: int, record: int) -> int:
    """Try to check and record a strong write that neither releases nor acquires anything."""
    checker = watched.checker
    written = peek(cell, 8)
    first = peek(cell + plane, 8)
    if first < 0:
        return False
    if first and not first & IS_WRITE:
        second = peek(cell + 2 * plane, 8)
        if not (_can_follow(access, watched, first, record) and _can_follow(access, watched, second, record)):
            return False
        if access.is_shared or (first | second) & IS_STRONG:
            first = 0
            poke(cell + plane, 8, 0)
            poke(cell + 2 * plane, 8, 0)
    if not written or access.is_shared and history.is_settled(watched, written):
        if first & IS_WRITE:
            return False
        poke(cell, 8, record)
        return True
    if history.is_exact(checker) or variant_of(checker, written).mode != access.mode:
        return False
    if visibility.may_conflict(access.mode, access.mode, access.is_shared):
        return False
    if first & IS_WRITE and variant_of(checker, first).mode != access.mode:
        return False
    is_foreign = visibility.are_in_two_clusters(checker, written, record)
    if is_foreign or (written ^ record) & THREAD_BITS:
        if not access.mode & AccessMode.ATOMIC or first and not (first & IS_WRITE and access.is_saturable):
            return False
        if is_foreign or not first:
            poke(cell + plane, 8, written)
        elif not visibility.are_in_two_clusters(checker, first, record):
            return False
    poke(cell, 8, record)
    return True


@native
def _can_follow(access: CellAccess, watched: WatchedWarp, earlier: int, record: int) -> int:
    """Whether a strong write can follow a read, which must not seem to have observed it.

    A weak load of global memory observes nothing, so it can stay. Any other must be one that can be dropped.
    """
    if not earlier or access.is_shared and history.is_settled(watched, earlier):
        return True
    return not (access.is_shared or earlier & IS_STRONG) and _is_ordered(access, watched, earlier, record)


@native
def _follows_write(cell: int, record: int, base: int, limit: int, clocks: Words, rules: int) -> int:
    """Whether a cell's latest write, if any, is weak and may be replaced by an access. `rules` come from `_rules`."""
    written = peek(cell, 8) if rules & _MAY_BE_WRITTEN else 0
    return not written or not written & IS_STRONG and _is_past(written, record, base, limit, clocks, rules)


@native
def _read_plainly(cell: int, plane: int, record: int, base: int, limit: int, clocks: Words, rules: int) -> int:
    """Record a weak read that follows its cell's write, in the commonest cases. Return `_FORGETS` if a read is lost.

    This and `_write_plainly` are apart from `_try_read` and `_try_write` only for speed: they need only these values.
    """
    first = peek(cell + plane, 8)
    if first & (IS_WRITE | IS_STRONG | history.EXTENDED):
        return rules & _FORGETS
    if not first or _is_past(first, record, base, limit, clocks, rules):
        poke(cell + plane, 8, record)
        return True
    if not peek(cell + 2 * plane, 8):
        poke(cell + 2 * plane, 8, record)
        return True
    return rules & _FORGETS


@native
def _write_plainly(cell: int, plane: int, record: int, base: int, limit: int, clocks: Words, rules: int) -> int:
    """Check and record a weak write that follows its cell's write, in the commonest cases."""
    for slot in range(1, 3):
        read = peek(cell + slot * plane, 8)
        if not read:
            break
        if read & (IS_WRITE | history.EXTENDED) or not _is_past(
            read, record, base, limit, clocks, rules & ~_VARIANT_BITS
        ):
            return False
    poke(cell, 8, record)
    return True


@native
def _is_past(earlier: int, record: int, base: int, limit: int, clocks: Words, rules: int) -> int:
    """Whether an earlier access both happens before this one and may be replaced by it."""
    clock = earlier >> EPOCH_SHIFT ^ base
    if clock >= limit:
        return rules & _IS_SHARED
    return clock < clocks[earlier >> OWNER_SHIFT & OWNER_MASK] or not (earlier ^ record) & rules & THREAD_AND_VARIANT


@native
def _rules(access: CellAccess, watched: WatchedWarp) -> int:
    """Return the flags for the plain paths, and below them the bits that a replaced record must share."""
    is_exact = history.is_exact(watched.checker)
    rules = THREAD_AND_VARIANT if is_exact else THREAD_BITS
    if access.is_shared:
        return rules | _IS_SHARED | _MAY_BE_WRITTEN
    return rules | (_MAY_BE_WRITTEN if access.cells.is_written else 0) | (_FORGETS if access.forgets else 0)


@native
def _replaceable_clocks(access: CellAccess, watched: WatchedWarp) -> Words:
    """Return the dense vector clock of the accesses that a weak one may replace."""
    if not (access.is_replay or history.is_exact(watched.checker)):
        return watched.vector_clock
    return watched.block.settled if access.is_shared else watched.checker.no_clocks


@native
@inline
def _try_plainly(cell: int, plane: int, record: int, base: int, limit: int, clocks: Words, rules: int) -> int:
    """Record a weak access that follows the cell's write. Return 0 if the access needs the general rules."""
    if not _follows_write(cell, record, base, limit, clocks, rules):
        return 0
    if record & IS_WRITE:
        return _write_plainly(cell, plane, record, base, limit, clocks, rules)
    return _read_plainly(cell, plane, record, base, limit, clocks, rules)


@native
@noinline
def _try_any(access: CellAccess, cell: int, plane: int, record: int, is_strict: int) -> int:
    """Try to check and record any access to one cell."""
    watched = watched_warp(access.warp)
    if access.is_replay:
        return not record & IS_WRITE and read(access, watched, cell, plane, record)
    if not record & IS_WRITE:
        return _try_read(access, watched, cell, plane, record, is_strict)
    if record & IS_STRONG:
        return _try_strong_write(access, watched, cell, plane, record)
    return _try_write(access, watched, cell, plane, record)


@native
def _is_plain(access: CellAccess, is_strict: int) -> int:
    """Whether the plain paths apply to an access. No asynchronous operation follows its thread's earlier ones."""
    is_asynchronous = access.mode >> AGENT_SHIFT & AGENT_MASK
    may_be_written = access.is_shared or access.cells.is_written
    return not (access.record & IS_STRONG or may_be_written and (is_strict or is_asynchronous and not access.is_replay))


@native
@noinline
def record_rows(access: CellAccess, offsets: Words, lanes: int, is_strict: int) -> int:
    """Check and record a weak access by whole rows, and return the lanes that are done."""
    watched = watched_warp(access.warp)
    cells = access.cells
    size = access.size
    plane = cells.row_plane
    limit = 1 << watched.checker.clock_bits
    base = access.record >> EPOCH_SHIFT & -limit
    clocks = _replaceable_clocks(access, watched)
    rules = _rules(access, watched)
    is_plain = _is_plain(access, is_strict)
    outcomes = 0
    done = 0
    count = ROW_BYTES >> lowest(size)
    together = max(count, ROW)
    for group in range(WARP_SIZE >> lowest(together)):
        first = group * together
        start = offsets[first]
        if ~lanes >> first & (1 << together) - 1 or start % ROW_BYTES or start + together * size > cells.size:
            continue
        for part in range(size + 3 >> 2 if rows.are_consecutive(offsets, first, together, size) else 0):
            cell = cells.rows + 8 * (start // ROW_BYTES + part)
            lane = first + part * count
            record = access.record | lane + count // 2
            if peek(cell, 8) != EXPANDED:
                outcome = is_plain and _try_plainly(cell, plane, record, base, limit, clocks, rules)
                outcomes |= outcome
                if outcome or _try_any(access, cell, plane, record, is_strict):
                    done |= (1 << count) - 1 << lane
    if outcomes & _FORGETS:
        _forget(access)
    return done


@native
@noinline
def record_cells(access: CellAccess, offsets: Words, lanes: int, is_strict: int) -> int:
    """Check and record an access, cell by cell. Return the lanes that need the general path."""
    watched = watched_warp(access.warp)
    cells = access.cells
    start = cells.start
    plane = cells.plane
    size = access.size
    end = cells.size - size
    shift = lowest(cells.granularity)
    limit = 1 << watched.checker.clock_bits
    base = access.record >> EPOCH_SHIFT & -limit
    clocks = _replaceable_clocks(access, watched)
    rules = _rules(access, watched)
    is_plain = _is_plain(access, is_strict)
    first_record = access.record
    lane_mask = 0 if access.mode & AccessMode.BY_UNIT else LANE_MASK
    is_repeated_atomic = _is_repeated_atomic(access, watched)
    outcomes = 0
    remaining = 0
    last = -1
    if access.cells.work and not access.is_shared and watched.checker.has_fences:
        _prefetch_histories(cells, offsets, lanes)
    for lane in bits(lanes):
        offset = offsets[lane] & -size  # A misaligned access is about to fault.
        if offset > end:
            continue
        if offset == last and rules & _FORGETS:
            outcomes |= _FORGETS
            continue
        last = offset
        record = first_record | lane & lane_mask
        for part in range(size >> shift):
            place = offset + (part << shift)
            cell = start + 2 * (place & ~3) if shift == 2 else rows.cell_at(start, plane, place)
            outcome = is_plain and _try_plainly(cell, plane, record, base, limit, clocks, rules)
            outcomes |= outcome
            if outcome or is_repeated_atomic and _repeats_atomic(cell, plane, record, limit):
                continue
            if not _try_any(access, cell, plane, record, is_strict):
                remaining |= 1 << lane
                break
    if outcomes & _FORGETS:
        _forget(access)
    return remaining


@native
def _prefetch_histories(cells: Cells, offsets: Words, lanes: int) -> None:
    """Fetch the histories of reads of all the lanes' cells at once, since they lie anywhere in the arena."""
    for lane in bits(lanes):
        cell = cells.start + 2 * (min(offsets[lane], cells.size - 1) & ~3)
        if peek(cell + cells.plane, 8) == history.EXTENDED:
            for line in range(4):
                prefetch(peek(cell + 2 * cells.plane, 8) + 64 * line)


@native
@noinline
def unsaturated_lanes(access: CellAccess, offsets: Words, lanes: int) -> int:
    """Return the lanes of an atomic that must be recorded.

    One that discards its result need not be, if a cell has that instruction's writes from two clusters already.
    """
    watched = watched_warp(access.warp)
    cells = access.cells
    if (
        not (access.mode & AccessMode.BLIND and _is_repeated_atomic(access, watched))
        or access.size != cells.granularity
    ):
        return lanes
    record = access.record
    start = cells.start
    plane = cells.plane
    size = access.size
    end = cells.size - size
    limit = 1 << watched.checker.clock_bits
    saturated = 0
    for lane in bits(lanes):
        cell = rows.cell_at(start, plane, min(offsets[lane], end) & -size)
        written = peek(cell, 8)
        first = peek(cell + plane, 8)
        is_alike = ((written ^ record) | (first ^ record)) & (_VARIANT_BITS | history.EXTENDED) == 0
        saturated |= (is_alike & ((written ^ first) >> EPOCH_SHIFT >= limit)) << lane
    return lanes & ~saturated


@native
def _is_repeated_atomic(access: CellAccess, watched: WatchedWarp) -> int:
    """Whether `_repeats_atomic` applies to an access."""
    if not (access.mode & AccessMode.ATOMIC and access.is_saturable) or history.is_exact(watched.checker):
        return False
    return not visibility.may_conflict(access.mode, access.mode, False)


@native
def _repeats_atomic(cell: int, plane: int, record: int, limit: int) -> int:
    """Do what `_try_strong_write` would, if one instruction made both of a cell's writes, in two clusters."""
    written = peek(cell, 8)
    first = peek(cell + plane, 8)
    if first < 0 or ((written ^ record) | (first ^ record)) >> VARIANT_SHIFT & VARIANT_MASK:
        return False
    if (written ^ record) >> EPOCH_SHIFT >= limit:
        poke(cell + plane, 8, written)
    elif (first ^ record) >> EPOCH_SHIFT < limit:
        return False
    poke(cell, 8, record)
    return True


@native
@noinline
def follows_all_writes(access: CellAccess, offsets: Words, lanes: int) -> int:
    """Whether every write to the shared memory that a read touches clearly happens before it."""
    watched = watched_warp(access.warp)
    cells = access.cells
    shift = lowest(cells.granularity)
    size = access.size
    plane = cells.plane
    last = -1
    ordered = 0
    passed = 0  # The latest write that all the lanes' views include. A bulk copy leaves one in whole rows.
    for lane in bits(lanes):
        offset = offsets[lane] & -size
        if offset == last or offset + size > cells.size:
            continue
        last = offset
        written = peek(cells.rows + 8 * (offset // ROW_BYTES), 8)
        if written != EXPANDED:
            # The lane of a row's record is not that of any one word, so program order must not count.
            if written | LANE_MASK != ordered and not _is_ordered(access, watched, written, ~written):
                return False
            ordered = written | LANE_MASK
            continue
        if passed and rows.has_only_write(cells, offset, passed):
            continue
        for part in range(size >> shift):
            cell = rows.cell_at(cells.start, plane, offset + (part << shift))
            first = peek(cell + plane, 8)
            if first & ~history.EXTENDED if first < 0 else first & IS_WRITE:
                return False
            written = peek(cell, 8)
            if written | LANE_MASK == ordered:
                continue
            if _may_release(watched, written) and not history.is_settled(watched, written):
                return False
            if order.is_in_dense(watched, watched.vector_clock, written):
                ordered = written | LANE_MASK
            elif not _is_ordered(access, watched, written, access.record | lane):
                return False
            elif written == access.known:
                passed = written
    return True
