"""Liveness: which registers hold a value that may still be read. A set of registers has a bit for each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, may_go_on, transfers
from warplens.ir.effects import Action, Branch, Semantics, Write
from warplens.ir.nodes import is_constant
from warplens.program.operands import FILE_SIZES, Register

REGISTERS = [Register(file, number) for file, size in FILE_SIZES.items() for number in range(size)]
BIT = {register: 1 << position for position, register in enumerate(REGISTERS)}
EVERYTHING = (1 << len(REGISTERS)) - 1
_COMPUTED = frozenset({Action.JUMP, Action.CALL, Action.RETURN, Action.POP})
_COMPUTED |= {Action.BEGIN_COLLECTIVE, Action.END_COLLECTIVE}


def bits(registers: Iterable[Register]) -> int:
    return sum(BIT[register] for register in set(registers))


def members(registers: int) -> Iterator[Register]:
    while registers:
        lowest = registers & -registers
        yield REGISTERS[lowest.bit_length() - 1]
        registers ^= lowest


def overwritten(meaning: Semantics) -> int:
    """The registers whose old value is gone in every lane. A guarded write leaves some."""
    writes = (effect for effect in meaning.effects if isinstance(effect, Write) and not effect.register.copy)
    return bits(write.register for write in writes if is_constant(write.when, 1))


def solve(successors: Sequence[Sequence[int]], reads: Sequence[int], kills: Sequence[int]) -> list[int]:
    """What is live at the end of each node of a graph, given what each reads before writing it, and overwrites."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    live_out = [0] * len(successors)
    waiting = dict.fromkeys(range(len(successors)))
    while waiting:
        node, _ = waiting.popitem()
        live_in = reads[node] | live_out[node] & ~kills[node]
        for before in predecessors[node]:
            if live_in & ~live_out[before]:
                live_out[before] |= live_in
                waiting[before] = None
    return live_out


class LiveRegisters(NamedTuple):
    """For each basic block."""

    at_starts: list[int]
    at_ends: list[int]


def surely_enough(flow: Flow) -> LiveRegisters:
    """The registers that compiled code must keep. Before a computed branch, that is all."""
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
    at_ends = solve([*successors, []], [*reads, EVERYTHING], [*kills, 0])[:-1]
    at_starts = [read | live & ~killed for read, live, killed in zip(reads, at_ends, kills, strict=True)]
    return LiveRegisters(at_starts, at_ends)
