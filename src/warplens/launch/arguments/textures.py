"""Texture and surface objects, as arguments of a kernel."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.packing import DescribedArray
from warplens.launch.memory.address_space import AddressSpace
from warplens.native.records import size_of
from warplens.runtime.units.sampling import FACES
from warplens.runtime.units.texture_layout import Addressing, TextureDescriptor, TextureLayout

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")


class TexelFormat(NamedTuple):
    """The format of a texel. `kind` is NumPy's letter for a channel's type, and `size` is a channel's bytes."""

    kind: str
    size: int
    channels: int

    @property
    def texel_bytes(self) -> int:
        return self.size * self.channels


class Sampling(NamedTuple):
    """How a texture is sampled. The fields are those of the same names in `TextureDescriptor`."""

    addressing: Sequence[int] = (Addressing.CLAMP,) * 3
    is_linear: bool = False
    blends_levels: bool = False
    as_fraction: bool = False
    normalized: bool = False


def descriptor_words(
    format: TexelFormat, layout: int, extents: Sequence[int], planes: int, levels: int, sampling: Sampling
) -> NDArray[np.int64]:
    """Return the words of a `TextureDescriptor`. The caller fills in the address of the texels."""
    words = np.zeros(size_of(TextureDescriptor) // 8, np.int64)
    record = TextureDescriptor.at(words.ctypes.data)
    record.layout = layout
    record.planes = planes
    record.levels = levels
    record.channels = format.channels
    record.size = format.size
    record.is_float = format.kind == "f"
    record.is_signed = format.kind == "i"
    record.is_linear = sampling.is_linear
    record.blends_levels = sampling.blends_levels and levels > 1
    record.as_fraction = sampling.as_fraction
    record.normalized = sampling.normalized
    for axis, mode in enumerate(sampling.addressing):
        record.extents[axis] = extents[axis]
        # As in CUDA, wrapping and mirroring need normalized coordinates, and clamp otherwise.
        record.addressing[axis] = mode if sampling.normalized or mode == Addressing.BORDER else Addressing.CLAMP
    return words


def checked_descriptor(words: Sequence[int]) -> list[int]:
    """Return the words of a descriptor from a file. Raise `ValueError` if the texture unit could not work with them."""
    array = np.array(words, np.int64).reshape(size_of(TextureDescriptor) // 8)
    record = TextureDescriptor.at(array.ctypes.data)
    counts = (record.planes, *(record.extents[axis] for axis in range(3)))
    has_shape = all(0 < count < 1 << 31 for count in counts) and 0 < record.levels < 32 and 0 <= record.pitch < 1 << 31
    if record.channels and not (has_shape and record.channels in (1, 2, 4) and record.size in (1, 2, 4)):
        raise ValueError("a texture has an impossible shape")
    return list(array.tolist())


def _split_shape(array: NDArray[Any], channels: int, layered: bool, cube: bool) -> tuple[int, list[int]]:
    """Check an array's shape. Return the number of planes, and the extents in the order x, y, z."""
    shape = array.shape[: array.ndim - (channels != 1)]
    outer = layered + cube
    extents = list(shape[outer:][::-1])
    if channels not in (1, 2, 4) or channels > 1 and array.shape[-1:] != (channels,):
        raise InputError(f"an array of the shape {array.shape} does not have {channels} channels; expected 1, 2 or 4")
    if not 1 <= len(extents) <= (2 if outer else 3):
        expected = "layers of one or two dimensions" if outer else "one to three dimensions"
        raise InputError(f"an array of the shape {array.shape} is not {expected} of {channels} channels")
    if cube and shape[layered:] != (FACES, extents[0], extents[0]):
        raise InputError(f"an array of the shape {array.shape} is not six square faces")
    return math.prod(shape[:outer]), extents


def _joined(levels: Sequence[NDArray[Any]], axes: range) -> NDArray[Any]:
    """Check the shapes of a mipmap's levels, and concatenate them. `axes` are those that each level halves."""
    first = levels[0]
    for number, level in enumerate(levels):
        shape = tuple(max(size >> number, 1) if axis in axes else size for axis, size in enumerate(first.shape))
        if not isinstance(level, np.ndarray) or (level.shape, level.dtype) != (shape, first.dtype):
            raise InputError(f"level {number} of the texture must be an array of {first.dtype} with the shape {shape}")
    return np.concatenate([level.reshape(-1) for level in levels])


def _addressing(address: str | Sequence[str]) -> list[Addressing]:
    """Parse one address mode, or one for each axis, into three modes."""
    modes = [str(mode).upper() for mode in ([address] * 3 if isinstance(address, str) else address)]
    if len(modes) not in (2, 3) or not set(modes) <= set(Addressing.__members__):
        raise InputError(f"the address mode is {address!r}; expected wrap, clamp, mirror or border")
    return [Addressing[mode] for mode in [*modes, "CLAMP"][:3]]


class Texture(DescribedArray):
    """An argument for a `cudaTextureObject_t`. The array has 1 to 3 dimensions, and a last for several `channels`.

    Before those come the layers if it is `layered`, then the six faces of a `cube`. `mipmaps` are the further levels of
    detail; with them, all levels are copied. `filter` and `mipmap_filter` are `point` or `linear`. `address` is `wrap`,
    `clamp`, `mirror` or `border`, or one of them for each axis from x on. `normalized` coordinates run from 0 to 1.
    With `as_fraction`, integers of 8 or 16 bits are read as floats up to 1.
    """

    has_handle = True

    def __init__(
        self,
        array: NDArray[Any],
        *,
        channels: int = 1,
        filter: str = "point",
        address: str | Sequence[str] = "clamp",
        normalized: bool = False,
        as_fraction: bool = False,
        layered: bool = False,
        cube: bool = False,
        mipmaps: Sequence[NDArray[Any]] = (),
        mipmap_filter: str = "point",
    ) -> None:
        if not isinstance(array, np.ndarray) or array.dtype.name not in _TYPES or not array.size:
            raise InputError(f"a texture or a surface needs a NumPy array of {', '.join(_TYPES)}")
        layered, cube = bool(layered), bool(cube)
        planes, extents = _split_shape(array, channels, layered, cube)
        is_float = array.dtype.kind == "f"
        if as_fraction and (is_float or array.itemsize > 2):
            raise InputError("only integers of 8 or 16 bits can be read as fractions")
        for name in (filter, mipmap_filter):
            if name not in ("point", "linear") or name == "linear" and not (is_float or as_fraction):
                raise InputError(f"the filter is {name!r}; expected point, or linear for what is read as floats")
        if len(mipmaps) and not normalized:
            raise InputError("a texture with mipmaps needs normalized coordinates")
        axes = range(layered + cube, layered + cube + len(extents))
        self.array = _joined([array, *mipmaps], axes) if len(mipmaps) else array
        format = TexelFormat(array.dtype.kind, array.itemsize, channels)
        layout = (
            TextureLayout.VOLUME * (len(extents) == 3) | TextureLayout.LAYERED * layered | TextureLayout.CUBE * cube
        )
        sampling = Sampling(
            _addressing(address), filter == "linear", mipmap_filter == "linear", bool(as_fraction), bool(normalized)
        )
        self._words = descriptor_words(format, layout, [*extents, 1, 1], planes, 1 + len(mipmaps), sampling)

    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        words = self._words.copy()
        TextureDescriptor.at(words.ctypes.data).start = address
        space.textures.append(words.tolist())
        return np.array(len(space.textures), np.uint64)


class Surface(Texture):
    """An argument for a `cudaSurfaceObject_t`. The array is as for a texture, and stores change it in place."""

    def __init__(self, array: NDArray[Any], *, channels: int = 1, layered: bool = False) -> None:
        super().__init__(array, channels=channels, layered=layered)
