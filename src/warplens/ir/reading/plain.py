"""Rules that make arithmetic readable by removing the machine's details from it."""

from warplens.ir import ops
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.primitives import byte, carry, from_bytes, magnitude, second_carry, sign_of
from warplens.ir.reading.matching import (
    addends,
    both_orders,
    combined,
    inverted,
    possible_bits,
    subject,
    total,
    with_constant,
)
from warplens.ir.reading.sums import same_low_word
from warplens.ir.reading.table import rule
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, U32, U64, Rounding, integer
from warplens.ir.values import Value

_SHIFTS = (ops.SHL, ops.LSHR, ops.ASHR)


@rule(ops.CANONICAL)
def any_nan(node: Node) -> Node | None:
    """People do not care which NaN a result is, so drop the step that makes it canonical."""
    return node.args[0]


@rule(ops.ADD)
def add_negated(node: Node) -> Node | None:
    """x + -y, and x + ~y + 1, are x - y."""
    for other, term in both_orders(node):
        if term.op is ops.SUB and is_constant(term.args[0], 0):
            return make(ops.SUB, node.type, other, term.args[1])
    if rest := subject(node, ops.ADD, 1):
        for other, term in both_orders(rest) if rest.op is ops.ADD else [(constant(node.type, 0), rest)]:
            if value := inverted(term):
                return make(ops.SUB, node.type, other, value)
    return None


@rule(ops.SUB)
def subtract_constant(node: Node) -> Node | None:
    """x - c is x + -c, so that the other rules need to match only sums."""
    found = with_constant(node, ops.SUB)
    return found and combined(ops.ADD, found[0], -found[1])


@rule(ops.MUL)
def multiply_by_power(node: Node) -> Node | None:
    """A product with a power of two is a shift, and a product with -1 is a negation."""
    found = with_constant(node, ops.MUL)
    if not found or node.type is not U32:
        return None
    value, factor = found
    if factor == U32.mask:
        return make(ops.SUB, U32, constant(U32, 0), value)
    return combined(ops.SHL, value, factor.bit_length() - 1) if factor.bit_count() == 1 else None


@rule(ops.TRUNC)
def low_word_of_product(node: Node) -> Node | None:
    """Show a product as 32 bits wide if only its low word is used."""
    [value] = node.args
    if value.op is ops.MUL and node.type is U32 and all(arg.op is not ops.MUL for arg in value.args):
        return make(ops.MUL, U32, *(make(ops.TRUNC, U32, arg) for arg in value.args))
    return None


@rule(ops.SELECT)
def shift_out(node: Node) -> Node | None:
    """Drop the test for a shift by the whole width or more. In readable expressions, such a shift gives 0 anyway."""
    test, shifted, otherwise = node.args
    amount = subject(test, ops.ULT, node.type.bits)
    if amount and shifted.op in (ops.SHL, ops.LSHR) and is_constant(otherwise, 0) and node.type.bits >= U32.bits:
        unlimited = _unlimited(amount, node.type.bits)
        return shifted if _narrow(shifted.args[1]) in (amount, unlimited) else None
    return None


@rule(*_SHIFTS)
def drop_shift_limit(node: Node) -> Node | None:
    """Drop the clamping of a shift amount to the width."""
    value, given = node.args
    size = node.type.bits
    amount = _narrow(given)
    if node.op is ops.ASHR and amount.op is ops.SELECT and is_constant(amount.args[2], size - 1):
        amount = amount.args[1] if subject(amount.args[0], ops.ULT, size) is amount.args[1] else amount
    amount = _unlimited(amount, size)
    if amount is _narrow(given):
        return None
    return remake(node, [value, amount if amount.type is node.type else make(ops.ZEXT, node.type, amount)])


def _narrow(amount: Node) -> Node:
    """Strip the extension to 64 bits from a shift amount."""
    return amount.args[0] if amount.op is ops.ZEXT and amount.type is U64 else amount


def _unlimited(amount: Node, size: int) -> Node:
    """Strip `min(amount, size)` from a shift amount."""
    return subject(amount, ops.UMIN, size) or amount


@rule(*_SHIFTS)
def shift_nothing(node: Node) -> Node | None:
    """A shift of zero is zero, and so is a logical shift by the whole width or more."""
    found = with_constant(node, node.op)
    is_gone = found and found[1] >= node.type.bits and node.op is not ops.ASHR
    return constant(node.type, 0) if is_gone or is_constant(node.args[0], 0) else None


@rule(ops.SHL, ops.LSHR)
def shift_part(node: Node) -> Node | None:
    """Drop the side of an `|`, or the mask, that a shift makes irrelevant."""
    found = with_constant(node, node.op)
    if not found or found[1] >= node.type.bits:
        return None
    value, amount = found
    mask = node.type.mask
    kept = mask >> amount if node.op is ops.SHL else mask << amount & mask
    for wanted, lost in both_orders(value) if value.op is ops.OR else ():
        if not possible_bits(lost) & kept:
            return combined(node.op, wanted, amount)
    if (masked := with_constant(value, ops.AND)) and masked[1] & kept == kept:
        return combined(node.op, masked[0], amount)
    if node.op is ops.LSHR and (source := subject(value, ops.SHL, amount)):
        return combined(ops.AND, source, mask >> amount)
    return None


@rule(ops.AND)
def drop_mask(node: Node) -> Node | None:
    """Merge nested masks, and drop a mask that clears no bit which could be set."""
    found = with_constant(node, ops.AND)
    if not found:
        return None
    value, mask = found
    if inner := with_constant(value, ops.AND):
        return combined(ops.AND, inner[0], inner[1] & mask)
    return None if possible_bits(value) & ~mask else value


@rule(ops.ZEXT)
def extend_truncated(node: Node) -> Node | None:
    """Merge nested zero extensions, and write the extension of a truncated word as a mask."""
    [value] = node.args
    if value.op is ops.ZEXT:
        return make(ops.ZEXT, node.type, value.args[0])
    is_mask = value.op is ops.TRUNC and value.args[0].type is node.type is U32
    return combined(ops.AND, value.args[0], value.type.mask) if is_mask else None


@rule(ops.ADD)
def product_of_halves(node: Node) -> Node | None:
    """Recognise a product of words, which Maxwell and Pascal compute from three products of their halves."""
    terms = addends(node, 3) if node.type is U32 else []
    for term in terms:
        product = subject(term, ops.SHL, 16)
        for upper, lower in both_orders(product) if product and product.op is ops.MUL else ():
            a = subject(upper, ops.LSHR, 16)
            b = subject(lower, ops.AND, 0xFFFF) or lower
            if a and possible_bits(lower) <= 0xFFFF and (whole := _with_product(terms, term, a, b)):
                return whole
    return None


def _with_product(terms: list[Node], found: Node, a: Node, b: Node) -> Node | None:
    """Replace `found` and the other partial products of `a` and `b` among `terms` by `a * b`, if all are there."""
    low = combined(ops.AND, a, 0xFFFF)
    products = [make(ops.MUL, U32, low, combined(ops.AND, b, 0xFFFF))]
    if possible_bits(b) > 0xFFFF:
        products.append(combined(ops.SHL, make(ops.MUL, U32, low, combined(ops.LSHR, b, 16)), 16))
    rest = list(terms)
    rest.remove(found)
    for product in products:
        term = next((term for term in rest if same_low_word(term, product)), None)
        if term is None:
            return None
        rest.remove(term)
    return total(U32, [make(ops.MUL, U32, a, b), *rest])


@rule(ops.NAMED)
def impossible_carry(node: Node) -> Node | None:
    """A sum whose addends are too small to overflow has no carry."""
    if is_call(node, carry) or is_call(node, second_carry):
        times = 1 if is_call(node, carry) else 2
        if sum(map(possible_bits, node.args)) < times << node.args[0].type.bits:
            return constant(BOOL, 0)
    return None


@rule(ops.NAMED)
def extend_bytes(node: Node) -> Node | None:
    """Recognise a byte permutation that only extends the lowest bytes of a word, by zeros or by their sign."""
    if not is_call(node, from_bytes) or not is_call(node.args[0], byte):
        return None
    if all(is_constant(part, 0) for part in node.args[1:]) and not is_constant(node.args[0].args[1], 0):
        return node.args[0]
    word = node.args[0].args[0]
    in_place = [is_call(part, byte) and part.args == (word, constant(U32, i)) for i, part in enumerate(node.args)]
    count = [*in_place, False].index(False)
    rest = node.args[count:]
    if not rest:
        return word
    if count not in (1, 2):
        return None
    piece = make(ops.TRUNC, integer(8 * count), word)
    if all(is_constant(part, 0) for part in rest):
        return make(ops.ZEXT, U32, piece)
    is_signed = all(is_call(part, sign_of) and part.args[0] is node.args[count - 1] for part in rest)
    return make(ops.SEXT, U32, piece) if is_signed else None


@rule(ops.SELECT)
def select_floats(node: Node) -> Node | None:
    """A selection between a float's bits and another value is a selection between floats."""
    test, *sides = node.args
    floats = [side.args[0] for side in sides if side.op is ops.BITCAST and side.args[0].type.floating]
    if not floats or any(side.op not in (ops.BITCAST, ops.CONSTANT, ops.VARIABLE, ops.SELECT) for side in sides):
        return None
    chosen = make(ops.SELECT, floats[0].type, test, *(make(ops.BITCAST, floats[0].type, side) for side in sides))
    return make(ops.BITCAST, node.type, chosen)


@rule(ops.BITCAST)
def view_choice(node: Node) -> Node | None:
    """Move a reinterpretation as a float inside a selection between leaves."""
    [value] = node.args
    if node.type.floating and value.op is ops.SELECT and not any(side.args for side in value.args[1:]):
        test, *sides = value.args
        return make(ops.SELECT, node.type, test, *(make(ops.BITCAST, node.type, side) for side in sides))
    return None


@rule(ops.FADD)
def add_negated_float(node: Node) -> Node | None:
    """x + -0 is x. Compilers negate a float by adding its negation to -0."""
    for value, zero in both_orders(node):
        if is_constant(zero, 1 << node.type.bits - 1) and node.detail is not Rounding.DOWN:
            return value
    return None


@rule(ops.SELECT)
def absolute_value(node: Node) -> Node | None:
    """x < 0 ? -x : x is abs(x)."""
    test, negative, value = node.args
    is_negation = negative.op is ops.SUB and negative.args == (constant(node.type, 0), value)
    if is_negation and subject(test, ops.SLT, 0) is value:
        return magnitude(Value(value, integer(node.type.bits, signed=True))).node
    return None
