"""The quadratic interpolator behind `MUFU`. Its tables were recovered from an H100 by tools/generate/unit_tables.py."""

import functools
import json
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warplens.ir.types import F32, F64, S32
from warplens.ir.values import Value, fused, look_up

DATA = Path(__file__).with_name("interpolation.json")
POSITION_BITS = 17
LOG_DROPPED_BITS = 2
TANH_SEGMENT_BITS = (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)
"""For each binade from 2^-8 up, the bits of the fraction that choose a segment."""
_SPREAD = 0x204081  # Byte `i` of a product with this starts with the other factor's bit `i`.
_CURVATURE_BITS = 13
_LOW_BITS = 9  # A position has this many bits below its top eight.
_SIGNIFICAND_BITS = 24
_Words = TypeVar("_Words", Value, NDArray[np.int32])
_BEYOND_SINGLE = (1 << 29) - 1


@functools.cache
def _functions() -> dict[str, Any]:
    return dict(json.loads(DATA.read_text()))


def _coefficient(name: str, segment: Value, column: int) -> Value:
    """Look up one of the three coefficients of a segment of the function `name`."""
    return look_up([row[column] for row in _functions()[name]["rows"]], segment).view(S32)


def square(position: _Words) -> _Words:
    """Square a position as the hardware's truncated squarer does.

    The squarer never forms the partial products below column 19. Those among the top eight bits all lie above it, and
    each lower bit `i` that is set adds `position >> 18 - i`. One multiplication sums up to four such terms in its top
    byte: one factor has a term in each byte, and the other has their bits.
    """
    top = position >> _LOW_BITS
    terms = (top >> 1) * _SPREAD
    bits = (position & 0x1FC) * _SPREAD >> 5
    upper = (terms & 0x0F1F3F7F) * (bits & 0x01010101)
    lower = (terms & 0x00103070) * (bits & 0x00101010)
    total: _Words = (top * top >> 1) + (upper + lower >> 24 & 0xFF)
    return total


def interpolate(name: str, segment: Value, position: Value) -> Value:
    """Evaluate the quadratic of a function's segment at a position, exactly, as an F64."""
    function = _functions()[name]
    c0, c1, c2 = (_coefficient(name, segment, column).to(F64) for column in range(3))
    total = fused(c0, 2.0 ** function["shift"], function["bias"])
    total = fused(c2, square(position.view(S32)).to(F64), fused(c1, position.view(S32).to(F64), total))
    return total * 2.0 ** -int(function["scale"])


def truncated(value: Value) -> Value:
    """Convert an F64 to an F32 by dropping its extra fraction bits."""
    return (value.raw & ~_BEYOND_SINGLE).view(F64).to(F32)


def significand(name: str, segment: Value, position: Value) -> Value:
    """Compute the first 24 bits of `interpolate(...)` in 32-bit words, for a function that stays within one binade.

    The top of the binade gives 2^24. The function's curvature must have one sign.
    """
    function = _functions()[name]
    c0, c1, c2 = zip(*function["rows"], strict=True)
    both = look_up([slope << _CURVATURE_BITS | abs(curve) for slope, curve in zip(c1, c2, strict=True)], segment)
    x = position.view(S32)
    slope = both.view(S32) >> _CURVATURE_BITS
    bend = (both & (1 << _CURVATURE_BITS) - 1).view(S32) * square(x)
    low = slope * (x & (1 << _LOW_BITS) - 1) + function["bias"]
    rest = slope * (x >> _LOW_BITS) + ((low + bend if c2[0] > 0 else low - bend) >> _LOW_BITS)
    starts = [value << function["shift"] - _LOW_BITS for value in c0]
    total: Value = look_up(starts, segment) + rest.raw
    return total >> int(starts[-1].bit_length()) - _SIGNIFICAND_BITS
