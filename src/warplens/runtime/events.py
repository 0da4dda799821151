"""The events that observers can ask for, and how the runtime tells each observer of them.

An observer is known by its position in the launch. `Warp.observers` has a bit for each one that has chosen the warp,
and `WorkerState.observer_states` has the address that its functions get as their first argument.
"""

from typing import NamedTuple

from warplens.native.decorators import NativeFunction, native, noinline
from warplens.native.intrinsics import bits, invoke
from warplens.native.records import Array
from warplens.runtime.state import Block, Warp


class Events(NamedTuple):
    """An observer's native functions. Each takes the observer's state, and then:

    - `on_step(warp, pc, executing, leaving)` comes after an instruction's writes and before its change of control.
      `leaving` has the lanes that take a direct branch.
    - `on_barrier(warp, name, threads)` comes just before the `on_step` of a block's barrier.
    - `on_access(warp, pc, lanes, space, size, use)` comes after an instruction's own load, store or atomic. The
      addresses are in `WorkerState.low` and `high`, and must stay there for the next observer.
    - `on_unit_access` is the same for what the copy, texture and matrix units access.
    - `before_unit_store(warp, pc, address, size, use)` comes before such a unit changes global memory. If it returns
      true, it has stopped the worker, and the store is not made.
    - `on_tensor_access(warp, pc, rank, groups, column, count, use)` tells of some columns of a block's tensor memory.
      `groups` has a bit for each 16 of its lanes.
    - `on_tensor_tile(warp, pc, product, rank, cell, kept)` comes once a `Product` has written 16 lanes of 8 columns,
      from the word number `cell` on, except for the lanes in `kept`. The tile's operands are still in their rows.
    - `on_block_start(block)` comes before a block's first instruction.

    The first three need code that stops after every instruction, so only the warps that they are for get that code.
    """

    on_step: NativeFunction | None = None
    on_access: NativeFunction | None = None
    on_barrier: NativeFunction | None = None
    on_unit_access: NativeFunction | None = None
    before_unit_store: NativeFunction | None = None
    on_tensor_access: NativeFunction | None = None
    on_tensor_tile: NativeFunction | None = None
    on_block_start: NativeFunction | None = None

    @property
    def needs_steps(self) -> bool:
        return bool(self.on_step or self.on_access or self.on_barrier)


@native
def _chosen_warps(selection: Array[int], block: int) -> int:
    """Return the mask of the warps that a selection has in a block.

    A selection is a mask of warps, the number of ranges of blocks, and then each range's start and end.
    """
    for i in range(selection[1]):
        if selection[2 + 2 * i] <= block < selection[3 + 2 * i]:
            return selection[0]
    return 0


@native
@noinline
def start_block(block: Block) -> None:
    """Mark the warps of a new block that each observer has selected, and send `on_block_start`."""
    worker = Warp.at(block.warps[0]).worker
    launch = worker.launch
    for number in bits(block.alive):
        Warp.at(block.warps[number]).observers = 0
    for position in range(launch.subscription_count):
        subscription = launch.subscriptions[position]
        for number in bits(_chosen_warps(subscription.selection, block.index) & block.alive):
            warp = Warp.at(block.warps[number])
            warp.observers |= 1 << position
            if subscription.needs_steps:
                warp.code = launch.observed_code
        if subscription.on_block_start:
            invoke(subscription.on_block_start, worker.observer_states[position], block.address)


@native
def unit_access(warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Send `on_unit_access` to the warp's observers."""
    worker = warp.worker
    for position in bits(warp.observers):
        function = worker.launch.subscriptions[position].on_unit_access
        if function:
            invoke(function, worker.observer_states[position], warp.address, pc, lanes, space, size, use)


@native
@noinline
def before_unit_store(warp: Warp, pc: int, address: int, size: int, use: int) -> int:
    """Send `before_unit_store` to the warp's observers, and return whether one has stopped the worker."""
    worker = warp.worker
    for position in bits(warp.observers):
        function = worker.launch.subscriptions[position].before_unit_store
        if function and invoke(function, worker.observer_states[position], warp.address, pc, address, size, use):
            return True
    return False


@native
def tensor_access(warp: Warp, pc: int, rank: int, groups: int, column: int, count: int, use: int) -> None:
    """Send `on_tensor_access` to the warp's observers."""
    worker = warp.worker
    for position in bits(warp.observers):
        function = worker.launch.subscriptions[position].on_tensor_access
        if function:
            invoke(function, worker.observer_states[position], warp.address, pc, rank, groups, column, count, use)


@native
def tensor_tile(warp: Warp, pc: int, product: int, rank: int, cell: int, kept: int) -> None:
    """Send `on_tensor_tile` to the warp's observers."""
    worker = warp.worker
    for position in bits(warp.observers):
        function = worker.launch.subscriptions[position].on_tensor_tile
        if function:
            invoke(function, worker.observer_states[position], warp.address, pc, product, rank, cell, kept)
