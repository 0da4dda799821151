"""The timing model's main loop: it replays each warp's trace on the schedulers of an SM.

The loop is driven by events. When an instruction issues, the times of all its results are worked out at once, and so is
the time when the warp's next one is ready. Each scheduler then sleeps until its soonest warp is, so idle cycles cost
nothing. The invariant is that an SM's schedulers issue in order of time, and that the SMs keep within one stretch of
each other, so that requests reach the shared caches in about the right order.
"""

from warplens.native.intrinsics import bits
from warplens.native.marks import native
from warplens.runtime.state import NAMED_BARRIERS
from warplens.timing import caches
from warplens.timing.state import (
    BLOCK_SLOTS,
    BOARDS,
    CYCLE,
    FLAGS,
    MATRIX_BOARD,
    MBARRIERS,
    NEVER,
    NO_BOARD,
    PIPES,
    REMEMBERED,
    SCHEDULERS,
    SLOTS,
    STALLS,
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
    COUNT_SHIFT,
    EXECUTED,
    FLAG_BITS,
    KIND_MASK,
    LINE_SHIFT,
    MOST_REQUESTS,
    NEXT_SHIFT,
    PC_MASK,
    SWITCHED,
    WEIGHT_SHIFT,
    WHOLE,
    RequestKind,
)

_STRETCH = 32 * CYCLE  # The SMs keep within this of each other.
_NO_BARRIER = -1
_PATIENCE = 100_000 * CYCLE
_POLLING_TURN = 30 * CYCLE  # The test and the branch of a loop that polls.
_CLUSTER_POLL = 16 * CYCLE


@native
def _stall(model: Model, slot: WarpSlot, until: int, reason: int) -> None:
    if until > slot.since:
        model.stalls[slot.pc * STALLS + reason] += until - slot.since
        if until - slot.since > slot.longest:
            slot.longest = until - slot.since
            slot.reason = reason
        slot.since = until


@native
def _fetch(model: Model, sm: Sm, line: int, time: int) -> int:
    """When a line of code is there. The lines after it are fetched ahead."""
    parameters = model.parameters
    ahead = parameters.fetch_latency // parameters.fetch_interval + 1
    if not sm.code[line] or not sm.code[min(line + ahead, model.code_lines - 1)]:
        for following in range(line, min(line + ahead + 1, model.code_lines)):
            if not sm.code[following]:
                sm.fetching = max(sm.fetching + parameters.fetch_interval, time + parameters.fetch_latency)
                sm.code[following] = sm.fetching
    return sm.code[line]


@native
def _await_board(model: Model, slot: WarpSlot, board: int, until: int) -> None:
    reason = Stall.long_scoreboard if slot.long_boards >> board & 1 else Stall.short_scoreboard
    _stall(model, slot, until, Stall.gmma if board == MATRIX_BOARD else reason)


@native
def _get_ready(model: Model, sm: Sm, number: int) -> None:
    """Work out when a warp's next instruction can issue, if its pipe has room."""
    slot = sm.slots[number]
    step = model.steps[slot.pc]
    scheduler = number % SCHEDULERS
    if step.code_line != slot.code_line:
        slot.code_line = step.code_line
        _stall(model, slot, _fetch(model, sm, step.code_line, slot.since), Stall.no_instruction)
    for board in bits(step.waits):
        _await_board(model, slot, board, slot.latest[board])
    board = step.counted_board
    if board != NO_BOARD and step.pending < min(slot.counts[board], REMEMBERED):
        place = board * REMEMBERED + (slot.counts[board] - 1 - step.pending) % REMEMBERED
        _await_board(model, slot, board, slot.history[place])
    if step.constant:
        _stall(model, slot, caches.constant(model, sm, step.constant, slot.since), Stall.imc_miss)
    sm.ready[number] = slot.since
    sm.pipe[number] = step.pipe
    sm.wake[scheduler] = min(sm.wake[scheduler], max(slot.since, sm.free[scheduler]))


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
        slot.barrier = _NO_BARRIER
        slot.longest = 0
        slot.reason = Stall.selected
        for board in range(BOARDS):
            slot.counts[board] = slot.latest[board] = 0
        sm.age[number] = block.number * SLOTS + warp
        block.alive += 1
        sm.alive += 1
        _get_ready(model, sm, number)
    for name in range(NAMED_BARRIERS):
        block.arrivals[name] = 0


@native
def _release(model: Model, sm: Sm, place: int, name: int, time: int) -> None:
    sm.blocks[place].arrivals[name] = 0
    for number in range(place * model.warps, (place + 1) * model.warps):
        slot = sm.slots[number]
        if slot.barrier == name:
            slot.barrier = _NO_BARRIER
            _stall(model, slot, time + model.parameters.barrier_latency, Stall.barrier)
            _get_ready(model, sm, number)


@native
def _release_if_stuck(model: Model, sm: Sm, place: int, time: int) -> None:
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
            slot.barrier = _NO_BARRIER
            _stall(model, slot, mbarrier.updated + model.parameters.mbarrier_latency, Stall.long_scoreboard)
            _get_ready(model, sm, number)


@native
def _await_mbarrier(model: Model, sm: Sm, number: int, request: int, time: int) -> None:
    """If there have been more updates than on the host, the phase is over, or this is a try that failed there."""
    slot = sm.slots[number]
    name = request >> WEIGHT_SHIFT & 255
    mbarrier = model.mbarriers[sm.blocks[slot.block].number * MBARRIERS + name]
    slot.updates = request >> LINE_SHIFT
    if mbarrier.updates < slot.updates:
        slot.barrier = NAMED_BARRIERS + name
        _release_if_stuck(model, sm, slot.block, time)
        return
    if mbarrier.updates == slot.updates:
        _stall(model, slot, mbarrier.updated + model.parameters.mbarrier_latency, Stall.long_scoreboard)
    _get_ready(model, sm, number)


@native
def _signal(slot: WarpSlot, board: int, time: int, is_long: int) -> None:
    if board != NO_BOARD:
        if time > slot.latest[board]:
            slot.latest[board] = time
            slot.long_boards = slot.long_boards & ~(1 << board) | is_long << board
        slot.history[board * REMEMBERED + slot.counts[board] % REMEMBERED] = slot.latest[board]
        slot.counts[board] += 1


@native
def _publish(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> None:
    """Update the mbarriers and the flags that an instruction does."""
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        if request & KIND_MASK == RequestKind.UPDATE:
            _update_mbarrier(model, sm.blocks[slot.block].number, request, time)
        elif request & KIND_MASK == RequestKind.SET:
            _count(model.flags[request >> LINE_SHIFT], max(time, slot.stores) if step.kind == CostKind.GLOBAL else time)


@native
def _must_poll_again(model: Model, request: int, time: int) -> int:
    """In a sample, the block that would end a wait may be missing. So waits end once nothing else goes on."""
    flag = model.flags[request >> LINE_SHIFT & FLAGS - 1]
    needed = request >> LINE_SHIFT + FLAG_BITS
    is_early = flag.updates < needed or flag.updates == needed and flag.updated > time
    return is_early and time < max(model.progress, model.end) + _PATIENCE


@native
def _poll_again(model: Model, sm: Sm, number: int, step: InstructionCost, time: int) -> None:
    slot = sm.slots[number]
    if step.kind == CostKind.CLUSTER_WAIT:
        _stall(model, slot, time + _CLUSTER_POLL, Stall.barrier)
    else:
        _await_board(model, slot, step.write_board, slot.latest[step.write_board])
        _stall(model, slot, slot.since + _POLLING_TURN, Stall.wait)
    _get_ready(model, sm, number)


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
        _publish(model, sm, slot, step, count, takes_effect)
    _signal(slot, step.read_board, read + parameters.operand_read, False)
    _signal(slot, step.write_board, done, step.kind >= CostKind.GLOBAL and step.kind <= CostKind.COMMIT)
    return last


@native
def _retire(model: Model, sm: Sm, place: int, time: int) -> None:
    model.end = max(model.end, time)
    sm.alive -= 1
    sm.blocks[place].alive -= 1
    if sm.blocks[place].alive:
        _release_if_stuck(model, sm, place, time)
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
    _stall(model, slot, gate, throttle if step.pipe == Resource.load_store else Stall.math_pipe_throttle)
    _stall(model, slot, time, Stall.not_selected)
    if not sm.number and model.event_count < model.event_room:
        event = model.events[model.event_count]
        event.time = time
        event.slot = number
        event.pc = pc
        event.reason = slot.reason
        event.block = sm.blocks[slot.block].number
        event.warp = slot.warp
        model.event_count += 1
    _stall(model, slot, time + CYCLE, Stall.selected)
    request = _execute(model, sm, scheduler, slot, step, entry, time)
    sm.free[scheduler] = sm.wake[scheduler] = time + CYCLE + step.bank_delay
    sm.busy[Resource.issue] += CYCLE + step.bank_delay
    sm.last[scheduler] = number
    sm.ready[number] = NEVER
    if request & KIND_MASK == RequestKind.POLL and _must_poll_again(model, request, time):
        _poll_again(model, sm, number, step, time)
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
    _stall(model, slot, time + step.stall, Stall.wait)
    _stall(model, slot, sm.free[scheduler], Stall.dispatch_stall)
    if following & PC_MASK != pc + 1:
        switch = parameters.path_switch if following & SWITCHED else 0
        _stall(model, slot, slot.since + parameters.taken_branch + switch, Stall.branch_resolving)
    if step.kind == CostKind.FENCE and entry & EXECUTED:
        _stall(model, slot, max(slot.stores, time) + parameters.fence_latency, Stall.membar)
    if step.kind == CostKind.CLUSTER_WAIT and entry & EXECUTED:
        _stall(model, slot, time + parameters.cluster_latency, Stall.barrier)
    if (step.kind == CostKind.BARRIER or step.kind == CostKind.ARRIVAL) and entry & EXECUTED and entry & WHOLE:
        _arrive(model, sm, number, step, time)
    elif request & KIND_MASK == RequestKind.WAIT:
        _await_mbarrier(model, sm, number, request, time)
    else:
        _get_ready(model, sm, number)


@native
def _arrive(model: Model, sm: Sm, number: int, step: InstructionCost, time: int) -> None:
    slot = sm.slots[number]
    block = sm.blocks[slot.block]
    time = sm.barriers = max(sm.barriers, time) + model.parameters.barrier_interval
    sm.busy[Resource.barriers] += model.parameters.barrier_interval
    block.arrivals[step.barrier] += 1
    if step.kind == CostKind.BARRIER:
        slot.barrier = step.barrier
    else:
        _get_ready(model, sm, number)
    if block.arrivals[step.barrier] >= (step.expected if step.expected else block.alive):
        _release(model, sm, slot.block, step.barrier, time)
    else:
        _release_if_stuck(model, sm, slot.block, time)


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
            sm.slots[slot].barrier = _NO_BARRIER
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
