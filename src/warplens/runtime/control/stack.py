"""Divergence and reconvergence before Volta: one program counter, and a stack.

An entry has some lanes and where they will go on. A divergent branch pushes the side that waits; `SSY` and its like
push a meeting point with all the lanes that must reach it. When no lane is active, the top entry is popped and runs.
The invariant is that a lane which waits for an entry is in no entry above that one, so nothing wakes it early.
"""

from warplens.native.marks import native
from warplens.runtime.state import Warp


@native
def push(warp: Warp, pc: int, lanes: int, token: int) -> int:
    """False if the stack is full."""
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
    """The position of the newest entry of a kind, or -1."""
    position = warp.path_count - 1
    while position >= 0 and warp.paths[position].state != token:
        position -= 1
    return position


@native
def deactivate(warp: Warp, pc: int, lanes: int, until: int) -> None:
    """Keep lanes off until the entry at position `until` is popped. The others go on, or else the stack's top does."""
    for position in range(until + 1, warp.path_count):
        warp.paths[position].lanes &= ~lanes
    warp.pc = pc + 1
    warp.active = warp.active & ~lanes
    while not warp.active and warp.path_count:
        warp.path_count -= 1
        warp.pc = warp.paths[warp.path_count].pc
        warp.active = warp.paths[warp.path_count].lanes
