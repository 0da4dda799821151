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
from warplens.ir.values import Value, canonical, clamp, fused, maximum, number, round_whole, select, split
from warplens.isa.floating import with_double_nan
from warplens.isa.formats import BFLOAT, E2M1, E2M3, E3M2, E4M3, E5M2, HALF, POWER, SINGLE, TF32, Format, narrow, widen
from warplens.program.arch import Arch

FLOATS = {format.name: format for format in (HALF, BFLOAT, TF32, E4M3, E5M2, E3M2, E2M3, E2M1, SINGLE)}
BITS = {name: format.storage.bits for name, format in FLOATS.items()}
BITS |= {"F64": 64, "S32": 32, "S8": 8, "U8": 8, "S4": 4, "U4": 4, "AND": 1, "XOR": 1, "E2M1x2": 4}
SMALL = frozenset({"F16", "E4M3", "E5M2"})
_ABSENT = -1000  # The exponent of a zero, which takes no part in alignment.
_LOWEST_ALIGNMENT = -133
_LOWEST_SMALL_PRODUCT = -28
_NARROW_SUM = 13
_GROUP_SUM = 35
_TWICE_E2M1 = 0xC8643210  # Twice each magnitude, in four bits.


class Factor(NamedTuple):
    """A float as twice its significand, which is infinite or NaN if it is, and its exponent."""

    doubled: Value
    exponent: Value


class SmallFactor(NamedTuple):
    """A float of a format with so few exponents that an F32 holds any product of two exactly, and its exponent."""

    value: Value
    exponent: Value


def widths(arch: Arch, kind: str) -> tuple[int, int]:
    """The bits kept after the point, and the bits of a row that are added at once."""
    if BITS[kind] == 8 and arch.number < 100:
        return _NARROW_SUM, 128 if arch.number < 90 else 256
    return (23, 64) if arch.number < 75 else (24, 128) if arch.number < 90 else (25, 256)


def _exponent(value: Value, format: Format) -> Value:
    return clamp((value.raw >> 23 & 0xFF).view(S32) - SINGLE.bias, 1 - format.bias, SINGLE.bias)


def _factor(value: Value, format: Format) -> Factor:
    exponent = _exponent(value, format)
    return Factor(value * (128 - exponent << 23).view(F32), select(value == 0.0, _ABSENT, exponent))


def small_factors(word: Value, kind: str) -> list[SmallFactor]:
    format = FLOATS[kind]
    values = (widen(bits, format) for bits in split(word, format.storage))
    return [SmallFactor(value, select(value == 0.0, _ABSENT, _exponent(value, format))) for value in values]


def factors(words: Sequence[Value], kind: str) -> list[Factor]:
    format = FLOATS[kind]
    if format.storage.bits == 32:
        return [_factor((word & -(1 << 23 - format.fraction_bits)).view(F32), format) for word in words]
    if format is E2M1:  # In a byte, it has the place of an E2M3.
        words = [word >> 2 for word in words]
    return [_factor(widen(bits, format), format) for word in words for bits in split(word, format.storage)]


def chosen_factors(words: Sequence[Value], formats: Mapping[int, Format], code: Value) -> list[Factor]:
    """Factors in the format that a number chooses when the kernel runs. The formats are of one size."""

    def chosen(field: Callable[[Format], int]) -> Value:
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
    """The scale in a word's low byte: a power of two, or an E4M3 with no sign."""
    byte = word & 0xFF
    power = Factor(select(byte == POWER.nan, math.nan, number(F32, 2.0)), byte.view(S32) - POWER.bias)
    other = _factor(widen((byte & E4M3.nan).to(U8), E4M3), E4M3)
    return Factor(*(select(is_power, *both) for both in zip(power, other, strict=True)))


def scaled(values: Sequence[Factor], power: Factor) -> list[Factor]:
    return [Factor(value.doubled * (power.doubled * 0.5), value.exponent + power.exponent) for value in values]


def addend(c: Value, total: str, halvings: Value | int = 0) -> Factor:
    """The running sum as a term, which has four times its significand. `c` is an F32, or an F16 in the low half."""
    found = factors([c], total)[0]
    return Factor(found.doubled * 2.0, found.exponent - halvings)


def _top(terms: Sequence[Factor]) -> Value:
    return maximum(functools.reduce(maximum, (term.exponent for term in terms)), _LOWEST_ALIGNMENT)


def _power(exponent: Value) -> Value:
    return (maximum(exponent + 1023, 0).to(S64) << 52).view(F64)


def add_products(a: Sequence[Factor], b: Sequence[Factor], c: Factor, total: str, kept: int) -> Value:
    """The result is the bits of an F32, or of an F16 in the low half."""
    terms = [c, *(Factor(x.doubled * y.doubled, x.exponent + y.exponent) for x, y in zip(a, b, strict=True))]
    top = _top(terms)
    shift = SINGLE.bias + kept - 2 - top
    aligned = [(term.doubled * (maximum(term.exponent + shift, 0) << 23).view(F32)).to(S32) for term in terms]
    return _rounded(_exact_sum(aligned) * _power(top - kept), [term.doubled for term in terms], total, kept)


def add_small_products(a: Sequence[SmallFactor], b: Sequence[SmallFactor], c: Factor, total: str, kept: int) -> Value:
    """As `add_products`, but one scale aligns all the products, which takes half the work."""
    products = [x.value * y.value for x, y in zip(a, b, strict=True)]
    exponents = (x.exponent + y.exponent for x, y in zip(a, b, strict=True))
    top = maximum(functools.reduce(maximum, exponents, c.exponent), _LOWEST_ALIGNMENT)
    scale = (SINGLE.bias + kept - maximum(top, _LOWEST_SMALL_PRODUCT) << 23).view(F32)
    own_scale = (maximum(c.exponent + (SINGLE.bias + kept - 2) - top, 0) << 23).view(F32)
    aligned = [(c.doubled * own_scale).to(S32), *((product * scale).to(S32) for product in products)]
    return _rounded(_exact_sum(aligned) * _power(top - kept), [c.doubled, *products], total, kept)


def _exact_sum(aligned: Sequence[Value]) -> Value:
    """Twelve terms at a time fit a word."""
    sums = (sum(aligned[i + 1 : i + 12], aligned[i]).to(F64) for i in range(0, len(aligned), 12))
    return functools.reduce(Value.__add__, sums)


def add_scaled_groups(a: Sequence[Value], b: Sequence[Value], scales: Sequence[Sequence[Factor]], c: Factor) -> Value:
    """Of 4-bit floats, each 16 products are added exactly, and then take their two scales."""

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
    """Of the `terms`, it only matters whether they are infinite or NaN."""
    special = functools.reduce(Value.__add__, terms)
    if total == "F16":
        result = select(abs(special) < math.inf, narrow(exact, HALF), narrow(special, HALF))
        return select(result == HALF.sign, 0, result).to(U32)
    dropped = 52 - (_NARROW_SUM if kept == _NARROW_SUM else 23)
    tiny = round_whole(exact * 2.0 ** (178 - dropped), Rounding.ZERO) * 2.0 ** (dropped - 178)
    truncated = select(abs(exact) < 2.0**-126, tiny, (exact.raw & -(1 << dropped)).view(F64)).to(F32) + 0.0
    return select(abs(special) < math.inf, truncated, canonical(special)).raw


def integers(words: Sequence[Value], size: int, is_signed: Value) -> list[Value]:
    raised = [word << 32 - size - position for word in words for position in range(0, 32, size)]
    return [select(is_signed, bits.view(S32) >> 32 - size, bits >> 32 - size) for bits in raised]


def add_integers(terms: Sequence[Value], c: Value, saturates: Value) -> Value:
    total = sum(terms[1:], terms[0]).view(S32)
    return select(saturates, clamp(total.to(S64) + c.view(S32).to(S64), S32.lowest, S32.highest).to(U32), c + total)


def add_doubles(a: Sequence[Value], b: Sequence[Value], c: Value) -> Value:
    """A chain of ordinary fused operations."""
    for x, y in zip(a, b, strict=True):
        c = with_double_nan(fused(x, y, c), y, c, x)
    return c


def halves(words: Sequence[Value]) -> list[Value]:
    return [half.to(U32) for word in words for half in split(word, U16)]
