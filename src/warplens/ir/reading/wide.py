"""Rules that recognise 64-bit arithmetic in operations on pairs of words."""

import itertools
from collections.abc import Callable, Iterator

from warplens.ir import ops
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.primitives import carry, second_carry
from warplens.ir.reading.matching import (
    addends,
    both_orders,
    combined,
    inverted,
    possible_bits,
    scaled,
    subject,
    total,
    with_constant,
)
from warplens.ir.reading.sums import same_low_word
from warplens.ir.reading.table import rule
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import Value
from warplens.ir.variables import are_halves

_ZERO = constant(U32, 0)


def _pack(low: Node, high: Node) -> Node:
    return make(ops.PACK, U64, low, high)


def _carry_in(term: Node, function: Callable[..., Value] = carry) -> Node | None:
    """If a term is the carry out of a 32-bit sum, extended to a word, return the call that computes the carry."""
    is_carry = term.op is ops.ZEXT and is_call(term.args[0], function)
    return term.args[0] if is_carry and term.args[0].args[0].type is U32 else None


@rule(ops.ADD)
def add_with_carry(node: Node) -> Node | None:
    """A sum that takes the carries of another is the high word of a 64-bit sum."""
    if node.type is not U32:
        return None
    for rest, last in both_orders(node):
        if whole := _sum_with_carries(rest, last):
            return make(ops.HIGH, U32, whole)
    return None


def _sum_with_carries(rest: Node, last: Node) -> Node | None:
    """Return the 64-bit sum whose high word is `rest + last`, if `last` is a carry that completes one."""
    if twice := _carry_in(last, second_carry):
        splits = both_orders(rest) if rest.op is ops.ADD else [(_ZERO, rest)]
        rests = [highs for highs, term in splits if (once := _carry_in(term)) and once.args == twice.args]
        is_complete = sum(map(possible_bits, twice.args)) < 3 << 32
        return _paired(twice.args, rests[0]) if rests and is_complete else None
    once = _carry_in(last)
    if not once or sum(map(possible_bits, once.args)) >= 2 << 32 or any(map(_carry_in, once.args)):
        return None
    return _paired(once.args, rest)


def _paired(lows: tuple[Node, ...], high_sum: Node) -> Node:
    """Build a 64-bit sum from its low words and the sum of its high words.

    Any pairing of high with low words gives the same sum, so choose the pairing that restores the original values.
    """
    highs = [high_sum]
    choices = []
    while len(highs) <= len(lows):
        padded = [*highs, *[_ZERO] * (len(lows) - len(highs))]
        choices += [list(map(_pack, lows, order)) for order in itertools.permutations(padded)]
        if highs[0].op is not ops.ADD:
            break
        highs[:1] = highs[0].args
    return total(U64, min(choices, key=lambda terms: sum(map(_implausibility, terms))))


def _implausibility(value: Node) -> int:
    """Score how unlikely it is that the source had this 64-bit value. A natural value scores 0."""
    value = inverted(value) or value
    if value.op is ops.PACK:
        return 0 if are_halves(*value.args) else 4
    if value.op is ops.CONSTANT:
        return 0 if value.detail >> 31 in (0, 1, U64.mask >> 31) else 2
    return 1 if value.op is ops.ZEXT else 0


@rule(ops.PACK)
def pack_whole(node: Node) -> Node | None:
    """Recognise a pair of words that are the two halves of one 64-bit expression."""
    low, high = node.args
    return next((whole for whole in _having_high_word(low, high) if same_low_word(whole, low)), None)


def _having_high_word(low: Node, high: Node) -> Iterator[Node]:
    """Yield 64-bit values whose high word is `high`. `low` is only a hint, and the caller must check it."""
    if high.op is ops.HIGH:
        yield high.args[0]
    if whole := _sum_with_carries(_ZERO, high):
        yield whole
    for shift, extension in ((ops.ASHR, ops.SEXT), (ops.LSHR, ops.ZEXT)):
        if (found := with_constant(high, shift)) and found[1] < 32:
            extended = make(extension, U64, found[0])
            yield from [extended] if shift is ops.ASHR and found[1] == 31 else []
            yield combined(ops.MUL, extended, 1 << 32 - found[1])
    if funnel := _funnel(high):
        yield combined(ops.MUL, _pack(*funnel[:2]), 1 << 32 - funnel[2])
    if (plain_low := inverted(low)) and (inverted(high) or high.op is ops.CONSTANT):
        yield combined(ops.XOR, _pack(plain_low, combined(ops.XOR, high, -1)), -1)
    if high.op is ops.ADD:
        yield from _products(addends(high))


def _funnel(node: Node) -> tuple[Node, Node, int] | None:
    """Match the low word of a 64-bit right shift. Return the low word, the high word and the distance."""
    for upper, lower in both_orders(node) if node.op is ops.OR else ():
        if (found := with_constant(lower, ops.LSHR)) and (high := subject(upper, ops.SHL, 32 - found[1])):
            return found[0], high, found[1]
    return None


def _products(terms: list[Node]) -> Iterator[Node]:
    """Yield the 64-bit products whose high word is the sum of `terms`.

    That word is the high word of the low words' product, plus two cross products.
    """
    for position, term in enumerate(terms):
        crosses = terms[:position] + terms[position + 1 :]
        whole = term.args[0] if term.op is ops.HIGH else term
        for product, rest in both_orders(whole) if whole.op is ops.ADD else [(whole, constant(U64, 0))]:
            if whole is term or product.op is not ops.MUL or max(map(possible_bits, product.args)) > U32.mask:
                continue
            a, b = (make(ops.TRUNC, U32, factor) for factor in product.args)
            if highs := _high_factors(a, b, crosses):
                yield make(ops.ADD, U64, make(ops.MUL, U64, *map(_pack, (a, b), highs)), rest)


def _high_factors(a: Node, b: Node, crosses: list[Node]) -> list[Node] | None:
    """Find the high words of two factors from their low words, `a` and `b`, and their cross products."""
    for first, second in itertools.permutations([*crosses, _ZERO, _ZERO][:2]) if len(crosses) <= 2 else ():
        a_high = _other_factor(first, b)
        b_high = _other_factor(second, a)
        if a_high and b_high:
            return [a_high, b_high]
    return None


def _other_factor(product: Node, factor: Node) -> Node | None:
    """Return what `factor` is multiplied by in a product, or None if it is not one of its factors."""
    if product is _ZERO:
        return _ZERO
    value, scale = scaled(product)
    pairs = both_orders(product) if product.op is ops.MUL else [(value, constant(U32, scale))]
    return next((other for other, one in pairs if one is factor), None)


@rule(ops.PACK)
def pack_shifted_right(node: Node) -> Node | None:
    """Recognise a 64-bit right shift by a constant."""
    low, high = node.args
    if (funnel := _funnel(low)) and high.op in (ops.LSHR, ops.ASHR) and subject(high, high.op, funnel[2]) is funnel[1]:
        return combined(high.op, _pack(*funnel[:2]), funnel[2])
    return None


@rule(ops.PACK)
def pack_choices(node: Node) -> Node | None:
    """A pair of selections on the same test is one 64-bit selection."""
    low, high = node.args
    if low.op is not ops.SELECT or high.op is not ops.SELECT or low.args[0] is not high.args[0]:
        return None
    if any(side.op is ops.SELECT for side in low.args[1].args[1:] + low.args[2].args[1:]):
        return None  # Otherwise the rule would recurse to the end of a long chain of selections.
    return make(ops.SELECT, U64, low.args[0], *map(_pack, low.args[1:], high.args[1:]))


@rule(ops.HIGH)
def add_to_high_word(node: Node) -> Node | None:
    """Adding a value whose low word is zero to a product changes only the high word."""
    for value, term in both_orders(node.args[0]) if node.args[0].op is ops.ADD else ():
        if term.op is ops.PACK and is_constant(term.args[0], 0) and value.op is ops.MUL:
            return make(ops.ADD, U32, make(ops.HIGH, U32, value), term.args[1])
    return None


@rule(ops.SELECT)
def compare_pairs(node: Node) -> Node | None:
    """Recognise a 64-bit comparison, in which the low words decide if the high words are equal."""
    equal, lows, highs = node.args
    if node.type is not BOOL or equal.op is not ops.EQ or equal.args[0].type is not U32:
        return None
    is_inverted = bool(inverted(lows) and inverted(highs))
    if is_inverted:
        lows = lows.args[0]
        highs = highs.args[0]
    is_alike = (lows.op, highs.op) in ((ops.EQ, ops.EQ), (ops.ULT, ops.ULT), (ops.ULT, ops.SLT))
    if not is_alike or set(highs.args) != set(equal.args) or lows.args[0].type is not U32:
        return None
    return combined(ops.XOR, make(highs.op, BOOL, *map(_pack, lows.args, highs.args)), is_inverted)
