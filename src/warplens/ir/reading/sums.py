"""Tell whether two words are equal, by writing each as a sum of terms with constant factors."""

from collections import Counter

from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.ir.reading.matching import inverted, scaled
from warplens.ir.types import U32

_Terms = frozenset[tuple[object, int]]
"""A sum, as its terms with their factors. The constant part is the factor of the term None."""

_MOST_TERMS = 24
_MOST_REMEMBERED = 300_000
_known: dict[Node, _Terms] = {}


def same_low_word(a: Node, b: Node) -> bool:
    """Whether two nodes provably have the same low 32 bits. False means only that no proof was found."""
    if len(_known) > _MOST_REMEMBERED:
        _known.clear()
    for node in walk([a, b], _known):
        _known[node] = _terms(node)
    return _known[a] == _known[b]


def _terms(node: Node) -> _Terms:
    """Write a node as a sum. The sums of its arguments must be in `_known` already."""
    alone = frozenset({(node, 1)})
    if node.type.floating or node.type.bits < U32.bits:
        return alone
    if node.op is ops.CONSTANT:
        return _sum((frozenset({(None, 1)}), node.detail))
    args = [_known[arg] for arg in node.args]
    if node.op in (ops.TRUNC, ops.PACK, ops.ZEXT, ops.SEXT) and node.args[0].type.bits >= U32.bits:
        return args[0]
    value, factor = scaled(node)
    if value is not node:
        return _sum((args[0], factor))
    if node.op is ops.MUL:
        return frozenset({(frozenset(Counter(args).items()), 1)})
    if inverted(node):
        return _sum((args[0], -1), (frozenset({(None, 1)}), -1))
    if node.op in (ops.ADD, ops.SUB):
        terms = _sum((args[0], 1), (args[1], 1 if node.op is ops.ADD else -1))
        return terms if len(terms) <= _MOST_TERMS else _opaque_sum(node, args)
    return alone


def _opaque_sum(node: Node, args: list[_Terms]) -> _Terms:
    """Represent a long sum by a single term, which is the same whether the sum has 32 bits or 64."""
    operands = frozenset(Counter(args).items()) if node.op is ops.ADD else tuple(args)
    return frozenset({((node.op, operands), 1)})


def _sum(*parts: tuple[_Terms, int]) -> _Terms:
    """Add up several sums, each multiplied by a constant."""
    factors: Counter[object] = Counter()
    for terms, scale in parts:
        for term, factor in terms:
            factors[term] += factor * scale
    return frozenset((term, factor & U32.mask) for term, factor in factors.items() if factor & U32.mask)
