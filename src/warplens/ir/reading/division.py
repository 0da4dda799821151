"""Rules that find division by a constant. Compilers multiply by about 2^n / d instead, and shift right by n.

Each rule proves that the factor is close enough for every dividend, as in Hacker's Delight, chapter 10.
"""

from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.nodes import Node, build, constant
from warplens.ir.ops import Op
from warplens.ir.reading.matching import both_orders, combined, possible_bits, scaled, subject, with_constant
from warplens.ir.reading.sums import same_low_word
from warplens.ir.reading.table import rule
from warplens.ir.rules import make
from warplens.ir.types import S32, U32, U64, signed

_REMAINDERS = {ops.UDIV: ops.UREM, ops.SDIV: ops.SREM}


class _Scaled(NamedTuple):
    """The expression `value * factor / 2^shift`, rounded down."""

    value: Node
    factor: int
    shift: int

    def divisor(self, highest: int, is_negative: bool = False) -> int | None:
        """Return the constant that this divides by, if it does so exactly for all magnitudes up to `highest`."""
        if self.factor <= 0 or self.shift > 2 * U32.bits:
            return None
        unit = 1 << self.shift
        divisor = -(-unit // self.factor)
        excess = self.factor * divisor - unit
        hardest = highest - (highest + 1) % divisor
        is_exact = excess * hardest <= unit if is_negative else excess * hardest < unit
        return divisor if is_exact and excess and divisor <= highest else None


def _high_product(node: Node, extension: Op) -> _Scaled | None:
    """Match the high word of a product of an extended word and a constant."""
    if node.op is not ops.HIGH or not (found := with_constant(node.args[0], ops.MUL)):
        return None
    extended, bits = found
    factor = signed(U64.bits, bits)
    is_word = extended.op is extension and extended.args[0].type is U32
    lowest, highest = (S32.lowest, S32.highest) if extension is ops.SEXT else (0, U32.highest)
    return _Scaled(extended.args[0], factor, 32) if is_word and lowest <= factor <= highest else None


def _unsigned_product(node: Node) -> _Scaled | None:
    """Match any of the forms in which compilers multiply an unsigned word by a constant reciprocal."""
    if found := _high_product(node, ops.ZEXT):
        return found
    if (small := with_constant(node, ops.MUL)) and possible_bits(small[0]) * small[1] <= U32.mask:
        return _Scaled(*small, 0)
    # With t for the high product, (x - t) / 2 + t gives the factor a 33rd bit.
    for half, high in both_orders(node) if node.op is ops.ADD else ():
        found = _high_product(high, ops.ZEXT)
        difference = subject(half, ops.LSHR, 1)
        if found and difference and same_low_word(difference, make(ops.SUB, U32, found.value, high)):
            return _Scaled(found.value, found.factor + (1 << 32), 33)
    return None


def _signed_product(node: Node) -> _Scaled | None:
    """Match a signed high product. If its factor has wrapped to a negative number, the value is added back."""
    for high, value in both_orders(node) if node.op is ops.ADD else ():
        found = _high_product(high, ops.SEXT)
        if found and found.value is value and found.factor < 0:
            return _Scaled(value, found.factor + (1 << 32), 32)
    return _high_product(node, ops.SEXT)


@rule(ops.LSHR)
def unsigned_quotient(node: Node) -> Node | None:
    """Recognise an unsigned division by a constant."""
    shifted = with_constant(node, ops.LSHR)
    found = shifted and node.type is U32 and _unsigned_product(shifted[0])
    if not shifted or not found:
        return None
    divisor = found._replace(shift=found.shift + shifted[1]).divisor(possible_bits(found.value))
    if not divisor:
        return None
    if (halved := with_constant(found.value, ops.LSHR)) and divisor << halved[1] <= U32.mask:
        return combined(ops.UDIV, halved[0], divisor << halved[1])
    return combined(ops.UDIV, found.value, divisor)


@rule(ops.ADD, ops.SUB)
def signed_quotient(node: Node) -> Node | None:
    """Recognise a signed division by a constant. Compilers add one to a negative result to round it toward zero."""
    if node.type is not U32:
        return None
    for rounded, correction in both_orders(node) if node.op is ops.ADD else [node.args]:
        product, shift = with_constant(rounded, ops.ASHR) or (rounded, 0)
        found = _signed_product(product)
        negative = subject(correction, ops.LSHR if node.op is ops.ADD else ops.ASHR, 31)
        if found and negative in (product, rounded, found.value):
            found = found._replace(shift=found.shift + shift)
            divisor = found.divisor(S32.highest)
            if divisor and found.divisor(-S32.lowest, is_negative=True):
                return combined(ops.SDIV, found.value, divisor)
    return None


def _biased(node: Node, shift: int) -> Node | None:
    """Match a sum that adds 2^shift - 1 to a value where that value is negative, and return the value."""
    for value, bias in both_orders(node) if node.op is ops.ADD and node.type is U32 and 0 < shift < 31 else ():
        signs = subject(bias, ops.LSHR, 32 - shift)
        if signs and (subject(signs, ops.ASHR, 31) is value or shift == 1 and signs is value):
            return value
    return None


@rule(ops.ASHR)
def quotient_by_power(node: Node) -> Node | None:
    """Recognise a signed division by a power of two."""
    found = with_constant(node, ops.ASHR)
    if found and (value := _biased(*found)):
        return combined(ops.SDIV, value, 1 << found[1])
    return None


@rule(ops.SUB)
def remainder_by_power(node: Node) -> Node | None:
    """Recognise the signed remainder of a division by a power of two."""
    value, multiple = node.args
    found = with_constant(multiple, ops.AND)
    divisor = -found[1] & U32.mask if found else 0
    if found and divisor.bit_count() == 1 and _biased(found[0], divisor.bit_length() - 1) is value:
        return combined(ops.SREM, value, divisor)
    return None


@rule(ops.ADD, ops.SUB)
def remainder(node: Node) -> Node | None:
    """x - d * (x / d) is x % d."""
    for term in node.args:
        quotient, scale = scaled(term)
        if quotient.op not in _REMAINDERS:
            continue
        value, whole = quotient.args
        divisor = min(scale, -scale & U32.mask)
        if quotient.op is ops.UDIV and whole.detail % divisor == 0 and (whole.detail // divisor).bit_count() == 1:
            value = combined(ops.LSHR, value, (whole.detail // divisor).bit_length() - 1)  # x / 12 is (x >> 2) / 3.
        elif whole.detail != divisor:
            continue
        product = build(ops.MUL, U32, quotient, constant(U32, divisor))
        if same_low_word(node, build(ops.SUB, U32, value, product)):
            return combined(_REMAINDERS[quotient.op], value, divisor)
    return None
