"""Refuse a stored launch that turns out to need something that was not stored with it.

A launch keeps only the allocations that its pointers lead to, and one from a GPU has neither the GPU's device heap nor
the addresses of its code. A fault or a difference that comes from those is not the kernel's error, and must not be
reported as one.
"""

from warplens.api import capture
from warplens.api.capture import SavedLaunch
from warplens.api.stored import StoredLaunch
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


def _unsaved_access(copy: SavedLaunch, budget: int | None) -> str | None:
    """Run a copy of a launch. If it faults at a global address that is far from all of its memory, describe that."""
    run = Run(copy.kernel.internal.launch(Request(**copy.keywords, threads=1, max_instructions=budget, output=len)))
    try:
        run.finish()
    except KernelFault as fault:
        worker = run.first_worker.record
        address = worker.detail
        # Shared memory and the launch's own memory begin at the start of a window.
        edges = [address >> WINDOW_BITS << WINDOW_BITS]
        edges += (buffer.address + offset for buffer in copy.buffers for offset in (0, buffer.size))
        is_global = fault.kind == "out-of-bounds" and worker.space in (Space.GLOBAL, Space.GENERIC)
        if not is_global:
            return None
        access = f"the instruction at {fault.address:#x} reaches {address:#x}"
        left_out = copy.stored.manifest.get("left_out", ())
        if copy.stored.has_gpu_result and min(abs(edge - address) for edge in edges) > _OVERRUN_BYTES:
            return (
                f"{access}, which was not saved; that is either on the device heap, which is not captured, or in an "
                "allocation that `capture --all-memory` saves"
            )
        is_far = all(abs(edge - address) > _OVERRUN_BYTES for edge in edges[1:])
        if is_far and any(0 <= address - start < size for start, size in left_out):
            return f"{access}, in an allocation that no pointer led to; `record(all_memory=True)` keeps that too"
    return None


def refuse_false_fault(stored: StoredLaunch, kind: str, budget: int | None = None) -> None:
    """Raise `UnsupportedError` if a fault of this kind comes from what was not stored."""
    if kind == "out-of-bounds" and (stored.has_gpu_result or stored.manifest.get("left_out")):
        copy = capture.restore(stored)
        if reason := _unsaved_access(copy, budget):
            raise copy.refused(reason)
    elif kind in _GPU_ONLY and stored.has_gpu_result:
        raise capture.restore(stored).refused(_GPU_ONLY[kind])


def refuse_false_difference(saved: SavedLaunch, ours: int, gpu: int) -> None:
    """Refuse a launch whose result is not the GPU's, if it has called `malloc` or has stored a function's address.

    `ours` and `gpu` are the two values of an aligned word of 64 bits that differs.
    """
    if ours and ours in saved.kernel.internal.info.code.functions and gpu >> WINDOW_BITS:
        raise saved.refused("it stores the address of a function, which is not the same here as on the GPU")
    heap = saved.kernel.internal.program.memory.heap(needed=False)
    if heap and heap.has_been_used:
        raise saved.refused(_HEAP)
