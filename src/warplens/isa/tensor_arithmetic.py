"""How a tensor core adds up a row times a column.

Products are exact and are not normalised. A group of them and the running sum are aligned to the largest exponent among
them, truncated, and added exactly; the total is then truncated to F32, or rounded to F16. Hopper's widths are recorded.
The other generations' follow Xie et al., "MMA-Sim" (arXiv:2511.10909).
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from warplens.ir.types import F32, F64, S32, S64, U16, U32, Rounding
from warplens.ir.values import Value, canonical, clamp, fused, maximum, popcount, round_whole, select, split
from warplens.isa.floating import with_double_nan
from warplens.isa.formats import BFLOAT, E4M3, E5M2, HALF, SINGLE, TF32, Format, narrow, widen
from warplens.program.arch import Arch

FLOATS = {format.name: format for format in (HALF, BFLOAT, TF32, E4M3, E5M2, SINGLE)}
BITS = {name: format.storage.bits for name, format in FLOATS.items()}
BITS |= {"F64": 64, "S32": 32, "S8": 8, "U8": 8, "S4": 4, "U4": 4, "AND": 1, "XOR": 1}
_ABSENT = -1000  # The exponent of a zero, which takes no part in alignment.
_LOWEST_ALIGNMENT = -133
_NARROW_SUM = 13


class Factor(NamedTuple):
    """A float as twice its significand, which is infinite or NaN if it is, and its exponent."""

    doubled: Value
    exponent: Value


def widths(arch: Arch, kind: str) -> tuple[int, int]:
    """The bits kept after the point, and the bits of a row that are added at once."""
    if BITS[kind] == 8 and arch.number < 100:
        return _NARROW_SUM, 128 if arch.number < 90 else 256
    return (23, 64) if arch.number < 75 else (24, 128) if arch.number < 90 else (25, 256)


def _factor(value: Value, format: Format) -> Factor:
    exponent = clamp((value.raw >> 23 & 0xFF).view(S32) - SINGLE.bias, 1 - format.bias, SINGLE.bias)
    return Factor(value * (128 - exponent << 23).view(F32), select(value == 0.0, _ABSENT, exponent))


def factors(words: Sequence[Value], kind: str) -> list[Factor]:
    format = FLOATS[kind]
    if format.storage.bits == 32:
        return [_factor((word & -(1 << 23 - format.fraction_bits)).view(F32), format) for word in words]
    return [_factor(widen(bits, format), format) for word in words for bits in split(word, format.storage)]


def add_products(a: Sequence[Factor], b: Sequence[Factor], c: Value, total: str, kept: int) -> Value:
    """`c` and the result are the bits of an F32, or of an F16 in the low half."""
    addend = factors([c], total)[0]
    terms = [Factor(addend.doubled * 2.0, addend.exponent)]
    terms += [Factor(x.doubled * y.doubled, x.exponent + y.exponent) for x, y in zip(a, b, strict=True)]
    top = maximum(functools.reduce(maximum, (term.exponent for term in terms)), _LOWEST_ALIGNMENT)
    shift = SINGLE.bias + kept - 2 - top
    special = functools.reduce(Value.__add__, (term.doubled for term in terms))
    aligned = [(term.doubled * (maximum(term.exponent + shift, 0) << 23).view(F32)).to(S32) for term in terms]
    exact = functools.reduce(
        Value.__add__, (sum(aligned[i + 1 : i + 12], aligned[i]).to(F64) for i in range(0, len(aligned), 12))
    )
    exact *= ((top + (1023 - kept)).to(S64) << 52).view(F64)
    if total == "F16":
        result = select(abs(special) < math.inf, narrow(exact, HALF), narrow(special, HALF))
        return select(result == HALF.sign, 0, result).to(U32)
    dropped = 52 - (_NARROW_SUM if kept == _NARROW_SUM else 23)
    tiny = round_whole(exact * 2.0 ** (178 - dropped), Rounding.ZERO) * 2.0 ** (dropped - 178)
    truncated = select(abs(exact) < 2.0**-126, tiny, (exact.raw & -(1 << dropped)).view(F64)).to(F32) + 0.0
    return select(abs(special) < math.inf, truncated, canonical(special)).raw


def add_integers(a: Sequence[Value], b: Sequence[Value], c: Value, kinds: Sequence[str], saturates: bool) -> Value:
    def pieces(words: Sequence[Value], kind: str) -> list[Value]:
        size = BITS[kind]
        type = S32 if kind[0] == "S" else U32
        return [
            (word.view(type) << 32 - size - at >> 32 - size).view(S32) for word in words for at in range(0, 32, size)
        ]

    if BITS[kinds[0]] == 1:
        terms = [popcount(x & y if kinds[0] == "AND" else x ^ y).view(S32) for x, y in zip(a, b, strict=True)]
    else:
        terms = [x * y for x, y in zip(pieces(a, kinds[0]), pieces(b, kinds[1]), strict=True)]
    total = sum(terms[1:], terms[0])
    return clamp(total.to(S64) + c.view(S32).to(S64), S32.lowest, S32.highest).to(U32) if saturates else c + total


def add_doubles(a: Sequence[Value], b: Sequence[Value], c: Value) -> Value:
    """A chain of ordinary fused operations."""
    for x, y in zip(a, b, strict=True):
        c = with_double_nan(fused(x, y, c), y, c, x)
    return c


def halves(words: Sequence[Value]) -> list[Value]:
    return [half.to(U32) for word in words for half in split(word, U16)]
