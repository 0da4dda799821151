"""Hand out a launch's clusters to the workers, and compute the coordinates of their blocks."""

from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import fetch_and_add
from warplens.native.records import offset_of
from warplens.runtime.state import Block, LaunchState, WorkerState

SHUFFLED_BLOCKS = 8
"""A random schedule runs this many blocks together, and starts them in any order."""
_NEXT_BLOCK = offset_of(LaunchState, "next_block")
_BATCH_INSTRUCTIONS = 1 << 16
_BATCHES_PER_THREAD = 4


@native
@noinline
def _claim_batch(worker: WorkerState) -> None:
    """Claim some consecutive clusters, so that threads seldom meet at the counter or write to the same cache line.

    A batch is a short while's work, judging by the worker's blocks so far. Batches shrink towards the end of the grid,
    so that all threads finish together.
    """
    launch = worker.launch
    fair = (launch.blocks - launch.next_block) // (_BATCHES_PER_THREAD * launch.host_threads)
    blocks = 0 if launch.may_wait else min(fair, _BATCH_INSTRUCTIONS * worker.finished // (worker.retired + 1))
    blocks = max(blocks - blocks % launch.cluster_blocks, launch.cluster_blocks)
    worker.next_block = fetch_and_add(launch.address + _NEXT_BLOCK, blocks)
    worker.claimed_until = max(min(worker.next_block + blocks, launch.blocks), worker.next_block)


@native
def upcoming_block(worker: WorkerState) -> int:
    """Return the least number that the first block of the worker's next cluster can have."""
    return worker.next_block if worker.next_block < worker.claimed_until else worker.launch.next_block


@native
def take_cluster(worker: WorkerState) -> int:
    """Take the worker's next cluster and return its number, or -1 if none is left.

    Without clusters, each block counts as one.
    """
    launch = worker.launch
    size = launch.cluster_blocks
    if launch.host_threads > 1:
        if worker.next_block == worker.claimed_until and launch.next_block < launch.blocks:
            _claim_batch(worker)
        if worker.next_block == worker.claimed_until:
            return -1
        number = worker.next_block
        worker.next_block += size
    else:  # An atomic addition would wait for all the stores of the previous block.
        number = launch.next_block
        launch.next_block = launch.next_block + size
    if number >= launch.blocks:
        return -1
    number = number // size if size > 1 else number
    if launch.seed:
        first = number - number % SHUFFLED_BLOCKS
        number = first + (number + launch.seed) % min(SHUFFLED_BLOCKS, launch.blocks // size - first)
    return number


@native
def locate(launch: LaunchState, block: Block) -> None:
    """Set a block's coordinates and its linear index, from its cluster's number and its rank."""
    row = block.cluster // launch.grid_x if block.cluster >= launch.grid_x else 0  # Division is slow.
    block.index = block.cluster
    block.block_x = block.cluster - row * launch.grid_x
    block.block_z = row // launch.grid_y if row >= launch.grid_y else 0
    block.block_y = row - block.block_z * launch.grid_y
    if launch.cluster_blocks > 1:
        row = block.rank // launch.cluster_x
        block.block_x = block.block_x * launch.cluster_x + block.rank % launch.cluster_x
        block.block_y = block.block_y * launch.cluster_y + row % launch.cluster_y
        block.block_z = block.block_z * launch.cluster_z + row // launch.cluster_y
        row = block.block_y + block.block_z * launch.grid_y * launch.cluster_y
        block.index = block.block_x + row * launch.grid_x * launch.cluster_x
