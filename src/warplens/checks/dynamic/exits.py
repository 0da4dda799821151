"""Track the exits of single lanes, which matter in clusters, with bulk copies, and at barriers for part of a block."""

from warplens.checks.dynamic import lifetimes, order
from warplens.checks.dynamic.barriers import current_phase, release_view
from warplens.checks.dynamic.cluster_barriers import release_in_cluster
from warplens.checks.dynamic.state import EXITS, watched_warp
from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.runtime.state import Warp


@native
def exit_lanes(warp: Warp, lanes: int, names: int, is_last: int) -> None:
    """Release the past of exactly the exiting lanes into all later phases of the block's and the cluster's barriers."""
    watched = watched_warp(warp)
    view = order.present(watched, lanes)
    release_view(watched, EXITS, view)
    for name in bits(names):
        release_view(watched, current_phase(warp, name), view)
    release_in_cluster(warp, view)
    if is_last:
        lifetimes.check_end(warp)
