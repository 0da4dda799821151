"""The traits of an access that depend on what its thread has done before: fences, loads, waits and locks."""

from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import OFFSETS, WatchedWarp, watched_warp
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp


@native
@noinline
def mode_in_lane(warp: Warp, lane: int, window: int, site: int, mode: int) -> int:
    """Return the whole mode of a thread's own access, given the traits of its instruction."""
    watched = watched_warp(warp)
    follows_fence = watched.after_fence >> lane & 1
    if mode & AccessMode.ATOMIC:
        return mode | AccessMode.FLAG if window == Window.SHARED and watched.covered >> lane & 1 else mode
    # The code does not mark a strong store to shared memory, nor before Volta to any.
    may_be_flag = (
        mode & AccessMode.STRONG or watched.checker.site_modes[site] & AccessMode.HANDSHAKE
        if window == Window.SHARED
        else not warp.worker.launch.independent_threads
    )
    if mode & AccessMode.WRITES and follows_fence and may_be_flag:
        mode |= AccessMode.FLAG | AccessMode.STRONG
    if mode & AccessMode.WRITES and mode & AccessMode.VOLATILE:
        mode |= 0 if follows_fence else AccessMode.UNFENCED
        address = window << WINDOW_BITS | warp.worker.operands[OFFSETS + lane]
        if watched.after_load >> lane & 1 and watched.loads[WARP_SIZE + lane] == address:
            mode |= AccessMode.UPDATE if _is_update(watched, site, watched.loads[lane]) else 0
    if mode & AccessMode.DATA:
        mode |= AccessMode.GUARDED if watched.guarded >> lane & 1 else 0
        mode |= AccessMode.LACKS_ACQUIRE if watched.lacking_acquire >> lane & 1 else 0
    return mode


@native
def _is_update(watched: WatchedWarp, store: int, load: int) -> int:
    updates = watched.checker.updates
    is_listed = False
    for i in range(updates[0]):
        is_listed |= updates[2 * i + 1] == store and updates[2 * i + 2] == load
    return is_listed


@native
@noinline
def leading_run(warp: Warp, lanes: int, window: int, site: int, mode: int) -> int:
    """Return the first of some lanes, up to one whose access has another mode."""
    watched = watched_warp(warp)
    if (watched.after_fence | watched.after_load | watched.covered | watched.guarded) & lanes:
        first = mode_in_lane(warp, lowest(lanes), window, site, mode)
        for lane in bits(lanes):
            if mode_in_lane(warp, lane, window, site, mode) != first:
                return lanes & (1 << lane) - 1
    return lanes


@native
@noinline
def note_strong_access(warp: Warp, lanes: int, window: int, site: int, mode: int) -> None:
    """Remember what the threads' own atomic or volatile load means for their later accesses."""
    watched = watched_warp(warp)
    if mode & AccessMode.ATOMIC:
        is_global = window != Window.SHARED
        watched.has_tickets |= lanes if is_global and not mode & AccessMode.BLIND else 0
        watched.guarded = watched.guarded & ~lanes | (lanes if mode & AccessMode.WAIT else 0)
        is_lock = mode & AccessMode.LOCK and is_global and warp.worker.launch.independent_threads
        watched.lacking_acquire = watched.lacking_acquire & ~lanes | (lanes if is_lock else 0)
    elif mode & (AccessMode.VOLATILE | AccessMode.WRITES) == AccessMode.VOLATILE and watched.checker.updates[0]:
        watched.after_load |= lanes
        for lane in bits(lanes):
            watched.loads[lane] = site
            watched.loads[WARP_SIZE + lane] = window << WINDOW_BITS | warp.worker.operands[OFFSETS + lane]
