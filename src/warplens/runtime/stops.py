"""How compiled code hands a warp back to Python."""

from warplens.native.decorators import native
from warplens.runtime.state import Next, Warp


@native
def stop(warp: Warp, pc: int, reason: int, lane: int, detail: int) -> int:
    """Record why and where the worker must return to Python. The result, `Next.END_SLICE`, is zero."""
    worker = warp.worker
    worker.stop = reason
    worker.warp = warp.address
    worker.pc = pc
    worker.lane = lane
    worker.detail = detail
    return Next.END_SLICE
