"""The quadratic interpolator behind `MUFU`. Its tables were recovered from an H100 by tools/derive_units.py."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.ir import tables
from warplens.ir.types import F32, F64, S32
from warplens.ir.values import Value, fused

DATA = Path(__file__).with_name("interpolation.json")
POSITION_BITS = 17
LOG_DROPPED_BITS = 2
TANH_SEGMENT_BITS = (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)
"""For each binade from 2^-8 up, the bits of the fraction that choose a segment."""
_SQUARE_COLUMN = 19
_BEYOND_SINGLE = (1 << 29) - 1


@tables.table
def squares() -> NDArray[np.int32]:
    """The squarer never forms the partial products below a column."""
    x = np.arange(1 << POSITION_BITS, dtype=np.int32)
    total = np.zeros_like(x)
    for bit in range(POSITION_BITS):
        row = (x >> bit + 1).astype(np.int64) << 2 * bit + 2 >> _SQUARE_COLUMN
        total += (x >> bit & 1) * (row + (1 << 2 * bit >> _SQUARE_COLUMN)).astype(np.int32)
    return total


@functools.cache
def _functions() -> dict[str, Any]:
    return dict(json.loads(DATA.read_text()))


@tables.table
def coefficients() -> NDArray[np.int32]:
    return np.array([row for function in _functions().values() for row in function["rows"]], np.int32).reshape(-1)


def interpolate(name: str, segment: Value, position: Value) -> Value:
    """The unit's sum, exactly, as an F64."""
    functions = _functions()
    function, first = (
        functions[name],
        sum(len(functions[n]["rows"]) for n in list(functions)[: list(functions).index(name)]),
    )
    c0, c1, c2 = (tables.look_up(coefficients, segment * 3 + 3 * first + i).view(S32).to(F64) for i in range(3))
    total = fused(c0, 2.0 ** function["shift"], function["bias"])
    total = fused(c2, tables.look_up(squares, position).view(S32).to(F64), fused(c1, position.view(S32).to(F64), total))
    return total * 2.0 ** -int(function["scale"])


def truncated(value: Value) -> Value:
    return (value.raw & ~_BEYOND_SINGLE).view(F64).to(F32)
