"""The general path of the race detector, which checks and records any access to one cell, and may extend the cell."""

from warplens.checks.dynamic import conflicts, history, order, visibility
from warplens.checks.dynamic.history import EXTENDED, MIXED, AccessHistory, HistoryEntry
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    IS_STRONG,
    IS_WRITE,
    LANE_MASK,
    OFFSETS,
    OWNER_MASK,
    OWNER_SHIFT,
    THREAD_AND_VARIANT,
    VALUES,
    CellAccess,
    variant_of,
    watched_warp,
)
from warplens.ir.effects import Space
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest, peek, poke, popcount
from warplens.native.records import Words
from warplens.program.addresses import WINDOW_BITS
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Use
from warplens.runtime.units.access import host_address

_NEVER = 1 << 62
_MOST_SHARED = 64
"""The longest history that cells share. Adding to a shared history copies it."""
_CELLS, _RECORD, _LANES, _FIRST, _SECOND, _RESULT = range(6)


@native
def stored_value(access: CellAccess, lane: int) -> int:
    """Return what a lane of the current instruction stores in the current cell."""
    operands = access.warp.worker.operands
    start = operands[OFFSETS + lane]
    return operands[VALUES + (access.offset - start) // 4 * WARP_SIZE + lane] << start % 4 * 8 & access.value_mask


@native
def next_group(offsets: Words, lanes: int, mode: int) -> int:
    """Return the first of some lanes. For a read, add the lanes after it that have the same offset."""
    group = lanes & -lanes
    if not mode & (AccessMode.WRITES | AccessMode.BY_UNIT):
        for lane in bits(lanes):
            if offsets[lane] != offsets[lowest(lanes)]:
                break
            group |= 1 << lane
    return group


@native
def keeps_values(access: CellAccess, mode: int) -> int:
    """Whether a store's value must be kept in a history, because memory may not have it when it is needed.

    An asynchronous store may land late. A bulk copy is checked only after it has overwritten the value, which can add
    a pair on a byte that races anyway, and so is kept only while the budget lasts.
    """
    checker = watched_warp(access.warp).checker
    if not mode & AccessMode.HAS_VALUES:
        return False
    if mode >> AGENT_SHIFT & AGENT_MASK and (mode & AccessMode.ON_MBARRIER or access.warp.worker.launch.seed):
        return True
    return checker.has_bulk_copies and history.has_budget(checker)


@native
@noinline
def _value_of(access: CellAccess, written: int) -> int:
    """Return the value of a cell's latest write. If a lane of this instruction made that, it is not in memory yet."""
    warp = access.warp
    watched = watched_warp(warp)
    theirs = variant_of(watched.checker, written)
    if not theirs.mode & AccessMode.HAS_VALUES:
        return MIXED
    other = written & LANE_MASK
    difference = written ^ access.record
    if (
        not (difference >> EPOCH_SHIFT or difference >> OWNER_SHIFT & OWNER_MASK)
        and theirs.site == variant_of(watched.checker, access.record).site
        and (access.recorded | access.lanes) >> other & 1
        and 0 <= access.offset - warp.worker.operands[OFFSETS + other] < access.size
    ):
        return stored_value(access, other)
    size = access.cells.granularity
    address = access.window << WINDOW_BITS | access.offset | watched.remote
    host = host_address(warp, 0, Space.GENERIC, address, size, Use.LOAD)
    if not host:  # The access is about to fault.
        return MIXED
    return (peek(host, 4) if size == 4 else peek(host, 2) if size == 2 else peek(host, 1)) << access.offset % 4 * 8


@native
@noinline
def _with_record(access: CellAccess, old: AccessHistory, record: int, value: int) -> AccessHistory:
    """Add the record from one of a cell's slots to a history, unless it is empty or settled."""
    if not record or access.is_shared and history.is_settled(watched_warp(access.warp), record):
        return old
    return history.added(access, old, record & ~LANE_MASK, 1 << (record & LANE_MASK), value, _NEVER)


@native
@noinline
def _unsettled(access: CellAccess, address: int) -> AccessHistory:
    """Return the entries of a history that are not settled, or null. The reference to the history is used up."""
    watched = watched_warp(access.warp)
    old = AccessHistory.at(address)
    if address and access.is_shared and old.interval != watched.block.interval:
        history.prune(access, old, 0)
    if address and not old.count:
        history.drop(watched.checker, address)
        return AccessHistory.at(0)
    return old


@native
@noinline
def visit(access: CellAccess, record: int, lanes: int) -> int:
    """Check and record an access to the current cell, as `record` in some `lanes`. Return its previous latest write."""
    watched = watched_warp(access.warp)
    checker = watched.checker
    cell = access.cell
    plane = access.cells.plane
    written = peek(cell, 8)
    first = peek(cell + plane, 8)
    second = peek(cell + 2 * plane, 8)
    if access.is_shared and visibility.are_in_two_clusters(checker, written, record):
        written = 0
    history.spend(checker, 1)
    access.observer = 0

    writes = _unsettled(access, first & ~EXTENDED if first < 0 else 0)
    if first > 0 and first & IS_WRITE:
        writes = _with_record(access, _with_record(access, writes, first, MIXED), written, MIXED)
        first = 0
    if not record & IS_WRITE:
        if not access.is_replay:
            _check_writes(access, written, writes, first, second)
        _store(access, written, writes, _add_read(access, writes, first, second, record, lanes))
        return written

    reads = _reads(access, first, second)
    if not access.is_replay:
        _check_writes(access, written, writes, EXTENDED, reads.address)
        conflicts.check_history(access, reads, writes, reads)
    writes = _add_write(access, written, writes, reads, record, lanes)
    _store(access, record | lowest(lanes), writes, reads)
    return written


@native
@noinline
def _reads(access: CellAccess, first: int, second: int) -> AccessHistory:
    """Return the history of a cell's reads, given its last two slots."""
    if first < 0:
        return _unsettled(access, second)
    return _with_record(access, _with_record(access, AccessHistory.at(0), first, MIXED), second, MIXED)


@native
@noinline
def _check_writes(access: CellAccess, written: int, writes: AccessHistory, first: int, second: int) -> None:
    """Check an access against a cell's writes, given its last two slots."""
    watched = watched_warp(access.warp)
    if not (written or writes.address):
        return
    # Reads in the slots matter only if they may have observed the write.
    is_temporary = first > 0 and written & IS_STRONG
    reads = _reads(access, first, second) if is_temporary else AccessHistory.at(second if first < 0 else 0)
    if writes.address:
        conflicts.check_history(access, writes, writes, reads)
    else:
        sole = HistoryEntry.at(watched.checker.histories.sole.address)
        sole.record = written & ~LANE_MASK
        sole.lanes = 1 << (written & LANE_MASK)
        sole.value = MIXED if access.value == MIXED else _value_of(access, written)
        conflicts.check_entry(access, sole, writes, reads)
    history.drop(watched.checker, reads.address if is_temporary else 0)


@native
def _add_read(
    access: CellAccess, writes: AccessHistory, first: int, second: int, record: int, lanes: int
) -> AccessHistory:
    """Return a cell's history of reads with a new one. If the previous cell had the same, they share the result."""
    checker = watched_warp(access.warp).checker
    memo = checker.histories.remembered
    if (
        not writes.address
        and memo[_RECORD] == record
        and memo[_LANES] == lanes
        and memo[_FIRST] == first
        and memo[_SECOND] == second
        and memo[_CELLS] == access.cells.address
        and AccessHistory.at(memo[_RESULT]).interval == watched_warp(access.warp).block.interval
    ):
        history.drop(checker, second if first < 0 else 0)
        history.retain(memo[_RESULT])
        return AccessHistory.at(memo[_RESULT])
    is_short = first >= 0 or not second or AccessHistory.at(second).count <= _MOST_SHARED
    is_remembered = is_short and not writes.address and access.size > access.cells.granularity
    if is_remembered:
        history.drop(checker, memo[_SECOND] if memo[_FIRST] < 0 else 0)
        history.drop(checker, memo[_RESULT])
        memo[_RECORD] = memo[_FIRST] = memo[_RESULT] = 0
        history.retain(second if first < 0 else 0)
    reads = _reads(access, first, second)
    reads = _saturated(access, history.added(access, reads, record, lanes, MIXED, history.latest_sequence(writes)))
    if is_remembered and reads.address:
        history.retain(reads.address)
        memo[_CELLS] = access.cells.address
        memo[_RECORD] = record
        memo[_LANES] = lanes
        memo[_FIRST] = first
        memo[_SECOND] = second
        memo[_RESULT] = reads.address
    return reads


@native
def _saturated(access: CellAccess, changed: AccessHistory) -> AccessHistory:
    """Prune a history at once if its last two entries are from clusters that nothing can order."""
    checker = watched_warp(access.warp).checker
    if access.is_saturable and changed.address and changed.count > 1 and not history.is_exact(checker):
        last = changed.entries[changed.count - 1].record
        is_prunable = last & IS_WRITE or not last & IS_STRONG
        if is_prunable and visibility.are_in_two_clusters(checker, last, changed.entries[changed.count - 2].record):
            history.prune(access, changed, 0)
    return changed


@native
def _add_write(
    access: CellAccess, written: int, writes: AccessHistory, reads: AccessHistory, record: int, lanes: int
) -> AccessHistory:
    """Return a cell's history of writes with a new one, or none if the new one is all that need be kept."""
    watched = watched_warp(access.warp)
    checker = watched.checker
    if not writes.address:
        is_needed = written and not (access.is_shared and history.is_settled(watched, written))
        if (
            is_needed
            and not (history.is_exact(checker) or access.is_replay)
            and history.stands_for(checker, record, written)
        ):
            is_needed = not order.happens_before(watched, written, access.lanes)
        if not (
            is_needed or lanes & lanes - 1 or record & IS_STRONG and reads.address or keeps_values(access, access.mode)
        ):
            return writes
        if is_needed:
            writes = _with_record(access, writes, written, MIXED if access.is_replay else _value_of(access, written))
        if is_needed and writes.address:
            writes.entries[0].sequence = 0
    writes = history.unshared(watched, writes)
    if writes.address and access.value != MIXED and history.is_exact(checker):
        _replace_own_stores(access, writes, record, lanes)
    is_observer = access.mode & (AccessMode.READS | AccessMode.BLIND) == AccessMode.READS
    since = _NEVER if is_observer else history.latest_sequence(reads)
    writes = _saturated(access, history.added(access, writes, record, lanes, access.value, since))
    if (
        writes.address
        and writes.count > 1
        and not (record & IS_STRONG or history.is_exact(checker))
        and writes.count <= 4
    ):
        _keep_only_concurrent(access, writes, record)
    return writes


@native
def _replace_own_stores(access: CellAccess, writes: AccessHistory, record: int, lanes: int) -> None:
    """Let a thread's store stand for its earlier ones by the same instruction, whatever their values."""
    checker = watched_warp(access.warp).checker
    for i in range(writes.count):
        entry = writes.entries[i]
        history.spend(checker, not i & 15)
        if not (entry.record ^ record) & THREAD_AND_VARIANT and not visibility.are_in_two_clusters(
            checker, entry.record, record
        ):
            entry.lanes &= ~lanes


@native
def _keep_only_concurrent(access: CellAccess, writes: AccessHistory, record: int) -> None:
    """After a weak write, drop the writes that happen before it, so that the cell may become compact again."""
    watched = watched_warp(access.warp)
    for i in range(writes.count):
        entry = writes.entries[i]
        if entry.record != record and order.is_in_dense(watched, watched.vector_clock, entry.record):
            entry.lanes = 0
    history.prune(access, writes, 0)


@native
def _single(entries: AccessHistory, position: int) -> int:
    """Return the record at a position of a history: 0 if there is none, and -1 if the entry has several lanes."""
    if not entries.address or position >= entries.count:
        return 0
    entry = entries.entries[position]
    return entry.record | lowest(entry.lanes) if popcount(entry.lanes) == 1 else -1


@native
def _is_pair(writes: AccessHistory, written: int) -> int:
    """Whether a history has only the latest write and one before it, whose value need not be kept."""
    return (
        writes.count == 2
        and _single(writes, 1) == written
        and _single(writes, 0) > 0
        and writes.entries[0].value == MIXED
    )


@native
@noinline
def _store(access: CellAccess, written: int, writes: AccessHistory, reads: AccessHistory) -> None:
    """Store a cell's latest write and its histories, in the compact form if they fit it."""
    checker = watched_warp(access.warp).checker
    plane = access.cells.plane
    if written:
        poke(access.cell, 8, written)
    mode = variant_of(checker, written).mode
    is_alone = _single(writes, 0) == written and not _single(writes, 1) and not keeps_values(access, mode)
    if writes.address and is_alone and not (written & IS_STRONG and reads.address):
        history.drop(checker, writes.address)
        writes = AccessHistory.at(0)
    first = EXTENDED | writes.address
    second = reads.address
    if not writes.address and _single(reads, 0) >= 0 and _single(reads, 1) >= 0 and not _single(reads, 2):
        first = _single(reads, 0)
        second = _single(reads, 1)
        history.drop(checker, reads.address)
    elif writes.address and not reads.address and mode & AccessMode.ATOMIC and _is_pair(writes, written):
        first = _single(writes, 0)
        history.drop(checker, writes.address)
    if first != peek(access.cell + plane, 8) or second != peek(access.cell + 2 * plane, 8):
        poke(access.cell + plane, 8, first)
        poke(access.cell + 2 * plane, 8, second)
