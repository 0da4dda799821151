"""Find groups of warps that share a named barrier with nothing to make them take turns.

A barrier with a count is complete once that many threads have arrived, whichever they are. So an arrival that does not
follow the end of the previous phase could have taken another warp's place in that phase.
"""

from warplens.checks.dynamic import order, table
from warplens.checks.dynamic.reports import SharedBarrier
from warplens.checks.dynamic.state import EPOCH_SHIFT, OWNER_SHIFT, Agent, allocate, report, watched_warp
from warplens.native.decorators import native
from warplens.native.intrinsics import lowest
from warplens.native.records import Record, size_of
from warplens.runtime.state import Warp


class _LastArrivals(Record):
    """The last arrivals in a barrier's current phase, which has `parity`, and in the previous one.

    Each has its pc, and an access record with no variant, or 0.
    """

    parity: int
    current: int
    current_pc: int
    previous: int
    previous_pc: int


_BYTES = size_of(_LastArrivals)


@native
def on_arrival(warp: Warp, pc: int, lanes: int, name: int) -> None:
    """Check that an arrival follows the last one of the previous phase, and remember it."""
    watched = watched_warp(warp)
    entry = table.find_or_add(watched.checker, name, watched.block.address)
    if not entry.address:
        return
    entry.location = entry.location or allocate(watched.checker, _BYTES)
    last = _LastArrivals.at(entry.location)
    if not last.address:
        return
    if entry.block_epoch != watched.block.epoch_base:
        entry.block_epoch = watched.block.epoch_base
        last.current = last.previous = 0
    if last.parity != warp.block.barriers[name].parity:
        last.parity = warp.block.barriers[name].parity
        last.previous = last.current
        last.previous_pc = last.current_pc
    if last.previous and not order.happens_before(watched, last.previous, lanes):
        seen = SharedBarrier.at(report(warp, SharedBarrier.KIND, pc, last.previous_pc, lowest(lanes)))
        seen.name = name
        seen.arrival = last.previous
        seen.arrival_pc = last.previous_pc
    epoch = watched.block.epoch_base | watched.clocks[Agent.THREAD]
    last.current = epoch << EPOCH_SHIFT | watched.owner << OWNER_SHIFT | lowest(lanes)
    last.current_pc = pc
