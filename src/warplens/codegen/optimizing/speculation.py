"""The pass that finds a basic block's affine values, from its registers' stride patterns and by speculation.

The generated code checks each assumption, and if one fails the basic block starts again in baseline code. So the
invariant is that every check comes before the block's first side effect. A value's *stage* is the number of accesses
that come before it is known. An assumption is made only about a value whose stage is among the harmless accesses at the
block's start.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from warplens.codegen.blocks.fusion import FusedBlock, MemoryEffect
from warplens.codegen.blocks.passes import rewrite
from warplens.codegen.lowering.values import AffineBase
from warplens.codegen.optimizing.affine import FLAT, AffineArithmetic, LaneOffsets, as_affine, make_affine, zero_bits
from warplens.codegen.optimizing.thread_constants import Table, ThreadConstants
from warplens.ir import ops
from warplens.ir.effects import Atomic, Call, Load, RareCall
from warplens.ir.nodes import Node, Substitution, constant, is_constant, leaf, walk
from warplens.ir.ops import Op
from warplens.ir.types import BOOL, U32
from warplens.ir.warp import State
from warplens.native.records import offset_of
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import VECTOR_BYTES, Warp, register_offset, thread_indices

_SHORTEST_ROW = 8


class StridePattern(NamedTuple):
    """What is known of a register that holds an affine value in its active lanes.

    The value has one base for each of `rows` rows of lanes, plus `lane_offsets`. The lowest `zero_bits` bits of each
    base are zero. A predicate has a pattern only if it is the same in all active lanes.
    """

    lane_offsets: LaneOffsets
    rows: int
    zero_bits: int

    def of(self, register: Register) -> Node:
        """Return the value of a register that has this pattern."""
        if register.file == "P":
            return constant(BOOL, 0) if self.zero_bits else leaf(ops.REGISTER, BOOL, register, uniform=True)
        return self.at(register_offset(register))

    def at(self, offset: int) -> Node:
        """Return the affine value of the register that lies at `offset` in the `Warp`."""
        if self.zero_bits == U32.bits:
            return constant(U32, 0)
        length = WARP_SIZE // self.rows
        rows = (range(start, start + length) for start in range(0, WARP_SIZE, length))
        bases = [
            leaf(ops.BASE, U32, AffineBase(offset, lanes, self.lane_offsets, self.zero_bits), uniform=True)
            for lanes in rows
        ]
        return make_affine(bases, self.lane_offsets)


StridePatterns = dict[Register, StridePattern]


def base_offsets(register: Register, rows: int) -> range:
    """Return the offsets in the `Warp` at which a whole warp keeps the bases of a register, one for each row."""
    start = register_offset(register)
    return range(start, start + VECTOR_BYTES, VECTOR_BYTES // rows)


@dataclass(frozen=True)
class BlockGeometry:
    """The `size` of a launch's thread blocks."""

    size: tuple[int, int, int]

    @functools.cached_property
    def rows(self) -> int:
        """The number of the thread block's rows in one warp, or 1 if they are too short to be worth a base each."""
        width, height, depth = self.size
        length = width & -width
        return WARP_SIZE // length if height * depth > 1 and _SHORTEST_ROW <= length < WARP_SIZE else 1

    @functools.cached_property
    def leaves(self) -> dict[tuple[Op, object], Node]:
        """The affine values that replace `threadIdx` and the lane number, by their leaves."""
        found: dict[tuple[Op, object], Node] = {}
        found[ops.LANE, None] = make_affine([constant(U32, 0)], range(WARP_SIZE))
        for name, values in thread_indices(self.size).items():
            for rows in (self.rows, 1):
                bases = values[:, :: WARP_SIZE // rows]
                offsets_by_warp = values - bases.repeat(WARP_SIZE // rows, 1)
                if (offsets_by_warp == offsets_by_warp[0]).all():
                    ones = int(np.bitwise_or.reduce(bases, None))
                    lane_offsets = tuple(offsets_by_warp[0].tolist())
                    pattern = StridePattern(lane_offsets, rows, (ones & -ones).bit_length() - 1)
                    node = pattern.at(offset_of(Warp, name)) if ones else make_affine([constant(U32, 0)], lane_offsets)
                    found[ops.STATE, State(name)] = node
        return found


def is_plain_load(effect: MemoryEffect) -> bool:
    """Return whether an effect is a load that may be repeated, and reordered with other such loads."""
    return isinstance(effect, Load) and not effect.access.volatile


class Stages:
    """Counts a basic block's accesses in order. The first `harmless` of them can be repeated without effect."""

    def __init__(self) -> None:
        self.accesses = 0
        self.harmless = 0
        self._stages: dict[Node, int] = {}

    def takes_shortcut(self, effect: MemoryEffect) -> bool:
        """Return whether the next access is a call that can be assumed to take its shortcut, which is harmless."""
        has_shortcut = isinstance(effect, RareCall) or isinstance(effect, Call) and effect.shortcut is not None
        return has_shortcut and self.harmless == self.accesses

    def add(self, effect: MemoryEffect) -> None:
        """Count the next access, and note the stage of its results."""
        if self.takes_shortcut(effect) or is_plain_load(effect) and self.harmless == self.accesses:
            self.harmless += 1
        self.accesses += 1
        if isinstance(effect, Load | Atomic | Call):
            self._stages |= {node: self.accesses for node in effect.results if node.op is ops.LOADED}

    def of(self, *roots: Node) -> int:
        """Return the first stage at which all of `roots` are known."""
        for node in walk(roots, self._stages):
            self._stages[node] = max((self._stages[arg] for arg in node.args), default=0)
        return max(self._stages[root] for root in roots)


class Speculated(NamedTuple):
    """A basic block rewritten in terms of affine values.

    `assumptions` has, for each stage, the predicates that must hold, in the order in which they were assumed. `tables`
    has the thread constants that are not affine.
    """

    fused: FusedBlock
    stages: Stages
    assumptions: dict[int, dict[Node, None]]
    patterns_after: StridePatterns
    tables: dict[Node, Table]


def find_affine_values(
    block: FusedBlock, geometry: BlockGeometry, patterns: StridePatterns, constants: ThreadConstants
) -> Speculated:
    """Rewrite and simplify a basic block, given the stride `patterns` of the registers at its start."""
    stages = Stages()
    assumptions: dict[int, dict[Node, None]] = {}

    def assume(test: Node) -> bool:
        """Accept an assumption if it can be checked before the first side effect."""
        stage = stages.of(test)
        if stage > stages.harmless:
            return False
        assumptions.setdefault(stage, {})[test] = None
        return True

    arithmetic = AffineArithmetic(geometry.rows, assume)
    tables: dict[Node, Table] = {}

    def on_operation(node: Node, args: Sequence[Node]) -> Node:
        table = constants.table(node)
        if table and len(table) == 1:
            return constant(node.type, table[0])
        result = arithmetic.make(node, args)
        if table and result.args and not as_affine(result):
            tables[result] = table
        return result

    def on_leaf(node: Node) -> Node:
        if (table := constants.table(node)) and len(table) == 1:
            return constant(node.type, table[0])
        if node.op is ops.REGISTER and node.detail in patterns:
            return patterns[node.detail].of(node.detail)
        return geometry.leaves.get((node.op, node.detail), node)

    def on_access(access: MemoryEffect) -> MemoryEffect:
        if isinstance(access, Call) and stages.takes_shortcut(access):
            access = replace(access, results=tuple(constant(node.type, 0) for node in access.results))
            access = replace(access, scalars=(), operands=()) if isinstance(access, RareCall) else access
        stages.add(access)
        return access

    fused = rewrite(block, Substitution(on_operation, on_leaf), on_access)
    return Speculated(fused, stages, assumptions, _patterns_after(fused, patterns), tables)


def _patterns_after(block: FusedBlock, before: StridePatterns) -> StridePatterns:
    """Return the stride patterns of the registers at the end of a rewritten basic block."""
    patterns = {register: pattern for register, pattern in before.items() if register not in block.registers}
    for register, node in block.registers.items():
        if register.file in ("R", "P") and node.uniform:
            patterns[register] = StridePattern(FLAT, 1, U32.bits if is_constant(node, 0) else 0)
        elif register.file == "R" and (value := as_affine(node)):
            bits = max(value.lane_offsets).bit_length()
            is_aligned = min(value.lane_offsets) >= 0 and all(zero_bits(base) >= bits for base in value.bases)
            patterns[register] = StridePattern(value.lane_offsets, len(value.bases), bits if is_aligned else 0)
    return patterns
