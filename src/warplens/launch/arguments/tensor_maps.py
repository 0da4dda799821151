"""Tensor maps, as arguments."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.packing import DescribedArray
from warplens.launch.memory.address_space import AddressSpace
from warplens.launch.request import whole_number
from warplens.runtime.units.bulk import Element
from warplens.runtime.units.tensor_map_layout import (
    BOX,
    BYTES,
    FLAGS,
    NAN_FILL,
    RANK,
    SIZES,
    STEPS,
    STRIDES,
    SWIZZLE,
    TYPE,
)

ELEMENT_BYTES = [int(re.findall(r"\d+", element.name)[0]) // 8 for element in Element]
_SWIZZLES = (0, 32, 64, 128)
_ELEMENTS = {"uint16": Element.U16, "int16": Element.U16, "uint32": Element.U32, "int32": Element.S32}
_ELEMENTS |= {"uint64": Element.U64, "int64": Element.S64, "float16": Element.F16, "float32": Element.F32}
_ELEMENTS |= {"float64": Element.F64, "bfloat16": Element.BF16}


def encode(
    address: int,
    element: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    swizzle: int,
    fill_nan: bool,
) -> NDArray[np.uint32]:
    """`strides` are in bytes, for all axes but the innermost."""
    width = box[0] * ELEMENT_BYTES[element]
    if width % 16 or any(stride % 16 for stride in strides):
        raise InputError("the rows of the array and of the box must each be a multiple of 16 bytes")
    if swizzle not in _SWIZZLES or 0 < swizzle < width:
        raise InputError(
            f"the swizzle is {swizzle!r}; expected 0, or 32, 64 or 128 and at least the box's {width} bytes"
        )
    for what, numbers, most in (("a size", sizes, 1 << 32), ("a size of the box", box, 256), ("a step", steps, 8)):
        for number in numbers:
            whole_number(what, number, 1, most)
    words = np.zeros(BYTES // 4, np.uint32)
    words[:2] = address & 0xFFFFFFFF, address >> 32
    words[FLAGS] = len(sizes) - 1 << RANK | element << TYPE | _SWIZZLES.index(swizzle) << SWIZZLE | fill_nan << NAN_FILL
    words[STRIDES:][: len(strides)] = [stride >> 4 & 0xFFFFFFFF for stride in strides]
    words[STRIDES + 4] = sum(stride >> 36 << 4 * axis for axis, stride in enumerate(strides))
    words[SIZES:][: len(sizes)] = [size - 1 for size in sizes]
    words[STEPS] = sum(step - 1 << 3 * axis for axis, step in enumerate(steps))
    words.view(np.uint8)[BOX:][: len(box)] = [size - 1 for size in box]
    return words


class TensorMap(DescribedArray):
    """An argument for a `CUtensorMap` parameter, or for a pointer to one, as `cuTensorMapEncodeTiled` makes it.

    `box` and `steps` have the array's order of axes. `swizzle` is 0, 32, 64 or 128 bytes. Outside the array, a load
    gives zeros, or with `fill_nan` NaNs.
    """

    def __init__(
        self,
        array: NDArray[Any],
        box: Sequence[int],
        *,
        steps: Sequence[int] | None = None,
        swizzle: int = 0,
        fill_nan: bool = False,
    ) -> None:
        if not isinstance(array, np.ndarray) or not 1 <= array.ndim <= 5 or not array.size:
            raise InputError("a tensor map needs a NumPy array of one to five dimensions")
        if array.itemsize > 1 and array.dtype.name not in _ELEMENTS:
            raise InputError(f"a tensor map can't have the type {array.dtype}")
        steps = [1] * array.ndim if steps is None else steps
        if np.shape(box) != (array.ndim,) or np.shape(steps) != (array.ndim,):
            raise InputError(f"the box and the steps need a number for each of the array's {array.ndim} dimensions")
        element = _ELEMENTS.get(array.dtype.name, Element.U8)
        sizes = array.shape[::-1]
        strides = (np.cumprod(sizes[:-1], dtype=np.int64) * array.itemsize).tolist()
        box = [whole_number("a size of the box", size, 1, 256) for size in box]
        self.array = array
        self._words = encode(0, element, sizes, strides, box[::-1], steps[::-1], swizzle, bool(fill_nan))

    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        words = self._words.copy()
        words.view(np.uint64)[0] = address
        return words.view(f"V{BYTES}").reshape(())
