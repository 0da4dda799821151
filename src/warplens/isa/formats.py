"""Floating-point formats, and the rounding between them. A float narrower than F32 is represented by its bits."""

from dataclasses import dataclass

from warplens.ir.functions import fixup, named
from warplens.ir.types import F16, F32, F64, U8, U16, U32, U64, Rounding, Type, integer
from warplens.ir.values import FALSE, TRUE, Value, compare, is_nan, maximum, minimum, select

ROUNDINGS = {mode.value: mode for mode in Rounding}


@dataclass(frozen=True)
class FloatFormat:
    """A floating-point format. `storage` is the type that holds a value, and the properties are bit patterns."""

    name: str
    exponent_bits: int
    fraction_bits: int
    storage: Type
    has_infinity: bool = True
    has_nan: bool = True

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def nan(self) -> int:
        """The canonical NaN, which is also the mask of every bit but the sign."""
        return self.sign - 1

    @property
    def infinity(self) -> int:
        return self.sign - (1 << self.fraction_bits)

    @property
    def largest(self) -> int:
        """The largest finite number."""
        return self.infinity - 1 if self.has_infinity else self.nan - self.has_nan


DOUBLE = FloatFormat("F64", 11, 52, F64)
SINGLE = FloatFormat("F32", 8, 23, F32)
TF32 = FloatFormat("TF32", 8, 10, U32)
HALF = FloatFormat("F16", 5, 10, U16)
BFLOAT = FloatFormat("BF16", 8, 7, U16)
E5M2 = FloatFormat("E5M2", 5, 2, U8)
E4M3 = FloatFormat("E4M3", 4, 3, U8, has_infinity=False)
E3M2 = FloatFormat("E3M2", 3, 2, U8, has_infinity=False, has_nan=False)
E2M3 = FloatFormat("E2M3", 2, 3, U8, has_infinity=False, has_nan=False)
E2M1 = FloatFormat("E2M1", 2, 1, U8, has_infinity=False, has_nan=False)
POWER = FloatFormat("E8", 8, 0, U8, has_infinity=False)
"""A scale factor: a power of two, with no sign and no zero."""


def _narrowing_name(format: FloatFormat, rounding: Rounding, finite: bool) -> str:
    return f"to_{'finite_' if finite else ''}{format.name.lower()}{rounding.suffix}"


@named(lambda format: f"from_{format.name.lower()}")
def widen(bits: Value, format: FloatFormat) -> Value:
    """The value of a narrow float's bits."""
    if format is BFLOAT:
        return (bits.to(U32) << 16).view(F32)
    if format is E5M2:
        return widen(bits.to(U16) << 8, HALF)
    if format is POWER:
        word = bits.to(U32)
        return select(word == POWER.nan, SINGLE.nan, maximum(word << 23, 1 << 22)).view(F32)
    if format is not HALF:
        word = bits.to(U16)
        magnitude = word & format.nan
        sign = (word & format.sign) << 15 - format.exponent_bits - format.fraction_bits
        half = sign | magnitude << HALF.fraction_bits - format.fraction_bits
        half = select(magnitude == format.nan, HALF.nan, half) if format.has_nan else half
        return widen(half, HALF) * 2.0 ** (HALF.bias - format.bias)
    return bits.view(F16).to(F32)


@named(_narrowing_name)
def narrow(value: Value, format: FloatFormat, rounding: Rounding = Rounding.NEAREST, finite: bool = False) -> Value:
    """The bits of a number in a narrower format. With `finite`, what overflows becomes the largest number."""
    # The usual cases have short forms, since a kernel may have hundreds of them to compile.
    if format in (HALF, BFLOAT) and value.type is F32 and rounding is Rounding.NEAREST and not finite:
        rounded = value.to(F16).raw if format is HALF else _upper_half(value.raw)
        return select(is_nan(value), format.nan, rounded)
    if format is POWER:
        return _to_power(value, rounding, finite)
    source = DOUBLE if value.type is F64 else SINGLE
    bits = value.raw
    negative = bits.bit(value.type.bits - 1)
    magnitude = bits & source.nan
    exponent = maximum(magnitude >> source.fraction_bits, 1)
    significand = magnitude - (exponent - 1 << source.fraction_bits)
    smallest_normal = source.bias - format.bias + 1
    clipped = maximum(exponent, smallest_normal)
    dropped = minimum(clipped - exponent + (source.fraction_bits - format.fraction_bits), source.fraction_bits + 2)
    unit = 1 << dropped
    if rounding is Rounding.NEAREST:
        to_infinity = TRUE
        bias = (unit >> 1) - 1 + (significand >> dropped & 1)
    else:
        to_infinity = {Rounding.ZERO: FALSE, Rounding.UP: ~negative, Rounding.DOWN: negative}[rounding]
        bias = select(to_infinity, unit - 1, 0)
    result = (clipped - smallest_normal << format.fraction_bits) + (significand + bias >> dropped)
    infinite = magnitude == source.infinity
    overflow = result.like(format.largest) + ((to_infinity | infinite).to(result.type) if not finite else 0)
    result = select((result > format.largest) | infinite, overflow, result) | select(
        negative, result.like(format.sign), 0
    )
    nan = result.like(format.nan)
    if source is DOUBLE:  # The double-precision unit keeps what it can of a NaN.
        payload = bits >> source.fraction_bits - format.fraction_bits & format.nan | 1 << format.fraction_bits - 1
        nan = result & format.sign | format.infinity | payload
    return select(is_nan(value), nan, result).to(format.storage)


def _upper_half(word: Value) -> Value:
    """Round a word to its upper half, with ties to even. A carry out of a float's fraction increments its exponent."""
    is_odd = word >> 16 & 1
    return (word + 0x7FFF + is_odd >> 16).to(U16)


def _to_power(value: Value, rounding: Rounding, finite: bool) -> Value:
    """Round a float's magnitude to the `POWER` format."""
    magnitude = abs(value).raw
    rounds_up = (magnitude > 1 << 22) & (rounding is Rounding.UP)
    exponent = select(rounds_up, magnitude + (1 << 23) - 1, magnitude) >> 23
    return select(is_nan(value), POWER.nan, minimum(exponent, POWER.largest if finite else POWER.nan)).to(U8)


@named(lambda format, finite: f"to_{'finite_' if finite else ''}{format.name.lower()}_rs")
def narrow_at_random(value: Value, random: Value, format: FloatFormat, finite: bool) -> Value:
    """The first argument, rounded away from zero if the second carries out of the bits that are dropped."""
    dropped = SINGLE.fraction_bits - format.fraction_bits
    exponent = maximum(abs(value).raw >> 23, SINGLE.bias - format.bias + 1).to(U64)
    unit = (exponent + (DOUBLE.bias - SINGLE.bias - SINGLE.fraction_bits) << DOUBLE.fraction_bits).view(F64)
    magnitude = abs(value).to(F64) + (random & (1 << dropped) - 1).to(F64) * unit
    overflows = magnitude >= 2.0 ** (format.bias + 1)
    bits = select(overflows, format.largest if finite else format.infinity, narrow(magnitude, format, Rounding.ZERO))
    return select(is_nan(value), format.nan, bits | (value.raw >> 16 & format.sign).to(U16))


@fixup
def flush(value: Value, format: FloatFormat = SINGLE) -> Value:
    """Replace a subnormal number by a zero of the same sign."""
    bits = value.raw
    return select(bits & format.infinity == 0, bits & format.sign, bits).view(value.type)


@fixup
def flush_result(result: Value, doubled: Value, format: FloatFormat = SINGLE) -> Value:
    """Flush a result to zero if it is below the normal range once it is rounded to full precision.

    `doubled` is twice the exact result, rounded, which shows whether that is so.
    """
    bits = result.raw
    tiny = (bits & format.infinity == 0) | (doubled.raw & format.nan < 2 << format.fraction_bits)
    return select(tiny, bits & format.sign, bits).view(result.type)


@named("saturate")
def saturate(value: Value) -> Value:
    """A number clamped to the range from 0 to 1. A NaN becomes 0."""
    return select(value > 0.0, select(value < 1.0, value, 1.0), 0.0)


@named("relu")
def rectify(value: Value) -> Value:
    """A negative number becomes 0. A NaN stays."""
    return select(value <= 0.0, 0.0, value)


@named("exact_sum")
def odd_sum(a: Value, b: Value) -> Value:
    """`a + b`, rounded to an odd last bit if it is inexact, so that rounding it again to fewer bits is exact."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    inexact = compare(error, "one", 0.0)
    too_large = inexact & (error.raw ^ total.raw).bit(total.type.bits - 1)
    return _made_odd(total, inexact, too_large)


def odd_single(value: Value) -> Value:
    """Convert a float to an F32 by rounding to odd, so that rounding it again to fewer bits is correct."""
    if value.type is F32:
        return value
    nearest = value.to(F32)
    widened = nearest.to(F64)
    inexact = compare(widened, "one", value)
    too_large = abs(widened) > abs(value)
    return _made_odd(nearest, inexact, too_large)


def _made_odd(nearest: Value, inexact: Value, too_large: Value) -> Value:
    """Turn a result that was rounded to nearest into one that is rounded to odd.

    Step back toward zero if the rounding went away from it, and set the last bit if the result is inexact.
    """
    bits = nearest.type.raw
    return (nearest.raw - too_large.to(bits) | inexact.to(bits)).view(nearest.type)


@named("wins")
def wins(a: Value, b: Value, smaller: Value) -> Value:
    """Whether `a` is the minimum if `smaller`, else the maximum. -0 is below +0."""
    signed = integer(a.type.bits, signed=True)
    x, y = (bits ^ (bits >> signed.bits - 1).raw >> 1 for bits in (a.view(signed), b.view(signed)))
    return select(smaller, x <= y, x >= y)
