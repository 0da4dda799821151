"""Histories: the lists of accesses to a cell for which its three slots do not suffice.

Such a cell is *extended*. Its first slot still has the latest write. The second has `EXTENDED` and the address of the
history of writes, which includes the latest, and the third has the address of the history of reads. Either address may
be 0. With no history of writes, the latest is the only one, and is older than all the reads unless it is weak.

Neighbouring cells often have the same reads, so they share a history, which counts its references.

An *exact* history keeps the latest access of each thread and instruction, so that every racing pair is found. A
*compact* one keeps only what is needed to find a cell's first race, which is all that a correct kernel needs. A window
is exact while its budget lasts, and again from its first race on.
"""

from typing import Annotated

from warplens.checks.dynamic import order
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    IS_STRONG,
    IS_WRITE,
    OWNER_MASK,
    OWNER_SHIFT,
    PRUNING_SLOTS,
    THREAD_BITS,
    VARIANT_MASK,
    VARIANT_SHIFT,
    CellAccess,
    CheckerState,
    WatchedWarp,
    allocate,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.native.records import Array, Record, offset_of, size_of

EXTENDED = -1 << 63
MIXED = -1
"""Stands for the value of a write whose value is unknown, or of a history whose writes differ."""
_SATURATED = -1
_LONGEST_UNPRUNED = 64
_LONGEST_RACING = 16
_MOST_EXACT_BYTES = 1 << 28


class HistoryEntry(Record):
    """The accesses of some `lanes` that have the same `record` otherwise. A later one has a higher `sequence`."""

    record: int
    lanes: int
    value: int
    sequence: int


class AccessHistory(Record):
    """`count` entries, out of `capacity`. The first `weak` are weak and the rest strong, each from the oldest on.

    `strong_modes` has the bits of all the strong ones' modes, and `value` is what they all stored, or `MIXED`.
    `interval` is the block's when the history was last pruned. No entry conflicts with the access record `cleared_by`.
    """

    references: int
    capacity: int
    count: int
    weak: int
    strong_modes: int
    value: int
    interval: int
    cleared_by: int
    entries: Annotated[Array[HistoryEntry], 0]


_HEADER_BYTES = offset_of(AccessHistory, "entries")
_ENTRY_BYTES = size_of(HistoryEntry)


@native
def has_budget(checker: CheckerState) -> int:
    """Whether the current window's budget lasts. The windows that nothing has written share one."""
    access = checker.access
    work = access.cells.work if access.is_shared or access.cells.is_written else checker.histories.work
    return work < checker.histories.budget


@native
def spend(checker: CheckerState, work: int) -> None:
    checker.histories.work += work
    checker.access.cells.work += work


@native
def is_exact(checker: CheckerState) -> int:
    """Whether the current window keeps accesses that later ones stand for, so as to report every pair that races."""
    return has_budget(checker) or checker.access.cells.has_raced and checker.histories.allocated < _MOST_EXACT_BYTES


@native
def note_race(checker: CheckerState) -> None:
    """Make the current window's histories exact from now on."""
    checker.access.cells.is_sampled |= not is_exact(checker)
    checker.access.cells.has_raced = True


@native
def retain(address: int) -> None:
    if address:
        AccessHistory.at(address).references += 1


@native
@noinline
def drop(checker: CheckerState, address: int) -> None:
    """Give up a reference to a history. On the free list, `count` is the address of the next."""
    if address:
        history = AccessHistory.at(address)
        history.references -= 1
        if not history.references:
            history.count = checker.histories.free[lowest(history.capacity)]
            checker.histories.free[lowest(history.capacity)] = address


@native
def _copy_entry(target: HistoryEntry, source: HistoryEntry) -> None:
    target.record = source.record
    target.lanes = source.lanes
    target.value = source.value
    target.sequence = source.sequence


@native
@noinline
def _moved(watched: WatchedWarp, old: AccessHistory, capacity: int) -> AccessHistory:
    """Copy a history, which may be null, and drop the reference to it. Return null if there is no memory."""
    checker = watched.checker
    new = AccessHistory.at(checker.histories.free[lowest(capacity)])
    if new.address:
        checker.histories.free[lowest(capacity)] = new.count
    else:
        size = _HEADER_BYTES + capacity * _ENTRY_BYTES
        new = AccessHistory.at(allocate(checker, size))
        checker.histories.allocated += size
    if new.address:
        new.references = 1
        new.capacity = capacity
        new.count = new.weak = new.strong_modes = 0
        new.interval = watched.block.interval
    if new.address and old.address:
        new.count = old.count
        new.weak = old.weak
        new.strong_modes = old.strong_modes
        new.value = old.value
        new.interval = old.interval
        for i in range(old.count):
            _copy_entry(new.entries[i], old.entries[i])
    drop(checker, old.address)
    return new


@native
def unshared(watched: WatchedWarp, history: AccessHistory) -> AccessHistory:
    """Return a history that may be changed (copy on write). This uses up the given reference, which may be null."""
    if history.address and history.references == 1:
        return history
    return _moved(watched, history, history.capacity if history.address else 2)


@native
def latest_sequence(history: AccessHistory) -> int:
    """Return the sequence number of a history's newest entry, or 0."""
    if not history.address or not history.count:
        return 0
    return max(history.entries[history.count - 1].sequence, history.entries[max(history.weak - 1, 0)].sequence)


@native
@noinline
def added(access: CellAccess, history: AccessHistory, record: int, lanes: int, value: int, since: int) -> AccessHistory:
    """Return a history with one more entry. This uses up the given reference, which may be null.

    The access joins the last entry of its strength instead, if that is alike and has a sequence number above `since`.
    """
    watched = watched_warp(access.warp)
    checker = watched.checker
    history = unshared(watched, history)
    if not history.address:
        return history
    history.cleared_by = 0
    end = history.count if record & IS_STRONG else history.weak
    if end:
        last = history.entries[end - 1]
        if last.record == record and last.value == value and last.sequence > since:
            last.lanes |= lanes
            return history
    if history.count == history.capacity:
        if access.is_shared or _may_shorten(checker, history):
            prune(access, history, record)
        if 2 * history.count > history.capacity:
            history = _moved(watched, history, 2 * history.capacity)
        if not history.address:
            return history
    position = history.count
    while not record & IS_STRONG and position > history.weak:
        _copy_entry(history.entries[position], history.entries[position - 1])
        position -= 1
    checker.histories.sequence += 1
    entry = history.entries[position]
    entry.record = record
    entry.lanes = lanes
    entry.value = value
    entry.sequence = checker.histories.sequence
    history.value = value if not history.count or history.value == value else MIXED
    history.count += 1
    history.weak += not record & IS_STRONG
    history.strong_modes |= variant_of(checker, record).mode if record & IS_STRONG else 0
    return history


@native
def _may_shorten(checker: CheckerState, history: AccessHistory) -> int:
    """Whether entries may stand for others in a history. Without a budget, a long one is shortened in any window."""
    return not is_exact(checker) or history.count >= _LONGEST_UNPRUNED and not has_budget(checker)


@native
def is_settled(watched: WatchedWarp, record: int) -> int:
    """Whether a recorded access to shared memory can never race again. The cells are not cleared between blocks."""
    clock = record >> EPOCH_SHIFT ^ watched.block.epoch_base
    return clock >> watched.checker.clock_bits or clock < watched.block.settled[record >> OWNER_SHIFT & OWNER_MASK]


@native
def stands_for(checker: CheckerState, later: int, earlier: int) -> int:
    """Whether whatever conflicts with an access also conflicts with a later one of the same direction.

    No strong read stands for another, since each may be the one through which a thread has observed a write. In an
    exact history, an access stands only for those of its own instruction.
    """
    if is_exact(checker) and (later ^ earlier) >> VARIANT_SHIFT & VARIANT_MASK:
        return False
    if not later & IS_WRITE:
        return not (later | earlier) & IS_STRONG
    return not later & IS_STRONG or variant_of(checker, later).mode == variant_of(checker, earlier).mode


@native
@noinline
def prune(access: CellAccess, history: AccessHistory, record: int) -> None:
    """Remove the entries that no longer matter. `record` is that of an access which is being added, or 0.

    Those are the settled ones. In a compact or a long history they are also those that this access follows and stands
    for, those with a later one of the same thread, and all but two that come from clusters which nothing can order.
    """
    watched = watched_warp(access.warp)
    checker = watched.checker
    checker.histories.prunings += 1
    is_compact = _may_shorten(checker, history)
    access.cells.is_sampled |= is_compact
    follows = is_compact and record and not access.is_replay and not (record ^ access.record) >> VARIANT_SHIFT
    for back in range(history.count):
        entry = history.entries[history.count - 1 - back]
        if access.is_shared and is_settled(watched, entry.record):
            entry.lanes = 0
        elif is_compact:
            _remove_repeats(access, entry)
        for lane in bits(entry.lanes if follows and stands_for(checker, record, entry.record) else 0):
            if order.happens_before(watched, entry.record | lane, access.lanes):
                entry.lanes &= ~(1 << lane)
    _remove_empty_entries(checker, history)
    history.interval = watched.block.interval


@native
@noinline
def thin(checker: CheckerState, history: AccessHistory) -> None:
    """Shorten a history in which a race has been reported, so that each further race on its cell costs no more.

    Each instruction keeps its two oldest and its two newest entries, so that it can still be paired with others.
    """
    if history.count <= _LONGEST_RACING or has_budget(checker):
        return
    checker.histories.prunings += 1
    seen = checker.histories.seen
    for i in range(history.count):
        seen[_slot(checker, history.entries[i].record >> VARIANT_SHIFT & VARIANT_MASK, 0)] += 1
    for i in range(history.count):
        variant = history.entries[i].record >> VARIANT_SHIFT & VARIANT_MASK
        total = seen[_slot(checker, variant, 0)]
        place = _slot(checker, variant, 1)
        seen[place] += 1
        if seen[place] > 2 and seen[place] <= total - 2:
            history.entries[i].lanes = 0
    _remove_empty_entries(checker, history)


@native
@noinline
def _remove_empty_entries(checker: CheckerState, history: AccessHistory) -> None:
    count = 0
    history.weak = history.strong_modes = 0
    for i in range(history.count):
        entry = history.entries[i]
        if entry.lanes:
            history.value = entry.value if not count or history.value == entry.value else MIXED
            history.weak += not entry.record & IS_STRONG
            history.strong_modes |= variant_of(checker, entry.record).mode if entry.record & IS_STRONG else 0
            _copy_entry(history.entries[count], entry)
            count += 1
    history.count = count


@native
def _remove_repeats(access: CellAccess, entry: HistoryEntry) -> None:
    """Take from an entry the lanes that the later entries of this pruning stand for."""
    checker = watched_warp(access.warp).checker
    mode = variant_of(checker, entry.record).mode
    tag = entry.record >> EPOCH_SHIFT >> checker.clock_bits
    seen = checker.histories.seen
    kind = entry.record >> VARIANT_SHIFT & VARIANT_MASK if is_exact(checker) else mode
    place = _slot(checker, kind, (tag << VARIANT_SHIFT | entry.record & THREAD_BITS) << 1)
    lanes = entry.lanes
    entry.lanes &= ~seen[place]
    seen[place] |= lanes
    is_observer = mode & (AccessMode.WRITES | AccessMode.STRONG) == AccessMode.STRONG
    if access.is_saturable and entry.lanes and not is_observer:
        place = _slot(checker, kind, ~entry.value << 1 | 1)
        if seen[place] == _SATURATED:
            entry.lanes = 0
        elif seen[place] and seen[place] != tag:
            entry.lanes &= -entry.lanes
            seen[place] = _SATURATED
        else:
            seen[place] = tag


@native
def _slot(checker: CheckerState, kind: int, key: int) -> int:
    """Return the index of a key's value in the table for pruning. A key that is new, or was evicted, gets 0.

    Even and odd keys have slots of their own, so that many keys of one sort can't evict the few of the other.
    """
    seen = checker.histories.seen
    slot = 4 * ((kind + key) * 0x1E3779B97F4A7C15 >> 40 & PRUNING_SLOTS - 2 | key & 1)
    if seen[slot] != checker.histories.prunings or seen[slot + 1] != kind or seen[slot + 2] != key:
        seen[slot] = checker.histories.prunings
        seen[slot + 1] = kind
        seen[slot + 2] = key
        seen[slot + 3] = 0
    return slot + 3
