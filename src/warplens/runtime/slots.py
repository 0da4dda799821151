"""Fill in the fields of a new slot that are the same for every block that will use it. See `launch.worker`."""

from warplens.native.decorators import native
from warplens.native.intrinsics import poke
from warplens.native.records import Array, Record, Words, offset_of
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Block, HostRange, Warp, WorkerState

_TENSOR_MEMORY = offset_of(Block, "tensor_memory")
_PATHS = offset_of(Warp, "paths")


class ScratchPlace(Record):
    """The offsets in a slot of one instrument's scratch space. `owner` is a `ScratchOwner`."""

    owner: int
    block: int
    first_warp: int
    warp_bytes: int


class SlotPlan(Record):
    """What all slots of a run have in common.

    `shared`, `tensor_memory` and `first_warp` are offsets from the slot, and `paths` and `local` are offsets from a
    `Warp`. `thread_indices` has the x of every thread, then the y, and then the z.
    """

    shared: int
    tensor_memory: int
    first_warp: int
    warp_bytes: int
    paths: int
    local: int
    warps: int
    shared_limit: int
    stack_limit: int
    windows: Array[HostRange]
    window_count: int
    banks: Array[HostRange]
    thread_indices: Words
    scratch: Array[ScratchPlace]
    scratch_count: int


@native
def lay_out(plan: SlotPlan, worker: WorkerState, block: Block) -> None:
    """Lay out the slot that starts with `block`. This can also move a slot to another worker, or to new windows."""
    start = block.address
    threads = plan.warps * WARP_SIZE
    poke(start + _TENSOR_MEMORY, 8, start + plan.tensor_memory)
    for number in range(plan.warps):
        warp = Warp.at(start + plan.first_warp + number * plan.warp_bytes)
        block.warps[number] = warp.address
        warp.worker = worker
        warp.block = block
        warp.number = number
        poke(warp.address + _PATHS, 8, warp.address + plan.paths)
        warp.windows = plan.windows
        warp.window_count = plan.window_count
        warp.banks = plan.banks
        warp.shared = start + plan.shared
        warp.shared_limit = plan.shared_limit
        warp.local = warp.address + plan.local
        warp.stack_limit = plan.stack_limit
        for lane in range(WARP_SIZE):
            thread = number * WARP_SIZE + lane
            warp.thread_x[lane] = plan.thread_indices[thread]
            warp.thread_y[lane] = plan.thread_indices[threads + thread]
            warp.thread_z[lane] = plan.thread_indices[2 * threads + thread]
        for position in range(plan.scratch_count):
            place = plan.scratch[position]
            block.scratch[place.owner] = start + place.block
            warp.scratch[place.owner] = start + place.first_warp + number * place.warp_bytes
