"""End a round that optimized code has run for all of a block's warps at once, on behalf of the first.

The outcome is that of the warps' own time slices and services, one after another.
"""

from warplens.native.decorators import native
from warplens.runtime.control import named_barriers
from warplens.runtime.state import Warp


@native
def _charge(first: Warp, warps: int, instructions: int) -> None:
    """Count every warp's instructions, and leave only the first warp's time slice for the scheduler to end."""
    first.fuel -= instructions
    first.worker.retired += (warps - 1) * instructions
    first.block.pending = 1


@native
def end_at_barrier(first: Warp, warps: int, instructions: int, name: int, pc: int) -> None:
    """Take all warps through a plain barrier at which nothing had arrived. They resume in optimized code at `pc`."""
    block = first.block
    _charge(first, warps, instructions)
    named_barriers.pass_together(block, name)
    for number in range(warps):
        warp = Warp.at(block.warps[number])
        warp.pc = warp.resumes_at = pc


@native
def end_at_exit(first: Warp, warps: int, instructions: int) -> None:
    """End all the threads of the block."""
    block = first.block
    _charge(first, warps, instructions)
    block.alive = block.runnable = 0
    for number in range(warps):
        warp = Warp.at(block.warps[number])
        warp.active = warp.alive = warp.path_count = 0
