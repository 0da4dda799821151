"""Definedness, bit by bit. A value's *shadow* is a value with a one for each bit that nothing has defined.

An operation's shadow is derived from its arguments' values and shadows, in `ir`, so it is compiled like any other.
"""

import functools
import operator
from collections.abc import Callable, Container

from warplens.ir import ops, warp
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.ops import Op
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32
from warplens.ir.values import Value, number, select
from warplens.program.operands import Register

SHADOW = 1
"""The hidden copy of a register that has its undefined bits."""
_MOVING = frozenset({ops.ZEXT, ops.SEXT, ops.TRUNC, ops.PACK, ops.HIGH, ops.BITREVERSE, ops.BALLOT})
_SAME = frozenset({ops.BITCAST, ops.FNEG, ops.FABS})


def raw(node: Node) -> Value:
    return Value(node, node.type).raw


def hidden(register: Register, copy: int) -> Value:
    return raw(register_leaf(register.hidden(copy)))


def is_any(shadow: Value) -> Value:
    return shadow if shadow.type is BOOL else shadow != 0


class Shadows:
    """Those of one instruction's values. Registers outside `suspects` are always defined.

    `outside` takes a shuffle's source lanes, and says which of them take no part.
    """

    def __init__(self, suspects: Container[Register], outside: Callable[[Value], Value]) -> None:
        self._suspects = suspects
        self._outside = outside
        self.known: dict[Node, Value] = {}

    def of(self, root: Node) -> Value:
        for node in walk([root], self.known):
            self.known[node] = self._derive(node)
        return self.known[root]

    def _derive(self, node: Node) -> Value:
        op = node.op
        type = node.type.raw
        shadows = [self.known[arg] for arg in node.args]
        none = number(type, 0)
        every = number(type, -1)
        if op is ops.REGISTER and node.detail in self._suspects:
            return hidden(node.detail, SHADOW)
        if op is ops.SHUFFLE:
            unsure = self._outside(raw(node.args[1]) & 31) | is_any(shadows[1])
            moved = none if shadows[0].known == 0 else warp.from_lane(shadows[0], raw(node.args[1]))
            return moved | select(unsure, every, 0)
        if all(shadow.known == 0 for shadow in shadows):
            return none
        if op in _SAME:
            return shadows[0]
        if op in _MOVING:
            return Value(make(op, type, *(shadow.node for shadow in shadows)), type)
        values = [raw(arg) for arg in node.args]
        if op in (ops.SHL, ops.LSHR, ops.ASHR, ops.FIRST):
            moved = Value(make(op, type, shadows[0].node, node.args[1]), type)
            return moved | select(is_any(shadows[1]), every, 0)
        if op is ops.SELECT:
            differing = values[1] ^ values[2] | shadows[1] | shadows[2]
            return select(shadows[0], differing, select(values[0], shadows[1], shadows[2]))
        if op in (ops.AND, ops.OR, ops.XOR, ops.ADD, ops.SUB, ops.MUL, ops.EQ):
            return _of_two(op, *values, *shadows)
        if op in (ops.REDUCE, ops.MATCH):
            return select(warp.ballot(warp.ACTIVE & (shadows[0] != 0)) != 0, number(U32, -1), 0)
        return select(functools.reduce(operator.or_, map(is_any, shadows)), every, 0)


def _of_two(op: Op, a: Value, b: Value, unsure_a: Value, unsure_b: Value) -> Value:
    either = unsure_a | unsure_b
    if op in (ops.AND, ops.OR):
        a, b = (a, b) if op is ops.AND else (~a, ~b)
        return unsure_a & unsure_b | unsure_a & b | a & unsure_b
    if op is ops.EQ:
        return is_any(either) & ~is_any((a ^ b) & ~either)
    if op is ops.XOR:
        return either
    if op is ops.MUL:
        return _of_product(unsure_a, b, unsure_b) | _of_product(unsure_b, a, unsure_a)
    # A carry is undefined only where it differs between the least and the greatest that the operands can be.
    least_a = a & ~unsure_a
    least_b = b & ~unsure_b
    most_a = a | unsure_a
    most_b = b | unsure_b
    if op is ops.ADD:
        return either | least_a + least_b ^ most_a + most_b
    return either | least_a - most_b ^ most_a - least_b


def _of_product(unsure: Value, factor: Value, unsure_factor: Value) -> Value:
    """A factor's low zeros shift undefined bits up, and perhaps out: compilers unpack a bf16 by multiplying."""
    possible = factor | unsure_factor
    lowest = possible & -possible
    shifted = unsure * lowest
    return select(possible == lowest, shifted, shifted | -shifted)
