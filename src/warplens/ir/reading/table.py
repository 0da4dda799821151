"""The table of rules for readable expressions. Like those for code, each replaces a pattern by an equivalent."""

import functools

from warplens.ir import ops, rules
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Node, constant
from warplens.ir.ops import LaneScope, Op
from warplens.ir.rules import Rule

# These rules split 64-bit arithmetic into words, and people want to see it whole.
_ONLY_FOR_CODE = {
    rules.low_word_of_arithmetic,
    rules.high_word_of_logic,
    rules.high_word_of_sum,
    rules.high_word_of_product,
}
RULES: dict[Op, list[Rule]] = {}
rule = functools.partial(rules.rule_in, RULES)


@functools.lru_cache(maxsize=1 << 18)
def simplify(node: Node) -> Node:
    """Fold a node if its arguments are constants, or else apply the first rule that matches it."""
    if not crosses_lanes(node) and all(arg.op is ops.CONSTANT for arg in node.args):
        return constant(node.type, evaluate(node, {})[0])
    shared = (each for each in rules.RULES.get(node.op, ()) if each not in _ONLY_FOR_CODE)
    for each in (*shared, *RULES.get(node.op, ())):
        if simpler := each(node):
            return simpler
    return node


def crosses_lanes(node: Node) -> bool:
    """Whether a node's own operation depends on lanes other than its own, or on which lane it is in."""
    return node.op.scope is not LaneScope.LANE or node.op is ops.NAMED and node.detail.crosses_lanes
