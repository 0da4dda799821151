"""When a warp's next instruction can issue, and what holds it until then."""

from warplens.native.intrinsics import bits
from warplens.native.marks import native
from warplens.timing import caches
from warplens.timing.state import (
    MATRIX_BOARD,
    NO_BOARD,
    REMEMBERED,
    SCHEDULERS,
    STALLS,
    Model,
    Sm,
    Stall,
    WarpSlot,
)


@native
def stall(model: Model, slot: WarpSlot, until: int, reason: int) -> None:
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
def await_board(model: Model, slot: WarpSlot, board: int, until: int) -> None:
    reason = Stall.long_scoreboard if slot.long_boards >> board & 1 else Stall.short_scoreboard
    stall(model, slot, until, Stall.gmma if board == MATRIX_BOARD else reason)


@native
def get_ready(model: Model, sm: Sm, number: int) -> None:
    """Work out when a warp's next instruction can issue, if its pipe has room."""
    slot = sm.slots[number]
    step = model.steps[slot.pc]
    scheduler = number % SCHEDULERS
    if step.code_line != slot.code_line:
        slot.code_line = step.code_line
        stall(model, slot, _fetch(model, sm, step.code_line, slot.since), Stall.no_instruction)
    for board in bits(step.waits):
        await_board(model, slot, board, slot.latest[board])
    board = step.counted_board
    if board != NO_BOARD and step.pending < min(slot.counts[board], REMEMBERED):
        place = board * REMEMBERED + (slot.counts[board] - 1 - step.pending) % REMEMBERED
        await_board(model, slot, board, slot.history[place])
    if step.constant:
        stall(model, slot, caches.constant(model, sm, step.constant, slot.since), Stall.imc_miss)
    sm.ready[number] = slot.since
    sm.pipe[number] = step.pipe
    sm.wake[scheduler] = min(sm.wake[scheduler], max(slot.since, sm.free[scheduler]))


@native
def signal(slot: WarpSlot, board: int, time: int, is_long: int) -> None:
    if board != NO_BOARD:
        if time > slot.latest[board]:
            slot.latest[board] = time
            slot.long_boards = slot.long_boards & ~(1 << board) | is_long << board
        slot.history[board * REMEMBERED + slot.counts[board] % REMEMBERED] = slot.latest[board]
        slot.counts[board] += 1
