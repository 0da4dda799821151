"""CUDA arrays, and the texture and surface objects through which kernels access memory."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warplens.dropin.abi import C
from warplens.dropin.model.attributes import ALTERNATE_VOLUME_SIZES, IMAGE_SIZES
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import Allocation
from warplens.dropin.model.transfers import Extent, PitchedPointer
from warplens.dropin.status import Status, require
from warplens.launch.arguments.textures import Sampling, TexelFormat, descriptor_words
from warplens.runtime.units.sampling import FACES
from warplens.runtime.units.texture_layout import TextureDescriptor, TextureLayout


class ArrayShape(NamedTuple):
    """An array's sizes as a program gives them. A missing dimension is zero, and `depth` counts any layers or faces."""

    format: TexelFormat
    width: int
    height: int = 0
    depth: int = 0
    flags: int = 0

    @property
    def layout(self) -> int:
        layered = TextureLayout.LAYERED if self.flags & C.CUDA_ARRAY3D_LAYERED else 0
        cube = TextureLayout.CUBE if self.flags & C.CUDA_ARRAY3D_CUBEMAP else 0
        return layered | cube or (TextureLayout.VOLUME if self.depth else 0)

    @property
    def planes(self) -> int:
        return self.depth if self.layout & (TextureLayout.LAYERED | TextureLayout.CUBE) else 1

    @property
    def extent(self) -> Extent:
        return Extent(self.width * self.format.texel_bytes, self.height or 1, self.depth or 1)

    @property
    def bytes(self) -> int:
        return math.prod(self.extent)

    def fits(self, sizes: Mapping[str, int]) -> bool:
        """Whether the array is within one entry of the device's `IMAGE_SIZES`."""
        layers = self.depth // FACES if self.layout & TextureLayout.CUBE else self.depth
        own = {"WIDTH": self.width, "HEIGHT": self.height, "DEPTH": self.depth, "LAYERS": layers}
        return all(own.get(axis, 0) <= most for axis, most in sizes.items())

    def _kind(self) -> str:
        """Return the name that the device's limits use for this kind of array, such as `2D_LAYERED`."""
        if self.layout == TextureLayout.VOLUME:
            return "3D"
        plane = "CUBEMAP" if self.layout & TextureLayout.CUBE else "2D" if self.height else "1D"
        return plane + "_LAYERED" * bool(self.layout & TextureLayout.LAYERED)

    def check(self, is_mipmapped: bool = False) -> None:
        """Fail unless a GPU would allocate an array of this shape."""
        kind = self._kind()
        require(self.fits(IMAGE_SIZES["TEXTURE" + kind]) or kind == "3D" and self.fits(ALTERNATE_VOLUME_SIZES))
        if is_mipmapped:
            require(self.fits(IMAGE_SIZES.get(f"TEXTURE{kind}_MIPMAPPED", {})))
        if self.flags & C.CUDA_ARRAY3D_SURFACE_LDST:
            require(self.fits(IMAGE_SIZES["SURFACE" + kind]))
        if self.flags & C.CUDA_ARRAY3D_TEXTURE_GATHER:
            require(kind == "2D" and self.fits(IMAGE_SIZES["TEXTURE2D_GATHER"]))
        require(self.width and self.planes)
        require(self.height or self.layout != TextureLayout.VOLUME)
        if self.layout & TextureLayout.CUBE:
            faces = self.depth % FACES == 0 if self.layout & TextureLayout.LAYERED else self.depth == FACES
            require(faces and self.width == self.height)

    def levels(self, count: int) -> list["ArrayShape"]:
        """Return the shapes of up to `count` mipmap levels. The last possible level has one texel."""
        is_volume = self.layout == TextureLayout.VOLUME
        most = max(self.width, self.height, self.depth if is_volume else 1).bit_length()
        return [
            self._replace(
                width=_halved(self.width, level),
                height=_halved(self.height, level),
                depth=_halved(self.depth, level if is_volume else 0),
            )
            for level in range(min(max(count, 1), most))
        ]


def _halved(size: int, times: int) -> int:
    return max(size >> times, 1) if size else 0


class CudaArray(HandleObject):
    """A CUDA array. Its texels are stored row by row, with no padding."""

    def __init__(self, shape: ArrayShape, allocation: Allocation, offset: int = 0) -> None:
        super().__init__()
        self.shape = shape
        self.allocation = allocation
        self.address = allocation.address + offset

    def place(self, x: int, y: int, z: int, extent: Extent) -> PitchedPointer:
        """Return where a copy of `extent` starts, and fail if the copy leaves the array. `x` is in bytes."""
        own = self.shape.extent
        require(all(start + size <= most for start, size, most in zip((x, y, z), extent, own, strict=True)))
        return PitchedPointer(self.address, own.width, own.height, on_device=True).moved(x, y, z)


class MipmappedArray(HandleObject):
    def __init__(self, shapes: Sequence[ArrayShape], allocation: Allocation) -> None:
        super().__init__()
        self.allocation = allocation
        self.levels: list[CudaArray] = []
        offset = 0
        for shape in shapes:
            self.levels.append(CudaArray(shape, allocation, offset))
            offset += shape.bytes

    def release(self) -> None:
        for level in self.levels:
            level.release()
        super().release()


class TextureResource(NamedTuple):
    """The memory that a texture or a surface reads."""

    address: int
    shape: ArrayShape
    pitch: int = 0
    levels: int = 1


def texture_descriptor(resource: TextureResource, sampling: Sampling) -> list[int]:
    """Return the words of the `TextureDescriptor` for a resource."""
    shape = resource.shape
    extents = (shape.width, shape.height or 1, shape.depth if shape.layout == TextureLayout.VOLUME else 1)
    words = descriptor_words(shape.format, shape.layout, extents, shape.planes, resource.levels, sampling)
    record = TextureDescriptor.at(words.ctypes.data)
    record.start = resource.address
    record.pitch = resource.pitch
    return list(words.tolist())


class Textures:
    """A device's texture and surface objects. A handle is a position in `table`, counted from 1.

    Each change makes a new table, since a submitted launch keeps the table that it saw.
    """

    def __init__(self) -> None:
        self.table: list[list[int]] = []
        self.changes = 0
        self._origins: dict[int, dict[str, bytes]] = {}

    def add(self, words: list[int], origin: dict[str, bytes]) -> int:
        """Add a descriptor and return its handle. `origin` has the program's structures by type name, for queries."""
        handle = next(number for number in range(1, len(self.table) + 2) if number not in self._origins)
        self._origins[handle] = origin
        self._set(handle, words)
        return handle

    def origin(self, handle: int) -> dict[str, bytes]:
        require(handle in self._origins, Status.INVALID_VALUE)
        return self._origins[handle]

    def remove(self, handle: int) -> None:
        self.origin(handle)
        del self._origins[handle]
        self._set(handle, [0] * len(self.table[handle - 1]))

    def _set(self, handle: int, words: list[int]) -> None:
        self.table = [*self.table[: handle - 1], words, *self.table[handle:]]
        self.changes += 1
