"""Divergence and reconvergence before Volta, where a warp has one program counter and a stack.

An entry has some lanes and the instruction at which they will go on. A divergent branch pushes the side that waits.
`SSY` and its like push a reconvergence point with all the lanes that must reach it. When no lane is active, the top
entry is popped and runs. The invariant is that a lane which waits for an entry is in no entry above that one, so
nothing wakes it early.
"""

from warplens.native.decorators import native
from warplens.runtime.state import Warp


@native
def push(warp: Warp, pc: int, lanes: int, token: int) -> int:
    """Push an entry of the kind `token`, unless `lanes` is empty. Return False if the stack is full."""
    if not lanes:
        return True
    if warp.path_count == warp.worker.launch.path_capacity:
        return False
    entry = warp.paths[warp.path_count]
    entry.pc = pc
    entry.lanes = lanes
    entry.state = token
    warp.path_count += 1
    return True


@native
def nearest(warp: Warp, token: int) -> int:
    """Return the position of the newest entry of the kind `token`, or -1."""
    position = warp.path_count - 1
    while position >= 0 and warp.paths[position].state != token:
        position -= 1
    return position


@native
def deactivate(warp: Warp, pc: int, lanes: int, until: int) -> None:
    """Keep `lanes` inactive until the entry at position `until` is popped.

    The other active lanes go on. If there are none, the top entry of the stack runs.
    """
    for position in range(until + 1, warp.path_count):
        warp.paths[position].lanes &= ~lanes
    warp.pc = pc + 1
    warp.active = warp.active & ~lanes
    while not warp.active and warp.path_count:
        warp.path_count -= 1
        warp.pc = warp.paths[warp.path_count].pc
        warp.active = warp.paths[warp.path_count].lanes
