"""The special-function unit. Results are within the error that PTX allows; their last bits may not be a GPU's.

Everything is built from IEEE arithmetic, so no result depends on the host's mathematics library.
"""

import math
from collections.abc import Callable, Sequence

from warplens.ir.types import F32, F64, S32, S64, U32, Rounding
from warplens.ir.values import (
    Value,
    canonical,
    from_bits,
    fused,
    high_word,
    is_nan,
    multiply,
    number,
    pair,
    round_whole,
    select,
    square_root,
)
from warplens.isa.convert import read_float, with_signs
from warplens.isa.formats import BFLOAT, DOUBLE, HALF, SINGLE, flush, narrow
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction

_LN2 = 0.6931471805599453
_EXP2 = [_LN2**k / math.factorial(k) for k in range(10)]
_LOG2 = [2 / (_LN2 * (2 * k + 1)) for k in range(6)]
_SINE = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)]
_SQRT_HALF = 0x3F3504F3


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fused(total, x, coefficient)
    return total


def _wide_exp2(x: Value) -> Value:
    x = select(x < -200.0, -200.0, select(x > 200.0, 200.0, x))
    whole = round_whole(select(is_nan(x), 0.0, x), Rounding.NEAREST)
    scale = (whole.to(S32).to(S64) + DOUBLE.bias << DOUBLE.fraction_bits).view(F64)
    return _polynomial(x - whole, _EXP2) * scale


def _log2(x: Value) -> Value:
    exponent = x.view(S32) - _SQRT_HALF >> SINGLE.fraction_bits
    near_one = (x.view(S32) - (exponent << SINGLE.fraction_bits)).view(F32).to(F64)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    result = fused(ratio, _polynomial(ratio * ratio, _LOG2), exponent.to(F64)).to(F32)
    return select(x > 0.0, select(x == math.inf, x, result), select(x == 0.0, x.like(-math.inf), math.nan))


def _sine(turns: Value, phase: float) -> Value:
    x = (turns - round_whole(turns, Rounding.NEAREST)).to(F64)
    x = phase - abs(x) if phase else select(turns == 0.0, turns.to(F64), x)
    x = select(x > 0.25, 0.5 - x, select(x < -0.25, -0.5 - x, x))
    return (x * _polynomial(x * x, _SINE)).to(F32)


def _tanh(x: Value) -> Value:
    growth = _wide_exp2(x.to(F64) * (2 / _LN2))
    return select(abs(x) < 2.0**-12, x, ((growth - 1.0) / (growth + 1.0)).to(F32))


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "RCP": lambda x: 1.0 / x,
    "RSQ": lambda x: 1.0 / square_root(x),
    "SQRT": square_root,
    "EX2": lambda x: _wide_exp2(x.to(F64)).to(F32),
    "LG2": _log2,
    "SIN": lambda x: _sine(x, 0.0),
    "COS": lambda x: _sine(x, 0.25),
    "TANH": _tanh,
}


@instruction("MUFU")
def special_function(op: Operation) -> None:
    """Approximate a reciprocal, square root, exponential, logarithm, sine, cosine or hyperbolic tangent.

    Angles are in turns. Subnormal numbers count as zero, except for `.TANH` and `.F16`. `.RCP64H` and `.RSQ64H` work on
    the high word of a double.
    """
    name = op.choose({name: name for name in (*_FUNCTIONS, "RCP64H", "RSQ64H")})
    function = _FUNCTIONS[name.removesuffix("64H")]
    if name.endswith("64H"):
        high = high_word(op.read_plain(1, F64)) if op[1].is_literal else op.read_plain(1, U32)
        result = flush(function(flush(with_signs(op, 1, pair(from_bits(U32, 0), high, F64)), DOUBLE)), DOUBLE)
        op.write(0, high_word(canonical(result)))
        return
    format = op.choose({"F16": HALF, "BF16": BFLOAT}, SINGLE)
    x = read_float(op, 1, format)
    result = function(x) if name == "TANH" else function(flush(x))
    if name in ("RCP", "EX2"):
        result = flush(result)
    op.write(0, canonical(result) if format is SINGLE else narrow(result, format))


@instruction("RRO", until=70)
def reduce_range(op: Operation) -> None:
    """Prepare the input of `MUFU.SIN`, `MUFU.COS` or `MUFU.EX2`. Here it stays a float, unlike on a GPU."""
    value = op.read(1, F32)
    op.write(0, op.choose({"EX2": value, "SINCOS": multiply(value, number(F32, 1 / math.tau), Rounding.ZERO)}))
