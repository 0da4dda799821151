"""Textures and surfaces. Both an object and a reference reach a kernel as a handle among its parameters."""

from collections.abc import Collection
from typing import NamedTuple

from warplens.ir.types import F32, S32, U32
from warplens.ir.values import Value, field, number, select
from warplens.isa.addressing import CACHING, ORDERING, width
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import Memory
from warplens.runtime.units import sampling
from warplens.runtime.units.sampling import FetchMode
from warplens.runtime.units.surfaces import Boundary, access_surface
from warplens.runtime.units.texture_layout import TextureLayout

_HINTS = ("SCR", "NODEP", "NDV", "T", "P")
_ZERO = number(U32, 0)


class _Shape(NamedTuple):
    """A texture's dimensionality: the number of its coordinates, and its layout."""

    coordinates: int
    layout: TextureLayout = TextureLayout(0)


_SHAPES = {
    "1D": _Shape(1),
    "2D": _Shape(2),
    "3D": _Shape(3, TextureLayout.VOLUME),
    "CUBE": _Shape(3, TextureLayout.CUBE),
}
_SHAPES |= {
    f"ARRAY_{name}": _Shape(n, kind | TextureLayout.LAYERED) for name, (n, kind) in _SHAPES.items() if name != "3D"
}
_SURFACE_SHAPES = {name: _SHAPES[name] for name in ("1D", "2D", "3D")}
_SURFACE_SHAPES |= {f"{name}_ARRAY": _SHAPES[f"ARRAY_{name}"] for name in ("1D", "2D")}


class _Position(NamedTuple):
    """The position that a texture instruction samples."""

    coordinates: list[Value]
    layer: Value = _ZERO
    level: Value = _ZERO
    offsets: Value = _ZERO


def _handle(op: Operation, at: int) -> Value:
    """Read a texture's handle, from a uniform register or from the word of a constant bank that the operands name."""
    in_register = op[at].register
    if in_register:
        op.describe({at: "the handle"})
        op.describe({at + 1: "an offset from the handle"} if len(op) > at + 1 else {})
    elif op.arch.independent_threads:
        op.describe({at: "the constant bank that has the handle", at + 1: "the handle's word in that bank"})
    else:
        op.describe({at: "the handle's word in constant bank 0"})
    if in_register:
        if in_register.file != "UR" or op.arch.number < 100 and op.immediate(at + 1):
            raise op[at].refuse("a uniform register")
        return op.read(at, U32)
    bank, word = (op.immediate(at), op.immediate(at + 1)) if op.arch.independent_threads else (0, op.immediate(at))
    if not bank and 4 * word < op.arch.parameter_base:
        raise NotModelled("a handle among the driver's own constants is not modelled")
    return op.constant(bank, 4 * word)


def _sample(
    op: Operation, handle: Value, layout: TextureLayout, position: _Position, reading: int, channels: list[int]
) -> None:
    """Emit a texture fetch. The first two channels go to the second operand, and the rest to the first."""
    op.allow(*_HINTS)
    op.describe({0: "gets the third and fourth of the chosen channels", 1: "gets the first two of the chosen channels"})
    padding = [_ZERO] * (3 - len(position.coordinates))
    operands = [*position.coordinates, *padding, position.layer, position.level, position.offsets]
    *words, divisor = op.call(sampling.sample, handle, layout, reading, operands=operands, results=5)
    results = [
        select(divisor == 0, words[i], (words[i].view(S32).to(F32) / divisor.view(S32).to(F32)).raw) for i in channels
    ]
    op.write_words(1, results[:2])
    if results[2:]:
        op.write_words(0, results[2:])
    else:
        op.discard([op[0]])


def _shape(op: Operation, names: Collection[str] = _SHAPES) -> _Shape:
    """Consume the last operand, which names the texture's dimensionality."""
    if (name := op.name(op.take(-1, "the kind of texture"))) not in names:
        raise NotModelled(f"{op.opcode} is not modelled for {name} textures")
    return _SHAPES[name]


def _position(op: Operation, shape: _Shape) -> _Position:
    """Read the position to sample.

    One group of registers has the layer and the coordinates, and a second has the rest. `.SCR` splits them evenly.
    """
    is_layered = TextureLayout.LAYERED in shape.layout
    has_level = op.opcode != "TLD4" and op.which("LL", "LZ") == "LL"
    has_offsets = op.opcode == "TEX" and op.has("AOFFI")
    first = is_layered + shape.coordinates
    count = first + has_level + has_offsets
    if count <= 4 and op.has("SCR"):
        first = (count + 1) // 2
    names = [*["the layer"] * is_layered, *"xyz"[: shape.coordinates]]
    names += [*["the level of detail"] * has_level, *["the packed offsets"] * has_offsets]
    op.describe({2: ", then ".join(names[:first])})
    words = op.read_words(2, first)
    if count > first:
        words += op.read_words(op.take(3, ", then ".join(names[first:])), count - first)
    layer = words.pop(0) if is_layered else _ZERO
    offsets = words.pop() if has_offsets else _ZERO
    level = words.pop() if has_level else _ZERO
    return _Position(words, layer, level, offsets)


@instruction("TEX", "TLD", "TLD4", unit=Unit.TEXTURE, since=70, introduced=20)
def texture(op: Operation) -> None:
    """Sample a texture at float coordinates (`TEX`), fetch a texel by its index (`TLD`), or gather four (`TLD4`).

    A mask chooses channels. A linear filter has weights of 8 bits. `TLD4` gathers one channel of the four texels that
    such a filter would use.
    """
    mask = op.immediate(op.take(-1, "the mask of the channels to fetch; bit 0 is red")) if op[-1].is_literal else 15
    if not 0 < mask < 16:
        raise NotModelled(f"the channel mask {mask:#x} is not modelled")
    if op.opcode == "TLD4":
        shape = _shape(op, ("2D", "ARRAY_2D"))
        reading = FetchMode.GATHER + op.choose({name: i for i, name in enumerate("RGBA")})
    else:
        shape = _shape(op, [name for name in _SHAPES if op.opcode == "TEX" or "CUBE" not in name])
        reading = FetchMode.SAMPLE if op.opcode == "TEX" else FetchMode.BY_INDEX
    position = _position(op, shape)
    _sample(op, _handle(op, 3), shape.layout, position, reading, [i for i in range(4) if mask >> i & 1])


@instruction("TEXS", "TLDS", unit=Unit.TEXTURE, since=50, until=70)
def short_texture(op: Operation) -> None:
    """Sample or fetch as `TEX` and `TLD` do, with the channels given by name."""
    op.allow("LZ")
    names = op.name(op.take(-1, "the channels to fetch"))
    if not set(names) <= set("RGBA"):
        raise NotModelled(f"the channels {names} are not modelled")
    place = [op.read(2 + i, U32) for i in range(_shape(op, ("1D", "2D")).coordinates)]
    op.describe({2 + axis: "xy"[axis] for axis in range(len(place))})
    reading = FetchMode.SAMPLE if op.opcode == "TEXS" else FetchMode.BY_INDEX
    channels = ["RGBA".index(name) for name in names]
    _sample(op, _handle(op, 2 + len(place)), TextureLayout(0), _Position(place), reading, channels)


@instruction("SULD", "SUST", unit=Unit.TEXTURE, since=50, introduced=20)
def surface(op: Operation) -> None:
    """Access a surface, with x in bytes. Outside it, `.TRAP` faults, `.IGN` gives zero, and otherwise it clamps."""
    op.allow(*CACHING, *ORDERING)
    op.choose({"D": True})
    op.choose({"BA": True})
    type, count = width(op)
    stores = op.opcode == "SUST"
    shape = op.choose(_SURFACE_SHAPES)
    slot = op[0 if stores else 1]
    if not isinstance(slot.operand, Memory) or len(slot.operand.terms) != 1 or slot.operand.offset:
        raise slot.refuse("a register in brackets")
    slot.used = True
    coordinates = [
        "x in bytes",
        *"yz"[: shape.coordinates - 1],
        *["the layer"] * (TextureLayout.LAYERED in shape.layout),
    ]
    op.describe({slot: ", then ".join(coordinates), int(stores): "the data to store" if stores else "gets the data"})
    first = slot.operand.terms[0].register
    rows = [op.get(first.following(i)) if i < shape.coordinates else _ZERO for i in range(3)]
    if TextureLayout.LAYERED in shape.layout:
        rows[2] = op.get(first.following(shape.coordinates)) & 0xFFFF
    size = type.bits // 8 * count
    details = _handle(op, 2), shape.layout, size, op.choose(Boundary.__members__, Boundary.CLAMP), stores
    words = op.call(
        access_surface, *details, operands=rows + (op.read_words(1, count) if stores else []), results=count
    )
    if not stores:
        op.write_words(0, [field(word, 0, type).to(U32) for word in words])
