"""End a round that optimized code has run for all of a block's warps at once, on behalf of the first.

The outcome is that of the warps' own time slices and services, one after another. If the scheduler would do nothing
but start another round in the same slot, that round starts here, and the code goes on without returning.
"""

from warplens.native.decorators import native
from warplens.runtime import scheduler
from warplens.runtime.control import grid, named_barriers
from warplens.runtime.state import TIME_SLICE_INSTRUCTIONS, Warp, WorkerState


@native
def _charge(first: Warp, warps: int, instructions: int) -> None:
    """Count every warp's instructions, and leave only the first warp's time slice for the scheduler to end."""
    first.fuel -= instructions
    first.worker.retired += (warps - 1) * instructions
    first.block.pending = 1


@native
def end_at_barrier(first: Warp, warps: int, instructions: int, name: int) -> None:
    """Take all warps through a plain barrier at which nothing had arrived."""
    _charge(first, warps, instructions)
    named_barriers.pass_together(first.block, name)


@native
def end_at_exit(first: Warp, warps: int, instructions: int) -> None:
    """End all the threads of the block."""
    block = first.block
    _charge(first, warps, instructions)
    block.alive = block.runnable = 0
    for number in range(warps):
        warp = Warp.at(block.warps[number])
        warp.active = warp.alive = 0


@native
def _keeps_slot(worker: WorkerState, instructions: int) -> int:
    """Return whether a round of this many `instructions` is followed by one for all warps of the same slot."""
    return worker.slots == 1 and not worker.launch.seed and worker.retired + instructions < worker.deadline


@native
def _begin_round(worker: WorkerState, first: Warp, instructions: int) -> None:
    worker.retired += instructions
    worker.rounds += 1
    scheduler.begin_time_slice(worker, first, TIME_SLICE_INSTRUCTIONS)


@native
def go_past_barrier(first: Warp, warps: int, instructions: int, name: int) -> int:
    """Do what `end_at_barrier` does, and begin the next round. Or else do nothing, and return False."""
    worker = first.worker
    if not _keeps_slot(worker, warps * instructions):
        return False
    named_barriers.pass_together(first.block, name)
    _begin_round(worker, first, warps * instructions)
    return True


@native
def go_past_exit(first: Warp, warps: int, instructions: int, is_as_new: int) -> int:
    """Do what `end_at_exit` does, and begin the next block's first round. Or else do nothing, and return False.

    A block `is_as_new` if it was begun here too, since its rounds have then changed nothing that must be reset.
    """
    worker = first.worker
    launch = worker.launch
    block = first.block
    if launch.subscription_count | launch.has_tensor_memory or launch.code.address != first.code.address:
        return False
    number = grid.take_cluster(worker) if _keeps_slot(worker, warps * instructions) else -1
    if number < 0:
        return False
    block.cluster = number
    grid.locate(launch, block)
    if not is_as_new:
        scheduler.start_block(launch, block)
    worker.finished += 1
    _begin_round(worker, first, warps * instructions)
    return True
