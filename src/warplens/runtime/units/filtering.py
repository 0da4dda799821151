"""The texture unit's filter, as recorded on an H100. It makes a channel's result from texels and their weights.

In these functions `first` is the index of a channel's first texel in the scratch space, and `taps` is the mask of the
texels that take part.
"""

from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp
from warplens.runtime.units.texture_layout import TextureDescriptor

TAPS = 16
"""The most texels that one result is filtered from: the eight corners of a cube, in each of two levels."""
# Scratch space among the operands, past those that observers use: each channel's texels, then the weights.
TEXELS = 10 * WARP_SIZE
WEIGHTS = TEXELS + 4 * TAPS
INFINITY = 0x7F800000
NAN = 0x7FFFFFFF
_GUARD_BITS = 4
_SUM_BITS = 3  # The planes' sums are aligned in steps of four bits, which loses nothing of the largest.


@native
def shifted(value: int, left: int) -> int:
    """Shift left, or right if `left` is negative. The result is rounded down."""
    return value << left if left >= 0 else value >> -left


@native
def _single(negative: int, total: int, power: int, precision: int, lowest_power: int) -> int:
    """Return the float bits of `total * 2**power`, rounded half away from zero to `precision` bits and to
    `2**lowest_power`.
    """
    length = 0
    while total >> length:
        length += 1
    dropped = max(length - precision, lowest_power - power)
    if dropped > 0:
        return _single(negative, total + (1 << min(dropped, 62) - 1) >> min(dropped, 62), power + dropped, 24 + 1, -999)
    exponent = power + length + 126
    return negative << 31 | ((exponent - 1 << 23) + shifted(total, 24 - length) if total and exponent > 0 else 0)


@native
def _fraction_bits(texture: TextureDescriptor) -> int:
    return 23 if texture.size == 4 else 10


@native
def _exponent(texture: TextureDescriptor, word: int) -> int:
    return (word & (1 << 8 * texture.size - 1) - 1) >> _fraction_bits(texture)


@native
def _largest_exponent(warp: Warp, texture: TextureDescriptor, first: int, taps: int) -> int:
    """Return the largest exponent among the texels whose weight is not zero."""
    scratch = warp.worker.operands
    top = 1
    for tap in bits(taps):
        top = max(top, _exponent(texture, scratch[first + tap]) if scratch[WEIGHTS + tap] else 0)
    return top


@native
def _plane_sum(warp: Warp, texture: TextureDescriptor, first: int, taps: int, top: int) -> int:
    """Return the weighted sum of one plane's four texels. They are aligned to the exponent `top`, and truncated."""
    scratch = warp.worker.operands
    width = _fraction_bits(texture)
    total = 0
    for tap in bits(taps):
        word = scratch[first + tap]
        exponent = _exponent(texture, word)
        significand = word & (1 << width) - 1 | (exponent != 0) << width if exponent or width == 10 else 0
        part = (significand << _GUARD_BITS >> min(max(top - max(exponent, 1), 0), 63)) * scratch[WEIGHTS + tap]
        total += -part if word >> 8 * texture.size - 1 else part
    return total


@native
def _filter_floats(warp: Warp, texture: TextureDescriptor, first: int, taps: int) -> int:
    """Filter floating-point texels. An infinity or a NaN counts even if its weight rounds to 0."""
    scratch = warp.worker.operands
    width = _fraction_bits(texture)
    bias = 127 if texture.size == 4 else 15
    special = 0
    negative = 1
    for tap in bits(taps):
        word = scratch[first + tap]
        sign = word >> 8 * texture.size - 1
        negative &= sign
        if _exponent(texture, word) > 2 * bias:
            value = NAN if word & (1 << width) - 1 else INFINITY | sign << 31
            special = NAN if special and special != value else value
    if special:
        return special & -(1 << 23 - width)
    top = _largest_exponent(warp, texture, first, taps) | _SUM_BITS
    total = 0
    for plane in range(TAPS // 4):
        four = taps & 15 << 4 * plane
        own = _largest_exponent(warp, texture, first, four)
        total += _plane_sum(warp, texture, first, four, own) << _SUM_BITS >> min(top - own, 63)
    power = top - bias - width - _GUARD_BITS - _SUM_BITS - 8
    return _single(total < 0 or negative, max(total, -total), power, width + 1, 1 - bias - width)


@native
def _integer(texture: TextureDescriptor, word: int) -> int:
    """Sign-extend a channel's word if the texture is signed."""
    return word - (word >> 8 * texture.size - 1 << 8 * texture.size) if texture.is_signed else word


@native
def _filter_fractions(warp: Warp, texture: TextureDescriptor, first: int, taps: int) -> int:
    """Filter integers that are read as fractions. The result is a numerator of 16 bits."""
    total = 0
    for tap in bits(taps):
        total += _integer(texture, warp.worker.operands[first + tap]) * warp.worker.operands[WEIGHTS + tap]
    if texture.size == 1 and texture.is_signed:
        return max(total + shifted(total + 16 * shifted(total, -12) + 64, -7), -32767)
    return max(shifted(total * (257 if texture.size == 1 else 1) + 128, -8), -32767)


@native
def channel(warp: Warp, texture: TextureDescriptor, first: int, taps: int) -> int:
    """Return one channel's result. With no `taps`, the first texel is only converted, not filtered."""
    word = warp.worker.operands[first]
    if taps:
        return (
            _filter_floats(warp, texture, first, taps)
            if texture.is_float
            else _filter_fractions(warp, texture, first, taps)
        )
    if texture.is_float and texture.size == 2:
        exponent = word >> 10 & 31
        fraction = word & 0x3FF
        if exponent == 31:
            return word >> 15 << 31 | INFINITY | fraction << 13
        return _single(word >> 15, fraction | (exponent != 0) << 10, max(exponent, 1) - 25, 24, -999)
    return (
        max(_integer(texture, word), 1 - (1 << 8 * texture.size - 1))
        if texture.as_fraction
        else _integer(texture, word)
    )
