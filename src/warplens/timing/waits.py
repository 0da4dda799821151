"""Replay the waits of warps for each other: at barriers, at mbarriers, and for flags that they poll."""

from warplens.native.decorators import native
from warplens.runtime.state import NAMED_BARRIERS
from warplens.timing.readiness import await_scoreboard, get_ready, stall
from warplens.timing.state import (
    BLOCK_SLOTS,
    CYCLE,
    FLAGS,
    MBARRIERS,
    NEVER,
    CostKind,
    GpuResource,
    InstructionCost,
    Model,
    Sm,
    Stall,
    UpdateCounter,
    WarpSlot,
)
from warplens.timing.trace import (
    COUNT_SHIFT,
    FLAG_BITS,
    KIND_MASK,
    LINE_SHIFT,
    MOST_REQUESTS,
    STATUS_UPDATES,
    WEIGHT_SHIFT,
    RequestKind,
)

NO_BARRIER = -1
_POLL_TIMEOUT = 100_000 * CYCLE
"""A poll gives up after this long without progress by any warp."""
_POLL_ITERATION = 30 * CYCLE  # The time for the test and the branch of a polling loop.
_CLUSTER_POLL = 16 * CYCLE
_LONGEST_SLEEP = 1_000_000  # PTX limits a sleep to about a millisecond.


@native
def _release(model: Model, sm: Sm, place: int, name: int, time: int) -> None:
    """Open a named barrier of the block in slot `place`, and resume the warps that wait at it."""
    sm.blocks[place].arrivals[name] = 0
    for number in range(place * model.warps, (place + 1) * model.warps):
        slot = sm.slots[number]
        if slot.barrier == name:
            slot.barrier = NO_BARRIER
            stall(model, slot, time + model.parameters.barrier_latency, Stall.barrier)
            get_ready(model, sm, number)


@native
def release_if_stuck(model: Model, sm: Sm, place: int, time: int) -> None:
    """Open a block's barriers if all of its remaining warps are waiting, since the missing ones have exited."""
    for number in range(place * model.warps, (place + 1) * model.warps):
        if sm.ready[number] != NEVER:
            return
    for name in range(NAMED_BARRIERS):
        if sm.blocks[place].arrivals[name]:
            _release(model, sm, place, name, time)


@native
def _count(counted: UpdateCounter, time: int) -> None:
    """Count an update that takes effect at `time`."""
    counted.first_updated = min(counted.first_updated, time) if counted.updates else time
    counted.updates += 1
    counted.updated = max(counted.updated, time)


@native
def _update_mbarrier(model: Model, own: int, request: int, time: int) -> None:
    """Update an mbarrier, which may be in another block of the cluster, and resume the warps that it satisfies."""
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
    """Make a warp wait until an mbarrier has had as many updates as it had on the host.

    If it has had more already, the warp goes on at once: either the phase is over, or this try failed on the host too.
    """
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
def publish(model: Model, sm: Sm, slot: WarpSlot, instruction: InstructionCost, count: int, time: int) -> None:
    """Apply an instruction's updates of mbarriers and flags, which take effect at `time`."""
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        if request & KIND_MASK == RequestKind.UPDATE:
            _update_mbarrier(model, sm.blocks[slot.block].number, request, time)
        elif request & KIND_MASK == RequestKind.SET:
            _count(
                model.flags[request >> LINE_SHIFT],
                max(time, slot.stores) if instruction.kind == CostKind.GLOBAL else time,
            )


@native
def must_poll_again(model: Model, slot: WarpSlot, time: int) -> int:
    """Whether a warp's poll comes before an update that it needs.

    The status of a look-back needs only its partial result. If no word that is polled has more than that, the warp will
    have to look further back, at what the earliest of their writers polled.

    In a sample, the block that would end a wait may be missing, so all waits end once nothing else makes progress.
    """
    window = slot.window if slot.window else slot.entry
    further = NEVER
    for place in range(window - (model.trace[window] >> COUNT_SHIFT & MOST_REQUESTS), window):
        request = model.trace[place]
        if request & KIND_MASK != RequestKind.POLL:
            continue
        number = request >> LINE_SHIFT & FLAGS - 1
        flag = model.flags[number]
        needed = request >> LINE_SHIFT + FLAG_BITS
        if flag.updates > needed or flag.updates == needed and flag.updated <= time:
            further = 0
        elif model.sources[number] and needed == STATUS_UPDATES and flag.updates and flag.first_updated <= time:
            further = min(further, model.sources[number])
        elif time < max(model.progress, model.end) + _POLL_TIMEOUT:
            return True
        else:
            further = 0
    slot.poll = slot.entry
    slot.window = further
    return False


@native
def look_further_back(model: Model, slot: WarpSlot) -> None:
    """Send a warp that has found only partial results back to its poll, once it has done the work that follows that."""
    entry = model.trace[slot.entry]
    last = model.trace[slot.entry - 1] if entry >> COUNT_SHIFT & MOST_REQUESTS else 0
    is_barrier = last & KIND_MASK == RequestKind.ARRIVAL
    if not slot.entry or is_barrier or last & KIND_MASK >= RequestKind.UPDATE:
        slot.entry = slot.poll


@native
def sleep(model: Model, slot: WarpSlot, nanoseconds: int) -> None:
    """Put a warp to sleep. It wakes at the next multiple of the power of two above `nanoseconds`, on a timer."""
    period = 1
    while period <= min(nanoseconds, _LONGEST_SLEEP):
        period *= 2
    period = period * model.parameters.megahertz // 1000
    stall(
        model,
        slot,
        max((slot.since // period + 1) * period, slot.since + model.parameters.sleep_latency),
        Stall.sleeping,
    )


@native
def poll_again(model: Model, sm: Sm, number: int, instruction: InstructionCost, time: int) -> None:
    """Delay a warp by one iteration of its polling loop, and make it ready to issue the same poll."""
    slot = sm.slots[number]
    if instruction.kind == CostKind.CLUSTER_WAIT:
        stall(model, slot, time + _CLUSTER_POLL, Stall.barrier)
    else:
        await_scoreboard(model, slot, instruction.write_scoreboard, slot.latest[instruction.write_scoreboard])
        stall(model, slot, slot.since + _POLL_ITERATION, Stall.wait)
        if instruction.nanoseconds:
            sleep(model, slot, instruction.nanoseconds)
    get_ready(model, sm, number)


@native
def arrive(model: Model, sm: Sm, number: int, instruction: InstructionCost, request: int, time: int) -> None:
    """Count a warp's arrival at a named barrier, block it if it waits there, and open the barrier if it is full."""
    name = request >> WEIGHT_SHIFT & 255
    expected = request >> LINE_SHIFT
    slot = sm.slots[number]
    block = sm.blocks[slot.block]
    time = sm.barriers = max(sm.barriers, time) + model.parameters.barrier_interval
    sm.busy[GpuResource.barriers] += model.parameters.barrier_interval
    block.arrivals[name] += 1
    if instruction.kind == CostKind.BARRIER:
        slot.barrier = name
    else:
        get_ready(model, sm, number)
    if block.arrivals[name] >= (expected if expected else block.alive):
        _release(model, sm, slot.block, name, time)
    else:
        release_if_stuck(model, sm, slot.block, time)
