"""Liveness: which registers hold a value that may still be read.

Sets of registers are integers, with a bit for each.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, Meaning, may_go_on, transfers
from warplens.analysis.solver import join_bits, solve_backward
from warplens.ir import ops
from warplens.ir.effects import Accessing, Action, Branch, Semantics, Write, inputs
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.ops import LaneScope
from warplens.program.operands import FILE_SIZES, SCRATCH, Register

REGISTERS = [Register(file, number) for file, size in FILE_SIZES.items() for number in range(size)]
BIT = {register: 1 << position for position, register in enumerate(REGISTERS)}
EVERYTHING = (1 << len(REGISTERS)) - 1
_COMPUTED = frozenset({Action.JUMP, Action.CALL, Action.RETURN, Action.POP})
_COMPUTED |= {Action.BEGIN_COLLECTIVE, Action.END_COLLECTIVE}


def bits(registers: Iterable[Register]) -> int:
    """Convert registers to a bit set."""
    return sum(BIT[register] for register in set(registers))


@functools.lru_cache(maxsize=1 << 12)
def members(registers: int) -> tuple[Register, ...]:
    """Return the registers in a bit set."""
    found = []
    while registers:
        lowest = registers & -registers
        found.append(REGISTERS[lowest.bit_length() - 1])
        registers ^= lowest
    return tuple(found)


def is_live(register: Register, live: int) -> bool:
    """Whether a register is in a bit set of live ones. A hidden copy lives as long as its register, unless scratch."""
    return register.copy == SCRATCH or bool(BIT[register.visible] & live)


def overwritten(meaning: Semantics) -> int:
    """Return the registers that an instruction overwrites in every lane. A guarded write leaves old values in some."""
    writes = (effect for effect in meaning.effects if isinstance(effect, Write) and not effect.register.copy)
    return bits(write.register for write in writes if is_constant(write.when, 1))


def live_at_ends(successors: Sequence[Sequence[int]], reads: Sequence[int], kills: Sequence[int]) -> list[int]:
    """Return the registers that are live at the end of each node of a graph.

    `reads` has the registers that each node reads before it writes them, and `kills` those that it overwrites.
    """
    return solve_backward(successors, 0, lambda node, live: reads[node] | live & ~kills[node], join_bits)


class LiveRegisters(NamedTuple):
    """The registers that are live at the start and at the end of each basic block."""

    at_starts: list[int]
    at_ends: list[int]


def next_blocks(flow: Flow) -> list[list[int]]:
    """For each basic block, list those in which its threads may go on. One past the last is any unknown place."""
    outside = len(flow.blocks)
    successors = []
    for block in flow.blocks:
        last = flow.meanings[block.end - 1]
        places = []
        for transfer in transfers(last):
            if isinstance(transfer, Branch):
                places.append(flow.code.index_at.get(transfer.target))
            elif transfer.action in _COMPUTED:
                places.append(None)
        if may_go_on(last) and block.end < len(flow.meanings):
            places.append(block.end)
        successors.append([outside if place is None else flow.block_number(place) for place in places])
    return successors


def conservative_liveness(flow: Flow) -> LiveRegisters:
    """Compute the registers that compiled code must preserve. Before a computed branch, every register is live."""
    summaries = [_reads_and_kills(flow.meanings[block.start : block.end]) for block in flow.blocks]
    reads, kills = zip(*summaries, strict=True)
    at_ends = live_at_ends([*next_blocks(flow), []], [*reads, EVERYTHING], [*kills, 0])[:-1]
    at_starts = [read | live & ~killed for read, live, killed in zip(reads, at_ends, kills, strict=True)]
    return LiveRegisters(at_starts, at_ends)


def _reads_and_kills(block: Sequence[Meaning]) -> tuple[int, int]:
    """Return the registers that a basic block reads before it writes them, and those that it overwrites.

    An instruction does not read an R register's old value if an earlier one has written it under the same guard.
    """
    read = killed = 0
    guarded: dict[Node, int] = {}
    for meaning in (meaning for meaning in block if isinstance(meaning, Semantics)):
        guard = meaning.guard
        own = guarded.get(guard, 0) if guard in guarded and _sees_only_its_lanes(meaning) else 0
        read |= bits(meaning.reads) & ~killed & ~own
        killed |= overwritten(meaning)
        if not is_constant(guard, 1):
            writes = (each.register for each in meaning.effects if isinstance(each, Write) and each.when is guard)
            guarded[guard] = guarded.get(guard, 0) | bits(r for r in writes if r.file == "R" and not r.copy)
        for other in list(guarded):
            if any(node.op is ops.REGISTER and node.detail in meaning.writes for node in walk([other])):
                del guarded[other]
    return read, killed


def _sees_only_its_lanes(meaning: Semantics) -> bool:
    """Return whether an instruction's effects depend only on the registers of the lanes in which its guard holds."""
    for effect in meaning.effects:
        when = (
            effect.when if isinstance(effect, Write) else effect.access.when if isinstance(effect, Accessing) else None
        )
        if when is not meaning.guard or any(node.op.scope is not LaneScope.LANE for node in walk(inputs(effect))):
            return False
    return True
