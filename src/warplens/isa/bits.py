"""Logic, shifts, bit fields and permutations."""

import operator
from collections.abc import Callable

from warplens.ir.functions import named
from warplens.ir.primitives import byte, from_bytes, sign_of, truth_table
from warplens.ir.types import S32, S64, U32, U64
from warplens.ir.values import (
    FALSE,
    Value,
    high_word,
    leading_zeros,
    low_word,
    minimum,
    pair,
    popcount,
    reverse_bits,
    select,
)
from warplens.isa.carries import set_flags, write_flagged
from warplens.isa.operation import OperandSlot, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import ZERO_FLAG

LOGIC: dict[str, Callable[[Value, Value], Value]] = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def _write_tested(op: Operation, tests: list[OperandSlot], result: Value) -> None:
    """Write a logical result, its flags and its predicate, as the generations before Volta do.

    `.Z` or `.NZ` says what a leading predicate tests. With `.X`, the zero flag of a lower word counts too.
    """
    extended = op.has("X")
    zero = (result == 0) & op.get(ZERO_FLAG) if extended else result == 0
    op.write(0, result)
    set_flags(op, result, extended=extended)
    for slot in tests:
        op.write(slot, op.choose({"NZ": ~zero, "Z": zero}))


@instruction("LOP3", unit=Unit.ALU, since=50)
@instruction("ULOP3", unit=Unit.UNIFORM, since=75)
def logic_by_table(op: Operation) -> None:
    """Apply any bitwise function of three inputs. Its table is the result for 0xf0, 0xcc and 0xaa.

    A leading predicate is set if the result is not zero or the last predicate holds; `.PAND` needs both.
    """
    op.allow("LUT")
    tests = op.take_predicates(0, most=1)
    result = truth_table(op.immediate(4), *(op.read(i, U32) for i in (1, 2, 3)))
    if not op.arch.independent_threads:
        _write_tested(op, tests, result)
        return
    combine = operator.and_ if op.has("PAND") else operator.or_
    other = op.predicate(5) if len(op) > 5 else FALSE
    op.write(0, result)
    for slot in tests:
        op.write(slot, combine(result != 0, other))


@instruction("LOP", "LOP32I", unit=Unit.ALU, until=70)
def logic(op: Operation) -> None:
    """Combine two words by `.AND`, `.OR` or `.XOR`, or pass the second through."""
    tests = op.take_predicates(0, most=1)
    combine = op.choose(LOGIC | {"PASS_B": lambda a, b: b})
    _write_tested(op, tests, combine(op.read(1, U32), op.read(2, U32)))


def funnel_left(low: Value, high: Value, amount: Value | int) -> Value:
    """Return the high word of `high:low` shifted left by `amount`, which is at most 32."""
    return high << amount | low >> 32 - amount


@instruction("SHF", unit=Unit.ALU, since=32)
@instruction("USHF", unit=Unit.UNIFORM, since=75)
def funnel_shift(op: Operation) -> None:
    """Shift the 64 bits made of the third and first operands, and keep the low word, or the high one with `.HI`.

    The amount stops at the type's size, or wraps with `.W`. Before Volta a left shift always keeps the high word.
    """
    type = op.choose({"U32": U32, "S32": S32, "U64": U64, "S64": S64}, U32)
    low, amount, high = (op.read(i, U32) for i in (1, 2, 3))
    amount = amount & type.bits - 1 if op.has("W") else minimum(amount, type.bits)
    left = op.choose({"L": True, "R": False})
    keep_high = op.has("HI") or left and not op.arch.independent_threads
    if type.bits == 64 and (amount.known is None or amount.known > 32):
        both = pair(low, high, type)
        result = (high_word if keep_high else low_word)(both << amount if left else both >> amount)
    elif left:
        result = funnel_left(low, high, amount) if keep_high else low << amount
    else:
        result = high.view(S32 if type.signed else U32) >> amount if keep_high else low >> amount | high << 32 - amount
    write_flagged(op, result)


@instruction("SHL", "SHR", unit=Unit.ALU, until=70)
def shift(op: Operation) -> None:
    """Shift a word; to the right with its sign, unless `.U32`. `.W` takes the amount modulo 32."""
    value = op.read(1, U32 if op.has("U32") else S32)
    amount = op.read(2, U32)
    amount = amount & 31 if op.has("W") else amount
    write_flagged(op, value << amount if op.opcode == "SHL" else value >> amount)


@instruction("POPC", unit=Unit.TRANSCENDENTAL)
@instruction("UPOPC", unit=Unit.UNIFORM, since=75)
def population_count(op: Operation) -> None:
    """Count the bits that are set. Fermi and Kepler count those that two operands share."""
    value = op.read(1, U32)
    op.write(0, popcount(value & op.read(2, U32) if op.arch.number < 50 else value))


@instruction("FLO", unit=Unit.TRANSCENDENTAL)
@instruction("UFLO", unit=Unit.UNIFORM, since=75)
def find_leading_one(op: Operation) -> None:
    """Find the highest bit that differs from the sign, or with `.U32` from zero; -1 if there is none.

    `.SH` gives the shift that moves it to the top.
    """
    found = op.take_predicates(1, most=1)
    value = op.read(1, S32)
    value = value if op.has("U32") else value ^ value >> 31
    zeros = leading_zeros(value)
    write_flagged(op, select(value == 0, -1, zeros) if op.has("SH") else 31 - zeros)
    op.discard(found)


@instruction("BREV", unit=Unit.TRANSCENDENTAL, since=70)
@instruction("UBREV", unit=Unit.UNIFORM, since=75)
def bit_reverse(op: Operation) -> None:
    """Reverse the order of the bits."""
    op.write(0, reverse_bits(op.read(1, U32)))


def _ones(width: Value) -> Value:
    return (1 << width) - 1


def _extend(value: Value, width: Value) -> Value:
    """Extend the low `width` bits of a value, according to its type's signedness."""
    spare = 32 - minimum(width, 32)
    return select(width == 0, 0, value << spare >> spare)


@instruction("BMSK", unit=Unit.ALU, since=70)
@instruction("UBMSK", unit=Unit.UNIFORM, since=75)
def bit_mask(op: Operation) -> None:
    """Make a mask from a position and a width. `.W` takes both modulo 32."""
    wrap = 31 if op.has("W") else -1
    op.write(0, _ones(op.read(2, U32) & wrap) << (op.read(1, U32) & wrap))


@instruction("SGXT", unit=Unit.ALU, since=70)
@instruction("USGXT", unit=Unit.UNIFORM, since=75)
def sign_extend(op: Operation) -> None:
    """Extend the low bits of a word by their sign, or with `.U32` by zeros. `.W` takes the width modulo 32."""
    value = op.read(1, U32 if op.has("U32") else S32)
    width = op.read(2, U32)
    op.write(0, _extend(value, width & 31 if op.has("W") else width))


@instruction("BFE", unit=Unit.ALU, until=70)
def extract_field(op: Operation) -> None:
    """Extract a field, whose position and width are the second operand's low bytes. `.BREV` reverses the word first."""
    value = op.read(1, U32 if op.has("U32") else S32)
    place = op.read(2, U32)
    value = reverse_bits(value) if op.has("BREV") else value
    write_flagged(op, _extend(value >> (place & 0xFF), place >> 8 & 0xFF))


@instruction("BFI", unit=Unit.ALU, until=70)
def insert_field(op: Operation) -> None:
    """Put the first operand into the third, at the position and width in the second's low bytes."""
    place = op.read(2, U32)
    mask = _ones(place >> 8 & 0xFF) << (place & 0xFF)
    write_flagged(op, op.read(1, U32) << (place & 0xFF) & mask | op.read(3, U32) & ~mask)


# Each mode's selectors, for the four values of the low two bits.
_PERMUTE_MODES = {
    "F4E": (0x3210, 0x4321, 0x5432, 0x6543),
    "B4E": (0x5670, 0x6701, 0x7012, 0x0123),
    "RC8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ECL": (0x3210, 0x3211, 0x3222, 0x3333),
    "ECR": (0x0000, 0x1110, 0x2210, 0x3210),
    "RC16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction("PRMT", unit=Unit.ALU)
@instruction("UPRMT", unit=Unit.UNIFORM, since=75)
def permute_bytes(op: Operation) -> None:
    """Pick four of the eight bytes of the first and third operands, each by a digit of the second.

    A digit of 8 or more spreads that byte's sign. The modes, as in PTX, make the digits from the second's low bits.
    """
    low, selector, high = (op.read(i, U32) for i in (1, 2, 3))
    if mode := op.choose(_PERMUTE_MODES, ()):
        odd = selector.bit(0)
        selector = select(selector.bit(1), select(odd, mode[3], mode[2]), select(odd, mode[1], mode[0]))
    op.write(0, _permute_by_any(low, high, selector) if selector.known is None else _permute(low, high, selector))


def _permute(low: Value, high: Value, selector: Value) -> Value:
    """Build a word from four of the eight bytes of two words, each chosen by a hexadecimal digit of `selector`."""
    parts = []
    for position in range(4):
        digit = selector >> 4 * position
        chosen = byte(select(digit.bit(2), high, low), digit & 3)
        parts.append(select(digit.bit(3), sign_of(chosen), chosen))
    return from_bytes(*parts)


@named("permute_bytes")
def _permute_by_any(low: Value, high: Value, selector: Value) -> Value:
    """Four of the eight bytes of two words, each chosen by a hexadecimal digit of the third."""
    return _permute(low, high, selector)
