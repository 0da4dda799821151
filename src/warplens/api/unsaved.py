"""Refuse a launch from a GPU that turns out to need something that its file does not have.

The file has neither the GPU's device heap nor the addresses of its code. If the GPU ran the launch to its end, a fault
or a difference that comes from those is not the kernel's error, and must not be reported as one.
"""

from warplens.api import capture
from warplens.api.capture import SavedLaunch
from warplens.errors import KernelFault
from warplens.ir.effects import Space
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.program.addresses import WINDOW_BITS

_OVERRUN_BYTES = 1 << 20
"""An access this near to an allocation is taken for an overrun of it."""
_GPU_ONLY = {
    "bad-branch": "it calls a function by the address that the function had on the GPU",
    "bad-free": "it frees memory on the GPU's device heap, which is not captured",
}
_HEAP = "it uses the device heap, whose addresses and contents are not captured, and its result is not the GPU's"


def _unsaved_access(saved: SavedLaunch, budget: int | None) -> str | None:
    """Run a copy of the launch. If it faults at a global address that is far from all of its memory, describe that."""
    copy = capture.read(saved.path)
    run = Run(copy.kernel.internal.launch(Request(**copy.keywords, threads=1, max_instructions=budget, output=len)))
    try:
        run.finish()
    except KernelFault as fault:
        worker = run.first_worker.record
        address = worker.detail
        # Shared memory and the launch's own memory begin at the start of a window.
        edges = [address >> WINDOW_BITS << WINDOW_BITS]
        edges += (buffer.address + offset for buffer in saved.buffers for offset in (0, buffer.size))
        is_global = fault.kind == "out-of-bounds" and worker.space in (Space.GLOBAL, Space.GENERIC)
        if is_global and min(abs(edge - address) for edge in edges) > _OVERRUN_BYTES:
            return (
                f"the instruction at {fault.address:#x} reaches {address:#x}, which was not saved; that is either on "
                "the device heap, which is not captured, or in an allocation that `capture --all-memory` saves"
            )
    return None


def refuse_false_fault(saved: SavedLaunch, kind: str, budget: int | None = None) -> None:
    """Raise `UnsupportedError` if a fault of this kind, which the GPU did not have, comes from what was not saved."""
    if saved.has_gpu_result:
        reason = _unsaved_access(saved, budget) if kind == "out-of-bounds" else _GPU_ONLY.get(kind)
        if reason:
            raise saved.refused(reason)


def refuse_false_difference(saved: SavedLaunch, ours: int, gpu: int) -> None:
    """Refuse a launch whose result is not the GPU's, if it has called `malloc` or has stored a function's address.

    `ours` and `gpu` are the two values of an aligned word of 64 bits that differs.
    """
    if ours and ours in saved.kernel.internal.info.code.functions and gpu >> WINDOW_BITS:
        raise saved.refused("it stores the address of a function, which is not the same here as on the GPU")
    heap = saved.kernel.internal.program.memory.heap(needed=False)
    if heap and heap.has_been_used:
        raise saved.refused(_HEAP)
