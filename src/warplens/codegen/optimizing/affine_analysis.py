"""Find which registers hold affine values at the start of each basic block, assuming that lanes have stayed together.

This is a forward dataflow analysis. A basic block starts with the stride patterns that all its predecessors agree on.
Patterns only ever get weaker, so the analysis terminates.
"""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.solver import solve
from warplens.codegen.blocks.fusion import fuse
from warplens.codegen.optimizing.affine import within_rows
from warplens.codegen.optimizing.divergence import DivergentWrites
from warplens.codegen.optimizing.nan_bits import Exposure, find_exposed
from warplens.codegen.optimizing.speculation import (
    BlockGeometry,
    Speculated,
    StridePattern,
    StridePatterns,
    find_affine_values,
)
from warplens.codegen.optimizing.thread_constants import ThreadConstants, find_thread_constants
from warplens.ir.effects import Action, Call, Control, Semantics
from warplens.program.operands import SCRATCH


class AffineAnalysis(NamedTuple):
    """The result of the analysis. Each dictionary is indexed by a basic block's first instruction.

    `patterns` has the registers' stride patterns on entry, `blocks` the code rewritten in terms of those, and `live`
    the registers that are live on entry. `exposure` says where a NaN must be canonical.
    """

    geometry: BlockGeometry
    patterns: dict[int, StridePatterns]
    blocks: dict[int, Speculated]
    live: dict[int, int]
    exposure: Exposure
    constants: dict[int, ThreadConstants]


def analyse(flow: Flow, size: tuple[int, int, int], live_in: list[int]) -> AffineAnalysis:
    """Analyse a kernel for thread blocks of one `size`.

    The stride patterns are proven along every direct branch. At a reconvergence point they are speculated, and the
    generated code checks them.
    """
    geometry = BlockGeometry(size)
    divergent_writes = DivergentWrites(flow)
    opaque = {block.start for block in flow.blocks if _runtime_uses_registers(flow, block)}
    fused = {block.start: fuse(flow, block) for block in flow.blocks}
    live = dict(zip(fused, live_in, strict=True))
    constants = find_thread_constants(flow, fused, live, opaque, size)
    patterns: dict[int, StridePatterns] = {}
    blocks: dict[int, Speculated] = {}

    def arriving(after: StridePatterns, target: int) -> StridePatterns:
        """Keep the patterns that are live in `target` and that divergent lanes can't have broken."""
        if target in opaque:
            return {}
        kept = live[target] & ~divergent_writes.at(target)
        return {r: pattern for r, pattern in after.items() if r.copy != SCRATCH and BIT[r.visible] & kept}

    def propagate(start: int, at_start: StridePatterns) -> Iterator[tuple[int, StridePatterns]]:
        speculated = blocks[start] = find_affine_values(fused[start], geometry, at_start, constants[start])
        block = flow.blocks[flow.block_number(start)]
        for target in divergent_writes.note(block.end - 1, speculated.fused.transfers):
            if target in patterns:
                yield target, arriving(patterns[target], target)
        for successor in flow.successors(block):
            target = flow.blocks[flow.block_number(successor)].start
            yield target, arriving(speculated.patterns_after, target)

    def join(old: StridePatterns, new: StridePatterns) -> StridePatterns | None:
        common = common_patterns(old, new, geometry.rows)
        return None if common == old else common

    for start in fused:
        if start not in patterns:  # No direct branch leads here from the basic blocks so far, so nothing is known.
            patterns[start] = {}
            solve(patterns, propagate, join, starts=[start])
    return AffineAnalysis(geometry, patterns, blocks, live, find_exposed(flow, fused, opaque), constants)


def _runtime_uses_registers(flow: Flow, block: BasicBlock) -> bool:
    """Return whether a basic block calls something that reads or writes the warp's registers directly."""
    effects = (e for m in flow.meanings[block.start : block.end] if isinstance(m, Semantics) for e in m.effects)
    return any(
        isinstance(e, Call) and e.in_place or isinstance(e, Control) and e.action is Action.RUNTIME_CALL
        for e in effects
    )


def common_patterns(some: StridePatterns, others: StridePatterns, rows: int) -> StridePatterns:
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
