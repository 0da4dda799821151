"""Find which registers hold affine values at the start of each basic block, assuming that lanes have stayed together.

This is a forward dataflow analysis. A basic block starts with the stride patterns that all its predecessors agree on.
Patterns only ever get weaker, so the analysis terminates.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow, is_call, transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.solver import solve
from warplens.codegen.blocks.fusion import fuse
from warplens.codegen.optimizing.affine import within_rows
from warplens.codegen.optimizing.speculation import (
    BlockGeometry,
    Speculated,
    StridePattern,
    StridePatterns,
    find_affine_values,
)
from warplens.ir.effects import Action, Branch, Call, Control, Semantics
from warplens.program.operands import Register


class AffineAnalysis(NamedTuple):
    """The result of the analysis. Each dictionary is indexed by a basic block's first instruction.

    `patterns` has the registers' stride patterns on entry, `blocks` the code rewritten in terms of those, and `live`
    the registers that are live on entry. `rows` is how many rows of the thread block one warp covers.
    """

    rows: int
    patterns: dict[int, StridePatterns]
    blocks: dict[int, Speculated]
    live: dict[int, int]


def analyse(flow: Flow, size: tuple[int, int, int], live_in: list[int]) -> AffineAnalysis:
    """Analyse a kernel for thread blocks of one `size`.

    The stride patterns are proven along every direct branch. At a reconvergence point they are speculated, and the
    generated code checks them.
    """
    geometry = BlockGeometry(size, flow.code.arch.driver_slots["block_size"])
    divergent_writes = _divergent_writes(flow)
    fused = {block.start: fuse(flow, block) for block in flow.blocks}
    live = dict(zip(fused, live_in, strict=True))
    patterns: dict[int, StridePatterns] = {}
    blocks: dict[int, Speculated] = {}

    def arriving(after: StridePatterns, target: BasicBlock) -> StridePatterns:
        """Keep the patterns that are live in `target` and that divergent lanes can't have broken."""
        if _runtime_uses_registers(flow, target):
            return {}
        lost = divergent_writes.get(target.start, ())
        return {
            r: pattern for r, pattern in after.items() if BIT[r.visible] & live[target.start] and r.visible not in lost
        }

    def propagate(start: int, at_start: StridePatterns) -> Iterator[tuple[int, StridePatterns]]:
        speculated = blocks[start] = find_affine_values(fused[start], geometry, at_start)
        for successor in flow.successors(flow.blocks[flow.block_number(start)]):
            target = flow.blocks[flow.block_number(successor)]
            yield target.start, arriving(speculated.patterns_after, target)

    def join(old: StridePatterns, new: StridePatterns) -> StridePatterns | None:
        common = _common_patterns(old, new, geometry.rows)
        return None if common == old else common

    for start in fused:
        if start not in patterns:  # No direct branch leads here from the basic blocks so far, so nothing is known.
            patterns[start] = {}
            solve(patterns, propagate, join, starts=[start])
    return AffineAnalysis(geometry.rows, patterns, blocks, live)


def _runtime_uses_registers(flow: Flow, block: BasicBlock) -> bool:
    """Return whether a basic block calls something that reads or writes the warp's registers directly."""
    effects = (e for m in flow.meanings[block.start : block.end] if isinstance(m, Semantics) for e in m.effects)
    return any(
        isinstance(e, Call) and e.in_place or isinstance(e, Control) and e.action is Action.RUNTIME_CALL
        for e in effects
    )


def _divergent_writes(flow: Flow) -> dict[int, set[Register]]:
    """For each reconvergence point and return address, find the registers that lanes may have written while apart."""

    def written(start: int, end: int) -> set[Register]:
        return {r for m in flow.meanings[start:end] if isinstance(m, Semantics) for r in m.writes}

    changes = [(pc, change) for pc, meaning in enumerate(flow.meanings) for change in transfers(meaning)]
    forks = [pc for pc, change in changes if isinstance(change, Branch) or change.action is not Action.PUSH]

    def first_fork(start: int) -> int:
        """Return the first instruction after `start` at which lanes may diverge."""
        position = bisect.bisect(forks, start)
        return forks[position] if position < len(forks) else start

    index_at = flow.code.index_at
    count = len(flow.meanings)
    called = [index_at[c.target] for _, c in changes if isinstance(c, Branch) and c.is_call and c.target in index_at]
    in_functions = written(min(called, default=0), count)
    found = {pc + 1: in_functions for pc, change in changes if is_call(change)}
    begun: dict[Register, int] = {}
    for pc, meaning in enumerate(flow.meanings):
        for change in (change for change in transfers(meaning) if isinstance(change, Control)):
            if change.action is Action.CONVERGE:
                found[pc + 1] = written(first_fork(begun.get(Register("B", change.scalars[0].detail), 0)), pc)
            elif change.action is Action.PUSH and change.target in index_at:
                target = index_at[change.target]
                found[target] = found.get(target, set()) | written(first_fork(pc), target)
        if isinstance(meaning, Semantics) and not transfers(meaning):
            begun |= {register: pc for register in meaning.writes if register.file == "B"}
    return found


def _common_patterns(some: StridePatterns, others: StridePatterns, rows: int) -> StridePatterns:
    """Return the patterns that hold on both of two paths. Patterns that differ may still agree within each row."""
    common = {}
    for register in some.keys() & others.keys():
        a = some[register]
        b = others[register]
        if a.rows == b.rows and a.lane_offsets == b.lane_offsets:
            common[register] = a._replace(zero_bits=min(a.zero_bits, b.zero_bits))
        elif rows > 1 and within_rows(a.lane_offsets, rows) == within_rows(b.lane_offsets, rows):
            common[register] = StridePattern(within_rows(a.lane_offsets, rows), rows, 0)
    return common
