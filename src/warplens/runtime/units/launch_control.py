"""Blackwell's cluster launch control, by which a running cluster takes over one that has not started."""

from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.runtime.control import grid
from warplens.runtime.state import Block, Warp
from warplens.runtime.units import bulk


@native
def cancel_next_cluster(warp: Warp, pc: int, lanes: int, place: int, is_multicast: int) -> int:
    """Try to cancel a cluster that has not started, and write the response at `place` in shared memory.

    The result is the mask of the blocks that got the response. Return True after a fault.
    """
    worker = warp.worker
    launch = worker.launch
    blocks = (1 << launch.cluster_blocks) - 1 if is_multicast else 1 << warp.block.rank
    cancelled = Block.at(worker.data.address)  # Only its coordinates are used.
    cancelled.cluster = grid.take_cluster(worker) if grid.upcoming_block(worker) >= launch.first_wave else -1
    cancelled.rank = 0
    has_one = cancelled.cluster >= 0
    coordinates = 0
    if has_one:
        grid.locate(launch, cancelled)
        coordinates = cancelled.block_z << 48 | cancelled.block_y << 32 | cancelled.block_x
        worker.finished += launch.cluster_blocks
    for rank in bits(blocks):
        target = bulk.in_block(place, blocks, rank)
        for half in range(2):
            if bulk.fill(warp, pc, target + 8 * half, 8, has_one if half else coordinates, bulk.COPY_UNIT):
                return True
    bulk.flush(warp, pc)
    for lane in bits(lanes):
        worker.results[lane] = blocks
    return False
