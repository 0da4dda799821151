"""A block's named barriers, which count whole warps."""

from warplens.ir.effects import BarrierMode
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, popcount
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.convergence import choose_path, wake
from warplens.runtime.state import Barrier, Block, Next, Warp


@native
@noinline
def arrive(warp: Warp, name: int, threads: int, mode: int) -> None:
    """Make a warp arrive at the barrier `name`, and wait there unless `mode` is `ARRIVE`.

    If `threads` is zero, the barrier expects every warp that has not exited.
    """
    block = warp.block
    barrier = block.barriers[name]
    block.barriers_used |= 1 << name
    barrier.arrived |= 1 << warp.number
    barrier.arrivals += 1
    barrier.expected = (threads + WARP_SIZE - 1) // WARP_SIZE
    if mode > BarrierMode.ARRIVE:
        barrier.mode = mode
        barrier.votes += popcount(warp.votes)
        barrier.voters += popcount(warp.alive)
    warp.votes = 0
    if mode == BarrierMode.ARRIVE:
        _resume(warp)
    else:
        barrier.waiting |= 1 << warp.number
        block.runnable &= ~(1 << warp.number)
    _release_if_complete(block, barrier)


@native
def wait_for_all(warp: Warp, name: int) -> int:
    """Take the fast path of `arrive` for a whole warp at a plain barrier of the whole block. Return a `Next`."""
    block = warp.block
    bit = 1 << warp.number
    barrier = block.barriers[name]
    block.barriers_used |= 1 << name
    block.runnable &= ~bit
    barrier.arrived = barrier.arrived | bit
    barrier.waiting = barrier.waiting | bit
    barrier.expected = 0
    barrier.arrivals += 1
    return Next.END_SLICE if block.alive & ~barrier.arrived else _release_if_complete(block, barrier)


@native
def pass_together(block: Block, name: int) -> None:
    """Do what `wait_for_all` does for each of a block's warps in turn, at a barrier where none had arrived."""
    barrier = block.barriers[name]
    block.barriers_used |= 1 << name
    barrier.expected = 0
    barrier.parity ^= 1


@native
def _resume(warp: Warp) -> None:
    """Wake a warp's lanes, if they were all parked at the barrier."""
    if not warp.active:
        wake(warp, warp.alive, -1, 0)
        choose_path(warp)


@native
@noinline
def _release_if_complete(block: Block, barrier: Barrier) -> int:
    """Release the waiting warps if a barrier is complete, or lacks only warps that have exited."""
    if not barrier.expected or barrier.arrivals < barrier.expected:
        warps = (Warp.at(block.warps[0]).worker.launch.threads + WARP_SIZE - 1) // WARP_SIZE
        if block.alive & ~barrier.arrived or barrier.expected > warps:
            return Next.END_SLICE
    outcome = barrier.votes == barrier.voters if barrier.mode == BarrierMode.ALL else barrier.votes > 0
    for number in bits(barrier.waiting):
        warp = Warp.at(block.warps[number])
        if barrier.mode:
            warp.barrier_count = barrier.votes
            warp.barrier_outcome = outcome
        _resume(warp)
    block.runnable |= barrier.waiting
    barrier.parity ^= 1
    clear(barrier)
    return Next.END_SLICE


@native
def clear(barrier: Barrier) -> None:
    barrier.arrived = barrier.arrivals = barrier.waiting = barrier.votes = barrier.voters = barrier.mode = 0


@native
def retire(warp: Warp) -> int:
    """Remove a warp that has exited from its block, and release the barriers that waited only for it."""
    block = warp.block
    block.alive &= ~(1 << warp.number)
    block.runnable &= block.alive
    return Next.END_SLICE if block.alive == block.runnable else _release_all(block)


@native
@noinline
def _release_all(block: Block) -> int:
    """Release each of a block's barriers that has become complete."""
    for name in bits(block.barriers_used):
        if block.barriers[name].waiting:
            _release_if_complete(block, block.barriers[name])
    return Next.END_SLICE
