"""Find the registers in which the exact bits of a NaN can be seen, so that the others may hold any NaN.

Single-precision arithmetic treats all NaNs alike. A register is *exposed* if some path takes its bits anywhere else,
such as to memory or to integer arithmetic. This is a backward dataflow analysis, like liveness. It works on the blocks
as they were fused, with no speculation, so what it finds holds for every tier that may run next.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.dataflow import liveness
from warplens.analysis.dataflow.liveness import BIT, EVERYTHING
from warplens.analysis.solver import join_bits, solve_backward
from warplens.codegen.blocks.fusion import FusedBlock
from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.ir.rules import ignores_which_nan, make
from warplens.ir.types import F32, U32

_MOST_GUARDS = 4


class _Sources(NamedTuple):
    """The registers whose exact bits a value depends on: if its own bits are seen, and if any NaN would do for it."""

    exact: int
    loose: int


class Exposure(NamedTuple):
    """The registers that are exposed at the start and at the end of each basic block, by its first instruction."""

    at_starts: dict[int, int]
    at_ends: dict[int, int]


def find_exposed(flow: Flow, fused: Mapping[int, FusedBlock], opaque: set[int]) -> Exposure:
    """Analyse a kernel. The basic blocks that start at `opaque` let the runtime read their registers."""
    blocks = [_summary(block) for block in fused.values()]
    starts = list(fused)

    def transfer(number: int, at_end: int) -> int:
        if number == len(blocks) or starts[number] in opaque:
            return EVERYTHING
        exposed, written = blocks[number]
        exposed |= at_end & ~sum(written)
        for bit, sources in written.items():
            exposed |= sources.exact if bit & at_end else sources.loose
        return exposed

    at_ends = solve_backward([*liveness.next_blocks(flow), []], 0, transfer, join_bits)
    return Exposure(
        {start: transfer(number, at_ends[number]) for number, start in enumerate(starts)},
        {start: EVERYTHING if start in opaque else at_ends[number] for number, start in enumerate(starts)},
    )


def _summary(block: FusedBlock) -> tuple[int, dict[int, _Sources]]:
    """Return the registers that a basic block always exposes, and the sources of each R register that it writes."""
    values = {BIT[r]: node for r, node in block.registers.items() if r.file == "R" and not r.copy}
    seen = block.inputs
    seen += [node for r, node in block.registers.items() if r.file != "R" or r.copy]
    sources: dict[Node, _Sources] = {}
    for node in walk([*values.values(), *seen]):
        exact = loose = 0
        for position, arg in enumerate(node.args):
            found = sources[arg]
            exact |= found.loose if ignores_which_nan(node) else found.exact
            loose |= found.loose if ignores_which_nan(node) or _passes_nan(node, position) else found.exact
        sources[node] = _Sources(BIT.get(node.detail, 0) if node.op is ops.REGISTER else exact, loose)
    exposed = 0
    for node in seen:
        exposed |= sources[node].exact
    return exposed, {bit: sources[node] for bit, node in values.items()}


def _passes_nan(node: Node, position: int) -> bool:
    """Return whether a node's value is some NaN wherever it depends on which NaN one of its arguments is."""
    moves = node.op in (ops.BITCAST, ops.FNEG, ops.FABS) or node.op is ops.SELECT and position > 0
    return moves and node.type in (F32, U32)


def with_any_nan(word: Node, guards: int = _MOST_GUARDS) -> Node:
    """Return a register's new value without the step that makes its NaN canonical."""
    if word.op is ops.BITCAST and word.args[0].op is ops.CANONICAL:
        return make(ops.BITCAST, word.type, *word.args[0].args)
    if word.op is ops.SELECT and guards:
        return make(ops.SELECT, word.type, word.args[0], *(with_any_nan(side, guards - 1) for side in word.args[1:]))
    return word


def loosened(block: FusedBlock, exposed: int) -> FusedBlock:
    """Let a basic block leave any NaN in the R registers that are not `exposed` at its end."""
    loose = (r for r in block.registers if r.file == "R" and not r.copy and not BIT[r] & exposed)
    return replace(block, registers=block.registers | {r: with_any_nan(block.registers[r]) for r in loose})
