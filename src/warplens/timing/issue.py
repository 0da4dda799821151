"""The timing model's main loop: it replays each warp's trace on the schedulers of an SM.

The loop is driven by events. When an instruction issues, the times of all its results are worked out at once, and so is
the time when the warp's next one is ready. Each scheduler then sleeps until its soonest warp is, so idle cycles cost
nothing. The invariant is that an SM's schedulers issue in order of time, and that the SMs keep within one stretch of
each other, so that requests reach the shared caches in about the right order.
"""

from warplens.native.marks import native
from warplens.runtime.state import NAMED_BARRIERS
from warplens.timing import caches
from warplens.timing.readiness import get_ready, signal, stall
from warplens.timing.state import (
    BLOCK_SLOTS,
    BOARDS,
    CYCLE,
    NEVER,
    PIPES,
    SCHEDULERS,
    SLOTS,
    CostKind,
    InstructionCost,
    Model,
    Resource,
    Sm,
    Stall,
    WarpSlot,
)
from warplens.timing.trace import (
    COUNT_SHIFT,
    EXECUTED,
    KIND_MASK,
    LINE_SHIFT,
    MOST_REQUESTS,
    NEXT_SHIFT,
    PC_MASK,
    SWITCHED,
    WHOLE,
    RequestKind,
)
from warplens.timing.waits import (
    NO_BARRIER,
    arrive,
    await_mbarrier,
    must_poll_again,
    poll_again,
    publish,
    release_if_stuck,
)

_STRETCH = 32 * CYCLE  # The SMs keep within this of each other.


@native
def _start_block(model: Model, sm: Sm, place: int, time: int) -> None:
    if model.next_block == model.blocks:
        return
    block = sm.blocks[place]
    time = max(time, sm.dispatch)
    sm.dispatch = time + model.parameters.block_interval
    sm.busy[Resource.block_launch] += model.parameters.block_interval
    block.number = model.next_block
    block.alive = 0
    model.places[block.number] = sm.number * BLOCK_SLOTS + place + 1
    model.next_block += 1
    for warp in range(model.warps):
        number = place * model.warps + warp
        slot = sm.slots[number]
        slot.entry = model.heads[block.number * model.warps + warp]
        slot.since = time
        slot.pc = model.trace[slot.entry] & PC_MASK
        slot.block = place
        slot.warp = warp
        slot.code_line = -1
        slot.barrier = NO_BARRIER
        slot.longest = 0
        slot.reason = Stall.selected
        for board in range(BOARDS):
            slot.counts[board] = slot.latest[board] = 0
        sm.age[number] = block.number * SLOTS + warp
        block.alive += 1
        sm.alive += 1
        get_ready(model, sm, number)
    for name in range(NAMED_BARRIERS):
        block.arrivals[name] = 0


@native
def _spare(model: Model, slot: WarpSlot) -> None:
    """Skip some of the arithmetic that only a part of the lanes do, as if full warps did it."""
    spared = model.steps[slot.origin].spared
    while True:
        entry = model.trace[slot.entry]
        is_plain = model.steps[entry & PC_MASK].kind == CostKind.PLAIN and not entry >> COUNT_SHIFT & MOST_REQUESTS
        if entry & WHOLE or not is_plain or not entry >> NEXT_SHIFT:
            return
        slot.credit += spared
        if slot.credit < CYCLE:
            return
        slot.credit -= CYCLE
        slot.entry = entry >> NEXT_SHIFT


@native
def _execute(model: Model, sm: Sm, scheduler: int, slot: WarpSlot, step: InstructionCost, entry: int, time: int) -> int:
    """Return the instruction's last request, or zero."""
    parameters = model.parameters
    count = entry >> COUNT_SHIFT & MOST_REQUESTS
    done = time
    read = time
    if step.pipe != Resource.load_store:
        if step.backlog:
            done = max(time, sm.products_end[scheduler])
            sm.products_end[scheduler] = done + step.interval
        sm.gates[scheduler * PIPES + step.pipe] = done + step.interval - step.backlog
        sm.busy[step.pipe] += step.interval * (step.pipe != Resource.issue)
        done += step.latency if entry & EXECUTED else 0
    else:  # Even if no lane's guard holds.
        done = caches.serve(model, sm, slot, step, count, time)
        read = sm.load_store
        for each in range(SCHEDULERS):
            sm.gates[each * PIPES + step.pipe] = sm.load_store - parameters.queue_depth
    if step.kind == CostKind.CONSTANT:
        for place in range(count):
            line = model.trace[slot.entry - count + place] >> LINE_SHIFT + 3
            done = max(done, caches.constant(model, sm, line, time) + step.latency + 2 * CYCLE * place)
    elif step.kind == CostKind.COPY:
        slot.copies = max(slot.copies, done)
    elif step.kind == CostKind.COMMIT:
        done = max(done, slot.copies)
    last = model.trace[slot.entry - 1] if count else 0
    takes_effect = max(time, slot.copies) if step.after_copies else time
    if step.kind == CostKind.BULK_COPY and entry & EXECUTED:
        takes_effect = caches.copy(model, sm, slot, step, count, time)
        if not step.uses_mbarrier:
            slot.copies = max(slot.copies, takes_effect)
    if last & KIND_MASK >= RequestKind.UPDATE:
        publish(model, sm, slot, step, count, takes_effect)
    signal(slot, step.read_board, read + parameters.operand_read, False)
    signal(slot, step.write_board, done, step.kind >= CostKind.GLOBAL and step.kind <= CostKind.COMMIT)
    return last


@native
def _retire(model: Model, sm: Sm, place: int, time: int) -> None:
    model.end = max(model.end, time)
    sm.alive -= 1
    sm.blocks[place].alive -= 1
    if sm.blocks[place].alive:
        release_if_stuck(model, sm, place, time)
    else:
        model.ended_blocks += 1
        model.halfway = time if model.ended_blocks == model.blocks // 2 else model.halfway
        _start_block(model, sm, place, time + model.parameters.block_turnaround)


@native
def _issue(model: Model, sm: Sm, number: int, time: int) -> None:
    slot = sm.slots[number]
    scheduler = number % SCHEDULERS
    parameters = model.parameters
    entry = model.trace[slot.entry]
    step = model.steps[slot.pc]
    pc = slot.pc
    throttle = Stall.lg_throttle if step.kind == CostKind.GLOBAL else Stall.mio_throttle
    gate = min(sm.gates[scheduler * PIPES + step.pipe], time)
    stall(model, slot, gate, throttle if step.pipe == Resource.load_store else Stall.math_pipe_throttle)
    stall(model, slot, time, Stall.not_selected)
    if not sm.number and model.event_count < model.event_room:
        event = model.events[model.event_count]
        event.time = time
        event.slot = number
        event.pc = pc
        event.reason = slot.reason
        event.block = sm.blocks[slot.block].number
        event.warp = slot.warp
        model.event_count += 1
    stall(model, slot, time + CYCLE, Stall.selected)
    request = _execute(model, sm, scheduler, slot, step, entry, time)
    sm.free[scheduler] = sm.wake[scheduler] = time + CYCLE + step.bank_delay
    sm.busy[Resource.issue] += CYCLE + step.bank_delay
    sm.last[scheduler] = number
    sm.ready[number] = NEVER
    if request & KIND_MASK == RequestKind.POLL and must_poll_again(model, request, time):
        poll_again(model, sm, number, step, time)
        return
    model.progress = time
    slot.entry = entry >> NEXT_SHIFT
    if not slot.entry:
        _retire(model, sm, slot.block, time)
        return
    following = model.trace[slot.entry]
    slot.origin = pc if entry & WHOLE else slot.origin
    if model.steps[slot.origin].spared:
        _spare(model, slot)
    slot.pc = model.trace[slot.entry] & PC_MASK
    slot.longest = 0
    slot.reason = Stall.selected
    stall(model, slot, time + step.stall, Stall.wait)
    stall(model, slot, sm.free[scheduler], Stall.dispatch_stall)
    if following & PC_MASK != pc + 1:
        switch = parameters.path_switch if following & SWITCHED else 0
        stall(model, slot, slot.since + parameters.taken_branch + switch, Stall.branch_resolving)
    if step.kind == CostKind.FENCE and entry & EXECUTED:
        stall(model, slot, max(slot.stores, time) + parameters.fence_latency, Stall.membar)
    if step.kind == CostKind.CLUSTER_WAIT and entry & EXECUTED:
        stall(model, slot, time + parameters.cluster_latency, Stall.barrier)
    if request & KIND_MASK == RequestKind.ARRIVAL and entry & EXECUTED and entry & WHOLE:
        arrive(model, sm, number, step, request, time)
    elif request & KIND_MASK == RequestKind.WAIT:
        await_mbarrier(model, sm, number, request, time)
    else:
        get_ready(model, sm, number)


@native
def _choose(model: Model, sm: Sm, scheduler: int) -> None:
    """A scheduler keeps to its warp while that can go on, and otherwise takes the oldest that can."""
    time = sm.wake[scheduler]
    soonest = NEVER
    best = -1
    gates = scheduler * PIPES
    number = sm.last[scheduler]
    if max(sm.ready[number], sm.gates[gates + sm.pipe[number]]) <= time:
        _issue(model, sm, number, time)
        return
    number = scheduler
    while number < model.resident * model.warps:
        ready = max(sm.ready[number], sm.gates[gates + sm.pipe[number]])
        if ready <= time and (best < 0 or sm.age[number] < sm.age[best]):
            best = number
        soonest = min(soonest, ready)
        number += SCHEDULERS
    if best < 0:
        sm.wake[scheduler] = soonest
    else:
        _issue(model, sm, best, time)


@native
def start(model: Model) -> None:
    for number in range(model.sm_count):
        sm = model.sms[number]
        sm.number = number
        sm.dispatch = number * model.parameters.sm_stagger
        for line in range(min(model.parameters.prefetched_lines // CYCLE, model.code_lines)):
            sm.code[line] = 1
        for slot in range(SLOTS):
            sm.ready[slot] = NEVER
            sm.slots[slot].barrier = NO_BARRIER
        for scheduler in range(SCHEDULERS):
            sm.wake[scheduler] = NEVER
            sm.last[scheduler] = scheduler
    for place in range(model.resident):
        for number in range(model.sm_count):
            _start_block(model, model.sms[number], place, 0)


@native
def advance(model: Model, stretches: int) -> int:
    """Simulate for a while, and return whether there is more to do."""
    for _ in range(stretches):
        soonest = NEVER
        for number in range(model.sm_count):
            sm = model.sms[number]
            while True:
                scheduler = 0
                for other in range(1, SCHEDULERS):
                    scheduler = other if sm.wake[other] < sm.wake[scheduler] else scheduler
                if sm.wake[scheduler] >= model.now + _STRETCH:
                    break
                _choose(model, sm, scheduler)
            soonest = min(soonest, sm.wake[scheduler])
        if soonest == NEVER:
            return False
        model.now = soonest
    return True
