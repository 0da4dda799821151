"""How compiled code hands a warp back to Python."""

from warplens.native.marks import native
from warplens.runtime.state import Next, Warp


@native
def stop(warp: Warp, pc: int, reason: int, lane: int, detail: int) -> int:
    worker = warp.worker
    worker.stop, worker.warp, worker.pc, worker.lane, worker.detail = reason, warp.address, pc, lane, detail
    return Next.END_TURN
