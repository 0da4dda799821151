"""Control dependence: the code that a branch decides whether a lane runs."""

from warplens.analysis.cfg.dominators import Dominators
from warplens.analysis.cfg.flow import has_action
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.analysis.solver import predecessors, reachable
from warplens.ir.effects import Action


class ControlDependence:
    """Finds where the paths from each node of a graph join again, by the tree of post-dominators."""

    def __init__(self, graph: ControlFlowGraph) -> None:
        self._graph = graph
        end = len(graph.blocks)
        successors = [graph.successors(node) for node in range(end)]
        for node, block in enumerate(graph.blocks):
            if not successors[node] or has_action(graph.flow.meanings[block.end - 1], Action.EXIT):
                successors[node].append(end)
        self._joins = Dominators(end, predecessors([*successors, []]).__getitem__).parent

    def region(self, node: int) -> set[int]:
        """Return the nodes between a node and its join. They include the node itself if it decides a loop."""
        join = self._joins.get(node)

        def following(each: int) -> list[int]:
            return [successor for successor in self._graph.successors(each) if successor != join]

        return reachable(following(node), following)

    def can_end(self, node: int) -> bool:
        """Whether any path leads from a node to the end of the kernel."""
        return node in self._joins
