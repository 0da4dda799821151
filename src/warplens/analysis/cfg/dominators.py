"""The dominator tree and the loops of one function's graph."""

from collections.abc import Callable, Iterator, Sequence

from warplens.analysis.solver import reachable


class Dominators:
    """`order` is reverse postorder, which keeps to the order of the successors where it can."""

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
        """By the iteration of Cooper, Harvey and Kennedy."""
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
        """The nearest node that dominates both."""
        while not self.dominates(a, b):
            a = self.parent[a]
        return a

    def goes_back(self, source: int, target: int) -> bool:
        return self.rank[target] <= self.rank[source]

    def _loop(self, header: int) -> set[int]:
        """The nodes of the natural loop that starts here, or none."""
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
