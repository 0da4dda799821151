"""How a tensor core adds up a row times a column.

Products are exact and are not normalised. A group of them and the running sum are aligned to the largest exponent among
them, truncated, and added exactly; the total is then truncated to F32, or rounded to F16. Hopper's widths are recorded.
The other generations' follow Xie et al., "MMA-Sim" (arXiv:2511.10909).
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from warplens.ir.types import F32, F64, S32, S64, U8, U16, U32, Rounding
from warplens.ir.values import (
    Value,
    canonical,
    clamp,
    fused,
    maximum,
    number,
    packed_maximum,
    round_whole,
    select,
    split,
)
from warplens.isa.floating import with_double_nan
from warplens.isa.formats import (
    BFLOAT,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    HALF,
    POWER,
    SINGLE,
    TF32,
    FloatFormat,
    narrow,
    widen,
)
from warplens.program.arch import Arch

FLOATS = {format.name: format for format in (HALF, BFLOAT, TF32, E4M3, E5M2, E3M2, E2M3, E2M1, SINGLE)}
BITS = {name: format.storage.bits for name, format in FLOATS.items()}
BITS |= {"F64": 64, "S32": 32, "S8": 8, "U8": 8, "S4": 4, "U4": 4, "AND": 1, "XOR": 1, "E2M1x2": 4}
SMALL = frozenset({"F16", "E4M3", "E5M2"})
WIDE = frozenset({"BF16", "TF32"})
_ABSENT = -1000  # The exponent of a zero, which takes no part in alignment.
_LOWEST_ALIGNMENT = -133
_LOWEST_SMALL_PRODUCT = -28
# In a sum of two exponents' bytes, a zero gives less than any other number, and an infinity or a NaN more.
_BYTE_BIAS = 44
_SPECIAL_BYTE = 127
_EACH_BYTE = 0x01010101
# The exponents of wide formats have 16 or 32 bits, and these are set for any number but zero, and for a special one.
_NONZERO_BIT = 9
_SPECIAL_BIT = 12
_USUAL_EXPONENTS = range(-80, 101)  # In a sum that is aligned to one of these, nothing that counts leaves F32's range.
_NARROW_SUM = 13
_PRODUCTS_IN_A_WORD = 16
_GROUP_SUM = 35
_TWICE_E2M1 = 0xC8643210  # Twice each magnitude, in four bits.


class Factor(NamedTuple):
    """A float, as twice its significand and its exponent. `doubled` is infinite or NaN if the float is."""

    doubled: Value
    exponent: Value


class PackedFactors(NamedTuple):
    """Floats of the format `kind`, as F32 values and as words that have the exponents of one or more of them."""

    kind: str
    values: list[Value]
    exponents: list[Value]


def widths(arch: Arch, kind: str) -> tuple[int, int]:
    """Return the fraction bits that a tensor core keeps when it aligns terms, and the bits of a row it adds at once."""
    if BITS[kind] == 8 and arch.number < 100:
        return _NARROW_SUM, 128 if arch.number < 90 else 256
    return (23, 64) if arch.number < 75 else (24, 128) if arch.number < 90 else (25, 256)


def _exponent(value: Value, format: FloatFormat) -> Value:
    return clamp((value.raw >> 23 & 0xFF).view(S32) - SINGLE.bias, 1 - format.bias, SINGLE.bias)


def _factor(value: Value, format: FloatFormat) -> Factor:
    exponent = _exponent(value, format)
    return Factor(value * (128 - exponent << 23).view(F32), select(value == 0.0, _ABSENT, exponent))


def unpacked_values(words: Sequence[Value], kind: str) -> list[Value]:
    """Unpack words of floats into F32 values."""
    format = FLOATS[kind]
    if format.storage.bits == 32:
        return [(word & -(1 << 23 - format.fraction_bits)).view(F32) for word in words]
    return [widen(bits, format) for word in words for bits in split(word, format.storage)]


def packed_exponents(words: Sequence[Value], kind: str) -> list[Value]:
    """Extract the exponents of floats, working on all the elements of a word at once."""
    return _small_exponents(words, kind) if kind in SMALL else [_wide_exponents(word, kind) for word in words]


def _wide_exponents(word: Value, kind: str) -> Value:
    """Replace each element of a word by its exponent, with `_NONZERO_BIT` and `_SPECIAL_BIT`."""
    size = BITS[kind]
    ones = sum(1 << position for position in range(0, 32, size))
    signs = ones << size - 1
    exponent_units = ones << size - 9
    magnitudes = word & signs - (exponent_units >> FLOATS[kind].fraction_bits)
    fields = packed_maximum(magnitudes >> size - 9 & 0xFF * ones, word.like(ones), size)
    is_nonzero = (magnitudes + (signs - ones) & signs) >> size - 1 - _NONZERO_BIT
    is_special = (magnitudes + exponent_units & signs) >> size - 1 - _SPECIAL_BIT
    return fields | is_nonzero | is_special


def _small_exponents(words: Sequence[Value], kind: str) -> list[Value]:
    """Pack the exponents of narrow floats into bytes, four to a word. The byte of a zero is 0."""
    format = FLOATS[kind]
    size = format.storage.bits
    ones = sum(1 << position for position in range(0, 32, size))
    magnitudes = (format.sign - 1) * ones

    def high_bytes(words: Sequence[Value]) -> Value:
        return words[0] if size == 8 else words[0] >> 8 & 0x00FF00FF | words[-1] & 0xFF00FF00

    def where_above(words: Sequence[Value], limit: int) -> Value:
        """Return 0x7f in the byte of each element whose magnitude is above `limit`, and 0 in the other bytes."""
        carries = high_bytes([(word & magnitudes) + (magnitudes - limit * ones) for word in words]) & 0x80808080
        return carries - (carries >> 7)

    def packed(words: Sequence[Value]) -> Value:
        low_bits = format.fraction_bits - (size - 8)
        fields = high_bytes(words) >> low_bits & (0x7F >> low_bits) * _EACH_BYTE
        biased = packed_maximum(fields, fields.like(_EACH_BYTE), 8) + (_BYTE_BIAS - format.bias) * _EACH_BYTE
        return biased & where_above(words, 0) | where_above(words, format.largest)

    return [packed(words[start:][: size // 8]) for start in range(0, len(words), size // 8)]


def factors(words: Sequence[Value], kind: str) -> list[Factor]:
    """Unpack words of floats into factors."""
    format = FLOATS[kind]
    if format is E2M1:  # In a byte, an E2M1 is laid out as an E2M3 is.
        words = [word >> 2 for word in words]
    return [_factor(value, format) for value in unpacked_values(words, kind)]


def chosen_factors(words: Sequence[Value], formats: Mapping[int, FloatFormat], code: Value) -> list[Factor]:
    """Unpack words into factors, in the format that `code` selects at run time. All the formats have one size."""

    def chosen(field: Callable[[FloatFormat], int]) -> Value:
        result = number(U32, 0)
        for key, format in formats.items():
            result = select(code == key, field(format), result)
        return result

    fraction_bits = chosen(lambda format: format.fraction_bits)
    sign = chosen(lambda format: format.sign)
    bias = chosen(lambda format: format.bias)
    largest = chosen(lambda format: format.largest)
    infinity = chosen(lambda format: format.infinity * format.has_infinity)
    unit = (SINGLE.bias + 1 - fraction_bits << 23).view(F32)

    def factor(bits: Value) -> Factor:
        magnitude = bits & sign - 1
        exponent = maximum(magnitude >> fraction_bits, 1)
        doubled = (magnitude - (exponent - 1 << fraction_bits)).view(S32).to(F32) * unit
        special = select(magnitude == infinity, SINGLE.infinity, SINGLE.nan).view(F32)
        doubled = select(magnitude > largest, special, doubled)
        exponent = select(magnitude == 0, _ABSENT, (exponent - bias).view(S32))
        return Factor(select(bits & sign == 0, doubled, -doubled), exponent)

    size = next(iter(formats.values())).storage.bits
    return [factor(word >> position) for word in words for position in range(0, 32, size)]


def scale_factor(word: Value, is_power: Value) -> Factor:
    """Decode the scale factor in a word's low byte: a power of two, or an E4M3 without a sign."""
    byte = word & 0xFF
    power = Factor(select(byte == POWER.nan, math.nan, number(F32, 2.0)), byte.view(S32) - POWER.bias)
    other = _factor(widen((byte & E4M3.nan).to(U8), E4M3), E4M3)
    return Factor(*(select(is_power, *both) for both in zip(power, other, strict=True)))


def scaled(values: Sequence[Factor], power: Factor) -> list[Factor]:
    """Multiply factors by a scale factor."""
    return [Factor(value.doubled * (power.doubled * 0.5), value.exponent + power.exponent) for value in values]


def addend(c: Value, total: str, halvings: Value | int = 0) -> Factor:
    """Convert the running sum to a term, which has four times its significand.

    `c` is an F32, or an F16 in a low half.
    """
    found = factors([c], total)[0]
    return Factor(found.doubled * 2.0, found.exponent - halvings)


def _top(terms: Sequence[Factor]) -> Value:
    """Return the exponent that terms are aligned to."""
    return maximum(functools.reduce(maximum, (term.exponent for term in terms)), _LOWEST_ALIGNMENT)


def _power(exponent: Value) -> Value:
    """Return 2^exponent as an F64, or zero if that underflows."""
    return (maximum(exponent + 1023, 0).to(S64) << 52).view(F64)


def add_products(a: Sequence[Factor], b: Sequence[Factor], c: Factor, total: str, kept: int) -> Value:
    """Add the products of `a` and `b` to `c`. The result is the bits of an F32, or of an F16 in the low half."""
    terms = [c, *(Factor(x.doubled * y.doubled, x.exponent + y.exponent) for x, y in zip(a, b, strict=True))]
    top = _top(terms)
    shift = SINGLE.bias + kept - 2 - top
    aligned = [(term.doubled * (maximum(term.exponent + shift, 0) << 23).view(F32)).to(S32) for term in terms]
    return _rounded(_exact_sum(aligned) * _power(top - kept), [term.doubled for term in terms], total, kept)


def _highest_exponent(a: PackedFactors, b: PackedFactors) -> tuple[Value, Value]:
    """Return the highest exponent of any product of `a` and `b`, and whether any product is not zero."""
    is_small = a.kind in SMALL
    bits = 8 if is_small else BITS[a.kind]
    sums = (x + y for x, y in zip(a.exponents, b.exponents, strict=True))
    greatest = functools.reduce(lambda x, y: packed_maximum(x, y, bits), sums)
    for distance in (16, 8)[: 2 - bits // 16]:
        greatest = packed_maximum(greatest, greatest << distance, bits)
    bias = _BYTE_BIAS if is_small else SINGLE.bias + (1 << _NONZERO_BIT)
    highest = (greatest >> 32 - bits).view(S32) - 2 * bias
    return highest, highest >= (_LOWEST_SMALL_PRODUCT if is_small else 2 * (1 - SINGLE.bias))


def add_small_products(a: PackedFactors, b: PackedFactors, c: Value, total: str, kept: int) -> Value:
    """Compute what `add_products` does, but with one scale to align all the products, which takes far less work.

    The formats must be `SMALL`, so that an F32 holds any product exactly.
    """
    highest, has_products = _highest_exponent(a, b)
    term = addend(c, total)
    top = maximum(select(has_products, highest, _LOWEST_ALIGNMENT), term.exponent)
    own = term.doubled * _single_power(maximum(term.exponent + kept - 2 - top, -SINGLE.bias))
    sums = [own.to(S32), *_aligned_sums(a, b, maximum(top, _LOWEST_SMALL_PRODUCT), kept)]
    exact = functools.reduce(Value.__add__, (each.to(F64) for each in sums))
    return _rounded(exact * _power(top - kept), [_plain_sum(a, b, term.doubled)], total, kept)


def has_usual_case(total: str, kept: int) -> bool:
    """Return whether `add_usual_products` serves a kind of sum."""
    return total == "F32" and kept != _NARROW_SUM


def add_usual_products(a: PackedFactors, b: PackedFactors, c: Value, kept: int) -> tuple[Value, Value]:
    """Compute an F32 sum in 32-bit arithmetic. Return it, and whether it is the one that `add_products` gives.

    It is, unless a term is infinite, NaN or near the ends of F32's range, or the aligned sum does not fit a word.
    """
    highest, has_products = _highest_exponent(a, b)
    running = c.view(F32)
    top = maximum(highest, (c.raw >> 23 & 0xFF).view(S32) - SINGLE.bias)
    is_usual = top < _USUAL_EXPONENTS.stop
    if a.kind in SMALL:
        is_usual &= highest < _SPECIAL_BYTE - 2 * _BYTE_BIAS
    else:
        is_usual &= (top >= _USUAL_EXPONENTS.start) | ~has_products
    aligned = (running * _single_power(kept - top)).to(S32)
    sums = _aligned_sums(a, b, top, kept)
    for each in sums:
        aligned += each
        if len(a.values) << kept + 2 >= 1 << 31:
            is_usual &= (abs(each).raw < (1 << 31 - len(sums))) | ~has_products
    nearest = aligned.to(F32)
    truncated = select(abs(nearest.to(S32)) > abs(aligned), nearest.raw - 1, nearest.raw).view(F32)
    # If all the products are zero, the running sum passes through unchanged.
    return select(has_products, truncated * _single_power(top - kept), running + 0.0).raw, is_usual


def _single_power(exponent: Value) -> Value:
    return (exponent + SINGLE.bias << 23).view(F32)


def _aligned_sums(a: PackedFactors, b: PackedFactors, top: Value, kept: int) -> list[Value]:
    """Align the products to the exponent `top`, truncate them, and add them in groups that each fit a word."""
    scale = _single_power(kept - top)
    aligned = [(x * y * scale).to(S32) for x, y in zip(a.values, b.values, strict=True)]
    starts = range(0, len(aligned), _PRODUCTS_IN_A_WORD)
    return [functools.reduce(Value.__add__, aligned[start:][:_PRODUCTS_IN_A_WORD]) for start in starts]


def _plain_sum(a: PackedFactors, b: PackedFactors, c: Value) -> Value:
    """Add the products with ordinary arithmetic. This sum is infinite or NaN wherever the tensor core's is."""
    for x, y in zip(a.values, b.values, strict=True):
        c = fused(x, y, c)
    return c


def _exact_sum(aligned: Sequence[Value]) -> Value:
    """Add integers exactly, as an F64. Twelve terms at a time fit a word."""
    sums = (sum(aligned[i + 1 : i + 12], aligned[i]).to(F64) for i in range(0, len(aligned), 12))
    return functools.reduce(Value.__add__, sums)


def add_scaled_groups(a: Sequence[Value], b: Sequence[Value], scales: Sequence[Sequence[Factor]], c: Factor) -> Value:
    """Add products of 4-bit floats to `c`. Each group of 16 is added exactly, and then multiplied by its two scales."""

    def doubled(words: Sequence[Value]) -> list[Value]:
        nibbles = [word >> position for word in words for position in range(0, 32, 4)]
        magnitudes = [(bits.like(_TWICE_E2M1) >> (bits << 2 & 28) & 15).view(S32) for bits in nibbles]
        return [select(bits.bit(3), -x, x) for bits, x in zip(nibbles, magnitudes, strict=True)]

    terms = [c]
    for start in range(0, len(a), 2):
        products = [x * y for x, y in zip(doubled(a[start:][:2]), doubled(b[start:][:2]), strict=True)]
        group = sum(products[1:], products[0])
        left, right = scales[start * len(scales) // len(a)]
        exponent = select(group == 0, _ABSENT, left.exponent + right.exponent)
        terms.append(Factor(group.to(F32) * 0.25 * left.doubled * right.doubled, exponent))
    top = _top(terms)
    aligned = (term.doubled.to(F64) * _power(term.exponent - top + (_GROUP_SUM - 2)) for term in terms)
    exact = functools.reduce(Value.__add__, (round_whole(term, Rounding.ZERO) for term in aligned))
    return _rounded(exact * _power(top - _GROUP_SUM), [term.doubled for term in terms], "F32", _GROUP_SUM)


def _rounded(exact: Value, terms: Sequence[Value], total: str, kept: int) -> Value:
    """Round an exact sum to the type `total`. `terms` are used only to tell whether the sum is infinite or NaN."""
    special = functools.reduce(Value.__add__, terms)
    if total == "F16":
        result = select(abs(special) < math.inf, narrow(exact, HALF), narrow(special, HALF))
        return select(result == HALF.sign, 0, result).to(U32)
    dropped = 52 - (_NARROW_SUM if kept == _NARROW_SUM else 23)
    tiny = round_whole(exact * 2.0 ** (178 - dropped), Rounding.ZERO) * 2.0 ** (dropped - 178)
    truncated = select(abs(exact) < 2.0**-126, tiny, (exact.raw & -(1 << dropped)).view(F64)).to(F32) + 0.0
    return select(abs(special) < math.inf, truncated, canonical(special)).raw


def integers(words: Sequence[Value], size: int, is_signed: Value) -> list[Value]:
    """Unpack words of integers that are `size` bits wide."""
    raised = [word << 32 - size - position for word in words for position in range(0, 32, size)]
    return [select(is_signed, bits.view(S32) >> 32 - size, bits >> 32 - size) for bits in raised]


def add_integers(terms: Sequence[Value], c: Value, saturates: Value) -> Value:
    """Add integer products to `c`, wrapping or saturating."""
    total = sum(terms[1:], terms[0]).view(S32)
    return select(saturates, clamp(total.to(S64) + c.view(S32).to(S64), S32.lowest, S32.highest).to(U32), c + total)


def add_doubles(a: Sequence[Value], b: Sequence[Value], c: Value) -> Value:
    """Add products of doubles to `c`, by a chain of ordinary fused multiply-adds."""
    for x, y in zip(a, b, strict=True):
        c = with_double_nan(fused(x, y, c), y, c, x)
    return c


def halves(words: Sequence[Value]) -> list[Value]:
    """Split words into their 16-bit halves, each zero-extended."""
    return [half.to(U32) for word in words for half in split(word, U16)]
