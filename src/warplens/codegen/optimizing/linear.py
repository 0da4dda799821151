"""Write integer values as sums of multiples, to find those in which a term cancels.

The address of `tile[i / n][i % n]` is such a value. The quotient cancels, and leaves a multiple of `i`.
"""

from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.ir.types import U32

_MOST_TERMS = 8
Terms = dict[Node, int]
"""The factor of each term of a sum, modulo 2^32. No factor is zero."""


class LinearForms:
    """Expands the sums, differences and constant multiples in words that differ from lane to lane."""

    def __init__(self) -> None:
        self._known: dict[Node, Terms] = {}

    def of(self, node: Node) -> Terms:
        """Return a value's terms. An argument that has not been expanded before counts as one term."""
        if node not in self._known:
            total: Terms = {}
            for part, weight in _parts(node):
                for term, factor in self._known.get(part, {part: 1}).items():
                    total[term] = total.get(term, 0) + weight * factor & U32.mask
            terms = {term: factor for term, factor in total.items() if factor}
            self._known[node] = terms if len(terms) <= _MOST_TERMS else {node: 1}
        return self._known[node]


def _parts(node: Node) -> list[tuple[Node, int]]:
    """Split a value by its outermost operation."""
    if node.type is U32 and not node.uniform:
        if node.op in (ops.ADD, ops.SUB):
            return [(node.args[0], 1), (node.args[1], 1 if node.op is ops.ADD else -1)]
        if node.op is ops.MUL and node.args[1].op is ops.CONSTANT:
            return [(node.args[0], node.args[1].detail)]
        if node.op is ops.SHL and node.args[1].op is ops.CONSTANT and node.args[1].detail < U32.bits:
            return [(node.args[0], 1 << node.args[1].detail)]
    return [(node, 1)]
