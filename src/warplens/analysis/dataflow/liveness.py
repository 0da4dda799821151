"""Liveness: which registers hold a value that may still be read.

Sets of registers are integers, with a bit for each.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, may_go_on, transfers
from warplens.analysis.solver import join_bits, solve_backward
from warplens.ir.effects import Action, Branch, Semantics, Write
from warplens.ir.nodes import is_constant
from warplens.program.operands import FILE_SIZES, Register

REGISTERS = [Register(file, number) for file, size in FILE_SIZES.items() for number in range(size)]
BIT = {register: 1 << position for position, register in enumerate(REGISTERS)}
EVERYTHING = (1 << len(REGISTERS)) - 1
_COMPUTED = frozenset({Action.JUMP, Action.CALL, Action.RETURN, Action.POP})
_COMPUTED |= {Action.BEGIN_COLLECTIVE, Action.END_COLLECTIVE}


def bits(registers: Iterable[Register]) -> int:
    """Convert registers to a bit set."""
    return sum(BIT[register] for register in set(registers))


def members(registers: int) -> Iterator[Register]:
    """Yield the registers in a bit set."""
    while registers:
        lowest = registers & -registers
        yield REGISTERS[lowest.bit_length() - 1]
        registers ^= lowest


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


def conservative_liveness(flow: Flow) -> LiveRegisters:
    """Compute the registers that compiled code must preserve. Before a computed branch, every register is live."""
    outside = len(flow.blocks)
    successors = []
    reads = []
    kills = []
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
        read = killed = 0
        for meaning in flow.meanings[block.start : block.end]:
            if isinstance(meaning, Semantics):
                read = read | bits(meaning.reads) & ~killed
                killed = killed | overwritten(meaning)
        reads.append(read)
        kills.append(killed)
    at_ends = live_at_ends([*successors, []], [*reads, EVERYTHING], [*kills, 0])[:-1]
    at_starts = [read | live & ~killed for read, live, killed in zip(reads, at_ends, kills, strict=True)]
    return LiveRegisters(at_starts, at_ends)
