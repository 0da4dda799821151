"""The scheduler, which gives time slices to a worker's blocks and to their warps, round robin.

A time slice is measured in *fuel*, one unit for each warp instruction, and ends when a loop closes with none left. So a
spinning warp starves no other. The invariant is that the order depends only on the kernel and the seed. It does not
depend on how the code was split or on its tier, nor on stops, after which the same warp goes on with the same fuel.
"""

from warplens.native.decorators import native
from warplens.native.intrinsics import bits, invoke, lowest, use_default_floating_point
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime import events, randomness
from warplens.runtime.control import grid, named_barriers
from warplens.runtime.state import (
    CODE_COLUMNS,
    TIME_SLICE_INSTRUCTIONS,
    Block,
    LaunchState,
    Next,
    Stop,
    UnitError,
    Warp,
    WorkerState,
)
from warplens.runtime.stops import stop
from warplens.runtime.units import tensor_memory

POLL_INSTRUCTIONS = 1 << 19
"""The poll interval: how many warp instructions a worker runs between two returns to Python."""
FIRST_POLL_INSTRUCTIONS = 1 << 15
_ENDING = 2  # This `Warp.slice_state` says that the time slice ended just as the worker stopped.


@native
def run(worker: WorkerState) -> int:
    """Run a worker until `WorkerState.deadline`, or until there is a reason to stop. Return a `Stop`."""
    use_default_floating_point()
    worker.stop = Stop.NONE
    idle = 0
    while worker.retired < worker.deadline:
        block = Block.at(worker.blocks[worker.slot])
        if block.alive or block.pending or _start_cluster(worker):
            idle = 0
            _run_round(worker, block)
            if worker.stop:
                return worker.stop
        elif worker.stop:
            return worker.stop
        elif idle == worker.slots:
            return Stop.FINISHED
        else:
            idle += 1
        worker.slot += 1
        if worker.slot == worker.slots:
            worker.slot = 0
            worker.rounds += 1
    return Stop.NONE


@native
def run_from_start(worker: WorkerState) -> int:
    """Start a finished launch again on one worker, and run it for its first poll interval."""
    worker.launch.next_block = worker.retired = worker.finished = 0
    worker.deadline = FIRST_POLL_INSTRUCTIONS
    return run(worker)


@native
def _start_cluster(worker: WorkerState) -> int:
    """Start the next cluster in the slots from the current one on, and return whether that was possible.

    A cluster keeps its slots until all its blocks have ended.
    """
    launch = worker.launch
    size = worker.launch.cluster_blocks
    if size > 1 and worker.slot % size:
        return False
    for rank in range(1, size):
        if Block.at(worker.blocks[worker.slot + rank]).alive | Block.at(worker.blocks[worker.slot + rank]).pending:
            return False
    if worker.pause_at and worker.pause_at <= worker.retired and worker.slots == size:
        worker.stop = Stop.OBSERVER
        return False
    number = grid.take_cluster(worker)
    if number < 0:
        return False
    for rank in range(size):
        block = Block.at(worker.blocks[worker.slot + rank])
        block.cluster = number
        block.rank = rank
        block.first_slot = worker.slot
        grid.locate(launch, block)
        start_block(launch, block)
    return True


@native
def start_block(launch: LaunchState, block: Block) -> None:
    """Reset a slot's warps and barriers for a new block."""
    warps = (launch.threads + WARP_SIZE - 1) // WARP_SIZE
    block.alive = block.runnable = (1 << warps) - 1
    for name in bits(block.barriers_used):
        named_barriers.clear(block.barriers[name])
    code = launch.code
    for number in range(warps):
        warp = Warp.at(block.warps[number])
        warp.pc = warp.path_count = warp.cluster_lanes = warp.cluster_arrivals = warp.matrices = 0
        warp.active = warp.alive = ALL_LANES
        warp.code = code
    warp = Warp.at(block.warps[warps - 1])
    warp.active = warp.alive = ALL_LANES >> -launch.threads % WARP_SIZE
    if launch.has_tensor_memory:
        tensor_memory.start_block(block)
    if launch.subscription_count:
        events.start_block(block)


@native
def _run_round(worker: WorkerState, block: Block) -> None:
    """Give each runnable warp of a block one time slice.

    After a stop, the same warp goes on with the same fuel, so that stops never change the order.
    """
    if not block.pending:
        block.pending = block.runnable
        if worker.launch.seed:  # Some warps sit this round out.
            block.pending &= randomness.below(worker, 1 << 16) << 16 | randomness.below(worker, 1 << 16)
    pending = block.pending
    while pending:
        warp = Warp.at(block.warps[lowest(pending)])
        if not warp.slice_state:
            _run_time_slice(worker, warp, TIME_SLICE_INSTRUCTIONS)
        else:
            goes_on = warp.slice_state != _ENDING
            warp.slice_state = False
            if goes_on:
                _run_time_slice(worker, warp, warp.fuel)
        if worker.stop:
            return
        pending = block.pending  # Code that runs the warps in lockstep has removed the others.
        block.pending = pending = pending & pending - 1
    if not block.alive:
        worker.finished += 1
        if block.allocated:
            stop(Warp.at(block.warps[0]), block.allocated_at, Stop.UNIT_ERROR, 0, UnitError.TENSOR_MEMORY_KEPT)
    elif not block.runnable:
        stop(Warp.at(block.warps[lowest(block.alive)]), 0, Stop.DEADLOCK, 0, 0)


@native
def begin_time_slice(worker: WorkerState, warp: Warp, fuel: int) -> None:
    """Give a warp its fuel, and set its clock."""
    warp.fuel = fuel
    warp.clock = (worker.fixed_time if worker.fixed_time else worker.retired) + fuel


@native
def _run_time_slice(worker: WorkerState, warp: Warp, fuel: int) -> None:
    """Call a warp's code, region after region, until its time slice ends or the worker stops."""
    begin_time_slice(worker, warp, fuel)
    while True:
        code = warp.code[CODE_COLUMNS * warp.pc + (warp.active != ALL_LANES)]
        outcome = invoke(code, warp.address) if code else stop(warp, warp.pc, Stop.NEEDS_CODE, 0, 0) | Next.GO_ON
        going = outcome == Next.GO_ON or outcome == Next.CHECK_FUEL and warp.fuel > 0
        if worker.stop:
            warp.slice_state = True if going else _ENDING
            break
        if not going:
            break
    worker.retired += fuel - warp.fuel
