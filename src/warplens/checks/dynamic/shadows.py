"""Definedness, bit by bit. A value's *shadow* is a value with a one for each bit that nothing has defined.

An operation's shadow is derived from its arguments' values and shadows, in `ir`, so it is compiled like any other.
Every rule is sound: a bit that it calls defined is the same whatever the undefined bits hold. The rules for logic,
moves, shifts by a defined amount, sums, carries and integer comparisons are also exact: they call no other bit
undefined.
"""

import functools
import operator
from collections.abc import Callable, Container

from warplens.checks.dynamic import logic_shadows
from warplens.checks.dynamic.logic_shadows import Shadowed
from warplens.ir import ops, warp
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.ops import Op
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32
from warplens.ir.values import Value, apply, leading_zeros, number, select
from warplens.program.operands import Register

SHADOW = 1
"""The number of the hidden copy of a register that holds its undefined bits."""
_MOVING = frozenset({ops.ZEXT, ops.SEXT, ops.TRUNC, ops.PACK, ops.HIGH, ops.BITREVERSE, ops.BALLOT, ops.PERMUTE})
_SAME = frozenset({ops.BITCAST, ops.FNEG})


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
        if op is ops.FABS:
            return shadows[0] & type.mask >> 1
        if op in _MOVING:
            return apply(op, type, *shadows, detail=node.detail)
        if op in logic_shadows.LOGIC:
            return logic_shadows.shadow_of(node, self._shadowed)
        args = [self._shadowed(arg) for arg in node.args]
        if op in (ops.SHL, ops.LSHR, ops.ASHR, ops.FIRST):
            moved = Value(make(op, type, shadows[0].node, node.args[1]), type)
            return moved | select(is_any(shadows[1]), every, 0)
        if op is ops.SELECT:
            test, yes, no = args
            differing = yes.value ^ no.value | yes.shadow | no.shadow
            return select(test.shadow, differing, select(test.value, yes.shadow, no.shadow))
        if op is ops.ULT and (total := node.args[0]).op is ops.ADD and node.args[1] in total.args:
            return _of_carry(*map(self._shadowed, total.args))
        if (
            op is ops.ADD
            and _is_carry(node.args[1])
            and (inner := node.args[0]).op is ops.ADD
            and len({*inner.args}) > 1
        ):
            a, b = map(self._shadowed, inner.args)
            return _of_sum_with_carry(a, b, args[1])
        if op in _BINARY_RULES:
            return _BINARY_RULES[op](*args)
        if op is ops.CTLZ:
            return select(leading_zeros(args[0].least) != leading_zeros(args[0].most), every, 0)
        if op is ops.REDUCE and node.detail in logic_shadows.LOGIC:
            return _of_logic_across_lanes(node.detail, args[0])
        if op in (ops.REDUCE, ops.MATCH):
            return select(warp.ballot(warp.ACTIVE & (shadows[0] != 0)) != 0, number(U32, -1), 0)
        return select(functools.reduce(operator.or_, map(is_any, shadows)), every, 0)

    def _shadowed(self, node: Node) -> Shadowed:
        return Shadowed(raw(node), self.known[node])


def _of_equality(a: Shadowed, b: Shadowed) -> Value:
    """Two values are surely unequal if they differ in a bit that is defined in both."""
    either = a.shadow | b.shadow
    return is_any(either) & ~is_any((a.value ^ b.value) & ~either)


def _of_unsigned_order(a: Shadowed, b: Shadowed) -> Value:
    """A comparison is undefined if it comes out differently for the operands' extreme values."""
    return (a.least < b.most) ^ (a.most < b.least)


def _of_signed_order(a: Shadowed, b: Shadowed) -> Value:
    """Flipping both sign bits turns a signed comparison into an unsigned one."""
    sign = 1 << a.value.type.bits - 1
    return _of_unsigned_order(Shadowed(a.value ^ sign, a.shadow), Shadowed(b.value ^ sign, b.shadow))


def of_sum(a: Shadowed, b: Shadowed) -> Value:
    """A carry into a bit is undefined only if it differs between the least and the greatest sum.

    A value that is added to itself is only shifted.
    """
    if a.value.node is b.value.node:
        return a.shadow + a.shadow
    return a.shadow | b.shadow | a.least + b.least ^ a.most + b.most


def _is_carry(node: Node) -> bool:
    return node.op is ops.ZEXT and node.args[0].type is BOOL


def _of_sum_with_carry(a: Shadowed, b: Shadowed, carry: Shadowed) -> Value:
    """The carry goes into the same adder. As a second sum, it would meet undefined bits that the first can't have."""
    return a.shadow | b.shadow | carry.shadow | a.least + b.least + carry.least ^ a.most + b.most + carry.most


def _of_carry(a: Shadowed, b: Shadowed) -> Value:
    """Return the shadow of the carry out of a sum, which definitions write as `a + b < a`."""
    return (a.least + b.least < b.least) ^ (a.most + b.most < b.most)


def of_difference(a: Shadowed, b: Shadowed) -> Value:
    return a.shadow | b.shadow | a.least - b.most ^ a.most - b.least


def _of_product(a: Shadowed, b: Shadowed) -> Value:
    """A factor's low zeros shift the other's undefined bits up, and perhaps out. A power of two does nothing more.

    That matters because compilers shift by multiplying, as when they unpack a bf16.
    """

    def affected(undefined: Value, factor: Shadowed) -> Value:
        lowest = factor.most & -factor.most
        shifted = undefined * lowest
        return select(factor.most == lowest, shifted, shifted | -shifted)

    return affected(a.shadow, b) | affected(b.shadow, a)


def _of_high_product(op: Op, a: Shadowed, b: Shadowed) -> Value:
    """The high word of a product is a shift to the right, if its second factor is a defined, positive power of two."""
    sign = 1 << 31 if op is ops.SMULHI else 0
    b_shifts = b.shadow | b.value & (b.value - 1 | sign) == 0
    return select(b_shifts, apply(op, U32, a.shadow, b.value), select(is_any(a.shadow | b.shadow), -1, 0))


def _of_logic_across_lanes(op: Op, word: Shadowed) -> Value:
    """A bit is undefined if it is in any lane, unless another lane's defined bit decides an AND or an OR."""
    undefined = warp.reduce(ops.OR, word.shadow)
    if op is ops.XOR:
        return undefined
    return undefined & (warp.reduce(op, word.most) if op is ops.AND else ~warp.reduce(op, word.least))


_BINARY_RULES: dict[Op, Callable[[Shadowed, Shadowed], Value]] = {
    ops.EQ: _of_equality,
    ops.ULT: _of_unsigned_order,
    ops.SLT: _of_signed_order,
    ops.ADD: of_sum,
    ops.SUB: of_difference,
    ops.MUL: _of_product,
    ops.UMULHI: functools.partial(_of_high_product, ops.UMULHI),
    ops.SMULHI: functools.partial(_of_high_product, ops.SMULHI),
}
