"""Recognise a division by a constant from what an expression computes, whatever instructions it came from.

The rules in `ir.reading.division` prove the common forms. There are many others, with 64-bit words or with products
made of 16-bit ones. Those are only named as idioms, and pseudocode still shows their arithmetic.
"""

import random

from warplens.ir import ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Node, build, constant
from warplens.ir.reading.matching import both_orders, subject, with_constant
from warplens.ir.reading.sums import same_low_word
from warplens.ir.reading.table import crosses_lanes
from warplens.ir.types import U32, U64, Type
from warplens.program.arch import WARP_SIZE

_LAST_STEPS = (ops.LSHR, ops.ADD, ops.SUB, ops.HIGH)
_PARTS = (ops.ZEXT, ops.SEXT, ops.TRUNC, ops.HIGH)
_MOST_NODES = 80
_SMALLEST_FACTOR = 0x400


def quotient(value: Node) -> Node | None:
    """Return `x / d` if the value equals that for a sample of dividends, and otherwise None.

    The sample has random dividends, and those at which a slightly wrong factor would fail first.
    """
    value = _of_both_words(value)
    if value.op not in _LAST_STEPS or value.type not in (U32, U64):
        return None
    dividend = _multiplied(value)
    if dividend is None or dividend.type is not value.type or not _depends_only_on(value, dividend):
        return None
    for op in (ops.UDIV, ops.SDIV):
        highest = value.type.mask >> (op is ops.SDIV)
        largest = evaluate(value, {dividend: highest})[0]
        divisor = highest // largest if largest else 0
        if divisor.bit_count() < 2:
            continue
        dividends = _test_dividends(value.type, highest, divisor)
        wanted = [COMPUTE[op](value.type.bits, each, divisor) & value.type.mask for each in dividends]
        if evaluate(value, {dividend: dividends}) == wanted:
            return build(op, value.type, dividend, constant(value.type, divisor))
    return None


def _of_both_words(value: Node) -> Node:
    """If a value is the low word of a 64-bit value, return that value. Otherwise return it unchanged.

    The low word of a 64-bit right shift is computed by joining bits of both words.
    """
    if value.op is ops.TRUNC:
        return value.args[0]
    for low, high in both_orders(value) if value.op is ops.OR and value.type is U32 else ():
        kept = with_constant(low, ops.LSHR)
        moved = kept and subject(high, ops.SHL, U32.bits - kept[1])
        if kept and moved and moved.op is ops.HIGH and same_low_word(kept[0], build(ops.TRUNC, U32, *moved.args)):
            return build(ops.LSHR, U64, *moved.args, constant(U64, kept[1]))
    return value


def _multiplied(value: Node) -> Node | None:
    """Find the nearest product with a large constant, and return the value that it multiplies, in whole or in part."""
    worklist = [value]
    for node in worklist:
        product = with_constant(node, ops.MUL)
        if product and product[1] >= _SMALLEST_FACTOR:
            return _whole(product[0])
        if len(worklist) < _MOST_NODES:
            worklist += node.args
    return None


def _whole(part: Node) -> Node:
    """Strip the extensions, truncations and half-word selections from a value."""
    while part.op in _PARTS or subject(part, ops.AND, 0xFFFF) or subject(part, ops.LSHR, 16):
        part = part.args[0]
    return part


def _depends_only_on(value: Node, source: Node) -> bool:
    """Whether a value is a small integer expression of `source` and constants, within one lane."""
    seen = {source}
    worklist = [value]
    while worklist:
        node = worklist.pop()
        if node in seen or node.op is ops.CONSTANT:
            continue
        if node.op.is_leaf or node.type.floating or crosses_lanes(node) or len(seen) > _MOST_NODES:
            return False
        seen.add(node)
        worklist += node.args
    return True


def _test_dividends(type: Type, highest: int, divisor: int) -> list[int]:
    """Choose a dividend for each lane: values around the first and last multiples, with both signs, and random ones."""
    last = highest // divisor * divisor
    edges = [0, divisor - 1, divisor, last - divisor, last - 1, last, highest, highest + 1]
    generator = random.Random(divisor)
    others = [generator.getrandbits(type.bits) for _ in range(WARP_SIZE - 2 * len(edges))]
    return [sign * edge & type.mask for edge in edges for sign in (1, -1)] + others
