"""Pointer provenance: the objects from whose addresses a value may be derived.

Only an address's low word is followed, and only through moves, selections and the addition of an integer. Any other use
of a pointer, such as a difference of two, gives a value that may lead anywhere. So does a sum with such a value.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.producers import MAX_PRODUCERS
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.effects import Branch, Write
from warplens.ir.nodes import Node, walk
from warplens.program.operands import Register

_T = TypeVar("_T", bound=Hashable)
_RESULT_REGISTERS = (Register("R", 4), Register("R", 5))


class Definition(NamedTuple):
    """A write of a register, by the instruction at the position `at`."""

    at: int
    register: Register


class Origins(Generic[_T]):
    """Finds the origins of a kernel's values. An address arises in one of the `leaves` or in one of the `sources`.

    In the analysis, a value that may lead anywhere has None among its origins.
    """

    def __init__(self, facts: Facts, leaves: Mapping[Node, _T], sources: Mapping[Definition, _T]) -> None:
        self._facts = facts
        self.leaves = leaves
        self.sources = sources
        self.writes = {
            Definition(index, effect.register): effect
            for index, meaning in facts.semantics.items()
            for effect in meaning.effects
            if isinstance(effect, Write) and effect.register.file in ("R", "UR")
        }
        self._leaves_code, self._has_unknown_calls = _calls_out_of_sight(facts)
        users = defaultdict(list)
        starts = list(sources)
        for definition, write in self.writes.items():
            for node in walk([write.value]):
                starts += [definition] * (node in leaves)
                for producer in self.producers(definition.at, node):
                    users[producer].append(definition)
        self._origins = dict.fromkeys(reachable(starts, users.__getitem__), frozenset[_T | None]())
        """The origins of each definition that depends on an address. All other definitions are plain integers."""
        worklist = sorted(self._origins, reverse=True)
        while worklist:
            definition = worklist.pop()
            if (found := self._of_definition(definition)) != self._origins[definition]:
                self._origins[definition] = found
                worklist += users[definition]

    def of(self, index: int, node: Node) -> frozenset[_T]:
        """Return the objects that a value of an instruction may point into, or none unless that is certain."""
        found = self._of_node(index, node)
        known = frozenset(origin for origin in found if origin is not None)
        return known if known == found else frozenset()

    def producers(self, index: int, node: Node) -> list[Definition]:
        """Return the definitions that reach a node of an instruction, if the node is a register."""
        reaching = self._facts.producers.of.get(index, {}).get(node.detail, ()) if node.op is ops.REGISTER else ()
        return [Definition(at, node.detail) for at in reaching]

    def pointer_arguments(self, index: int, node: Node) -> list[Node]:
        """Return the arguments whose origins an operation keeps, or none if it is not address arithmetic."""
        if node.op is ops.SELECT:
            return list(node.args[1:])
        if node.op in (ops.ADD, ops.SUB, ops.FIRST):
            dependent = [arg for arg in node.args if self._depends_on_address(index, arg)]
            if len(dependent) == 1 and (node.op is ops.ADD or dependent[0] is node.args[0]):
                return dependent
        return []

    def _depends_on_address(self, index: int, root: Node) -> bool:
        nodes = walk([root])
        return any(
            node in self.leaves or not self._origins.keys().isdisjoint(self.producers(index, node)) for node in nodes
        )

    def _of_definition(self, definition: Definition) -> frozenset[_T | None]:
        if definition in self.sources:
            return frozenset([self.sources[definition]])
        return self._of_node(definition.at, self.writes[definition].value)

    def _of_node(self, index: int, node: Node) -> frozenset[_T | None]:
        anywhere = frozenset([None])
        if node in self.leaves:
            return frozenset([self.leaves[node]])
        producers = self.producers(index, node)
        if producers and self._are_all_known(index, producers):
            parts = [self._origins.get(each, anywhere) for each in producers]
        else:
            parts = [self._of_node(index, arg) for arg in self.pointer_arguments(index, node)]
        return frozenset[_T | None]().union(*parts) if parts and not any(None in each for each in parts) else anywhere

    def _are_all_known(self, index: int, producers: list[Definition]) -> bool:
        """Return whether no other code can have written the register that these definitions write."""
        if self._has_unknown_calls or self._leaves_code and producers[0].register in _RESULT_REGISTERS:
            start = self._facts.flow.blocks[self._facts.flow.block_number(index)].start
            return all(start <= producer.at < index for producer in producers)
        return len(producers) < MAX_PRODUCERS


def _calls_out_of_sight(facts: Facts) -> tuple[bool, bool]:
    """Return whether a kernel calls code that it lacks, and whether its graph misses paths through its own code.

    The graph misses those of an indirect call, of deep recursion, and of calls that are too many to follow.
    """
    graph = facts.graph

    def ends() -> Iterator[tuple[int, list[Branch]]]:
        for node, block in enumerate(graph.blocks):
            yield node, [each for each in transfers(graph.flow.meanings[block.end - 1]) if isinstance(each, Branch)]

    for node, branches in ends():
        is_own = any(branch.target in facts.code.index_at for branch in branches)
        if node in graph.open_ends and (is_own or not branches):
            return True, True
        entered = (edge.node for edge in graph.edges[node] if edge.taken and is_own)
        is_call = facts.code.arch.independent_threads and any(map(graph.enters_function, branches))
        if is_call and any(graph.call_depth(callee) <= graph.call_depth(node) for callee in entered):
            return True, True
    return bool(graph.open_ends), False
