"""The descriptor from which the texture unit learns of a texture or a surface."""

from enum import IntEnum, IntFlag
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.intrinsics import lowest
from warplens.native.records import Array, Record, size_of
from warplens.runtime.state import Stop, UnitError, Warp
from warplens.runtime.stops import stop


class Addressing(IntEnum):
    """What a coordinate outside the texture reads, with the codes of `cudaTextureAddressMode`."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


class TextureLayout(IntFlag):
    """The properties on which an instruction and its texture must agree. A plain 1D or 2D texture has none of them."""

    VOLUME = 1
    LAYERED = 2
    CUBE = 4


class TextureDescriptor(Record):
    """Describes a texture or a surface. A handle is a descriptor's position in the launch's table, counted from 1.

    `size` is a channel's bytes. `extents` and `addressing` are for x, y and z. Levels of detail follow each other in
    memory, and each has all of its `planes`: the layers, times six for a cube. Rows follow each other too, unless they
    have a `pitch`. A texture that has been destroyed has no channels.
    """

    start: int
    pitch: int
    layout: int
    planes: int
    levels: int
    channels: int
    size: int
    is_float: int
    is_signed: int
    is_linear: int
    blends_levels: int
    as_fraction: int
    normalized: int
    extents: Annotated[Array[int], 3]
    addressing: Annotated[Array[int], 3]


_DESCRIPTION_BYTES = size_of(TextureDescriptor)


@native
def look_up_texture(warp: Warp, pc: int, lanes: int, handle: int, layout: int) -> TextureDescriptor:
    """Return the descriptor of a handle, which must have the given layout. Its address is zero after a fault."""
    launch = warp.worker.launch
    if not handle or handle > launch.texture_count:
        return TextureDescriptor.at(stop(warp, pc, Stop.UNIT_ERROR, lowest(lanes), UnitError.TEXTURE_HANDLE))
    texture = TextureDescriptor.at(launch.textures + (handle - 1) * _DESCRIPTION_BYTES)
    if not texture.channels:
        return TextureDescriptor.at(stop(warp, pc, Stop.UNIT_ERROR, lowest(lanes), UnitError.TEXTURE_HANDLE))
    if texture.layout != layout:
        return TextureDescriptor.at(stop(warp, pc, Stop.UNIT_ERROR, lowest(lanes), UnitError.TEXTURE_SHAPE))
    return texture
