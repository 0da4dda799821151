"""What fences, acquires and proxy fences do to the order."""

from warplens.checks.dynamic import order, views
from warplens.checks.dynamic.state import ACQUIRED, PROXY_FENCED, WatchedWarp, watched_block, watched_warp
from warplens.checks.dynamic.views import EMPTY, LOADS, STORES, arrangement
from warplens.native.decorators import native, noinline
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp

_COVERED = arrangement(EMPTY, EMPTY, LOADS, STORES)
_COVERED_WIDELY = arrangement(EMPTY, EMPTY, LOADS, STORES, LOADS, STORES)


@native
def on_fence(warp: Warp, pc: int, lanes: int, wide: int) -> None:
    """Cover all that happens before any active lane, so that a flag can release it: to all blocks, if `wide`."""
    watched = watched_warp(warp)
    known = order.present(watched, warp.active)
    order.learn(
        warp, warp.active, views.rearranged(watched.checker.views, known, _COVERED_WIDELY if wide else _COVERED)
    )
    watched.after_fence |= warp.active


@native
def on_acquire(warp: Warp, pc: int, lanes: int) -> None:
    watched = watched_warp(warp)
    watched.lacking_acquire &= ~lanes
    acquire(watched, lanes)


@native
@noinline
def acquire(watched: WatchedWarp, lanes: int) -> None:
    """Let the weak loads of a warp's whole block see the writes of other blocks that happen before some lanes."""
    checker = watched.checker
    views.tidy(checker.views)
    has_peers = checker.warps > checker.block_warps
    known = order.known_view(watched, lanes) if has_peers else order.joined_views(watched, lanes)
    watched.block.views[ACQUIRED] = views.join(checker.views, watched.block.views[ACQUIRED], known)


@native
def on_proxy_fence(warp: Warp, pc: int, lanes: int) -> None:
    """Record a proxy fence. It covers all the stores that happen before it, whichever thread made them."""
    watched = watched_warp(warp)
    known = order.present(watched, warp.active)
    first = watched_block(peer(warp.block, 0))
    first.views[PROXY_FENCED] = views.join(watched.checker.views, first.views[PROXY_FENCED], known)
    watched.after_fence &= ~lanes
