"""The checks for missing waits and short stalls. From Maxwell on, the hardware detects neither by itself."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling.scoreboards import Hazard
from warplens.analysis.scheduling.stalls import Distance, cycles_after
from warplens.encoding.decoder import LONGEST_STALL_WITHOUT_YIELD
from warplens.ir.effects import Space
from warplens.isa import Trait
from warplens.program.instruction import Instruction

_MAX_STALL = 15


class Problem(NamedTuple):
    """A static finding that still refers to its instructions by index."""

    kind: str
    instruction: int
    message: str
    remedy: str
    related: tuple[int, ...] = ()


def names(registers: int) -> str:
    """List the registers of a bit set."""
    return ", ".join(dict.fromkeys(map(str, members(registers))))


def brief(instruction: Instruction) -> str:
    """Name an instruction by its opcode and its address."""
    return f"the {instruction.form.opcode} at {instruction.address:#x}"


def _why_read(facts: Facts, consumer: int, registers: int) -> str:
    """Explain how an instruction uses some registers if its text does not show that. Otherwise return ""."""
    usage = facts.usages[consumer]
    if registers & (usage.reads | usage.writes):
        return ""
    return f"; {facts.code.instructions[consumer].form.opcode} reads and rewrites the predicates outside its mask"


def missing_waits(facts: Facts) -> Iterator[Problem]:
    """Yield the uses of a register that no wait protects from an operation of variable latency.

    An operation that nothing waits for would be reported at every later use, so only the first use in the listing is.
    """
    first: dict[tuple[object, int], Hazard] = {}
    for hazard in facts.scoreboards.hazards:
        before = first.setdefault((hazard.operation, hazard.registers), hazard)
        if _distance(hazard) < _distance(before):
            first[hazard.operation, hazard.registers] = hazard
    by_consumer: dict[int, list[Hazard]] = {}
    for hazard in first.values():
        by_consumer.setdefault(hazard.consumer, []).append(hazard)
    for consumer, hazards in by_consumer.items():
        causes, remedies = zip(*(_describe(facts, hazard) for hazard in hazards), strict=True)
        related = tuple(dict.fromkeys(hazard.operation.instruction for hazard in hazards))
        yield Problem("missing-wait", consumer, "; ".join(causes), "; ".join(dict.fromkeys(remedies)), related)


def _distance(hazard: Hazard) -> tuple[bool, int]:
    """A sort key that puts the uses after the operation first, and those reached round a loop last."""
    return hazard.consumer <= hazard.operation.instruction, hazard.consumer


def _describe(facts: Facts, hazard: Hazard) -> tuple[str, str]:
    """Return the cause of a missing wait, and its remedy."""
    earlier = facts.code.instructions[hazard.operation.instruction]
    registers = names(hazard.registers)
    if not hazard.operation.writes:
        cause = f"{registers} is overwritten while {brief(earlier)} may still have to read it"
    elif hazard.overwrites:
        cause = f"{registers} is overwritten while {brief(earlier)} may still write it afterwards"
    else:
        cause = f"{registers} is read before {brief(earlier)} is known to have written it"
        cause += _why_read(facts, hazard.consumer, hazard.registers)
    boards = [board for board, behind in enumerate(hazard.behind) if behind >= 0]
    if not boards:
        side = "write" if hazard.operation.writes else "read"
        return cause, f"give {brief(earlier)} a {side} scoreboard, and add that to this instruction's wait mask"
    counted = any(wait.scoreboard == boards[0] for usage in facts.usages for wait in usage.waits)
    depbar = (
        f", or wait with `DEPBAR.LE SB{boards[0]}, {hazard.behind[boards[0]]:#x}` just before it" if counted else ""
    )
    return cause, f"add SB{boards[0]} to this instruction's wait mask{depbar}"


def short_distances(facts: Facts) -> Iterator[Distance]:
    """Yield the pairs of a producer and a consumer that are fewer cycles apart than they need."""
    return (distance for distance in facts.stalls.distances() if distance.cycles < facts.stalls.needed(distance)[0])


def short_stalls(facts: Facts) -> Iterator[Problem]:
    """Yield the worst short stall of each instruction, then the waits and the accesses that come too early."""
    worst: dict[int, tuple[int, Distance]] = {}
    for distance in short_distances(facts):
        missing = facts.stalls.needed(distance)[0] - distance.cycles
        worst[distance.consumer] = max(worst.get(distance.consumer, (0, distance)), (missing, distance))
    for consumer, (missing, distance) in worst.items():
        producer = facts.code.instructions[distance.producer]
        needed, origin = facts.stalls.needed(distance)
        verb = "overwritten" if distance.use.endswith("overwrite") else "read"
        cycles = "1 cycle" if distance.cycles == 1 else f"{distance.cycles} cycles"
        message = (
            f"{distance.register} is {verb} {cycles} after {brief(producer)} issues, but that needs {needed} ({origin})"
        )
        message += _why_read(facts, consumer, BIT[distance.register])
        stall = (producer.control.stall if producer.control else 0) + missing
        needs_yield = stall > LONGEST_STALL_WITHOUT_YIELD and not (producer.control and producer.control.yields)
        with_yield = ", and set its yield flag" * needs_yield
        remedy = (
            f"raise the stall count of {brief(producer)} to {stall}{with_yield}"
            if stall <= _MAX_STALL
            else f"add {missing} to the stall counts between the two"
        )
        yield Problem("short-stall", consumer, message, remedy, (distance.producer,))
    yield from _early_waits(facts)
    yield from _early_accesses(facts)


def _early_accesses(facts: Facts) -> Iterator[Problem]:
    """Yield the accesses that issue too soon after a `BAR.DEFER_BLOCKING`.

    Such a barrier lets the warp issue for a few more cycles, before the other warps have arrived.
    """
    instructions = facts.code.instructions
    needed = 6 if facts.code.arch.number >= 80 else 5  # The fewest cycles that compilers leave.
    for index, barrier in enumerate(instructions):
        if Trait.BLOCK_BARRIER not in facts.traits[index] or "DEFER_BLOCKING" not in barrier.form.modifiers:
            continue
        cycles = 0
        for later in range(index + 1, len(instructions)):
            cycles += cycles_after(instructions[later - 1].control, facts.code.arch)
            if cycles >= needed or later not in facts.semantics or not facts.code.follows_on(later - 1):
                break
            if any(each.access.space in (Space.SHARED, Space.GLOBAL) for each in facts.semantics[later].accesses):
                message = f"it accesses memory before {brief(barrier)} holds the warp, which takes {needed} cycles"
                remedy = f"add {needed - cycles} to the stall count of {brief(barrier)}"
                yield Problem("short-stall", later, message, remedy, (index,))
                break


def _early_waits(facts: Facts) -> Iterator[Problem]:
    """Yield the waits in the cycle right after a scoreboard is set.

    It takes a cycle to rise, so they find it at zero.
    """
    instructions = facts.code.instructions
    for index, (setter, waiter) in enumerate(itertools.pairwise(instructions)):
        if not (setter.control and waiter.control and facts.code.follows_on(index)) or setter.control.stall != 1:
            continue
        board = setter.control.write_scoreboard
        usage = facts.usages[index + 1]
        if board is not None and waiter.control.wait_mask >> board & 1 and facts.usages[index].writes & usage.reads:
            message = (
                f"the wait for SB{board} comes 1 cycle after {brief(setter)}, before that has raised the scoreboard"
            )
            yield Problem("short-stall", index + 1, message, f"raise the stall count of {brief(setter)} to 2", (index,))
