"""Integer arithmetic before Volta, whose carries go through the condition code."""

from warplens.ir.types import S16, S32, S64, U16, U32, U64, Type
from warplens.ir.values import Value, field, high_word, low_word, select
from warplens.isa.carries import Sum, Term, add_up, flagged_sum, set_flags, term, write_flagged
from warplens.isa.integer import extreme, scaled_index
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import CARRY, ZERO_FLAG

_WORDS = {"U32": U32, "S32": S32}
_HALVES = {"U16": U16, "S16": S16}


def _write_saturating(op: Operation, terms: list[Term]) -> None:
    """Add terms and write the sum, clamped to the signed range if `.SAT` is given."""
    total = flagged_sum(op, terms)
    limit = select(total.value.bit(31), S32.highest, S32.lowest)
    op.write(0, select(total.overflow(), limit, total.value) if op.has("SAT") else total.value)


@instruction("IADD", "IADD32I", unit=Unit.ALU, until=70)
def add(op: Operation) -> None:
    """Add two integers. `.CC` on the destination sets the carry flag, and `.X` adds it. `.SAT` saturates."""
    _write_saturating(op, [term(op, 1, U32), term(op, 2, U32)])


@instruction("ISUB", unit=Unit.ALU, until=50)
def subtract(op: Operation) -> None:
    """Subtract the second integer from the first. It is `IADD` with that operand negated."""
    subtrahend = term(op, 2, U32)
    _write_saturating(op, [term(op, 1, U32), Term(subtrahend.value, not subtrahend.negated)])


@instruction("IADD3", unit=Unit.ALU, since=50, until=70)
def add_three(op: Operation) -> None:
    """Add three integers. `.RS` and `.LS` shift the sum of the first two by 16 bits."""
    terms = []
    for i in (1, 2, 3):
        word = op.read_plain(i, U32)
        half = op[i].take_suffix("H0", "H1")
        terms.append(term(op, i, U32, field(word, 16 * (half == "H1"), U16).to(U32) if half else word))
    if shift := op.which("RS", "LS"):
        two = add_up(terms[:2])
        terms[:2] = [Term(two.value >> 16 | two.carried_once().to(U32) << 16 if shift == "RS" else two.value << 16)]
    op.write(0, flagged_sum(op, terms).value)


@instruction("ISCADD", "ISCADD32I", unit=Unit.ALU, until=70)
def shift_and_add(op: Operation) -> None:
    """Shift the first integer left and add the second."""
    shifted = op.read_plain(1, U32) << op.immediate(3)
    op.write(0, flagged_sum(op, [term(op, 1, U32, shifted), term(op, 2, U32)]).value)


@instruction("LEA", unit=Unit.ALU, since=50, until=70)
def scale_and_add(op: Operation) -> None:
    """Shift an index left and add a base; `.HI` gives the high word.

    A leading predicate tells a generic load or store whether the address is outside the shared and local windows.
    """
    outside = op.take_predicates(0, most=1)
    result = flagged_sum(op, [scaled_index(op, shift_optional=True), term(op, 2, U32)]).value
    op.write(0, result)
    for slot in outside:
        op.write(slot, result != 0)


def _product(op: Operation) -> Value:
    """Multiply the first two operands. Return the low word, or the high word with `.HI`."""
    first = op.choose(_WORDS, S32)
    a = op.read_plain(1, first)
    b = op.read_plain(2, op.choose(_WORDS, first))
    product = a.to(U64) * b.to(U64)
    return high_word(product) if op.has("HI") else low_word(product)


@instruction("IMUL", "IMUL32I", unit=Unit.TRANSCENDENTAL, until=70)
def multiply(op: Operation) -> None:
    """Multiply two integers. `.HI` keeps the high word."""
    write_flagged(op, _product(op))


@instruction("IMAD", "IMAD32I", unit=Unit.TRANSCENDENTAL, until=70)
def multiply_add(op: Operation) -> None:
    """Add an integer to the low word of a product, or with `.HI` to its high word. Carries are as for `IADD`."""
    product = Term(_product(op), op[1].take_sign("-") != op[2].take_sign("-"))
    _write_saturating(op, [product, term(op, 3, U32)])


@instruction("XMAD", unit=Unit.MULTIPLY, since=50, until=70)
def multiply_add_halves(op: Operation) -> None:
    """Multiply 16-bit halves and add a word. Three of these make a 32-bit product.

    `.PSL` shifts the product left by 16, and `.MRG` puts the second operand's low half in the result's high half.
    `.CLO` and `.CHI` add one half of the third operand, `.CBCC` adds to it the second shifted left by 16, and `.CSFU`
    takes off the borrows that the negative cross products of a signed multiplication leave.
    """
    words = [op.read(i, U32) for i in (1, 2)]
    a, b = (_half(op, i, word, op.choose(_HALVES, U16)) for i, word in zip((1, 2), words, strict=True))
    c = op.read(3, U32)
    signs = select(words[1] & 0xFFFF != 0, a >> 31, 0) + select(words[0] & 0xFFFF != 0, b >> 31, 0)
    addend = op.choose({"CLO": c & 0xFFFF, "CHI": c >> 16, "CBCC": c + (words[1] << 16), "CSFU": c - (signs << 16)}, c)
    result = flagged_sum(op, [Term(a * b << 16 if op.has("PSL") else a * b), Term(addend)]).value
    op.write(0, result & 0xFFFF | words[1] << 16 if op.has("MRG") else result)


def _half(op: Operation, which: int, word: Value, type: Type) -> Value:
    """Extract and extend the half of a word that the operand's `.H0` or `.H1` selects."""
    return field(word, 16 * (op[which].take_suffix("H0", "H1") == "H1"), type).to(U32)


@instruction("IMNMX", unit=Unit.ALU, until=70)
def minimum_or_maximum(op: Operation) -> None:
    """Take the minimum of two integers if the predicate holds, else the maximum.

    For 64 bits, `.XHI` compares the high words and leaves the outcome in the flags, which `.XLO` follows.
    """
    type = op.choose(_WORDS, S32)
    smaller = op.predicate(3)
    part = op.which("XHI", "XLO")
    a = op.read(1, type)
    b = op.read(2, type)
    result = extreme(smaller, a, b)
    if part == "XLO":
        result = select(op.get(ZERO_FLAG), result, select(op.carry_in(CARRY) ^ smaller, a, b))
    if part == "XHI":
        set_flags(op, a - b, Sum(a - b, lambda: a >= b))
    write_flagged(op, result)


@instruction("ISAD", unit=Unit.ALU, until=50)
def sum_of_difference(op: Operation) -> None:
    """Add the absolute difference of two integers to a third."""
    type = op.choose(_WORDS, S32)
    difference = abs(op.read(1, type).to(S64) - op.read(2, type).to(S64))
    write_flagged(op, difference.to(U32) + op.read(3, U32))
