"""Find the traces that all the warps of a thread block can run in lockstep.

A *trace* is the likeliest path of a time slice, from the kernel's start or a barrier to the next barrier or the exit,
fused into one block. It assumes that all lanes follow that path, and that the guards of its accesses hold. None of its
assumptions and addresses may depend on a load, so all can be checked before any warp has done anything.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow, has_action, transfers
from warplens.analysis.dataflow.liveness import is_live
from warplens.codegen.blocks.fusion import FusedBlock, fuse
from warplens.codegen.blocks.passes import Pruned, prune, rewrite
from warplens.codegen.exits import IDLE_IF_CONVERGED
from warplens.codegen.lowering.registers import Registers
from warplens.codegen.optimizing import nan_bits
from warplens.codegen.optimizing.affine import as_affine, plus
from warplens.codegen.optimizing.affine_analysis import AffineAnalysis, common_patterns
from warplens.codegen.optimizing.grouping import Grouping, group_accesses
from warplens.codegen.optimizing.speculation import StridePatterns, base_offsets, find_affine_values
from warplens.ir import ops
from warplens.ir.effects import Action, BarrierMode, Branch, Control, Load, Semantics, Store, Write
from warplens.ir.nodes import Node, Substitution, constant, is_constant, walk
from warplens.ir.ops import LaneScope
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, F64, U32
from warplens.native.records import layout, offset_of
from warplens.runtime.state import STREAMING_SLICE_INSTRUCTIONS, Warp, register_offset

_MOST_INSTRUCTIONS = 96
_MOST_VECTORS = 160  # With more, lockstep saves too small a share of the time to be worth compiling.
_TRUE = constant(BOOL, 1)


class Trace(NamedTuple):
    """A trace, which ends at the barrier with the name `barrier`, or at the exit if that is None.

    `end` is where the next round starts: after the barrier, or at the next block's first instruction. Registers have
    the stride patterns `before` at the trace's start, and must have those `expected` at `end`.

    A warp's scalars are *words* of the `Warp`, named by their offsets. `leaves` has the word of each scalar that the
    trace reads, and `words` the new value of each that it writes. `pruned.registers` has only the other registers.
    """

    fused: FusedBlock
    pruned: Pruned
    grouping: Grouping
    assumptions: list[Node]
    barrier: int | None
    end: int
    before: StridePatterns
    expected: StridePatterns
    leaves: dict[Node, int]
    words: dict[int, Node]


def find_trace(flow: Flow, analysis: AffineAnalysis, start: int) -> Trace | None:
    """Return the trace from the instruction `start`, or None if there is none that can run in lockstep."""
    if start and not has_action(flow.meanings[start - 1], Action.BLOCK_BARRIER):
        return None
    blocks, outcomes = _likeliest_path(flow, start)
    if not blocks:
        return None
    before = analysis.patterns[start]
    speculated = find_affine_values(fuse(flow, *blocks), analysis.geometry, before, analysis.constants[start])
    fused = speculated.fused
    *passed, last = fused.transfers
    assert isinstance(last, Control)
    assumptions = [test for tests in speculated.assumptions.values() for test in tests]
    decided: dict[Node, Node] = {}
    for change, is_taken in zip(passed, outcomes, strict=True):
        if is_taken is not None:
            if (test := _in_all_lanes(change.when, is_taken)) is None:
                return None
            assumptions.append(test)
            decided[change.when] = constant(BOOL, int(is_taken))
    probes = [probe._replace(when=decided.get(probe.when, probe.when)) for probe in fused.probes]

    guards = Substitution(remake)
    for access in fused.accesses:
        assert isinstance(access, Load | Store)
        if (test := _in_all_lanes(access.access.when, True)) and not is_constant(test, 0) and is_known_early(test):
            assumptions.append(test)
            guards.known[access.access.when] = _TRUE
    fused = rewrite(replace(fused, transfers=[], probes=probes), guards)

    is_exit = last.action is Action.EXIT
    end = 0 if is_exit else blocks[-1].end
    live = 0 if is_exit else analysis.live[end]
    expected = {} if is_exit else analysis.patterns[end]
    for register, pattern in before.items():
        if is_live(register, live) and (register not in expected or expected[register].rows != pattern.rows):
            fused.registers.setdefault(register, pattern.of(register))
    fused = nan_bits.loosened(fused, analysis.exposure.at_ends[blocks[-1].start])
    pruned = prune(replace(fused, registers={}) if is_exit else fused, live, is_whole=True)
    grouping = group_accesses(speculated._replace(fused=fused), start)
    roots = [node for group in grouping.groups for node in (group.high, group.root)]
    is_possible = (
        all(access in grouping.places for access in fused.accesses)
        and all(map(is_known_early, [*assumptions, *roots]))
        and not any(is_constant(test, 0) for test in assumptions)
        and not any(node.op is ops.CLOCK for node in pruned.needed)
        and common_patterns(expected, speculated.patterns_after, analysis.geometry.rows) == expected
    )
    if not is_possible or sum(not node.uniform for node in pruned.needed) > _MOST_VECTORS:
        return None
    words, others = _split_registers(pruned.registers, expected)
    read = walk([*pruned.registers.values(), *fused.inputs, *assumptions])
    leaves = {node: word for node in read if (word := _word_of(node)) is not None}
    barrier = None if is_exit else last.scalars[0].detail
    pruned = pruned._replace(registers=others)
    return Trace(fused, pruned, grouping, assumptions, barrier, end, before, expected, leaves, words)


def pattern_words(patterns: StridePatterns) -> set[int]:
    """Return the words that hold the registers which have stride patterns."""
    return {word for register, pattern in patterns.items() for word in base_offsets(register, pattern.rows)}


def _split_registers(registers: Registers, expected: StridePatterns) -> tuple[dict[int, Node], Registers]:
    """Separate the new values of a warp's words from those of its vectors and masks."""
    words: dict[int, Node] = {}
    others = {}
    for register, node in registers.items():
        if register.is_uniform or register in expected:
            value = as_affine(make(ops.SEXT, U32, node) if node.type is BOOL else node)
            assert value
            bases = value.in_rows(expected[register].rows if register in expected else 1).bases
            words.update(zip(base_offsets(register, len(bases)), bases, strict=True))
        else:
            others[register] = node
    return words, others


def _word_of(node: Node) -> int | None:
    """Return the word from which a scalar leaf is read, or None if the node is not kept in each warp."""
    if node.op is ops.BASE:
        return int(node.detail.offset + 4 * node.detail.lanes.start)
    if node.op is ops.REGISTER and node.uniform:
        return register_offset(node.detail)
    is_own = node.op is ops.STATE and node.uniform and node.detail.value in layout(Warp)
    return offset_of(Warp, node.detail.value) if is_own else None


def is_known_early(root: Node) -> bool:
    """Return whether a value is scalar arithmetic on what a warp holds when its time slice begins."""
    return all(
        node.uniform
        and node.op.scope is LaneScope.LANE
        and node.op not in (ops.LOADED, ops.CLOCK)
        and node.type is not F64
        for node in walk([root])
    )


def _likeliest_path(flow: Flow, start: int) -> tuple[list[BasicBlock], list[bool | None]]:
    """Follow backward branches and no others, up to a plain barrier or an exit. The path is empty if that fails.

    The second list says of each change of control on the way whether it is taken, or has None if it does not matter.
    """
    blocks: list[BasicBlock] = []
    outcomes: list[bool | None] = []
    length = 0
    pc = start
    while pc < len(flow.meanings):
        block = flow.blocks[flow.block_number(pc)]
        length += len(block.indices)
        if (
            block in blocks
            or length > _MOST_INSTRUCTIONS
            or not all(_is_plain(flow.meanings[i]) for i in block.indices)
        ):
            break
        blocks.append(block)
        pc = block.end
        match transfers(flow.meanings[block.end - 1]):
            case []:
                pass
            case [Control() as control] if _ends_round(control):
                return blocks, outcomes
            case [Control(action)] if action is Action.EXIT or action in IDLE_IF_CONVERGED:
                outcomes.append(False if action is Action.EXIT else None)
            case [Branch(target, when, is_call=False)]:
                is_backward = flow.code.index_at[target] < block.end
                if is_backward and length >= STREAMING_SLICE_INSTRUCTIONS:  # The time slice might end here.
                    break
                outcomes.append(is_backward or is_constant(when, 1))
                pc = flow.code.index_at[target] if outcomes[-1] else pc
            case _:
                break
    return [], []


def _is_plain(meaning: object) -> bool:
    """Return whether an instruction only computes, loads, stores and changes control."""
    return isinstance(meaning, Semantics) and all(
        isinstance(effect, Write | Load | Store | Branch | Control) for effect in meaning.effects
    )


def _ends_round(control: Control) -> bool:
    """Return whether all lanes exit, or wait for the whole block at a barrier whose name is a constant."""
    if control.action is not Action.BLOCK_BARRIER:
        return control.action is Action.EXIT and is_constant(control.when, 1)
    name, threads, mode = control.scalars
    is_plain = name.op is ops.CONSTANT and is_constant(threads, 0) and is_constant(mode, BarrierMode.SYNC)
    return is_plain and is_constant(control.when, 1)


def _in_all_lanes(test: Node, wanted: bool) -> Node | None:
    """Return a uniform predicate which implies that `test` is as `wanted` in every lane, or None if none is found."""
    if test.uniform:
        return test if wanted else make(ops.XOR, BOOL, test, _TRUE)
    if test.op is ops.XOR and is_constant(test.args[1], 1):
        return _in_all_lanes(test.args[0], not wanted)
    if test.op in (ops.AND, ops.OR):
        sides = [side for arg in test.args if (side := _in_all_lanes(arg, wanted))]
        if (test.op is ops.AND) == wanted:
            return _all_of(sides) if len(sides) == 2 else None
        return functools.reduce(functools.partial(make, ops.OR, BOOL), sides) if sides else None
    if (value := as_affine(test)) and value.is_flat:
        return _all_of([base if wanted else make(ops.XOR, BOOL, base, _TRUE) for base in value.bases])
    return _comparison_in_all_lanes(test, wanted) if test.op in (ops.SLT, ops.ULT) else None


def _comparison_in_all_lanes(test: Node, wanted: bool) -> Node | None:
    """Compare affine values by their extremes, which bound all the lanes of a row unless the values wrap."""
    given = [value for arg in test.args if (value := as_affine(arg))]
    if len(given) < 2:
        return None
    rows = max(len(value.bases) for value in given)
    left, right = (value.in_rows(rows) for value in given)
    less = functools.partial(make, test.op, BOOL)
    tests = []
    for bases in zip(left.bases, right.bases, strict=True):
        ends = [
            (plus(base, min(value.lane_offsets)), plus(base, max(value.lane_offsets)))
            for base, value in zip(bases, (left, right), strict=True)
        ]
        tests += [less(lowest, highest) for lowest, highest in ends if lowest is not highest]
        (left_lowest, left_highest), (right_lowest, right_highest) = ends
        tests.append(
            less(left_highest, right_lowest) if wanted else make(ops.XOR, BOOL, less(left_lowest, right_highest), _TRUE)
        )
    return _all_of(tests)


def _all_of(tests: list[Node]) -> Node:
    return functools.reduce(functools.partial(make, ops.AND, BOOL), tests, _TRUE)
