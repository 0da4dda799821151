"""Texture and surface objects, as arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.packing import DescribedArray
from warplens.launch.memory.address_space import AddressSpace
from warplens.native.records import layout
from warplens.runtime.units.sampling import Addressing, Description

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")


class Texture(DescribedArray):
    """An argument for a `cudaTextureObject_t`. The array has one or two dimensions, and a last for several `channels`.

    `filter` is `point` or `linear`. `address` is `wrap`, `clamp`, `mirror` or `border`, or a pair of them for x and y.
    `normalized` coordinates run from 0 to 1. With `as_fraction`, integers of 8 or 16 bits are read as floats up to 1.
    """

    def __init__(
        self,
        array: NDArray[Any],
        *,
        channels: int = 1,
        filter: str = "point",
        address: str | Sequence[str] = "clamp",
        normalized: bool = False,
        as_fraction: bool = False,
    ) -> None:
        if not isinstance(array, np.ndarray) or array.dtype.name not in _TYPES or not array.size:
            raise InputError(f"a texture or a surface needs a NumPy array of {', '.join(_TYPES)}")
        shape = array.shape[: array.ndim - (channels != 1)]
        is_float = array.dtype.kind == "f"
        if channels not in (1, 2, 4) or len(shape) not in (1, 2) or channels > 1 and array.shape[-1] != channels:
            raise InputError(f"an array of the shape {array.shape} is not one or two dimensions of {channels} channels")
        modes = [str(mode).upper() for mode in ([address] * 2 if isinstance(address, str) else address)]
        if len(modes) != 2 or not set(modes) <= set(Addressing.__members__):
            raise InputError(f"the address mode is {address!r}; expected wrap, clamp, mirror or border")
        if as_fraction and (is_float or array.itemsize > 2):
            raise InputError("only integers of 8 or 16 bits can be read as fractions")
        if filter not in ("point", "linear") or filter == "linear" and not (is_float or as_fraction):
            raise InputError(f"the filter is {filter!r}; expected point, or linear for what is read as floats")
        # As in CUDA, wrapping and mirroring need normalized coordinates, and clamp otherwise.
        x, y = (Addressing[mode if normalized or mode == "BORDER" else "CLAMP"] for mode in modes)
        self.array = array
        self._fields = {"width": shape[-1], "height": shape[0] if len(shape) == 2 else 1, "channels": channels}
        self._fields |= {"pitch": shape[-1] * channels * array.itemsize, "size": array.itemsize, "is_float": is_float}
        self._fields |= {"is_signed": array.dtype.kind == "i", "is_linear": filter == "linear"}
        self._fields |= {"as_fraction": as_fraction, "normalized": normalized, "address_x": x, "address_y": y}

    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        space.textures.append([int(({"start": address} | self._fields)[name]) for name in layout(Description)])
        return np.array(len(space.textures), np.uint64)


class Surface(Texture):
    """An argument for a `cudaSurfaceObject_t`. The array is as for a texture, and stores change it in place."""

    def __init__(self, array: NDArray[Any], *, channels: int = 1) -> None:
        super().__init__(array, channels=channels)
