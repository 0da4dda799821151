"""Clusters of blocks, and the waits among their warps and among a warpgroup's."""

from warplens.native.intrinsics import bits
from warplens.native.marks import native
from warplens.runtime.state import Block, Warp

WARPGROUP = 4


@native
def peer(block: Block, rank: int) -> Block:
    return Block.at(Warp.at(block.warps[0]).worker.blocks[block.first_slot + rank])


@native
def arrive(warp: Warp, lanes: int) -> None:
    warp.cluster_lanes |= lanes
    if warp.cluster_lanes and not warp.alive & ~warp.cluster_lanes:
        warp.cluster_lanes = 0
        warp.cluster_arrivals += 1


@native
def all_arrived(warp: Warp) -> int:
    """Warps that have exited are not waited for."""
    arrive(warp, 0)
    for rank in range(warp.worker.launch.cluster_blocks):
        block = peer(warp.block, rank)
        for number in bits(block.alive):
            if Warp.at(block.warps[number]).cluster_arrivals < warp.cluster_arrivals:
                return False
    return not warp.cluster_lanes


@native
def warpgroup_caught_up(warp: Warp) -> int:
    """One thread may free a tile after its wait, so the whole warpgroup must have got as far."""
    for number in bits(warp.block.alive & (1 << WARPGROUP) - 1 << (warp.number & -WARPGROUP)):
        if Warp.at(warp.block.warps[number]).matrices < warp.matrices:
            return False
    return True
