"""Guard predicates, and what a branch's condition says about them."""

from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.nodes import Node, is_constant
from warplens.program.operands import Register


class Guard(NamedTuple):
    register: Register
    inverted: bool


def opposite(guard: Guard | None) -> Guard | None:
    return guard and Guard(guard.register, not guard.inverted)


def tested_by(condition: Node) -> Guard | None:
    """The guard that a condition amounts to, if it is only a predicate or its inverse."""
    is_inverted = condition.op is ops.XOR and is_constant(condition.args[1], 1)
    predicate = condition.args[0] if is_inverted else condition
    return Guard(predicate.detail, is_inverted) if predicate.op is ops.REGISTER else None


def ruled_out_by(condition: Node) -> frozenset[Guard]:
    """The guards that are false wherever a condition holds."""
    if condition.op is ops.AND:
        return frozenset(guard for term in condition.args for guard in ruled_out_by(term))
    contrary = opposite(tested_by(condition))
    return frozenset([contrary] if contrary else [])
