"""Find the blocks of a cluster, and synchronize the warps of a cluster or of a warpgroup."""

from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.runtime.state import Block, Warp

WARPGROUP = 4


@native
def peer(block: Block, rank: int) -> Block:
    """Return the block that has a given rank in the same cluster."""
    return Block.at(Warp.at(block.warps[0]).worker.blocks[block.first_slot + rank])


@native
def arrive(warp: Warp, lanes: int) -> None:
    """Record that lanes have reached the cluster barrier. The warp arrives when all its live lanes have."""
    warp.cluster_lanes |= lanes
    if warp.cluster_lanes and not warp.alive & ~warp.cluster_lanes:
        warp.cluster_lanes = 0
        warp.cluster_arrivals += 1


@native
def all_arrived(warp: Warp) -> int:
    """Return whether every warp of the cluster has arrived as often as this one.

    Warps that have exited are not waited for.
    """
    arrive(warp, 0)
    for rank in range(warp.worker.launch.cluster_blocks):
        block = peer(warp.block, rank)
        for number in bits(block.alive):
            if Warp.at(block.warps[number]).cluster_arrivals < warp.cluster_arrivals:
                return False
    return not warp.cluster_lanes


@native
def warpgroup_caught_up(warp: Warp) -> int:
    """Return whether every warp of the warpgroup has done as many matrix products as this one.

    One thread may free a tile after its own wait, so the whole warpgroup must have got that far.
    """
    for number in bits(warp.block.alive & (1 << WARPGROUP) - 1 << (warp.number & -WARPGROUP)):
        if Warp.at(warp.block.warps[number]).matrices < warp.matrices:
            return False
    return True
