"""IEEE 754 arithmetic on the bits of floats, for the evaluator. It works in exact fractions, and rounds once."""

import math
from fractions import Fraction

from warplens.ir.types import Rounding, Type

_FRACTION_BITS = {16: 10, 32: 23, 64: 52}


def to_whole(number: Fraction, rounding: Rounding) -> int:
    """Round a number to an integer."""
    if rounding is Rounding.NEAREST:
        return round(number)
    if rounding is Rounding.ZERO:
        return math.trunc(number)
    return math.floor(number) if rounding is Rounding.DOWN else math.ceil(number)


def rounded(type: Type, number: Fraction, rounding: Rounding) -> int:
    """Round a number to a float type, and return the bits. Zero gives +0."""
    fraction_bits = _FRACTION_BITS[type.bits]
    bias = (1 << type.bits - fraction_bits - 2) - 1
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    if abs(number) < Fraction(2) ** exponent:
        exponent -= 1
    unit = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    magnitude = abs(to_whole(number / unit, rounding) * unit)
    largest = (2 - Fraction(1, 1 << fraction_bits)) * (1 << bias)
    away_from_zero = Rounding.DOWN if number < 0 else Rounding.UP
    overflows = magnitude > largest and rounding in (Rounding.NEAREST, away_from_zero)
    result = math.inf if overflows else float(min(magnitude, largest))
    return type.encode(-result if number < 0 else result)


def convert(type: Type, number: float, rounding: Rounding) -> int:
    """Round a float to another float type, and return the bits."""
    is_special = number == 0 or not math.isfinite(number)
    return type.encode(number) if is_special else rounded(type, Fraction(number), rounding)


def multiply(type: Type, a: float, b: float, rounding: Rounding) -> int:
    if _are_finite_nonzero(a, b):
        return rounded(type, Fraction(a) * Fraction(b), rounding)
    return type.encode(_sign_or_special(a) * _sign_or_special(b))


def divide(type: Type, a: float, b: float) -> int:
    if _are_finite_nonzero(a, b):
        return rounded(type, Fraction(a) / Fraction(b), Rounding.NEAREST)
    inverse = 1 / _sign_or_special(b) if b else math.copysign(math.inf, b)
    return type.encode(_sign_or_special(a) * inverse)


def multiply_add(type: Type, a: float, b: float, c: float, rounding: Rounding) -> int:
    """Return the bits of `a * b + c`, rounded once."""
    product = _sign_or_special(a) * _sign_or_special(b)
    if not (math.isfinite(product) and math.isfinite(c)):
        return type.encode(product + _sign_or_special(c))
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact:
        return rounded(type, exact, rounding)
    # Terms that cancel give +0, unless the rounding is down.
    negatives = [math.copysign(1, term) < 0 for term in (product, c)]
    is_negative = any(negatives) if rounding is Rounding.DOWN else all(negatives)
    return type.encode(-0.0 if is_negative else 0.0)


def round_to_whole(type: Type, number: float, rounding: Rounding) -> int:
    whole = math.copysign(to_whole(Fraction(number), rounding), number) if math.isfinite(number) else number
    return type.encode(whole)


def _are_finite_nonzero(*numbers: float) -> bool:
    """Whether all the numbers are finite and not zero."""
    return all(number != 0 and math.isfinite(number) for number in numbers)


def _sign_or_special(number: float) -> float:
    """Replace a finite, non-zero number by 1 or -1, so that a product with a zero, infinity or NaN can't overflow."""
    return math.copysign(1, number) if _are_finite_nonzero(number) else number
