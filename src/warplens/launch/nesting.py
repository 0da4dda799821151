"""Run the grids that a grid has launched. Each, with all that it launches in turn, ends before the next one starts."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from warplens.errors import InputError, KernelFault
from warplens.launch.launch import Launch
from warplens.launch.queued import ChildGrid, ChildGridQueue, Origin

RunChild = Callable[[Launch, Origin], int]
"""A function that runs one grid and returns its count of warp instructions. The origin is in the host's grid."""


def run_children(root: Launch, retired: int, run: RunChild) -> None:
    """Run all the descendants of a finished grid, depth first. `retired` counts its own warp instructions."""
    pending = [(queued, queued.origin, root.lineage) for queued in _take_children(root)]
    root.has_children = bool(pending)
    while pending:
        queued, origin, ancestors = pending.pop()
        try:
            child = _prepared(root, queued, retired)
            child.lineage = (*ancestors, queued.position)
            retired += run(child, origin)
        except KernelFault as fault:
            raise KernelFault(f"{fault}; {_describe_origin(root, origin)}", fault.kind, *origin) from None
        except InputError as error:
            raise KernelFault(f"trap: {error}; {_describe_origin(root, origin)}", "trap", *origin) from None
        pending += [(each, origin, child.lineage) for each in _take_children(child)]


def _describe_origin(root: Launch, origin: Origin) -> str:
    call = f"the call at {origin.address:#x} in {root.kernel.title}"
    return f"that grid's launch goes back to {call}, block {origin.block}, thread {origin.thread}"


def _take_children(launch: Launch) -> Iterator[ChildGrid]:
    """Empty a grid's queue, so that the grid can run again. Return its children, last first."""
    queue = launch.queue
    launch.queue = ChildGridQueue()
    for buffer in queue.prepared:
        assert launch.heap
        launch.heap.free(buffer)
    return reversed([*queue.children, *queue.tail])


def _prepared(root: Launch, child: ChildGrid, retired: int) -> Launch:
    """Make the launch of a child grid. It gets what is left of the root's budget of instructions."""
    request = replace(
        root.request,
        grid=child.grid,
        block=child.block,
        args=root.space.inherited(child.parameters),
        shared_mem=child.shared_mem,
        cooperative=False,
        cluster=None,
        progress=None,
        max_instructions=root.budget and max(root.budget - retired, 1),
    )
    return Launch(root.program.sibling(child.kernel), request)
