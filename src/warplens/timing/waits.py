"""Warps that wait for each other in a replay: at barriers, at mbarriers, and for flags that they poll."""

from warplens.native.marks import native
from warplens.runtime.state import NAMED_BARRIERS
from warplens.timing.readiness import await_board, get_ready, stall
from warplens.timing.state import (
    BLOCK_SLOTS,
    CYCLE,
    FLAGS,
    MBARRIERS,
    NEVER,
    CostKind,
    Counted,
    InstructionCost,
    Model,
    Resource,
    Sm,
    Stall,
    WarpSlot,
)
from warplens.timing.trace import (
    FLAG_BITS,
    KIND_MASK,
    LINE_SHIFT,
    WEIGHT_SHIFT,
    RequestKind,
)

NO_BARRIER = -1
_PATIENCE = 100_000 * CYCLE
_POLLING_TURN = 30 * CYCLE  # The test and the branch of a loop that polls.
_CLUSTER_POLL = 16 * CYCLE


@native
def _release(model: Model, sm: Sm, place: int, name: int, time: int) -> None:
    sm.blocks[place].arrivals[name] = 0
    for number in range(place * model.warps, (place + 1) * model.warps):
        slot = sm.slots[number]
        if slot.barrier == name:
            slot.barrier = NO_BARRIER
            stall(model, slot, time + model.parameters.barrier_latency, Stall.barrier)
            get_ready(model, sm, number)


@native
def release_if_stuck(model: Model, sm: Sm, place: int, time: int) -> None:
    """Open the barriers if every warp that is left waits at one: those that they lack have exited."""
    for number in range(place * model.warps, (place + 1) * model.warps):
        if sm.ready[number] != NEVER:
            return
    for name in range(NAMED_BARRIERS):
        if sm.blocks[place].arrivals[name]:
            _release(model, sm, place, name, time)


@native
def _count(counted: Counted, time: int) -> None:
    counted.updates += 1
    counted.updated = max(counted.updated, time)


@native
def _update_mbarrier(model: Model, own: int, request: int, time: int) -> None:
    """It may be in another block of the cluster."""
    name = request >> WEIGHT_SHIFT & 255
    block = own - own % model.cluster_blocks + (request >> LINE_SHIFT)
    mbarrier = model.mbarriers[block * MBARRIERS + name]
    _count(mbarrier, time if block == own else time + model.parameters.remote_latency // 2)
    if not model.places[block]:
        return
    sm = model.sms[(model.places[block] - 1) // BLOCK_SLOTS]
    place = (model.places[block] - 1) % BLOCK_SLOTS
    if sm.blocks[place].number != block:
        return
    for number in range(place * model.warps, (place + 1) * model.warps):
        slot = sm.slots[number]
        if slot.barrier == NAMED_BARRIERS + name and slot.updates <= mbarrier.updates:
            slot.barrier = NO_BARRIER
            stall(model, slot, mbarrier.updated + model.parameters.mbarrier_latency, Stall.long_scoreboard)
            get_ready(model, sm, number)


@native
def await_mbarrier(model: Model, sm: Sm, number: int, request: int, time: int) -> None:
    """If there have been more updates than on the host, the phase is over, or this is a try that failed there."""
    slot = sm.slots[number]
    name = request >> WEIGHT_SHIFT & 255
    mbarrier = model.mbarriers[sm.blocks[slot.block].number * MBARRIERS + name]
    slot.updates = request >> LINE_SHIFT
    if mbarrier.updates < slot.updates:
        slot.barrier = NAMED_BARRIERS + name
        release_if_stuck(model, sm, slot.block, time)
        return
    if mbarrier.updates == slot.updates:
        stall(model, slot, mbarrier.updated + model.parameters.mbarrier_latency, Stall.long_scoreboard)
    get_ready(model, sm, number)


@native
def publish(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> None:
    """Update the mbarriers and the flags that an instruction does."""
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        if request & KIND_MASK == RequestKind.UPDATE:
            _update_mbarrier(model, sm.blocks[slot.block].number, request, time)
        elif request & KIND_MASK == RequestKind.SET:
            _count(model.flags[request >> LINE_SHIFT], max(time, slot.stores) if step.kind == CostKind.GLOBAL else time)


@native
def must_poll_again(model: Model, request: int, time: int) -> int:
    """In a sample, the block that would end a wait may be missing. So waits end once nothing else goes on."""
    flag = model.flags[request >> LINE_SHIFT & FLAGS - 1]
    needed = request >> LINE_SHIFT + FLAG_BITS
    is_early = flag.updates < needed or flag.updates == needed and flag.updated > time
    return is_early and time < max(model.progress, model.end) + _PATIENCE


@native
def poll_again(model: Model, sm: Sm, number: int, step: InstructionCost, time: int) -> None:
    slot = sm.slots[number]
    if step.kind == CostKind.CLUSTER_WAIT:
        stall(model, slot, time + _CLUSTER_POLL, Stall.barrier)
    else:
        await_board(model, slot, step.write_board, slot.latest[step.write_board])
        stall(model, slot, slot.since + _POLLING_TURN, Stall.wait)
    get_ready(model, sm, number)


@native
def arrive(model: Model, sm: Sm, number: int, step: InstructionCost, request: int, time: int) -> None:
    name = request >> WEIGHT_SHIFT & 255
    expected = request >> LINE_SHIFT
    slot = sm.slots[number]
    block = sm.blocks[slot.block]
    time = sm.barriers = max(sm.barriers, time) + model.parameters.barrier_interval
    sm.busy[Resource.barriers] += model.parameters.barrier_interval
    block.arrivals[name] += 1
    if step.kind == CostKind.BARRIER:
        slot.barrier = name
    else:
        get_ready(model, sm, number)
    if block.arrivals[name] >= (expected if expected else block.alive):
        _release(model, sm, slot.block, name, time)
    else:
        release_if_stuck(model, sm, slot.block, time)
