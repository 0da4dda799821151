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
"""The number of the hidden copy of a register that holds its undefined bits."""
_MOVING = frozenset({ops.ZEXT, ops.SEXT, ops.TRUNC, ops.PACK, ops.HIGH, ops.BITREVERSE, ops.BALLOT})
_SAME = frozenset({ops.BITCAST, ops.FNEG, ops.FABS})


def raw(node: Node) -> Value:
    """Return a node's value as plain bits."""
    return Value(node, node.type).raw


def hidden(register: Register, copy: int) -> Value:
    """Return the value of one of a register's hidden copies."""
    return raw(register_leaf(register.hidden(copy)))


def is_any(shadow: Value) -> Value:
    """Return whether a shadow has any undefined bit."""
    return shadow if shadow.type is BOOL else shadow != 0


class Shadows:
    """Derives the shadows of one instruction's values. Registers outside `maybe_undefined` are always defined.

    `is_source_absent` takes a shuffle's source lanes, and says which of them take no part in it.
    """

    def __init__(self, maybe_undefined: Container[Register], is_source_absent: Callable[[Value], Value]) -> None:
        self._maybe_undefined = maybe_undefined
        self._is_source_absent = is_source_absent
        self.known: dict[Node, Value] = {}

    def of(self, root: Node) -> Value:
        """Return the shadow of an expression."""
        for node in walk([root], self.known):
            self.known[node] = self._derive(node)
        return self.known[root]

    def _derive(self, node: Node) -> Value:
        """Return a node's shadow, given those of its arguments.

        By default, any undefined input bit taints the whole result.
        """
        op = node.op
        type = node.type.raw
        shadows = [self.known[arg] for arg in node.args]
        none = number(type, 0)
        every = number(type, -1)
        if op is ops.REGISTER and node.detail in self._maybe_undefined:
            return hidden(node.detail, SHADOW)
        if op is ops.SHUFFLE:
            undefined = self._is_source_absent(raw(node.args[1]) & 31) | is_any(shadows[1])
            moved = none if shadows[0].known == 0 else warp.from_lane(shadows[0], raw(node.args[1]))
            return moved | select(undefined, every, 0)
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
            return _of_binary(op, *values, *shadows)
        if op in (ops.REDUCE, ops.MATCH):
            return select(warp.ballot(warp.ACTIVE & (shadows[0] != 0)) != 0, number(U32, -1), 0)
        return select(functools.reduce(operator.or_, map(is_any, shadows)), every, 0)


def _of_binary(op: Op, a: Value, b: Value, undefined_a: Value, undefined_b: Value) -> Value:
    """Return the shadow of a bitwise operation, an equality, a sum, a difference or a product."""
    either = undefined_a | undefined_b
    if op in (ops.AND, ops.OR):
        a, b = (a, b) if op is ops.AND else (~a, ~b)
        return undefined_a & undefined_b | undefined_a & b | a & undefined_b
    if op is ops.EQ:
        return is_any(either) & ~is_any((a ^ b) & ~either)
    if op is ops.XOR:
        return either
    if op is ops.MUL:
        return _of_product(undefined_a, b, undefined_b) | _of_product(undefined_b, a, undefined_a)
    # A carry is undefined only where it differs between the least and the greatest values that the operands can have.
    least_a = a & ~undefined_a
    least_b = b & ~undefined_b
    most_a = a | undefined_a
    most_b = b | undefined_b
    if op is ops.ADD:
        return either | least_a + least_b ^ most_a + most_b
    return either | least_a - most_b ^ most_a - least_b


def _of_product(undefined: Value, factor: Value, undefined_factor: Value) -> Value:
    """Return the bits of a product that one operand's `undefined` bits can affect.

    The other factor's low zeros shift them up, and perhaps out. That matters because compilers unpack a bf16 by
    multiplying.
    """
    possible = factor | undefined_factor
    lowest = possible & -possible
    shifted = undefined * lowest
    return select(possible == lowest, shifted, shifted | -shifted)
