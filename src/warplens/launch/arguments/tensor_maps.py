"""Validate and encode tensor maps, and take them as a launch's arguments."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.packing import DescribedArray
from warplens.launch.memory.address_space import AddressSpace
from warplens.launch.request import whole_number
from warplens.program.arch import Arch
from warplens.runtime.units import tensor_map_layout as layout
from warplens.runtime.units.bulk import Element

BITS = [int(re.findall(r"\d+", element.name)[0]) for element in Element]
_SWIZZLES = (0, 32, 64, 128)
_ATOMS = {16: 0, 32: 1, 64: 3}
_INTERLEAVES = (0, 16, 32)
_ELEMENTS = {"uint16": Element.U16, "int16": Element.U16, "uint32": Element.U32, "int32": Element.S32}
_ELEMENTS |= {"uint64": Element.U64, "int64": Element.S64, "float16": Element.F16, "float32": Element.F32}
_ELEMENTS |= {"float64": Element.F64, "bfloat16": Element.BF16}
_NAMED_ELEMENTS = {"tf32": Element.F32, "tf32_ftz": Element.F32_FTZ}
_NAMED_ELEMENTS |= {"u4": Element.U4, "padded_u4": Element.PADDED_U4, "padded_u6": Element.PADDED_U6}
_MOST_PIXELS = 1024
_STRIDE_LIMIT = 1 << 40
_FLOATS = frozenset(element for element in Element if "F" in element.name)
_FIRST_BLACKWELL = 100


class _Packing(NamedTuple):
    """The limits that elements smaller than a byte put on the innermost axis, and on addresses and strides."""

    size_multiple: int
    box: int | None = None
    alignment: int = 16


_PACKINGS = {
    Element.U4: _Packing(2),
    Element.PADDED_U4: _Packing(128, box=128, alignment=32),
    Element.PADDED_U6: _Packing(128, box=128, alignment=32),
}


class Pixels(NamedTuple):
    """For im2col: the number of pixels in a copy, and the offsets of the bounding box's corners from the image's."""

    length: int
    lower: Sequence[int]
    upper: Sequence[int]


class MapFields(NamedTuple):
    """The fields of a tensor map, with the innermost axis first.

    `strides` are in bytes, and leave out the innermost axis. With `pixels`, `box` has only that axis.
    """

    element: Element
    sizes: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    steps: Sequence[int]
    swizzle: int = 0
    atom: int = 16
    interleave: int = 0
    fill_nan: bool = False
    rounds_to_tf32: bool = False
    pixels: Pixels | None = None


def _check_layout(address: int, fields: MapFields) -> None:
    """Check how the array lies in global memory."""
    if fields.interleave not in _INTERLEAVES or (fields.interleave or fields.pixels) and len(fields.sizes) < 3:
        raise InputError("interleaving takes groups of 16 or 32 bytes; it and im2col need three dimensions or more")
    packing = _PACKINGS.get(fields.element, _Packing(1))
    alignment = max(packing.alignment, fields.interleave)
    if address % alignment:
        raise InputError(f"the array's address must be a multiple of {alignment} bytes")
    if any(stride % alignment or stride >= _STRIDE_LIMIT for stride in fields.strides):
        raise InputError(f"the rows of the array must each be a multiple of {alignment} bytes, and below 2**40")
    if fields.sizes[0] % packing.size_multiple or packing.box not in (None, fields.box[0]):
        box = f", and a box that is {packing.box} wide" if packing.box else ""
        raise InputError(f"these elements need rows of a multiple of {packing.size_multiple} of them{box}")
    if fields.fill_nan and fields.element not in _FLOATS:
        raise InputError("only floating-point elements can be filled with NaNs")


def _check_box(fields: MapFields) -> None:
    """Check the box that one copy moves, and its layout in shared memory."""
    limits = (("a size", fields.sizes, 1 << 32), ("a size of the box", fields.box, 256), ("a step", fields.steps, 8))
    for what, numbers, most in limits:
        for number in numbers:
            whole_number(what, number, 1, most)
    is_padded = fields.element >= Element.PADDED_U4
    width = fields.interleave or fields.box[0] * (8 if is_padded else BITS[fields.element]) / 8
    if width % 16:
        raise InputError("the rows of the array and of the box must each be a multiple of 16 bytes")
    if fields.swizzle not in _SWIZZLES or 0 < fields.swizzle < width:
        raise InputError(
            f"the swizzle is {fields.swizzle!r}; expected 0, or 32, 64 or 128 and at least the box's {width:g} bytes"
        )
    if fields.atom not in (_ATOMS if fields.swizzle == 128 else (16,)):
        raise InputError(f"the swizzle's atom is {fields.atom!r}; expected 16, or with a swizzle of 128, 32 or 64")


def _check_pixels(fields: MapFields, pixels: Pixels) -> None:
    """Check the number of pixels and the corners of an im2col map."""
    whole_number("the number of pixels", pixels.length, 1, _MOST_PIXELS)
    reach = 1 << 16 // (len(fields.sizes) - 2) - 1
    for number in (*pixels.lower, *pixels.upper):
        whole_number("a corner", number, -reach, reach - 1)
    axes = zip(fields.sizes[not fields.interleave :], pixels.lower, pixels.upper, strict=False)
    if any(size + upper <= lower for size, lower, upper in axes):
        raise InputError("the corners leave no pixel in the bounding box")


def check_for(arch: Arch, fields: MapFields) -> None:
    """Refuse a valid map that a GPU of this architecture can't use."""
    if arch.number < _FIRST_BLACKWELL and (fields.element in _PACKINGS or fields.atom != 16):
        raise InputError(f"{arch} has no tensor maps with elements smaller than a byte, or with a swizzle's atom")
    if fields.pixels:
        elements = fields.pixels.length * fields.box[0]
    else:
        elements = math.prod(size // step for size, step in zip(fields.box, fields.steps, strict=True))
    if (size := elements * BITS[fields.element] // 8) > arch.multiprocessor.shared:
        raise InputError(f"the box has {size:,} bytes, more than the shared memory of {arch}")


def encode(address: int, fields: MapFields) -> NDArray[np.uint32]:
    """Validate a map of the array at `address`, and return its words."""
    _check_box(fields)
    _check_layout(address, fields)
    if fields.pixels:
        _check_pixels(fields, fields.pixels)
    flags = {
        layout.IM2COL: bool(fields.pixels),
        layout.RANK: len(fields.sizes) - 1,
        layout.TYPE: fields.element,
        layout.INTERLEAVE: _INTERLEAVES.index(fields.interleave),
        layout.SWIZZLE: _SWIZZLES.index(fields.swizzle),
        layout.NAN_FILL: fields.fill_nan,
        layout.ROUNDS_TO_TF32: fields.rounds_to_tf32,
        layout.ATOM: _ATOMS[fields.atom],
    }
    words = np.zeros(layout.BYTES // 4, np.uint32)
    words[:2] = address & 0xFFFFFFFF, address >> 32
    words[layout.FLAGS] = sum(value << position for position, value in flags.items())
    words[layout.STRIDES :][: len(fields.strides)] = [stride >> 4 & 0xFFFFFFFF for stride in fields.strides]
    words[layout.STRIDES + 4] = sum(stride >> 36 << 4 * axis for axis, stride in enumerate(fields.strides))
    words[layout.SIZES :][: len(fields.sizes)] = [size - 1 for size in fields.sizes]
    words[layout.STEPS] = sum(step - 1 << 3 * axis for axis, step in enumerate(fields.steps))
    words.view(np.uint8)[layout.BOX :][: len(fields.box)] = [size - 1 for size in fields.box]
    if pixels := fields.pixels:
        words[layout.PIXELS] = pixels.length
        words.view(np.int32)[layout.LOWER_CORNER :][: len(pixels.lower)] = pixels.lower
        words.view(np.int32)[layout.UPPER_CORNER :][: len(pixels.upper)] = pixels.upper
    return words


def _element(array: NDArray[Any], name: str | None) -> Element:
    """Return the element type for an array, or for `name` if the user has named one."""
    if name is None and array.itemsize > 1 and array.dtype.name not in _ELEMENTS:
        raise InputError(f"a tensor map can't have the type {array.dtype}")
    if name is None:
        return _ELEMENTS.get(array.dtype.name, Element.U8)
    if name not in list(_NAMED_ELEMENTS):
        raise InputError(f"the element is {name!r}; expected one of {', '.join(_NAMED_ELEMENTS)}")
    wanted = "float32" if name.startswith("tf32") else "uint8"
    if array.dtype.name != wanted:
        raise InputError(f"elements of {name} need an array of {wanted}, not of {array.dtype}")
    return _NAMED_ELEMENTS[name]


class TensorMap(DescribedArray):
    """An argument for a `CUtensorMap` parameter, or for a pointer to one, as `cuTensorMapEncodeTiled` makes it.

    `box` and `steps` have the array's order of axes. `swizzle` is 0, 32, 64 or 128 bytes, in pieces of `atom` bytes.
    Outside the array, a load gives zeros, or with `fill_nan` NaNs. `element` names a type that NumPy lacks.

    If the array is `interleaved`, its last axis is a group of channels, which `box` and `steps` leave out. `im2col`
    has the lower and the upper corner's offsets along the image's axes, and `box` is then the pixels and the channels.
    """

    def __init__(
        self,
        array: NDArray[Any],
        box: Sequence[int],
        *,
        steps: Sequence[int] | None = None,
        swizzle: int = 0,
        fill_nan: bool = False,
        atom: int = 16,
        element: str | None = None,
        interleaved: bool = False,
        im2col: Sequence[Sequence[int]] | None = None,
    ) -> None:
        if not isinstance(array, np.ndarray) or not 1 <= array.ndim - bool(interleaved) <= 5 or not array.size:
            raise InputError("a tensor map needs a NumPy array of one to five dimensions")
        type = _element(array, element)
        rank = array.ndim - bool(interleaved)
        steps = [1] * rank if steps is None else steps
        if im2col is not None and (np.shape(box) != (2,) or [np.shape(each) for each in im2col] != [(rank - 2,)] * 2):
            raise InputError("for im2col, expected a box of pixels and channels, and two corners for the image's axes")
        if im2col is None and np.shape(box) != (rank,) or np.shape(steps) != (rank,):
            raise InputError(f"the box and the steps need a number for each of the array's {rank} dimensions")
        pixels = None if im2col is None else Pixels(box[0], im2col[0][::-1], im2col[1][::-1])
        box = [whole_number("a size of the box", size, 1, 256) for size in (box[1:] if pixels else box)]
        sizes = list(array.shape[::-1])
        strides = (np.cumprod(sizes[:-1], dtype=np.int64) * array.itemsize).tolist()
        sizes[0] = sizes[0] * 8 * array.itemsize // BITS[type]
        interleave = strides.pop(0) if interleaved else 0
        shape = sizes[bool(interleaved) :], strides, box[::-1], steps[::-1]
        rounds = str(element).startswith("tf32")
        self.array = array
        self._fields = MapFields(type, *shape, swizzle, atom, interleave, bool(fill_nan), rounds, pixels)
        self._words = encode(0, self._fields)

    def check_for(self, arch: Arch) -> None:
        check_for(arch, self._fields)

    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        words = self._words.copy()
        words.view(np.uint64)[0] = address
        return words.view(f"V{layout.BYTES}").reshape(())
