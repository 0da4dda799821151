"""Which registers are spreads at the start of each basic block, if the lanes that run together have kept together.

This is a forward data-flow analysis. A block starts with the shapes that all its predecessors agree on, and shapes only
ever get weaker, so it ends.
"""

import bisect
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow, is_call, transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.codegen.blocks.fusion import fuse
from warplens.codegen.tuned.speculation import Shape, Shapes, Speculated, Threads, find_spreads
from warplens.codegen.tuned.spreads import within_rows
from warplens.ir.effects import Action, Branch, Call, Control, Semantics
from warplens.program.operands import Register


class Forecast(NamedTuple):
    """For each block, by its start: the registers' shapes, the block in terms of those, and the live registers."""

    rows: int
    shapes: dict[int, Shapes]
    blocks: dict[int, Speculated]
    live: dict[int, int]


def infer(flow: Flow, size: tuple[int, int, int], live_in: list[int]) -> Forecast:
    """The shapes hold along every direct branch. Where lanes meet again they are a guess, which the code checks."""
    threads = Threads(size, flow.code.arch.driver_slots["block_size"])
    meetings = _written_apart(flow)
    fused = {block.start: fuse(flow, block) for block in flow.blocks}
    live = dict(zip(fused, live_in, strict=True))
    shapes: dict[int, Shapes] = {}
    blocks: dict[int, Speculated] = {}

    def arriving(after: Shapes, target: BasicBlock) -> Shapes:
        if _is_seen_from_outside(flow, target):
            return {}
        lost = meetings.get(target.start, ())
        return {r: shape for r, shape in after.items() if BIT[r.visible] & live[target.start] and r.visible not in lost}

    for seed in flow.blocks:
        waiting = [] if seed.start in shapes else [seed]
        shapes.setdefault(seed.start, {})
        while waiting:
            block = waiting.pop(0)
            speculated = blocks[block.start] = find_spreads(fused[block.start], threads, shapes[block.start])
            for successor in flow.successors(block):
                target = flow.blocks[flow.block_number(successor)]
                kept = arriving(speculated.shapes_after, target)
                kept = _common(shapes.get(target.start, kept), kept, threads.rows)
                if shapes.get(target.start) != kept:
                    shapes[target.start] = kept
                    if target not in waiting:
                        bisect.insort(waiting, target)
    return Forecast(threads.rows, shapes, blocks, live)


def _is_seen_from_outside(flow: Flow, block: BasicBlock) -> bool:
    """Whether the runtime uses the registers directly."""
    effects = (e for m in flow.meanings[block.start : block.end] if isinstance(m, Semantics) for e in m.effects)
    return any(
        isinstance(e, Call) and e.in_place or isinstance(e, Control) and e.action is Action.RUNTIME_CALL
        for e in effects
    )


def _written_apart(flow: Flow) -> dict[int, set[Register]]:
    """For each place where lanes meet again or return to, what they may have written on their separate ways."""

    def written(start: int, end: int) -> set[Register]:
        return {r for m in flow.meanings[start:end] if isinstance(m, Semantics) for r in m.writes}

    changes = [(pc, change) for pc, meaning in enumerate(flow.meanings) for change in transfers(meaning)]
    forks = [pc for pc, change in changes if isinstance(change, Branch) or change.action is not Action.PUSH]

    def first_fork(start: int) -> int:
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


def _common(some: Shapes, others: Shapes, rows: int) -> Shapes:
    common = {}
    for register in some.keys() & others.keys():
        a = some[register]
        b = others[register]
        if a.rows == b.rows and a.pattern == b.pattern:
            common[register] = a._replace(zero_bits=min(a.zero_bits, b.zero_bits))
        elif rows > 1 and within_rows(a.pattern, rows) == within_rows(b.pattern, rows):
            common[register] = Shape(within_rows(a.pattern, rows), rows, 0)
    return common
