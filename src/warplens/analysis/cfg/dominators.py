"""The dominator tree and the loops of one function's graph."""

from collections.abc import Callable, Iterator, Sequence

from warplens.analysis.solver import reachable


class Dominators:
    """The dominator tree of the nodes that `entry` reaches.

    `order` lists them in reverse postorder, which follows the order of the successors where it can. `parent` has each
    node's immediate dominator, and `loops` the body of each natural loop, by its header.
    """

    def __init__(self, entry: int, successors: Callable[[int], Sequence[int]]) -> None:
        self.order = list(_postorder(entry, lambda node: successors(node)[::-1]))[::-1]
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.predecessors: dict[int, list[int]] = {node: [] for node in self.order}
        for node in self.order:
            for successor in successors(node):
                self.predecessors[successor].append(node)
        self.parent = self._parents()
        children: dict[int, list[int]] = {node: [] for node in self.order}
        for node in self.order[1:]:
            children[self.parent[node]].append(node)
        self.size: dict[int, int] = {}
        self._finished: dict[int, int] = {}
        for number, node in enumerate(_postorder(entry, children.__getitem__)):
            self.size[node] = 1 + sum(self.size[child] for child in children[node])
            self._finished[node] = number
        self.loops = {node: body for node in self.order if (body := self._loop(node))}

    def _parents(self) -> dict[int, int]:
        """Find each node's immediate dominator, by the iterative algorithm of Cooper, Harvey and Kennedy."""
        parent = {self.order[0]: self.order[0]}
        has_changed = True
        while has_changed:
            has_changed = False
            for node in self.order[1:]:
                *others, common = (before for before in self.predecessors[node] if before in parent)
                for other in reversed(others):
                    while other != common:
                        if self.rank[other] > self.rank[common]:
                            other = parent[other]
                        else:
                            common = parent[common]
                has_changed |= parent.get(node) != common
                parent[node] = common
        return parent

    def dominates(self, a: int, b: int) -> bool:
        return 0 <= self._finished[a] - self._finished[b] < self.size[a]

    def common(self, a: int, b: int) -> int:
        """Return the nearest node that dominates both `a` and `b`."""
        if self.rank[b] < self.rank[a]:
            a, b = b, a
        while not self.dominates(a, b):
            a = self.parent[a]
        return a

    def goes_back(self, source: int, target: int) -> bool:
        """Whether an edge is retreating: its target comes no later than its source in `order`."""
        return self.rank[target] <= self.rank[source]

    def _loop(self, header: int) -> set[int]:
        """Return the nodes of the natural loop that has this header. The set is empty if there is no such loop."""
        latches = [node for node in self.predecessors[header] if self.dominates(header, node)]
        return reachable(latches, lambda node: () if node == header else self.predecessors[node])


def _postorder(entry: int, successors: Callable[[int], Sequence[int]]) -> Iterator[int]:
    seen = {entry}
    stack = [(entry, iter(successors(entry)))]
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(successors(following))))
