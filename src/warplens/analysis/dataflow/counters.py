"""Find the registers that a loop changes without any effect on itself, such as a wait's count of its polls.

A lane that is twice at one place has stayed in that place's strongly connected component. So if only such registers
have changed meanwhile, it will go round for ever. This is strong liveness, on the edges within the component.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.analysis.dataflow.liveness import EVERYTHING, overwritten
from warplens.analysis.dataflow.usage import usages
from warplens.analysis.solver import join_bits, reachable, solve_backward
from warplens.ir.effects import Semantics, Write, inputs
from warplens.ir.nodes import walk
from warplens.ir.ops import LaneScope


class Counters:
    """Analyses a kernel's loops as they are asked about. Sets of registers are as in `liveness`."""

    def __init__(self, flow: Flow) -> None:
        self._graph = graph = ControlFlowGraph(flow)
        self._usages = usages(flow)
        # The graph may lack a cycle through a function whose callers it does not know, or through an unknown jump.
        from_entry = reachable(graph.roots[:1], graph.successors)
        jumps = (node for node in graph.open_ends if not any(edge.opaque for edge in graph.edges[node]))
        self._known = from_entry if from_entry.isdisjoint(jumps) else set()
        self._nodes = defaultdict(list)
        for node, block in enumerate(graph.blocks):
            self._nodes[block.start].append(node)
        self._loops: dict[int, tuple[int, int]] = {}
        self._places: dict[int, tuple[int, int]] = {}

    def at(self, places: Iterable[int]) -> int:
        """Return the registers that do not matter to a warp whose lanes are at some instructions."""
        written = needed = 0
        for index in places:
            if index not in self._places:
                self._places[index] = self._at(index)
            written |= self._places[index][0]
            needed |= self._places[index][1]
        return written & ~needed

    def _at(self, index: int) -> tuple[int, int]:
        """Return what the loops around an instruction write, and what they need of the registers before it."""
        flow = self._graph.flow
        if not 0 <= index < len(flow.meanings):
            return 0, EVERYTHING
        block = flow.blocks[flow.block_number(index)]
        written = needed = 0
        for node in self._nodes[block.start]:
            if node not in self._known:
                return 0, EVERYTHING
            if node not in self._loops:
                self._solve(node)
            in_loop, at_end = self._loops[node]
            written |= in_loop
            needed |= EVERYTHING if at_end == EVERYTHING else self._needed_before(range(index, block.end), at_end)
        return written, needed

    def _solve(self, start: int) -> None:
        """For each node of a component, store what the component writes, and what it needs at the node's end."""
        graph = self._graph
        nodes = sorted(graph.loop_of(start))
        if not nodes:
            self._loops[start] = 0, 0
            return
        numbers = {node: number for number, node in enumerate(nodes)}
        successors = [[numbers[each] for each in graph.successors(node) if each in numbers] for node in nodes]
        usages = [self._usages[index] for node in nodes for index in graph.blocks[node].indices]
        written = functools.reduce(operator.or_, (usage.writes for usage in usages))

        def transfer(number: int, needed: int) -> int:
            return self._needed_before(graph.blocks[nodes[number]].indices, needed)

        is_known = graph.open_ends.isdisjoint(nodes)
        at_ends = solve_backward(successors, 0, transfer, join_bits) if is_known else [EVERYTHING] * len(nodes)
        self._loops |= {node: (written, at_end) for node, at_end in zip(nodes, at_ends, strict=True)}

    def _needed_before(self, indices: range, needed: int) -> int:
        for index in reversed(indices):
            meaning = self._graph.flow.meanings[index]
            if not isinstance(meaning, Semantics):
                return EVERYTHING
            if needed & self._usages[index].writes or not _computes_in_each_lane(meaning):
                needed = needed & ~overwritten(meaning) | self._usages[index].reads
        return needed


def _computes_in_each_lane(meaning: Semantics) -> bool:
    """Whether an instruction only computes each lane's registers from that lane's own."""
    values = walk(node for effect in meaning.effects for node in inputs(effect))
    return all(isinstance(e, Write) for e in meaning.effects) and all(n.op.scope is LaneScope.LANE for n in values)
