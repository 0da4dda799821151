"""The texture unit's addressing, as recorded on an H100. All of it is in fixed point."""

from enum import IntEnum
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.native.records import Array, Record
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Use, Warp
from warplens.runtime.units import bulk, filtering
from warplens.runtime.units.filtering import INFINITY, NAN, TAPS, TEXELS, WEIGHTS, shifted
from warplens.runtime.units.texture_layout import Addressing, TextureDescriptor, TextureLayout, look_up_texture

_ONE = 256  # A coordinate has eight bits after the point, and the weights add up to this.
_NORMALIZED_BITS = 21  # At least, and more for very wide textures.
_LOOKUP_ROW = 14
_LAYER, _LEVEL, _OFFSETS = (row * WARP_SIZE for row in (3, 4, 5))
FACES = 6


class FetchMode(IntEnum):
    """How a texture is read. The code of a gather is `GATHER` plus its channel."""

    SAMPLE = 0
    BY_INDEX = 1
    GATHER = 2


class _Lookup(Record):
    """One lane's read of a texture.

    `given` has the lane's coordinates. `fixed` has them in fixed point for the current level, which begins at `start`
    and has `extents`.
    """

    warp: Warp
    pc: int
    texture: TextureDescriptor
    plane: int
    offsets: int
    start: int
    given: Annotated[Array[int], 3]
    fixed: Annotated[Array[int], 3]
    extents: Annotated[Array[int], 3]


@native
def _fixed(word: int, point: int) -> int:
    """Convert a float to fixed point with `point` fractional bits, rounding down.

    A huge one becomes a large power of two.
    """
    exponent = word >> 23 & 0xFF
    significand = word & 0x7FFFFF | 1 << 23
    if not exponent or word & NAN > INFINITY:
        return 0
    significand = 1 << 23 if exponent > 150 else significand
    return shifted(-significand if word >> 31 else significand, min(exponent, 150) - 150 + point)


@native
def _coordinate(lookup: _Lookup, axis: int, is_linear: int) -> int:
    """Return the fixed-point texel coordinate along an axis of the current level, with the lane's offset added."""
    texture = lookup.texture
    size = lookup.extents[axis]
    halves = _fixed(lookup.given[axis], 9)
    if texture.normalized or texture.layout & TextureLayout.CUBE:
        point = _NORMALIZED_BITS
        while size > 1 << point - 7:
            point += 1
        share = _fixed(lookup.given[axis], point)
        halves = shifted(
            ((share >> 1) + (1 << point - 1) if texture.layout & TextureLayout.CUBE else share) * size, 9 - point
        )
    halves += 2 * _ONE * ((lookup.offsets >> 4 * axis & 15 ^ 8) - 8)
    if not is_linear:
        return shifted(halves, -1) & -_ONE
    return shifted(halves + 1, -1) - _ONE // 2


@native
def _index(index: int, size: int, mode: int) -> int:
    """Apply an address mode to a texel's index. The result -1 stands for the border."""
    if mode == Addressing.CLAMP:
        return min(max(index, 0), size - 1)
    if mode == Addressing.BORDER:
        return index if 0 <= index < size else -1
    period = size if mode == Addressing.WRAP else 2 * size
    index %= period
    return index if index < size else period - 1 - index


@native
def _face(lookup: _Lookup) -> int:
    """Return the face of a cube that a direction points at.

    The coordinates become those within the face, from -1 to 1.
    """
    x = lookup.given[0]
    y = lookup.given[1]
    z = lookup.given[2]
    sign = 1 << 31
    if z & NAN >= max(x & NAN, y & NAN):
        lookup.given[0] = x ^ z & sign
        lookup.given[1] = y ^ sign
        return 4 + (z >> 31)
    if y & NAN >= x & NAN:
        lookup.given[1] = z ^ y & sign
        return 2 + (y >> 31)
    lookup.given[0] = z ^ ~x & sign
    lookup.given[1] = y ^ sign
    return x >> 31


@native
def _enter_level(lookup: _Lookup, level: int) -> None:
    """Set the start and the extents of a lookup to those of a mipmap level."""
    texture = lookup.texture
    lookup.start = texture.start
    for number in range(level + 1):
        if number:
            texels = lookup.extents[0] * lookup.extents[1] * lookup.extents[2] * texture.planes
            lookup.start += texels * texture.size * texture.channels
        for axis in range(3):
            lookup.extents[axis] = max(texture.extents[axis] >> number, 1)


@native
def _load(lookup: _Lookup, x: int, y: int, z: int, tap: int) -> None:
    """Load each channel of one texel into the scratch space as a tap. A texel outside the texture is zero."""
    warp = lookup.warp
    texture = lookup.texture
    extents = lookup.extents
    size = texture.size * texture.channels
    pitch = texture.pitch if texture.pitch else extents[0] * size
    address = lookup.start + ((lookup.plane * extents[2] + z) * extents[1] + y) * pitch + x * size
    inside = 0 <= x < extents[0] and 0 <= y < extents[1] and 0 <= z < extents[2]
    host = bulk.locate(warp, lookup.pc, address, size, Use.LOAD, 1) if inside else 0
    for channel in range(texture.channels):
        word = bulk.read(host + channel * texture.size, texture.size) if host else 0
        warp.worker.operands[TEXELS + TAPS * channel + tap] = word
    if host and warp.observers:
        bulk.notify(warp, lookup.pc, address, size, Use.LOAD, 0)


@native
def _neighbour(lookup: _Lookup, axis: int, step: int) -> int:
    """Return the index of the texel that is `step` beyond the coordinate along an axis, after the address mode."""
    return _index(lookup.fixed[axis] // _ONE + step, lookup.extents[axis], lookup.texture.addressing[axis])


@native
def _split_weight(lookup: _Lookup, weight: int, first: int) -> None:
    """Split a plane's weight among its four taps from `first` on: along x, and then each part along y."""
    weights = lookup.warp.worker.operands
    down = lookup.fixed[1] % _ONE
    right = (weight * (lookup.fixed[0] % _ONE) + _ONE // 2) // _ONE
    lower_right = (right * down + _ONE // 2) // _ONE
    lower_left = ((weight - right) * down + _ONE // 2 - 1) // _ONE
    weights[WEIGHTS + first] = weight - right - lower_left
    weights[WEIGHTS + first + 1] = right - lower_right
    weights[WEIGHTS + first + 2] = lower_left
    weights[WEIGHTS + first + 3] = lower_right


@native
def _load_level(lookup: _Lookup, level: int, weight: int, first: int) -> int:
    """Load the texels around the coordinates, with their weights. Return a mask of those that a filter uses."""
    texture = lookup.texture
    _enter_level(lookup, level)
    lookup.fixed[2] = 0
    for axis in range(3 if texture.layout == TextureLayout.VOLUME else 2):
        lookup.fixed[axis] = _coordinate(lookup, axis, texture.is_linear)
        if texture.addressing[axis] == Addressing.CLAMP:
            lookup.fixed[axis] = min(max(lookup.fixed[axis], 0), (lookup.extents[axis] - 1) * _ONE)
    # A tie goes to the far plane in the first level, and to the near one in the second.
    far = (weight * (lookup.fixed[2] % _ONE) + _ONE // 2 - (first != 0)) // _ONE
    _split_weight(lookup, weight - far, first)
    _split_weight(lookup, far, first + 4)
    taps = 1
    for axis in range(3):
        taps |= taps << (1 << axis) if lookup.fixed[axis] % _ONE else 0
    for tap in bits(taps):
        x = _neighbour(lookup, 0, tap & 1)
        _load(lookup, x, _neighbour(lookup, 1, tap >> 1 & 1), _neighbour(lookup, 2, tap >> 2), first + tap)
    return taps << first


@native
def _load_levels(lookup: _Lookup, word: int) -> int:
    """Load the taps of the one or two mipmap levels for the level of detail in `word`. Return their mask."""
    texture = lookup.texture
    level = min(max(_fixed(word, 8), 0), (texture.levels - 1) * _ONE)
    if not texture.blends_levels:
        level = level + _ONE // 2 & -_ONE
    taps = _load_level(lookup, level // _ONE, _ONE - level % _ONE, 0)
    return taps | _load_level(lookup, level // _ONE + 1, level % _ONE, TAPS // 2) if level % _ONE else taps


@native
def _gather(lookup: _Lookup) -> None:
    """Load the four texels that a linear filter would use, from the lower left one round to the upper left."""
    for axis in range(2):
        lookup.fixed[axis] = _coordinate(lookup, axis, True)
    for tap in range(4):
        _load(lookup, _neighbour(lookup, 0, tap + 1 >> 1 & 1), _neighbour(lookup, 1, tap < 2), 0, tap)


@native
def _read(lookup: _Lookup, lane: int, fetch_mode: int) -> None:
    """Fetch, filter or gather for one lane, and store its results."""
    warp = lookup.warp
    texture = lookup.texture
    level = warp.worker.operands[_LEVEL + lane]
    filters = fetch_mode == FetchMode.SAMPLE and (texture.is_linear or texture.blends_levels)
    taps = 0
    _enter_level(lookup, min(level, texture.levels - 1) if fetch_mode == FetchMode.BY_INDEX else 0)
    if fetch_mode == FetchMode.BY_INDEX:
        _load(lookup, lookup.given[0], lookup.given[1], lookup.given[2], 0)
    elif fetch_mode == FetchMode.SAMPLE:
        taps = _load_levels(lookup, level)
    else:
        _gather(lookup)
    for row in range(4 if fetch_mode >= FetchMode.GATHER else texture.channels):
        first = TAPS * (fetch_mode - FetchMode.GATHER) + row if fetch_mode >= FetchMode.GATHER else TAPS * row
        if first < TAPS * texture.channels:
            result = filtering.channel(warp, texture, TEXELS + first, taps if filters else 0)
            warp.worker.results[row * WARP_SIZE + lane] = result
    if texture.as_fraction:
        warp.worker.results[4 * WARP_SIZE + lane] = (1 << (16 if filters else 8 * texture.size) - texture.is_signed) - 1


@native
def sample(warp: Warp, pc: int, lanes: int, handle: int, layout: int, fetch_mode: int) -> int:
    """Carry out a texture instruction. Return a value other than zero after a fault.

    The operands are x, y, z, the layer, the level and the offsets. The results are four channels, and what to divide
    them by if they are fractions.
    """
    texture = look_up_texture(warp, pc, lanes, handle, layout)
    if not texture.address:
        return True
    operands = warp.worker.operands
    lookup = _Lookup.at(operands.address + _LOOKUP_ROW * VECTOR_BYTES)
    lookup.warp = warp
    lookup.pc = pc
    lookup.texture = texture
    faces = FACES if layout & TextureLayout.CUBE else 1
    for lane in bits(lanes):
        for axis in range(3):
            lookup.given[axis] = operands[axis * WARP_SIZE + lane]
        lookup.offsets = operands[_OFFSETS + lane]
        lookup.plane = min(operands[_LAYER + lane] & 0xFFFF, texture.planes // faces - 1) * faces
        lookup.plane += _face(lookup) if layout & TextureLayout.CUBE else 0
        _read(lookup, lane, fetch_mode)
    bulk.flush(warp, pc)
    return warp.worker.stop
