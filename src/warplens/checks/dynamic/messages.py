"""Find data that is handed to another block through a flag with no fence, although the data is volatile or `.cg`.

Such accesses are morally strong, so PTX calls them no race. But the flag may still arrive before the data does. So each
strong write also *signals* the stores that a fence before it would have released. A view's part `SIGNALLED` has those
that a thread has been told of, and `flags` passes them on.
"""

from warplens.checks.dynamic import order, views, visibility
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import Cause, CellAccess, WatchedWarp, variant_of, watched_warp
from warplens.checks.dynamic.views import EMPTY, SIGNALLED, STORES, arrangement
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits
from warplens.runtime.state import Warp

_SIGNAL = arrangement(*[EMPTY] * SIGNALLED, STORES)


@native
def on_signal(warp: Warp, pc: int, lanes: int) -> None:
    """Work out what a strong write is about to signal: the stores that happen before any active lane."""
    watched = watched_warp(warp)
    checker = watched.checker
    if not checker.signal.address:
        checker.signal = views.new_roots(checker.views, 1)
    checker.signal[0] = views.rearranged(checker.views, order.present(watched, warp.active), _SIGNAL)
    checker.has_flags = True


@native
def conflict(access: CellAccess, earlier: int) -> int:
    """Return a `Cause` if an access may load data that another block has stored for it, and else 0."""
    checker = watched_warp(access.warp).checker
    if access.is_shared or not access.mode & AccessMode.PAYLOAD:
        return Cause.NONE
    is_store = variant_of(checker, earlier).mode & (AccessMode.SIGNAL | AccessMode.ATOMIC) == AccessMode.SIGNAL
    is_message = is_store and visibility.are_in_two_blocks(checker, earlier, access.record)
    return Cause.UNFENCED_FLAG if is_message else Cause.NONE


@native
@noinline
def signalled_lanes(watched: WatchedWarp, store: int, lanes: int) -> int:
    """Return those of some lanes to which a flag has signalled a recorded store."""
    found = 0
    for lane in bits(lanes & watched.has_views):
        found |= views.part_includes(watched.checker, watched.views[lane], SIGNALLED, store, True) << lane
    return found
