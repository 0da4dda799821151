"""The special-function unit, which gives the same bits as an H100's."""

import math
from collections.abc import Callable

from warplens.ir.functions import named
from warplens.ir.types import F32, F64, S32, U32, Rounding
from warplens.ir.values import Value, canonical, high_word, is_nan, minimum, multiply, number, round_whole, select
from warplens.isa.convert import read_float
from warplens.isa.formats import BFLOAT, DOUBLE, HALF, SINGLE, FloatFormat, flush, narrow
from warplens.isa.interpolation import (
    LOG_DROPPED_BITS,
    POSITION_BITS,
    TANH_SEGMENT_BITS,
    interpolate,
    significand,
    truncated,
)
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit

_FRACTION = (1 << 23) - 1
_DOUBLE_HIGH = FloatFormat("high word", DOUBLE.exponent_bits, DOUBLE.fraction_bits - 32, U32)
_TANH_FIRST = SINGLE.bias - 8


def _segment_and_position(fraction: Value, segment_bits: int = 6) -> tuple[Value, Value]:
    """Split a fraction into the segment that its top bits choose, and the position within that segment."""
    return fraction >> 23 - segment_bits, fraction << segment_bits - 6 & (1 << POSITION_BITS) - 1


def _reciprocal(bits: Value, format: FloatFormat) -> Value:
    """Compute 1 / x, on the bits of a float or of a double's high word."""
    width = format.fraction_bits
    exponent = bits & format.infinity
    value = significand("RCP", *_segment_and_position(bits << 23 - width & _FRACTION, 7)) >> 23 - width
    result = value - exponent + (2 * format.bias - 2 << width)
    result = select(exponent == 0, format.infinity, select(result.view(S32) < 1 << width, 0, result))
    return select(bits & format.nan > format.infinity, format.nan, result | bits & format.sign)


def _root(name: str, bits: Value, format: FloatFormat) -> Value:
    """Compute a reciprocal, a square root or its reciprocal, on the bits of a float or of a double's high word.

    A square root's table covers the two binades from 1 to 4, so the exponent's lowest bit counts as fraction.
    """
    if name == "RCP":
        return _reciprocal(bits, format)
    width = format.fraction_bits
    unit = 1 << width
    reduced = (bits ^ unit) << 23 - width & 2 * _FRACTION + 1
    value = significand(name, *_segment_and_position(reduced)) >> 23 - width
    if name == "SQRT":
        twice_exponent, at_zero, at_infinity = bits + (format.bias - 2) * unit, 0, format.infinity
    else:
        twice_exponent, at_zero, at_infinity = bits.like((3 * format.bias - 2) * unit - 1) - bits, format.infinity, 0
        value = select(reduced == 0, 2 * unit, value)
    result = value + (twice_exponent >> 1 & format.infinity)
    result = select(bits > format.infinity, format.nan, select(bits == format.infinity, at_infinity, result))
    return select(bits & format.infinity == 0, bits & format.sign | at_zero, result)


def _fixed_point(x: Value, bits: int) -> Value:
    """Return the first `bits` bits of |x| after the binary point."""
    return ((abs(x) - round_whole(abs(x), Rounding.ZERO)) * 2.0**bits).to(S32).raw & (1 << bits) - 1


def _exp2(x: Value) -> Value:
    """Compute 2^x. For a negative input the hardware complements the fraction, but does not add one to negate it."""
    fraction = _fixed_point(x, 23)
    whole = select(abs(x) < 200.0, x, select(x < 0.0, x.like(-200.0), 200.0)).to(S32)
    borrows = (x < 0.0) & (fraction != 0)
    power = whole - borrows.to(S32)
    value = significand("EX2", *_segment_and_position(select(borrows, fraction ^ _FRACTION, fraction)))
    result = (value + (power.raw + (SINGLE.bias - 1) << 23)).view(F32)
    return select(is_nan(x), x, select(power > 127, math.inf, select(power < -126, 0.0, result)))


def _log2(x: Value) -> Value:
    """Compute log2(x). For a negative result the hardware complements the bits, but does not add one to negate them."""
    unit = 2.0 ** (38 - LOG_DROPPED_BITS)
    x = flush(x)
    fraction = round_whole(interpolate("LG2", *_segment_and_position(x.raw & _FRACTION)) * unit, Rounding.ZERO) * (
        1 / unit
    )
    whole = (x.view(S32) >> 23) - SINGLE.bias
    result = truncated(whole.to(F64) + fraction + select(whole < 0, number(F64, 1 / unit), 0.0))
    result = select(x == 1.0, 0.0, select(x == math.inf, x, result))
    return select(x > 0.0, result, select(x == 0.0, x.like(-math.inf), math.nan))


def _sine(turns: Value, quarters: int) -> Value:
    """Compute the sine of an angle in turns, advanced by `quarters` quarter turns.

    The table covers one quadrant, and complementing the angle mirrors it.
    """
    angle = _fixed_point(turns, 25) + (quarters << 23)
    magnitude = truncated(
        interpolate("SIN", *_segment_and_position(select(angle.bit(23), ~angle, angle) & _FRACTION))
    ).raw
    sign = (angle << 7 ^ (0 if quarters else turns.raw)) & SINGLE.sign
    return select(abs(turns) < math.inf, (magnitude | sign).view(F32), math.nan)


def _tanh(x: Value) -> Value:
    """Compute tanh(x). The table has a different number of segments for each binade from 2^-8 up to 8."""
    binade = minimum((abs(x).raw >> 23) - _TANH_FIRST, len(TANH_SEGMENT_BITS))
    fraction = x.raw & _FRACTION
    bits = first = number(U32, 0)
    for index, count in enumerate(TANH_SEGMENT_BITS):
        start = sum(1 << earlier for earlier in TANH_SEGMENT_BITS[:index])
        bits = select(binade == index, count, bits)
        first = select(binade == index, start, first)
    position = fraction >> 6 - bits & (1 << POSITION_BITS) - 1
    value = truncated(interpolate("TANH", first + (fraction >> 23 - bits), position))
    magnitude = select(abs(x) >= 8.0, 1.0, select(abs(x) >= 2.0**-8, value, abs(x)))
    return (magnitude.raw | x.raw & SINGLE.sign).view(F32)


def _single_root(name: str) -> Callable[[Value], Value]:
    return lambda x: _root(name, x.raw, SINGLE).view(F32)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {name: _single_root(name) for name in ("RCP", "RSQ", "SQRT")}
_FUNCTIONS |= {"EX2": _exp2, "LG2": _log2, "SIN": lambda x: _sine(x, 0), "COS": lambda x: _sine(x, 1), "TANH": _tanh}


_NAMES = {"RSQ": "rsqrt", "EX2": "exp2", "LG2": "log2", "SIN": "sin_of_turns", "COS": "cos_of_turns"}


@named(lambda name: f"approx_{_NAMES.get(name, name.lower())}", is_opaque=True)
def approximate(name: str, x: Value) -> Value:
    """What the special-function unit gives. `rcp` is 1 / x."""
    return _FUNCTIONS[name](x)


@named(lambda name: f"approx_{_NAMES.get(name, name.lower())}_high", is_opaque=True)
def _approximate_high(name: str, high: Value) -> Value:
    """What the special-function unit gives, from the high word of a double to that of the result."""
    return _root(name, high, _DOUBLE_HIGH)


@instruction("MUFU", unit=Unit.TRANSCENDENTAL)
def special_function(op: Operation) -> None:
    """Approximate a reciprocal, square root, exponential, logarithm, sine, cosine or hyperbolic tangent.

    Angles are in turns. Subnormal numbers count as zero, except for `.TANH` and `.F16`. `.RCP64H` and `.RSQ64H` work on
    the high word of a double.
    """
    if name := op.which("RCP64H", "RSQ64H"):
        high = high_word(op.read_plain(1, F64)) if op[1].is_literal else op.read_plain(1, U32)
        high = high & _DOUBLE_HIGH.nan if op[1].take_sign("|") else high
        op.write(0, _approximate_high(name[:3], high ^ _DOUBLE_HIGH.sign if op[1].take_sign("-") else high))
        return
    function = op.choose({name: name for name in _FUNCTIONS})
    format = op.choose({"F16": HALF, "BF16": BFLOAT}, SINGLE)
    result = approximate(function, read_float(op, 1, format))
    if format is HALF:
        result = select(result >= 65536.0, math.inf, result)
    op.write(0, canonical(result) if format is SINGLE else narrow(result, format, Rounding.ZERO))


@instruction("RRO", unit=Unit.ALU, until=70)
def reduce_range(op: Operation) -> None:
    """Prepare the input of `MUFU.SIN`, `MUFU.COS` or `MUFU.EX2`. Here it stays a float, unlike on a GPU."""
    value = op.read(1, F32)
    op.write(0, op.choose({"EX2": value, "SINCOS": multiply(value, number(F32, 1 / math.tau), Rounding.ZERO)}))
