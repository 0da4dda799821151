"""The quadratic interpolator behind `MUFU`. Its tables were recovered from an H100 by tools/generate/unit_tables.py."""

import functools
import json
import math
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
_DROPPED_BITS = 14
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
    each lower bit `i` that is set adds `position >> 18 - i`. One multiplication sums four such terms in its top byte:
    one factor has a term in each byte, and the other has their bits.
    """
    top = position >> 9
    terms = (position >> 10) * _SPREAD
    upper = (terms & 0x0F1F3F7F) * ((position >> 5 & 15) * _SPREAD & 0x01010101)
    lower = (terms >> 4 & 0x00010307) * ((position >> 1 & 15) * _SPREAD & 0x01010101)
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


def interpolate_near_one(name: str, segment: Value, position: Value) -> Value:
    """Compute `truncated(interpolate(...))` faster, in 32-bit words, for a function with values from 1/4 to 2."""
    function = _functions()[name]
    both = look_up([c1 << _CURVATURE_BITS | c2 % (1 << _CURVATURE_BITS) for _, c1, c2 in function["rows"]], segment)
    both = both.view(S32)
    x = position.view(S32)
    c1 = both >> _CURVATURE_BITS
    c2 = both << 32 - _CURVATURE_BITS >> 32 - _CURVATURE_BITS
    rest = c1 * (x >> 3) + (c1 * (x & 7) + c2 * square(x) + function["bias"] >> 3)
    total: Value = (_coefficient(name, segment, 0) << function["shift"] - _DROPPED_BITS) + (rest >> _DROPPED_BITS - 3)
    excess = total >> 24
    excess |= excess >> 1
    return (total & ~(excess | excess >> 2)).to(F32) * math.ldexp(1, _DROPPED_BITS - function["scale"])
