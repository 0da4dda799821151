"""Releases and acquires through memory: through flags, which need a fence, and through mbarriers.

Each has its own entries in the `table`. A flag has one for each of the kernel's smallest units of access, with the view
that it releases to everyone, and the one that it signals (see `messages`). In global memory, it has another entry for
each block to which it releases more.

A weak store does not visit the table. Instead, the caller says whether the memory's latest write was one.
"""

from warplens.checks.dynamic import mbarrier_phases, order, table, views
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.state import LANE_MASK, Agent, CellAccess, WatchedWarp, watched_warp
from warplens.checks.dynamic.table import TableEntry
from warplens.checks.dynamic.views import COVERED_LOADS, COVERED_STORES, WIDE_LOADS, WIDE_STORES, arrangement
from warplens.ir.effects import Space
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest, peek
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.state import Use
from warplens.runtime.units.access import host_address

PARITY_BYTE = 7
"""The byte of an mbarrier whose top bit is the parity of its phase."""
_NEAR = arrangement(COVERED_LOADS, COVERED_STORES, COVERED_LOADS, COVERED_STORES, WIDE_LOADS, WIDE_STORES)
_FAR = arrangement(*[WIDE_LOADS, WIDE_STORES] * 3)
_COMPLETED, _CURRENT = range(2)
_RELEASED, _SIGNALLED = range(2)


@native
def _released(watched: WatchedWarp, address: int, scope: int, version: int) -> TableEntry:
    """Return the entry that a release adds to. One for a block's `scope` starts afresh for a new block or version."""
    checker = watched.checker
    entry = table.find_or_add(checker, address, scope)
    if entry.address and not entry.views.address:
        entry.views = views.new_roots(checker.views, 2)
    if entry.address and scope and not _is_current(watched, entry, version):
        entry.views[0] = entry.views[1] = 0
        entry.block_epoch = watched.block.epoch_base
        entry.detail = version
    return entry


@native
def _is_current(watched: WatchedWarp, entry: TableEntry, version: int) -> int:
    """Whether an entry in a block's scope is from the block that runs now, and from the flag's present version."""
    return entry.address and entry.block_epoch == watched.block.epoch_base and entry.detail == version


@native
@noinline
def _acquire_or_reset(access: CellAccess, offset: int, is_live: int) -> None:
    """Acquire from the flag at an offset, or make it release nothing if it is overwritten or not `is_live`.

    In global memory, the `detail` of a flag's main entry is its version, which each store changes.
    """
    watched = watched_warp(access.warp)
    checker = watched.checker
    pool = checker.views
    views.tidy(pool)
    address = access.window << WINDOW_BITS | offset
    block = watched.block.address
    main = table.find(checker, address, block if access.is_shared else 0)
    if main.address and (not access.is_shared or _is_current(watched, main, 0)):
        if is_live and access.mode & (AccessMode.READS | AccessMode.BLIND) == AccessMode.READS:
            order.learn(access.warp, access.lanes, main.views[_RELEASED])
            order.learn(access.warp, access.lanes, 0 if access.mode & AccessMode.PAYLOAD else main.views[_SIGNALLED])
            near = table.find(checker, address, block)
            if not access.is_shared and _is_current(watched, near, main.detail):
                order.learn(access.warp, access.lanes, near.views[_RELEASED])
        if access.mode & AccessMode.WRITES and not (is_live and access.mode & AccessMode.ATOMIC):
            main.views[_RELEASED] = main.views[_SIGNALLED] = 0
            main.detail += not access.is_shared


@native
@noinline
def _release(access: CellAccess, offset: int) -> None:
    """Add what the fences before a strong write cover to what the flag at an offset releases."""
    watched = watched_warp(access.warp)
    pool = watched.checker.views
    view = watched.views[lowest(access.lanes)]
    address = access.window << WINDOW_BITS | offset
    watched.checker.has_flags = True
    version = 0
    if not access.is_shared:
        main = _released(watched, address, 0, 0)
        if not main.address:
            return
        main.views[_RELEASED] = views.join(pool, main.views[_RELEASED], views.rearranged(pool, view, _FAR))
        version = main.detail
        if views.part_of(pool, view, COVERED_LOADS) == views.part_of(pool, view, WIDE_LOADS):
            return
    near = _released(watched, address, watched.block.address, version)
    if near.address:
        near.views[_RELEASED] = views.join(pool, near.views[_RELEASED], views.rearranged(pool, view, _NEAR))


@native
def _signal(access: CellAccess, offset: int) -> None:
    """Add what a strong write signals to what the flag at an offset does."""
    watched = watched_warp(access.warp)
    checker = watched.checker
    main = _released(watched, access.window << WINDOW_BITS | offset, 0, 0)
    if main.address:
        main.views[_SIGNALLED] = views.join(checker.views, main.views[_SIGNALLED], checker.signal[0])


@native
def _mbarrier(access: CellAccess, offset: int, is_live: int) -> TableEntry:
    """Return an mbarrier's entry, after closing its current phase if the parity in memory says that it is over.

    The entry's `record` is the current phase's parity.
    """
    watched = watched_warp(access.warp)
    address = Window.SHARED << WINDOW_BITS | offset
    host = host_address(access.warp, 0, Space.GENERIC, address | watched.remote, PARITY_BYTE + 1, Use.LOAD)
    entry = _released(watched, ~address, watched.block.address, 0)
    if entry.address and host:
        parity = peek(host + PARITY_BYTE, 1) >> 7
        if not is_live:
            entry.views[_COMPLETED] = entry.views[_CURRENT] = 0
            mbarrier_phases.restart(access, entry, address)
        elif parity != entry.record:
            entry.views[_COMPLETED] = entry.views[_CURRENT]
            mbarrier_phases.end_phase(access, entry, entry.views[_COMPLETED])
        entry.record = parity
    return entry


@native
@noinline
def _test_mbarrier(access: CellAccess, offset: int, is_live: int) -> None:
    """Let the lanes that read an mbarrier's parity know what its completed phases have released."""
    entry = _mbarrier(access, offset, is_live)
    if entry.address:
        mbarrier_phases.check_test(access, entry)
        order.learn(access.warp, access.lanes, entry.views[_COMPLETED])


@native
@noinline
def _arrive(access: CellAccess, offset: int, record: int, is_live: int) -> None:
    """Release into an mbarrier all that happens before any active lane, and an asynchronous agent's own accesses.

    `is_live` is false if the mbarrier has just been initialized.
    """
    watched = watched_warp(access.warp)
    pool = watched.checker.views
    access.arrival = access.arrival or order.present(watched, access.warp.active)
    view = access.arrival
    agent = access.mode >> AGENT_SHIFT & AGENT_MASK
    owner = order.owner_of(watched, agent)
    if agent == Agent.BULK:
        key = views.lane_key(pool, order.tag_of(watched), owner) | record & LANE_MASK
        view = views.join(pool, view, views.from_clock(pool, key, watched.clocks[agent] + 1))
    elif agent != Agent.THREAD:
        key = views.owner_key(pool, order.tag_of(watched), owner)
        view = views.join(pool, view, views.from_clock(pool, key, order.tick(watched, agent)))
    watched.checker.has_flags = True
    entry = _mbarrier(access, offset, is_live)
    if entry.address:
        mbarrier_phases.check_arrival(access, entry, record)
        entry.views[_CURRENT] = views.join(pool, entry.views[_CURRENT], view)


@native
def synchronize(access: CellAccess, offset: int, record: int, after_flags: int, after_mbarrier: int) -> None:
    """Acquire and release for an access. The masks have its bytes whose latest write was strong, by its kind."""
    watched = watched_warp(access.warp)
    checker = watched.checker
    mode = access.mode
    if mode & AccessMode.MBARRIER and mode & AccessMode.WRITES:
        if mode & AccessMode.STRONG:
            _arrive(access, offset, record, after_mbarrier)
        return
    if mode >> AGENT_SHIFT & AGENT_MASK or not (
        mode & AccessMode.STRONG or access.is_shared and mode & AccessMode.READS
    ):
        return
    for byte in bits(0 if mode & AccessMode.WRITES else after_mbarrier):
        if (offset + byte) % 8 == PARITY_BYTE:
            _test_mbarrier(access, offset + byte - PARITY_BYTE, True)
    if mode & AccessMode.MBARRIER and not after_mbarrier:
        _test_mbarrier(access, offset, False)
    step = checker.granularity
    for part in range(access.size // step if checker.has_flags else 0):
        _acquire_or_reset(access, offset + part * step, after_flags >> part * step & 1)
    for part in range(access.size // step if mode & AccessMode.WRITES and watched.covered & access.lanes else 0):
        _release(access, offset + part * step)
    for part in range(access.size // step if mode & AccessMode.SIGNAL and not access.is_shared else 0):
        _signal(access, offset + part * step)
