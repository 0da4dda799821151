"""Compute when a warp's next instruction can issue, and attribute the delay to stall reasons."""

from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.timing import caches
from warplens.timing.state import (
    CYCLE,
    MATRIX_SCOREBOARD,
    NO_SCOREBOARD,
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
    """Delay a warp's next instruction to at least `until`, and charge any added time to `reason`."""
    if until > slot.since:
        model.stalls[slot.pc * STALLS + reason] += until - slot.since
        if until - slot.since > slot.longest:
            slot.longest = until - slot.since
            slot.reason = reason
        slot.since = until


@native
def _is_cached(model: Model, sm: Sm, line: int) -> int:
    """Whether an SM has a line of code or is fetching it. Each line that it fetches evicts the oldest."""
    return sm.code[line] and (sm.fetches - sm.fetch_numbers[line]) * CYCLE < model.parameters.cached_code_lines


@native
def _fetch(model: Model, sm: Sm, line: int, time: int) -> int:
    """Return when a line of code is available to an SM, and prefetch the lines after it.

    Each line comes an interval after the one before it. Warps in different parts of the code don't slow each other.
    """
    parameters = model.parameters
    ahead = parameters.fetch_latency // parameters.fetch_interval + 1
    if not _is_cached(model, sm, line) or not _is_cached(model, sm, min(line + ahead, model.code_lines - 1)):
        arrival = 0
        for following in range(line, min(line + ahead + 1, model.code_lines)):
            if not _is_cached(model, sm, following):
                is_cold = not sm.code[following] and following * CYCLE >= parameters.preloaded_code_lines
                interval = parameters.cold_fetch_interval if is_cold else parameters.fetch_interval
                sm.code[following] = max(arrival + interval, time + parameters.fetch_latency)
                sm.fetches += 1
                sm.fetch_numbers[following] = sm.fetches
            arrival = sm.code[following]
    return sm.code[line]


@native
def await_scoreboard(model: Model, slot: WarpSlot, scoreboard: int, until: int) -> None:
    """Stall a warp on a scoreboard until a given time."""
    reason = Stall.long_scoreboard if slot.long_scoreboards >> scoreboard & 1 else Stall.short_scoreboard
    stall(model, slot, until, Stall.gmma if scoreboard == MATRIX_SCOREBOARD else reason)


@native
def get_ready(model: Model, sm: Sm, number: int) -> None:
    """Compute when a warp's next instruction can issue if its pipe is free, and wake its scheduler then."""
    slot = sm.slots[number]
    instruction = model.costs[slot.pc]
    scheduler = number % SCHEDULERS
    if instruction.code_line != slot.code_line:
        slot.code_line = instruction.code_line
        stall(model, slot, _fetch(model, sm, instruction.code_line, slot.since), Stall.no_instruction)
    for scoreboard in bits(instruction.waits):
        await_scoreboard(model, slot, scoreboard, slot.latest[scoreboard])
    scoreboard = instruction.counted_scoreboard
    if scoreboard != NO_SCOREBOARD and instruction.pending < min(slot.counts[scoreboard], REMEMBERED):
        place = scoreboard * REMEMBERED + (slot.counts[scoreboard] - 1 - instruction.pending) % REMEMBERED
        await_scoreboard(model, slot, scoreboard, slot.history[place])
    if instruction.constant:
        stall(model, slot, caches.constant(model, sm, instruction.constant, slot.since), Stall.imc_miss)
    sm.ready[number] = slot.since
    sm.pipe[number] = instruction.pipe
    sm.wake[scheduler] = min(sm.wake[scheduler], max(slot.since, sm.free[scheduler]))


@native
def signal(slot: WarpSlot, scoreboard: int, time: int, is_long: int) -> None:
    """Record that an operation on a scoreboard completes at `time`.

    `is_long` says that it goes through L1 or beyond.
    """
    if scoreboard != NO_SCOREBOARD:
        if time > slot.latest[scoreboard]:
            slot.latest[scoreboard] = time
            slot.long_scoreboards = slot.long_scoreboards & ~(1 << scoreboard) | is_long << scoreboard
        slot.history[scoreboard * REMEMBERED + slot.counts[scoreboard] % REMEMBERED] = slot.latest[scoreboard]
        slot.counts[scoreboard] += 1
