"""The timing model's main loop, which replays each warp's trace on the schedulers of an SM.

The loop is driven by events. When an instruction issues, the times of all its results are computed at once, and so is
the time when the warp's next instruction is ready. Each scheduler then sleeps until its earliest warp is ready, so idle
cycles cost nothing. The invariant is that an SM's schedulers issue in order of time, and that the SMs stay within one
quantum of each other, so that requests reach the shared caches in about the right order.
"""

from warplens.native.decorators import native
from warplens.runtime.state import NAMED_BARRIERS
from warplens.timing import caches
from warplens.timing.readiness import get_ready, signal, stall
from warplens.timing.state import (
    BLOCK_SLOTS,
    CYCLE,
    NEVER,
    PIPES,
    SCHEDULERS,
    SCOREBOARD_SLOTS,
    SLOTS,
    CostKind,
    GpuResource,
    InstructionCost,
    Model,
    Sm,
    Stall,
    WarpSlot,
)
from warplens.timing.trace import (
    CONVERGED,
    COUNT_SHIFT,
    EXECUTED,
    KIND_MASK,
    LINE_SHIFT,
    MOST_REQUESTS,
    NEXT_SHIFT,
    PC_MASK,
    SWITCHED,
    RequestKind,
)
from warplens.timing.waits import (
    NO_BARRIER,
    arrive,
    await_mbarrier,
    look_further_back,
    must_poll_again,
    poll_again,
    publish,
    release_if_stuck,
    sleep,
)

_QUANTUM = 32 * CYCLE  # No SM runs ahead of another by more than this.


@native
def _start_block(model: Model, sm: Sm, place: int, time: int) -> None:
    """Start the next block of the launch, if there is one, in the block slot `place` of an SM."""
    if model.next_block == model.blocks:
        return
    block = sm.blocks[place]
    time = max(time, sm.dispatch)
    sm.dispatch = time + model.parameters.block_interval
    sm.busy[GpuResource.block_launch] += model.parameters.block_interval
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
        for scoreboard in range(SCOREBOARD_SLOTS):
            slot.counts[scoreboard] = slot.latest[scoreboard] = 0
        sm.age[number] = block.number * SLOTS + warp
        block.alive += 1
        sm.alive += 1
        get_ready(model, sm, number)
    for name in range(NAMED_BARRIERS):
        block.arrivals[name] = 0


@native
def _skip_divergent_work(model: Model, slot: WarpSlot) -> None:
    """Skip a share of the arithmetic that follows a divergent branch, to replay it as if full warps executed it."""
    skipped_share = model.costs[slot.origin].skipped_share
    while True:
        entry = model.trace[slot.entry]
        is_plain = model.costs[entry & PC_MASK].kind == CostKind.PLAIN and not entry >> COUNT_SHIFT & MOST_REQUESTS
        if entry & CONVERGED or not is_plain or not entry >> NEXT_SHIFT:
            return
        slot.credit += skipped_share
        if slot.credit < CYCLE:
            return
        slot.credit -= CYCLE
        slot.entry = entry >> NEXT_SHIFT


@native
def _execute(
    model: Model, sm: Sm, scheduler: int, slot: WarpSlot, instruction: InstructionCost, entry: int, time: int
) -> int:
    """Occupy an instruction's pipe, serve its requests and set its scoreboards. Return its last request, or zero."""
    parameters = model.parameters
    count = entry >> COUNT_SHIFT & MOST_REQUESTS
    done = time
    read = time
    if instruction.pipe != GpuResource.load_store:
        if instruction.backlog:  # A product reads its factors while it runs, so it cannot end before it has them.
            done = max(time, sm.products_end[scheduler])
            done = max(done, caches.read_factors(sm, instruction, time) - instruction.interval)
            sm.products_end[scheduler] = done + instruction.interval
        sm.pipe_free[scheduler * PIPES + instruction.pipe] = done + instruction.interval - instruction.backlog
        sm.busy[instruction.pipe] += instruction.interval * (instruction.pipe != GpuResource.issue)
        done += instruction.latency if entry & EXECUTED else 0
    else:  # The load-store unit is occupied even if no lane's guard holds.
        done = caches.serve(model, sm, slot, instruction, count, time)
        read = sm.load_store
        for each in range(SCHEDULERS):
            sm.pipe_free[each * PIPES + instruction.pipe] = sm.load_store - parameters.queue_depth
    if instruction.kind == CostKind.CONSTANT:
        for place in range(count):
            line = model.trace[slot.entry - count + place] >> LINE_SHIFT + 3
            done = max(done, caches.constant(model, sm, line, time) + instruction.latency + 2 * CYCLE * place)
    elif instruction.kind == CostKind.COPY:
        slot.copies = max(slot.copies, done)
    elif instruction.kind == CostKind.COMMIT:
        done = max(done, slot.copies)
    last = model.trace[slot.entry - 1] if count else 0
    takes_effect = max(time, slot.copies) if instruction.after_copies else time
    if instruction.kind == CostKind.BULK_COPY and entry & EXECUTED:
        takes_effect = caches.copy(model, sm, slot, instruction, count, time)
        if not instruction.uses_mbarrier:
            slot.copies = max(slot.copies, takes_effect)
    if last & KIND_MASK >= RequestKind.UPDATE:
        publish(model, sm, slot, instruction, count, takes_effect)
    signal(slot, instruction.read_scoreboard, read + parameters.operand_read, False)
    signal(
        slot,
        instruction.write_scoreboard,
        done,
        instruction.kind >= CostKind.GLOBAL and instruction.kind <= CostKind.COMMIT,
    )
    return last


@native
def _retire(model: Model, sm: Sm, place: int, time: int) -> None:
    """End a warp. If it was the last of its block, start another block in the same slot."""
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
    """Issue the next instruction of the warp in slot `number`, account for its stalls, and prepare the one after it."""
    slot = sm.slots[number]
    scheduler = number % SCHEDULERS
    parameters = model.parameters
    entry = model.trace[slot.entry]
    instruction = model.costs[slot.pc]
    pc = slot.pc
    throttle = Stall.lg_throttle if instruction.kind == CostKind.GLOBAL else Stall.mio_throttle
    gate = min(sm.pipe_free[scheduler * PIPES + instruction.pipe], time)
    stall(model, slot, gate, throttle if instruction.pipe == GpuResource.load_store else Stall.math_pipe_throttle)
    stall(model, slot, time, Stall.not_selected)
    if not sm.number and model.event_count < model.event_capacity:
        event = model.events[model.event_count]
        event.time = time
        event.slot = number
        event.pc = pc
        event.reason = slot.reason
        event.block = sm.blocks[slot.block].number
        event.warp = slot.warp
        model.event_count += 1
    stall(model, slot, time + CYCLE, Stall.selected)
    request = _execute(model, sm, scheduler, slot, instruction, entry, time)
    sm.free[scheduler] = sm.wake[scheduler] = time + CYCLE + instruction.bank_delay
    sm.busy[GpuResource.issue] += CYCLE + instruction.bank_delay
    sm.last[scheduler] = number
    sm.ready[number] = NEVER
    if request & KIND_MASK == RequestKind.POLL and must_poll_again(model, slot, time):
        poll_again(model, sm, number, instruction, time)
        return
    model.progress = time
    slot.entry = entry >> NEXT_SHIFT
    if slot.window:
        look_further_back(model, slot)
    if not slot.entry:
        _retire(model, sm, slot.block, time)
        return
    following = model.trace[slot.entry]
    slot.origin = pc if entry & CONVERGED else slot.origin
    if model.costs[slot.origin].skipped_share:
        _skip_divergent_work(model, slot)
    slot.pc = model.trace[slot.entry] & PC_MASK
    slot.longest = 0
    slot.reason = Stall.selected
    stall(model, slot, time + instruction.stall, Stall.wait)
    stall(model, slot, sm.free[scheduler], Stall.dispatch_stall)
    if following & PC_MASK != pc + 1:
        switch = parameters.path_switch if following & SWITCHED else 0
        stall(model, slot, slot.since + parameters.taken_branch + switch, Stall.branch_resolving)
    if instruction.kind == CostKind.FENCE and entry & EXECUTED:
        stall(model, slot, max(slot.stores, time) + parameters.fence_latency, Stall.membar)
    if request & KIND_MASK == RequestKind.SLEEP:
        sleep(model, slot, request >> LINE_SHIFT)
    if instruction.kind == CostKind.CLUSTER_WAIT and entry & EXECUTED:
        stall(model, slot, time + parameters.cluster_latency, Stall.barrier)
    if request & KIND_MASK == RequestKind.ARRIVAL and entry & EXECUTED and entry & CONVERGED:
        arrive(model, sm, number, instruction, request, time)
    elif request & KIND_MASK == RequestKind.WAIT:
        await_mbarrier(model, sm, number, request, time)
    else:
        get_ready(model, sm, number)


@native
def _choose(model: Model, sm: Sm, scheduler: int) -> None:
    """Let a scheduler issue, or else put it to sleep.

    It stays with its last warp if it can, or takes the oldest ready.
    """
    time = sm.wake[scheduler]
    soonest = NEVER
    best = -1
    pipe_free = scheduler * PIPES
    number = sm.last[scheduler]
    if max(sm.ready[number], sm.pipe_free[pipe_free + sm.pipe[number]]) <= time:
        _issue(model, sm, number, time)
        return
    number = scheduler
    while number < model.resident * model.warps:
        ready = max(sm.ready[number], sm.pipe_free[pipe_free + sm.pipe[number]])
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
    """Initialize the SMs, and fill them with the first wave of blocks."""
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
def advance(model: Model, quanta: int) -> int:
    """Simulate up to this many quanta, and return whether there is more to do."""
    for _ in range(quanta):
        soonest = NEVER
        for number in range(model.sm_count):
            sm = model.sms[number]
            while True:
                scheduler = 0
                for other in range(1, SCHEDULERS):
                    scheduler = other if sm.wake[other] < sm.wake[scheduler] else scheduler
                if sm.wake[scheduler] >= model.now + _QUANTUM:
                    break
                _choose(model, sm, scheduler)
            soonest = min(soonest, sm.wake[scheduler])
        if soonest == NEVER:
            return False
        model.now = soonest
    return True
