"""The checks of tensor memory. A cell is one column of 16 lanes, and has three access records.

They are the last write, the last load by a thread, and the last read by the matrix unit. The operations that one warp
starts in the matrix unit take place in order, and so do its own loads and stores.
"""

from warplens.checks.dynamic import asynchronous, order
from warplens.checks.dynamic.modes import AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import TensorConflict, TensorUnallocated, TensorUndefined
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    Agent,
    CheckerState,
    WatchedWarp,
    make_record,
    report,
    watched_block,
    watched_warp,
)
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, peek, poke
from warplens.program.arch import TENSOR_COLUMNS, TENSOR_GRANULE, TENSOR_LANES
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import TensorUse, Warp
from warplens.runtime.units.tensor_memory import GROUP

_WRITE, _LOAD, _READ = range(3)
CELLS_BYTES = 3 * 8 * TENSOR_COLUMNS * TENSOR_LANES // GROUP


@native
def _is_current(watched: WatchedWarp, record: int) -> int:
    """Whether a record is from this cluster. An empty record is not, and nor is one that an earlier block left here."""
    return not (record >> EPOCH_SHIFT ^ watched.block.epoch_base) >> watched.checker.clock_bits


@native
def _conflicts(watched: WatchedWarp, lanes: int, record: int, agent: int) -> int:
    """Whether a recorded access is not ordered before one that the warp's `agent` makes now."""
    owner = record >> OWNER_SHIFT & OWNER_MASK
    is_own = owner % watched.checker.warps == watched.owner
    is_in_order = is_own and (owner // watched.checker.warps == Agent.MATRICES) == (agent == Agent.MATRICES)
    is_own_load = owner == watched.owner
    return _is_current(watched, record) and not (
        is_in_order or is_own_load or order.happens_before(watched, record, lanes)
    )


@native
def on_tensor_access(
    checker: CheckerState, warp: Warp, pc: int, rank: int, groups: int, first: int, count: int, use: int
) -> None:
    """Check and record an access to `count` columns from `first`, in the block of the given rank."""
    watched = watched_warp(warp)
    block = peer(warp.block, rank)
    cells = watched_block(block).tensor_cells
    agent = Agent.THREAD if use == TensorUse.LOAD else Agent.TENSOR_STORES if use == TensorUse.STORE else Agent.MATRICES
    own = _LOAD if use == TensorUse.LOAD else _READ if use == TensorUse.READ else _WRITE
    record = make_record(watched, checker.sites[pc], (AccessMode.WRITES if own == _WRITE else 0) | agent << AGENT_SHIFT)
    lane = lowest(warp.active)
    record |= lane
    watched.executed[checker.sites[pc]] |= warp.active
    for column in range(first, first + count):
        if not block.allocated >> column // TENSOR_GRANULE & 1:
            TensorUnallocated.at(report(warp, TensorUnallocated.KIND, pc, 0, lane)).column = column
        for group in bits(groups):
            cell = cells + 3 * 8 * (group * TENSOR_COLUMNS + column)
            if use == TensorUse.ACCUMULATE and not _is_current(watched, peek(cell, 8)):
                TensorUndefined.at(report(warp, TensorUndefined.KIND, pc, 0, lane)).column = column
            for slot in range(3 if own == _WRITE else 1):
                earlier = peek(cell + 8 * slot, 8)
                if _conflicts(watched, warp.active, earlier, agent):
                    seen = TensorConflict.at(report(warp, TensorConflict.KIND, pc, 0, lane))
                    seen.column = column
                    seen.earlier = earlier
            poke(cell + 8 * own, 8, record)


@native
def on_store_wait(warp: Warp, pc: int, lanes: int) -> None:
    """Order the warp's earlier stores to tensor memory before its present."""
    watched = watched_warp(warp)
    now = order.tick(watched, Agent.TENSOR_STORES)
    asynchronous.complete(warp, lanes, order.owner_of(watched, Agent.TENSOR_STORES), now)
