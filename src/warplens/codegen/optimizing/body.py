"""Emit the accesses and the register stores of optimized code, in an order that keeps few vectors live."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from warplens.codegen.blocks.fusion import FusedBlock, MemoryEffect
from warplens.codegen.blocks.passes import Pruned
from warplens.codegen.lowering import accesses, registers
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering, needs_all_lanes
from warplens.codegen.optimizing import indexing
from warplens.codegen.optimizing.affine import as_affine
from warplens.codegen.optimizing.grouped_accesses import GroupedAccesses
from warplens.codegen.optimizing.merging import merge_loads
from warplens.codegen.optimizing.rolling import RolledArithmetic
from warplens.codegen.optimizing.speculation import StridePatterns, base_offsets, is_plain_load
from warplens.codegen.optimizing.thread_constants import Table
from warplens.ir import ops
from warplens.ir.effects import Call, Load, Store, inputs
from warplens.ir.nodes import Node, walk
from warplens.ir.types import BOOL, U32
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import VECTOR_BYTES, Warp

_MOST_IN_LINE = 10  # A basic block with more indexed loads would take too long to compile.
_MOST_TABLES = 6  # They take host registers from the start of their basic block, and room in the cache.
_SPILLS_TOLERATED = 2  # The live vectors may be this many times as many as the host has registers.


def read_tables(values: Lowering, fused: FusedBlock, pruned: Pruned, tables: Mapping[Node, Table]) -> None:
    """Load the first few thread constants that a block uses from tables, unless they take only one operation."""
    out = values.out
    chosen = {n for n in tables if n.type is BOOL or n.type is U32 and not tables.keys().isdisjoint(n.args)}
    roots = [*fused.inputs, *pruned.registers.values()]
    used = dict.fromkeys([*roots, *(arg for node in walk(roots, chosen) for arg in node.args)])
    for node in [node for node in used if node in chosen][:_MOST_TABLES]:
        table = tables[node]
        number = out.field("i64", values.warp, Warp, "number")
        if node.type is BOOL:
            warps = (table[first : first + WARP_SIZE] for first in range(0, len(table), WARP_SIZE))
            masks = [sum(holds << lane for lane, holds in enumerate(lanes)) for lanes in warps]
            values.define_predicate(node, out.word(out.table(masks), number))
        else:
            values.load(node, out.at(out.table(table), out.value(f"mul i64 {number}, {VECTOR_BYTES}")), 0)


def emit_accesses(
    grouped: GroupedAccesses,
    fused: FusedBlock,
    pruned: Pruned,
    harmless: int = 0,
    failed: str = "",
    after_stage: Callable[[int], None] = lambda stage: None,
) -> None:
    """Emit a block's accesses. Values and loads are delayed until they are needed or memory may change.

    Among the first `harmless` accesses, calls take their shortcuts and loads are merged. If that fails, the code
    branches to `failed`. `after_stage` is called after each access, with the number of accesses so far.
    """
    values = grouped.values
    order = list(itertools.chain(*pruned.order))
    merged = merge_loads(fused, harmless, grouped.places)
    indexed = _indexed_loads(values, [each for each in fused.accesses if each not in grouped.places])
    stage = 0
    for instruction in fused.instructions:
        for access in instruction.accesses:
            if not (stage < harmless or is_plain_load(access)):
                values.compute(node for node in values.sources if node in pruned.needed)
                grouped.forget_loads()
            if isinstance(access, Load) and access in grouped.places:
                grouped.load(access)
            elif isinstance(access, Store) and access in grouped.places:
                _compute_in_order(values, order, [*access.words], values.groups)
                grouped.store(access)
            elif access in merged:
                if rows := merged[access]:
                    _compute_in_order(values, order, inputs(rows), values.groups)
                    accesses.load_rows(values, instruction.pc, rows, failed)
            elif isinstance(access, Call) and stage < harmless:
                accesses.take_shortcut(values, instruction.pc, access, failed)
            else:
                _compute_in_order(values, order, inputs(access), values.groups)
                if access in indexed:
                    indexing.emit(values, instruction.pc, indexed[access])
                else:
                    accesses.emit(values, instruction.pc, access, pruned.needed)
            stage += 1
            after_stage(stage)


def _indexed_loads(values: Lowering, effects: list[MemoryEffect]) -> dict[MemoryEffect, indexing.IndexedLoad]:
    """Choose the loads that are tried in line."""
    if values.active != WHOLE_WARP or not values.host.permute:
        return {}
    found = {effect: indexed for effect in effects if (indexed := indexing.as_indexed(effect))}
    return found if len(found) <= _MOST_IN_LINE else {}


def store_registers(values: Lowering, pruned: Pruned, by_bases: StridePatterns, may_roll: bool = False) -> None:
    """Store a block's registers. A register in `by_bases` is stored as one base for each row of its pattern.

    With `may_roll`, long arithmetic is emitted as a loop over the lane groups.
    """
    order = list(itertools.chain(*pruned.order))
    bases: dict[Register, list[str]] = {}
    others = {}
    for register, node in pruned.registers.items():
        if register in by_bases and (value := as_affine(node)):
            bases[register] = list(map(values.value_of, value.in_rows(by_bases[register].rows).bases))
        else:
            others[register] = node
    registers.store(values, others, lambda vectors: _store_vectors(values, vectors, order, may_roll))
    for register, words in bases.items():
        store_bases(values, register, words)


def store_bases(values: Lowering, register: Register, words: list[str]) -> None:
    for word, offset in zip(words, base_offsets(register, len(words)), strict=True):
        values.out.store("i32", word, values.warp, offset)


def compute_interleaved(warps: Sequence[Lowering], pruned: Pruned) -> None:
    """Compute the vectors of a block's registers for several warps, one operation at a time."""
    for node in _in_order(pruned):
        for values in warps:
            values.compute([node])


def peak_live_vectors(pruned: Pruned) -> int:
    """Return how many values are live at once while a block's registers are computed."""
    return _peak_live_values([node for node in _in_order(pruned) if not node.uniform])


def _in_order(pruned: Pruned) -> list[Node]:
    """Return the operations that a block's registers need, in the order of the kernel's instructions."""
    wanted = set(walk(pruned.registers.values()))
    return [node for node in itertools.chain(*pruned.order) if node in wanted and node.args]


def _store_vectors(values: Lowering, vectors: registers.Registers, order: list[Node], may_roll: bool) -> None:
    """Compute and store vector registers, for as many lane groups at a time as the host has registers for."""
    roots = list(vectors.values())
    _compute_in_order(values, order, [node for node in walk(roots, values) if needs_all_lanes(node)], values.groups)
    wanted = set(walk(roots, values))
    alive = _peak_live_values([node for node in order if node in wanted and node.args and node.op is not ops.AFFINE])
    together = len(values.groups)
    while together > 1 and together * alive > values.host.vector_registers * _SPILLS_TOLERATED:
        together //= 2
    if may_roll and (rolled := RolledArithmetic(values, vectors, order)).is_worthwhile:
        rolled.emit(min(together, len(values.groups) // 2))
        return
    for first in values.groups[::together]:
        groups = range(first, first + together)
        _compute_in_order(values, order, roots, groups)
        registers.store_groups(values, vectors, groups)


def _compute_in_order(values: Lowering, order: list[Node], roots: list[Node], groups: Sequence[int]) -> None:
    """Emit `roots` and what they need in the order of the kernel's instructions, which keeps few values live."""
    wanted = set(walk(roots, values))
    values.compute([*(node for node in order if node in wanted), *roots], groups)


def _peak_live_values(nodes: list[Node]) -> int:
    """Return the largest number of values that are live at once, if `nodes` are computed in order."""
    last_uses = {arg: position for position, node in enumerate(nodes) for arg in node.args}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        changes[position] += 1
        changes[last_uses.get(node, len(nodes))] -= 1
    return max(itertools.accumulate(changes))
