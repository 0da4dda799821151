"""The services that compiled code calls to change control. `SERVICES` has a function for each `Action`.

Each takes the warp, the instruction and the lanes that execute it, and then the action's scalars. A value that differs
by lane is in `WorkerState.low`. Each returns a `Next`.
"""

from warplens.ir.effects import Action, BarrierMode, Token
from warplens.native.decorators import NativeFunction, native, noinline
from warplens.native.intrinsics import bits, lowest, popcount
from warplens.runtime import randomness
from warplens.runtime.control import clusters, named_barriers, stack
from warplens.runtime.control.convergence import (
    PathState,
    choose_path,
    lanes_in,
    lanes_with,
    park,
    park_branch_side,
    reconverge_pair,
    smallest_group,
)
from warplens.runtime.state import LaunchState, Next, Stop, Warp
from warplens.runtime.stops import stop

# A path that waits at a named barrier keeps the barrier's name, its thread count and its mode in one number.
NAME_MASK = 31
THREADS_SHIFT = 5
THREADS_MASK = 0xFFF
MODE_SHIFT = 17


@native
@noinline
def _switch_path(warp: Warp, pc: int, lanes: int) -> int:
    """After `lanes` have been parked or have exited, run the rest of the active lanes or whichever path can run.

    If none can, the warp arrives at the named barrier where all its lanes wait, or else it is blocked.
    """
    park(warp, pc + 1, warp.active & ~lanes, PathState.READY, 0)
    if choose_path(warp):
        return Next.CHECK_FUEL
    path = warp.paths[0]
    if path.state == PathState.AT_BARRIER and lanes_in(warp, PathState.AT_BARRIER, path.waits_for) == warp.alive:
        tag = path.waits_for
        named_barriers.arrive(warp, tag & NAME_MASK, tag >> THREADS_SHIFT & THREADS_MASK, tag >> MODE_SHIFT)
    else:
        warp.block.runnable &= ~(1 << warp.number)
    return Next.END_SLICE


@native
def _replay(warp: Warp, pc: int, lanes: int) -> None:
    """Count that an instruction which serves one group of lanes at a time is issued again for `lanes`."""
    warp.replayed_pc = pc
    warp.replays += lanes != 0
    warp.replayed_lanes += popcount(lanes)


@native
def _overflow(warp: Warp, pc: int) -> int:
    """Stop the worker, because the reconvergence stack is full."""
    return stop(warp, pc, Stop.CONTROL_STACK, lowest(warp.active), Token.DIVERGED)


@native
def refuse(warp: Warp, pc: int) -> int:
    """Stop the worker at an instruction that is not modelled."""
    return stop(warp, pc, Stop.REFUSED, lowest(warp.active), 0)


@native
def diverge(warp: Warp, pc: int, taken: int, target: int) -> int:
    """Split the active lanes at a branch that only those in `taken` take.

    Before Volta, the lanes that branch go first. From Volta on the smaller side does, or on a tie the side that falls
    through.
    """
    if warp.worker.launch.independent_threads:
        others = warp.active & ~taken
        if randomness.below(warp.worker, 2) if warp.worker.launch.seed else popcount(taken) < popcount(others):
            park_branch_side(warp, pc + 1, others)
            warp.pc = target
            warp.active = taken
        else:
            park_branch_side(warp, target, taken)
            warp.pc = pc + 1
            warp.active = others
    elif stack.push(warp, pc + 1, warp.active & ~taken, Token.DIVERGED):
        warp.pc = target
        warp.active = taken
        if target > pc:  # No other warp may run between `LDSLK` and the store that unlocks.
            return Next.GO_ON
    else:
        return _overflow(warp, pc)
    return Next.CHECK_FUEL


@native
def _index_at(launch: LaunchState, address: int) -> int:
    """Return the index of the instruction at an address, or -1 if there is none."""
    low = 0
    high = launch.address_count
    while low < high:
        middle = (low + high) // 2
        if launch.addresses[middle] < address:
            low = middle + 1
        else:
            high = middle
    return launch.indices[low] if low < launch.address_count and launch.addresses[low] == address else -1


@native
@noinline
def on_jump(warp: Warp, pc: int, lanes: int) -> int:
    """Send each lane to the address that it passed, for an indirect jump, call or return."""
    launch = warp.worker.launch
    left = lanes
    if not launch.independent_threads and not stack.push(warp, pc + 1, warp.active & ~lanes, Token.DIVERGED):
        return _overflow(warp, pc)
    while left:
        together = smallest_group(warp, left)
        address = warp.worker.low[lowest(together)]
        target = _index_at(launch, address)
        if target <= 0:
            return stop(warp, pc, Stop.BAD_TARGET, lowest(together), address)
        left &= ~together
        _replay(warp, pc, left)
        if together == warp.active or not launch.independent_threads and not left:
            warp.pc = target
            warp.active = together
            return Next.CHECK_FUEL
        if launch.independent_threads:
            park(warp, target, together, PathState.READY, 0)
        elif not stack.push(warp, target, together, Token.DIVERGED):
            return _overflow(warp, pc)
    return _switch_path(warp, pc, lanes)


@native
def on_exit(warp: Warp, pc: int, lanes: int) -> int:
    """End the threads in `lanes`, and the warp if none is left."""
    warp.alive &= ~lanes
    if not warp.alive:
        warp.active = warp.path_count = 0
        return named_barriers.retire(warp)
    return _exit_partly(warp, pc, lanes)


@native
@noinline
def _exit_partly(warp: Warp, pc: int, lanes: int) -> int:
    """Go on with the other lanes of a warp after some have exited."""
    if warp.worker.launch.independent_threads:
        return _switch_path(warp, pc, lanes)
    stack.deactivate(warp, pc, lanes, -1)
    return Next.CHECK_FUEL


@native
def on_trap(warp: Warp, pc: int, lanes: int, code: int) -> int:
    return stop(warp, pc, Stop.TRAP, lowest(lanes), code)


@native
def on_runtime_call(warp: Warp, pc: int, lanes: int) -> int:
    """Stop the worker, so that Python runs a function such as `printf` for `lanes`."""
    warp.pc = pc + 1
    return stop(warp, pc, Stop.RUNTIME_CALL, lowest(lanes), lanes)


@native
def on_yield(warp: Warp, pc: int, lanes: int) -> int:
    """Let the warp's other paths run before `lanes` go on."""
    park(warp, pc + 1, lanes, PathState.YIELDED, 0)
    return _switch_path(warp, pc, lanes)


@native
def on_sleep(warp: Warp, pc: int, lanes: int) -> int:
    """Let the warp's other paths, and the other warps, run before `lanes` go on."""
    park(warp, pc + 1, lanes, PathState.SLEEPING, 0)
    _switch_path(warp, pc, lanes)
    return Next.END_SLICE


@native
def _wait_until(warp: Warp, pc: int, lanes: int, is_over: int) -> int:
    """Go on if the wait `is_over`. Otherwise end the time slice, and run the instruction again later."""
    if is_over:
        warp.pc = pc + 1
        return Next.GO_ON
    park(warp, pc, lanes, PathState.SLEEPING, 0)
    _switch_path(warp, pc, lanes)
    return Next.END_SLICE


@native
def on_cluster_arrival(warp: Warp, pc: int, lanes: int) -> int:
    """Arrive at the cluster barrier, and go on."""
    clusters.arrive(warp, lanes)
    return _wait_until(warp, pc, lanes, True)


@native
def on_cluster_wait(warp: Warp, pc: int, lanes: int) -> int:
    """Wait until every warp of the cluster has arrived at the cluster barrier."""
    return _wait_until(warp, pc, lanes, clusters.all_arrived(warp))


@native
def on_matrix_wait(warp: Warp, pc: int, lanes: int, pending: int) -> int:
    """Wait until the whole warpgroup has done its matrix products."""
    return _wait_until(warp, pc, lanes, clusters.warpgroup_caught_up(warp))


@native
def on_preempt(warp: Warp, pc: int, lanes: int) -> int:
    """End the time slice at random, half of the time."""
    warp.pc = pc + 1
    return Next.GO_ON if randomness.below(warp.worker, 2) else Next.END_SLICE


@native
def on_pause(warp: Warp, pc: int, lanes: int) -> int:
    """End the time slice."""
    warp.pc = pc + 1
    return Next.END_SLICE


@native
def on_block_barrier(warp: Warp, pc: int, lanes: int, name: int, threads: int, mode: int) -> int:
    """Arrive at a named barrier.

    Before Volta, any lanes arrive for their whole warp. From Volta on, the warp arrives when all its lanes have.
    """
    if mode == BarrierMode.SYNC and not threads and lanes == warp.alive:
        warp.pc = pc + 1
        return named_barriers.wait_for_all(warp, name)
    return _arrive_at_barrier(warp, pc, lanes, name, threads, mode)


@native
@noinline
def _arrive_at_barrier(warp: Warp, pc: int, lanes: int, name: int, threads: int, mode: int) -> int:
    """Take the slow path of `on_block_barrier`, for votes, thread counts and divergent warps."""
    if mode > BarrierMode.ARRIVE:
        warp.votes |= lanes_with(warp, lanes, 1)
    if lanes == warp.alive or not warp.worker.launch.independent_threads:
        warp.pc = pc + 1
        named_barriers.arrive(warp, name, threads, mode)
        return Next.END_SLICE
    park(warp, pc + 1, lanes, PathState.AT_BARRIER, name | threads << THREADS_SHIFT | mode << MODE_SHIFT)
    return _switch_path(warp, pc, lanes)


@native
def on_converge(warp: Warp, pc: int, lanes: int, barrier: int) -> int:
    """Wait at a convergence barrier for its other members, as `BSYNC` does."""
    if lanes == warp.active and reconverge_pair(warp, pc + 1, barrier):
        return Next.CHECK_FUEL
    park(warp, pc + 1, lanes, PathState.CONVERGING, barrier)
    return _switch_path(warp, pc, lanes)


@native
def on_leave_barrier(warp: Warp, pc: int, lanes: int, barrier: int) -> int:
    """After lanes have left a convergence barrier, release those that were waiting only for them."""
    waiting = lanes_in(warp, PathState.CONVERGING, barrier)
    outcome = _switch_path(warp, pc, 0)
    _replay(warp, pc, waiting & ~lanes_in(warp, PathState.CONVERGING, barrier))
    return outcome


@native
@noinline
def _wait_by_mask(warp: Warp, pc: int, lanes: int, state: int) -> int:
    """Park each of `lanes` in a state until the members of the mask that it passed have arrived too."""
    left = lanes
    while left:
        together = smallest_group(warp, left)
        park(warp, pc + 1, together, state, warp.worker.low[lowest(together)])
        left &= ~together
        if state != PathState.SYNCING:
            _replay(warp, pc, left)
    return _switch_path(warp, pc, lanes)


@native
def on_sync_warp(warp: Warp, pc: int, lanes: int) -> int:
    """Wait for the members of each lane's mask. Lanes with different masks may then run together."""
    return _wait_by_mask(warp, pc, lanes, PathState.SYNCING)


@native
def on_sync_group(warp: Warp, pc: int, lanes: int) -> int:
    """Wait for the members of each lane's mask. Lanes with different masks stay apart."""
    return _wait_by_mask(warp, pc, lanes, PathState.SYNCING_APART)


@native
def on_begin_collective(warp: Warp, pc: int, lanes: int, target: int) -> int:
    """Gather the lanes of a member mask to run a collective sequence together. Each will resume at its own `target`."""
    for lane in bits(lanes):
        warp.resume[lane] = target
    return _wait_by_mask(warp, pc, lanes, PathState.COLLECTING)


@native
def on_end_collective(warp: Warp, pc: int, lanes: int) -> int:
    """Send each lane of a collective sequence back to where it is to resume."""
    elsewhere = 0
    for lane in bits(lanes):
        park(warp, warp.resume[lane], 1 << lane, PathState.READY, 0)
        elsewhere |= (warp.resume[lane] != pc + 1) << lane
    _replay(warp, pc, elsewhere)
    return _switch_path(warp, pc, lanes)


@native
def on_push(warp: Warp, pc: int, lanes: int, token: int, target: int) -> int:
    """Push a reconvergence point on the stack, before Volta."""
    return Next.GO_ON if stack.push(warp, target, lanes, token) else _overflow(warp, pc)


@native
def on_pop(warp: Warp, pc: int, lanes: int, token: int) -> int:
    """Make lanes wait for the newest stack entry of the kind `token`, before Volta.

    A return with no such entry exits.
    """
    position = stack.nearest(warp, token)
    if position < 0 and token == Token.RETURN:
        return on_exit(warp, pc, lanes)
    if position < 0:
        return stop(warp, pc, Stop.CONTROL_STACK, lowest(lanes), token)
    warp.paths[position].lanes |= lanes
    stack.deactivate(warp, pc, lanes, position)
    return Next.CHECK_FUEL


SERVICES: dict[Action, NativeFunction] = {
    Action.JUMP: on_jump,
    Action.CALL: on_jump,
    Action.RETURN: on_jump,
    Action.EXIT: on_exit,
    Action.TRAP: on_trap,
    Action.YIELD: on_yield,
    Action.PAUSE: on_pause,
    Action.SLEEP: on_sleep,
    Action.PREEMPT: on_preempt,
    Action.BLOCK_BARRIER: on_block_barrier,
    Action.RUNTIME_CALL: on_runtime_call,
    Action.CLUSTER_ARRIVAL: on_cluster_arrival,
    Action.CLUSTER_WAIT: on_cluster_wait,
    Action.MATRIX_WAIT: on_matrix_wait,
    Action.CONVERGE: on_converge,
    Action.LEAVE_BARRIER: on_leave_barrier,
    Action.SYNC_WARP: on_sync_warp,
    Action.SYNC_GROUP: on_sync_group,
    Action.BEGIN_COLLECTIVE: on_begin_collective,
    Action.END_COLLECTIVE: on_end_collective,
    Action.PUSH: on_push,
    Action.POP: on_pop,
}
