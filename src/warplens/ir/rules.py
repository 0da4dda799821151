"""Simplification: constant folding, and named rules that each replace one pattern by something that computes the same.

`make` applies them as it builds, so a rule can count on its node's arguments being simplified, and on a constant
argument of a commutative operation being the second. Rules only save work: code is right without any of them.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar

from warplens.ir import ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.nodes import Node, build, constant, is_constant
from warplens.ir.ops import CONSTANT, Op
from warplens.ir.types import BOOL, F32, S32, U32, U64, Type, signed

Rule = Callable[[Node], Node | None]
RULES: dict[Op, list[Rule]] = {}

READABLE_SIMPLIFIER: ContextVar[Callable[[Node], Node] | None] = ContextVar("readable", default=None)
"""The simplifier that `make` uses instead of these rules, while expressions are being built for people to read."""


def make(op: Op, type: Type, *args: Node, detail: Hashable = None) -> Node:
    """Return the simplest node for an operation."""
    if args and args[0].op is CONSTANT:
        if op in COMPUTE and all(arg.op is CONSTANT for arg in args):
            return constant(type, COMPUTE[op](args[0].type.bits, *(arg.detail for arg in args)))
        if op.commutes:
            args = args[::-1]
    node = build(op, type, *args, detail=detail)
    if simplify := READABLE_SIMPLIFIER.get():
        return simplify(node)
    if (simplest := node.simplest) is None:
        simplest = node.simplest = _simplified(node)
    return simplest


def remake(like: Node, args: Sequence[Node]) -> Node:
    """Apply the operation of the node `like` to other arguments."""
    return make(like.op, like.type, *args, detail=like.detail)


def _simplified(node: Node) -> Node:
    for rule in RULES.get(node.op, ()):
        if simpler := rule(node):
            return simpler
    return node


def rule_in(table: dict[Op, list[Rule]], *operations: Op) -> Callable[[Rule], Rule]:
    """Register a rule for some operations. A rule returns a simpler node, or None if it does not apply."""

    def register(rule: Rule) -> Rule:
        for op in operations:
            table.setdefault(op, []).append(rule)
        return rule

    return register


_rule = functools.partial(rule_in, RULES)


@_rule(ops.ADD, ops.XOR)
def join_constants(node: Node) -> Node | None:
    """(x + 1) + 2 is x + 3."""
    inner, last = node.args
    if last.op is CONSTANT and inner.op is node.op and inner.args[1].op is CONSTANT:
        return make(node.op, node.type, inner.args[0], make(node.op, node.type, inner.args[1], last))
    return None


@_rule(ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.SHL, ops.LSHR, ops.ASHR)
def drop_zero(node: Node) -> Node | None:
    """x + 0, x - 0, x | 0, x ^ 0 and a shift by 0 are all x."""
    return node.args[0] if is_constant(node.args[1], 0) else None


@_rule(ops.MUL, ops.AND)
def drop_identity(node: Node) -> Node | None:
    """x * 1 is x, and so is x & -1."""
    identity = 1 if node.op is ops.MUL else -1
    return node.args[0] if is_constant(node.args[1], identity) else None


@_rule(ops.MUL, ops.AND, ops.OR)
def absorb(node: Node) -> Node | None:
    """x * 0 is 0, and x | -1 is -1."""
    absorbing = -1 if node.op is ops.OR else 0
    return node.args[1] if is_constant(node.args[1], absorbing) else None


@_rule(ops.AND, ops.OR)
def combine_with_itself(node: Node) -> Node | None:
    """x & x is x, and so is x | x."""
    return node.args[0] if node.args[0] is node.args[1] else None


@_rule(ops.SUB, ops.ULT)
def compare_with_itself(node: Node) -> Node | None:
    """x - x is 0, and x < x is false."""
    return constant(node.type, 0) if node.args[0] is node.args[1] else None


@_rule(ops.SUB)
def cancel_addend(node: Node) -> Node | None:
    """(x + y) - y is x."""
    total, term = node.args
    if total.op is ops.ADD and term in total.args:
        return total.args[1] if total.args[0] is term else total.args[0]
    return None


@_rule(ops.OR)
def join_signed_shift(node: Node) -> Node | None:
    """A funnel shift that shifts in a word's own sign is an arithmetic shift."""
    upper, lower = node.args
    if upper.op is not ops.SHL or lower.op is not ops.LSHR or lower.args[1].op is not CONSTANT:
        return None
    signs, left_shift = upper.args
    word, amount = lower.args
    size = node.type.bits
    is_sign = signs.op is ops.ASHR and signs.args[0] is word and is_constant(signs.args[1], size - 1)
    return (
        make(ops.ASHR, node.type, word, amount) if is_sign and is_constant(left_shift, size - amount.detail) else None
    )


@_rule(ops.ULT)
def below_zero(node: Node) -> Node | None:
    """No unsigned number is below 0."""
    return constant(BOOL, 0) if is_constant(node.args[1], 0) else None


@_rule(ops.ULT)
def masked_below(node: Node) -> Node | None:
    """x & 31 is below 32."""
    value, limit = node.args
    if value.op is ops.AND and value.args[1].op is CONSTANT and limit.op is CONSTANT:
        return constant(BOOL, 1) if value.args[1].detail < limit.detail else None
    return None


@_rule(ops.SELECT)
def select_known(node: Node) -> Node | None:
    """A selection with a constant test, or with equal sides, is one of its sides."""
    test, yes, no = node.args
    if test.op is CONSTANT:
        return yes if test.detail else no
    return yes if yes is no else None


@_rule(ops.SELECT)
def select_twice(node: Node) -> Node | None:
    """Inside one side of a selection, a second selection on the same test has a known outcome."""
    test, yes, no = node.args
    if yes.op is ops.SELECT and yes.args[0] is test:
        return make(ops.SELECT, node.type, test, yes.args[1], no)
    if no.op is ops.SELECT and no.args[0] is test:
        return make(ops.SELECT, node.type, test, yes, no.args[2])
    return None


@_rule(ops.BITCAST)
def join_bitcasts(node: Node) -> Node | None:
    [value] = node.args
    if value.type is node.type:
        return value
    return make(ops.BITCAST, node.type, value.args[0]) if value.op is ops.BITCAST else None


_ANY_NAN = (ops.FADD, ops.FMUL, ops.FDIV, ops.FMA, ops.FCMP, ops.CANONICAL)


@_rule(*_ANY_NAN)
def drop_canonical_input(node: Node) -> Node | None:
    """Single-precision arithmetic never shows which NaN it was given, so its inputs need not be canonical."""
    if not ignores_which_nan(node):
        return None
    args = tuple(map(_with_any_nan, node.args))
    return None if args == node.args else remake(node, args)


def ignores_which_nan(node: Node) -> bool:
    """Whether an operation is one on singles that treats every NaN alike."""
    return node.op in _ANY_NAN and node.args[0].type is F32


def _with_any_nan(value: Node) -> Node:
    if value.op is ops.CANONICAL:
        return value.args[0]
    if value.op in (ops.FNEG, ops.FABS):
        return remake(value, [_with_any_nan(value.args[0])])
    return value


@_rule(ops.SELECT)
def select_before_canonical(node: Node) -> Node | None:
    """A choice between two canonical floats is made canonical once, afterwards, where arithmetic can drop that."""
    test, *sides = node.args
    floats = [side.args[0] if side.op is ops.BITCAST else side for side in sides]
    if any(each.op is not ops.CANONICAL for each in floats) or floats[0].type is not floats[1].type:
        return None
    chosen = make(ops.SELECT, floats[0].type, test, *(each.args[0] for each in floats))
    return make(ops.BITCAST, node.type, make(ops.CANONICAL, chosen.type, chosen))


@_rule(ops.SELECT)
def flush_once(node: Node) -> Node | None:
    """A single that has been flushed to zero if it was subnormal need not be flushed again."""
    test, _, bits = node.args
    if not _flushes(node) or test is not _has_no_exponent(bits):
        return None
    earlier = bits
    while earlier.op in (ops.BITCAST, ops.CANONICAL):
        earlier = earlier.args[0]
    return bits if _flushes(earlier) else None


def _flushes(node: Node) -> bool:
    """Whether a node keeps only the sign of a single's bits wherever the exponent is zero, and maybe elsewhere."""
    if node.op is not ops.SELECT or node.type is not U32:
        return False
    test, sign, bits = node.args
    if sign.op is not ops.AND or sign.args != (bits, constant(U32, 1 << 31)):
        return False
    return _has_no_exponent(bits) in (test, *(test.args if test.op is ops.OR else ()))


def _has_no_exponent(bits: Node) -> Node:
    return build(ops.EQ, BOOL, build(ops.AND, U32, bits, constant(U32, 0xFF << 23)), constant(U32, 0))


@_rule(ops.ZEXT)
def extend_truncated(node: Node) -> Node | None:
    """A word that is truncated and extended again is masked instead, since narrowing a vector takes shuffles.

    So is one that is first replaced by a constant in some lanes.
    """
    [value] = node.args
    if value.op is ops.SELECT and value.args[1].op is CONSTANT and _is_truncated(value.args[2], node.type):
        return make(ops.SELECT, node.type, value.args[0], *(make(ops.ZEXT, node.type, side) for side in value.args[1:]))
    if _is_truncated(value, node.type):
        return make(ops.AND, node.type, value.args[0], constant(node.type, value.type.mask))
    return None


def _is_truncated(value: Node, type: Type) -> bool:
    return value.op is ops.TRUNC and value.args[0].type is type is U32 and value.type is not BOOL


@_rule(ops.UMULHI)
def unsigned_high_product_by_shift(node: Node) -> Node | None:
    """The high word of an unsigned product with a power of two is a right shift."""
    value, factor = node.args
    if factor.op is not CONSTANT or factor.detail.bit_count() > 1:
        return None
    if factor.detail <= 1:
        return constant(U32, 0)
    return make(ops.LSHR, U32, value, constant(U32, 33 - factor.detail.bit_length()))


@_rule(ops.SMULHI)
def signed_high_product_by_shift(node: Node) -> Node | None:
    """The high word of a signed product with a positive power of two is an arithmetic right shift."""
    value, factor = node.args
    if factor.op is not CONSTANT or factor.detail.bit_count() != 1 or factor.detail > S32.highest:
        return None
    return make(ops.ASHR, U32, value, constant(U32, min(33 - factor.detail.bit_length(), 31)))


# Integers of 64 bits live in pairs of registers, and addresses are used as pairs too. So the rules below move their
# arithmetic to words, of which a host vector holds twice as many.


@_rule(ops.PACK)
def pack_own_halves(node: Node) -> Node | None:
    """Packing a value's own low and high words gives that value."""
    low, high = node.args
    is_split = low.op is ops.TRUNC and high.op is ops.HIGH and low.args[0] is high.args[0]
    return low.args[0] if is_split else None


@_rule(ops.PACK)
def pack_with_zero(node: Node) -> Node | None:
    low, high = node.args
    return make(ops.ZEXT, U64, low) if is_constant(high, 0) else None


@_rule(ops.TRUNC)
def truncate_extended(node: Node) -> Node | None:
    """Truncating an extended or packed value gives the original, or a shorter extension of it."""
    [value] = node.args
    if value.op in (ops.ZEXT, ops.SEXT, ops.PACK) and value.args[0].type is node.type:
        return value.args[0]
    if value.op in (ops.ZEXT, ops.SEXT) and value.args[0].type.bits < node.type.bits:
        return make(value.op, node.type, value.args[0])
    return None


@_rule(ops.TRUNC)
def low_word_of_arithmetic(node: Node) -> Node | None:
    [value] = node.args
    if value.op in (ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR) and value.type is U64 and node.type is U32:
        return make(value.op, U32, *map(_low, value.args))
    return None


@_rule(ops.HIGH)
def high_word_of_extended(node: Node) -> Node | None:
    [value] = node.args
    if value.op is ops.PACK:
        return value.args[1]
    if value.op is ops.ZEXT:
        return constant(U32, 0)
    return make(ops.ASHR, U32, _low(value), constant(U32, 31)) if value.op is ops.SEXT else None


@_rule(ops.HIGH)
def high_word_of_logic(node: Node) -> Node | None:
    [value] = node.args
    return make(value.op, U32, *map(_high, value.args)) if value.op in (ops.AND, ops.OR, ops.XOR) else None


@_rule(ops.HIGH)
def high_word_of_sum(node: Node) -> Node | None:
    [value] = node.args
    if value.op is not ops.ADD:
        return None
    carry = make(ops.ULT, BOOL, _low(value), _low(value.args[1]))
    total = make(ops.ADD, U32, *map(_high, value.args))
    return make(ops.ADD, U32, total, make(ops.ZEXT, U32, carry))


@_rule(ops.HIGH)
def high_word_of_product(node: Node) -> Node | None:
    [value] = node.args
    if value.op is not ops.MUL:
        return None
    extension = value.args[0].op
    if extension not in (ops.ZEXT, ops.SEXT) or not _is_extended(value.args[1], extension):
        return None
    return make(ops.SMULHI if extension is ops.SEXT else ops.UMULHI, U32, *map(_low, value.args))


def _low(value: Node) -> Node:
    return make(ops.TRUNC, U32, value)


def _high(value: Node) -> Node:
    return make(ops.HIGH, U32, value)


def _is_extended(value: Node, extension: Op) -> bool:
    """Whether a 64-bit value equals its own low word, extended by the operation `extension`."""
    if value.op is not CONSTANT:
        return value.op is extension
    low: int = value.detail & U32.mask
    return is_constant(value, signed(U32.bits, low) if extension is ops.SEXT else low)
