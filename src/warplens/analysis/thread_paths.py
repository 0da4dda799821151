"""What a thread's index alone decides: the values that come only from it, and the code that the thread can reach.

A set of a block's threads is an integer, with a bit for each.
"""

import functools
from collections.abc import Mapping, Sequence

from warplens.analysis.cfg.guards import Guard
from warplens.analysis.dataflow.producers import Producers
from warplens.analysis.facts import Facts
from warplens.analysis.solver import join_bits, solve
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Node, is_constant, register_leaf, walk
from warplens.ir.ops import LaneScope
from warplens.program.arch import WARP_SIZE

_DEEPEST = 40
"""How many instructions a value is followed back through."""


class ThreadPaths:
    """Analyses a kernel for one shape of block. Its answers hold whatever the parameters and the memory are.

    `indices` has each thread's index along each axis, by the value of the `warp.State` that holds it.
    `producers` must allow for what unknown code may write.
    """

    def __init__(self, facts: Facts, producers: Producers, indices: Mapping[str, Sequence[int]]) -> None:
        self._facts = facts
        self._producers = producers
        self._indices = indices
        self._count = max(map(len, indices.values()))
        self.everyone = (1 << self._count) - 1
        self._values: dict[tuple[int, Node], Sequence[int] | None] = {}
        self._possible: dict[tuple[int, Node, bool], int] = {}

    def executing(self, index: int) -> int:
        """Return the threads that may reach an instruction with its guard true."""
        meaning = self._facts.semantics.get(index)
        return self.reaching(index) & (self.possible(index, meaning.guard, True) if meaning else self.everyone)

    def reaching(self, index: int) -> int:
        return self._reaching.get(self._facts.flow.block_number(index), 0)

    @functools.cached_property
    def _reaching(self) -> dict[int, int]:
        """The threads that may reach each basic block."""
        graph = self._facts.graph

        def passing(node: int, threads: int, ruled_out: frozenset[Guard]) -> int:
            for register, inverted in ruled_out:
                threads &= self.possible(graph.blocks[node].end - 1, register_leaf(register), inverted)
            return threads

        def propagate(node: int, threads: int) -> list[tuple[int, int]]:
            return [(edge.node, passing(node, threads, edge.ruled_out)) for edge in graph.edges[node]]

        found: dict[int, int] = {}
        for node, threads in solve(dict.fromkeys(graph.roots, self.everyone), propagate, join_bits).items():
            number = graph.flow.block_number(graph.blocks[node].start)
            found[number] = found.get(number, 0) | threads
        return found

    def possible(self, index: int, condition: Node, outcome: bool, depth: int = 0) -> int:
        """Return the threads in which a condition of an instruction may have an outcome."""
        key = index, condition, outcome
        if key not in self._possible:
            self._possible[key] = self._derive(index, condition, outcome, depth)
        return self._possible[key]

    def _derive(self, index: int, condition: Node, outcome: bool, depth: int) -> int:
        if condition.op is ops.CONSTANT:
            return self.everyone if condition.detail == outcome else 0
        if condition.op is ops.REGISTER and (source := self._definition(index, condition, depth)):
            return self.possible(*source, outcome, depth + 1)
        if condition.op is ops.XOR and is_constant(condition.args[1], 1):
            return self.possible(index, condition.args[0], not outcome, depth)
        if condition.op in (ops.AND, ops.OR):
            one, other = (self.possible(index, arg, outcome, depth) for arg in condition.args)
            return one & other if outcome == (condition.op is ops.AND) else one | other
        if (values := self.values(index, condition, depth)) is None:
            return self.everyone
        return sum(1 << thread for thread, value in enumerate(values) if value == outcome)

    def values(self, index: int, value: Node, depth: int = 0) -> Sequence[int] | None:
        """Return a value of an instruction in each thread, or None if more than the thread's index goes into it."""
        if (index, value) not in self._values:
            self._values[index, value] = self._evaluate(index, value, depth)
        return self._values[index, value]

    def _evaluate(self, index: int, value: Node, depth: int) -> Sequence[int] | None:
        leaves = {}
        for node in walk([value]):
            if node.op.scope is not LaneScope.LANE:
                return None
            if node.op.is_leaf and node.op not in (ops.CONSTANT, ops.LANE):
                if (known := self._leaf(index, node, depth)) is None:
                    return None
                leaves[node] = known
        warps = (slice(first, first + WARP_SIZE) for first in range(0, self._count, WARP_SIZE))
        return [bits for warp in warps for bits in evaluate(value, {leaf: each[warp] for leaf, each in leaves.items()})]

    def _leaf(self, index: int, leaf: Node, depth: int) -> Sequence[int] | None:
        if leaf.op is ops.STATE:
            return self._indices.get(leaf.detail.value)
        source = self._definition(index, leaf, depth) if leaf.op is ops.REGISTER else None
        return self.values(*source, depth + 1) if source else None

    def _definition(self, index: int, register: Node, depth: int) -> tuple[int, Node] | None:
        """Return the only instruction that can have written a register, with the value, if it writes in all lanes."""
        sources = self._producers.of.get(index, {}).get(register.detail, frozenset())
        if len(sources) != 1 or depth >= _DEEPEST or not (meaning := self._facts.semantics.get(min(sources))):
            return None
        writes = [
            effect for effect in meaning.effects if isinstance(effect, Write) and effect.register == register.detail
        ]
        return (min(sources), writes[0].value) if len(writes) == 1 and is_constant(writes[0].when, 1) else None
