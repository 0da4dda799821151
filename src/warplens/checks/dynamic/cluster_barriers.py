"""The happens-before order that a cluster's barrier gives. Its phases are views of the cluster's first block."""

from warplens.checks.dynamic import order, views
from warplens.checks.dynamic.state import CLUSTER_PHASES, FIRST_CLUSTER_PHASE, watched_block, watched_warp
from warplens.checks.dynamic.views import (
    COVERED_LOADS,
    COVERED_STORES,
    LOADS,
    SIGNALLED,
    WIDE_LOADS,
    WIDE_STORES,
    arrangement,
)
from warplens.native.decorators import native
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp

_FENCED_STORES = arrangement(LOADS, COVERED_STORES, COVERED_LOADS, COVERED_STORES, WIDE_LOADS, WIDE_STORES, SIGNALLED)
_FENCED_LOADS = arrangement(COVERED_LOADS)


@native
def on_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """Release all that happens before some lanes, but the threads' stores only if a fence covers them."""
    watched = watched_warp(warp)
    pool = watched.checker.views
    watched.after_fence &= ~lanes
    view = order.present(watched, lanes)
    release_in_cluster(warp, views.rearranged(pool, view, _FENCED_STORES))
    release_in_cluster(warp, views.rearranged(pool, view, _FENCED_LOADS))


@native
def on_wait(warp: Warp, pc: int, lanes: int) -> None:
    watched_warp(warp).cluster_waiting |= lanes


@native
def on_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Acquire from the phase at which the warp has last arrived."""
    watched = watched_warp(warp)
    if watched.cluster_waiting & lanes:
        phases = watched_block(peer(warp.block, 0)).views
        view = phases[FIRST_CLUSTER_PHASE + (warp.cluster_arrivals - 1) % CLUSTER_PHASES]
        order.learn(warp, watched.cluster_waiting & lanes, view)
        watched.cluster_waiting &= ~lanes


@native
def release_in_cluster(warp: Warp, view: int) -> None:
    """Release a view into the phase of the cluster's barrier at which a warp arrives next."""
    phases = watched_block(peer(warp.block, 0)).views
    phase = FIRST_CLUSTER_PHASE + warp.cluster_arrivals % CLUSTER_PHASES
    phases[phase] = views.join(watched_warp(warp).checker.views, phases[phase], view)
