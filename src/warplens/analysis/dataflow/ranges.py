"""Live ranges for `explain`. Unlike those of `liveness`, they follow calls and understand guarded writes."""

from collections.abc import Iterator

from warplens.analysis.cfg.flow import BasicBlock
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.analysis.cfg.guards import Guard, opposite
from warplens.analysis.dataflow.liveness import BIT, EVERYTHING, live_at_ends
from warplens.analysis.dataflow.usage import Usage
from warplens.analysis.solver import join_bits


def _backward(block: BasicBlock, usages: list[Usage], live: int) -> Iterator[int]:
    """Yield the registers that are live before each instruction of a block, the last instruction first.

    A guarded write leaves the old value live, unless that value is read only under the same guard, or a write under the
    opposite guard covers the other lanes.
    """
    only_under: dict[Guard, int] = {}
    for index in reversed(block.indices):
        reads, writes, guard, *_ = usages[index]
        for stale in [other for other in only_under if BIT[other.register] & writes]:
            live |= only_under.pop(stale)
        if guard is None:
            live = live & ~writes | reads
            only_under = {other: needed & ~writes for other, needed in only_under.items()}
        else:
            other = opposite(guard)
            assert other
            only_under[other] = only_under.get(other, 0) | live & writes
            only_under[guard] = only_under.get(guard, 0) & ~writes | reads
            live = live & ~writes | BIT[guard.register]
        total = live
        for needed in only_under.values():
            total |= needed
        yield total


def live_before(graph: ControlFlowGraph, usages: list[Usage]) -> list[int]:
    """Return, for each instruction, the registers that have been given a value which may still be read."""
    summaries = {
        block: (_at_start(block, usages, 0), ~_at_start(block, usages, EVERYTHING)) for block in set(graph.blocks)
    }
    successors = [graph.successors(node) for node in range(len(graph.blocks))]
    live_out = live_at_ends(successors, *zip(*(summaries[block] for block in graph.blocks), strict=True))

    def written_after(node: int, written: int) -> int:
        for index in graph.blocks[node].indices:
            written |= usages[index].writes | usages[index].may_write
        return written

    written_before: dict[int, int] = graph.forward(
        lambda root: 0 if graph.is_entry(root) else EVERYTHING,
        written_after,
        lambda edge, written: EVERYTHING if edge.opaque else written,
        join_bits,
    )
    result = [0] * len(usages)
    for node, block in enumerate(graph.blocks):
        written = written_before[node]
        for index, live in zip(block.indices, list(_backward(block, usages, live_out[node]))[::-1], strict=True):
            result[index] |= live & (written | usages[index].reads)
            written |= usages[index].writes | usages[index].may_write
    return result


def _at_start(block: BasicBlock, usages: list[Usage], live: int) -> int:
    """Return the registers that are live at a block's start, given those that are live at its end."""
    *_, first = _backward(block, usages, live)
    return first
