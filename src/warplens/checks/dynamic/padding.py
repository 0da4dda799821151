"""Decide whether the undefined bytes of a store are only a structure's padding, which copies carry along."""

from typing import Any

import numpy as np

from warplens.analysis.facts import Facts
from warplens.checks import structures
from warplens.launch.arguments.packing import buffers_in
from warplens.launch.launch import Launch
from warplens.program.addresses import WINDOW_BITS
from warplens.program.types import ArrayType, Field, Opaque, Pointer, Scalar, Struct, Type


def is_padding(launch: Launch, facts: Facts, store: int, address: int, undefined: list[bool]) -> bool:
    """Whether all the undefined bytes are padding that the instruction at `store` has written from an address on.

    `undefined` has a flag for each byte. The type of the kernel's pointer decides. Without one, the array that was
    passed may show the type, and otherwise the bytes pass unless the kernel shows that they are data.
    """
    kernel = launch.kernel
    pointer, index = _nearest_pointer(launch, address)
    offsets = [address - pointer + position for position, flag in enumerate(undefined) if flag]
    dtype = None if index is None else _array_type(launch, index)
    element = None if index is None else _target(launch, index)
    element = element or (_as_type(dtype) if dtype is not None and dtype.names else None)
    if element and element.size:
        return not any(_is_data(element, offset % element.size) for offset in offsets)
    words = enumerate(structures.computed_words(facts, store))
    has_result = any(is_computed and all(undefined[4 * word : 4 * word + 4]) for word, is_computed in words)
    if all(undefined) or has_result or structures.stores_only_numbers(kernel):
        return False
    if structures.points_to_structure(kernel):  # It may have empty members or unions, so its gaps may lie anywhere.
        return True
    starts, ends = structures.gaps(np.array(undefined), address)
    size = 1 if dtype is None else dtype.itemsize
    are_elements = size > 1 and not ((starts - pointer) % size | (ends - pointer) % size).any()
    is_likely = structures.may_reach_structure(kernel) or structures.may_be_for_alignment(starts, ends)
    return is_likely and not are_elements


def _nearest_pointer(launch: Launch, address: int) -> tuple[int, int | None]:
    """Return the value and the position of the nearest pointer parameter at or below an address in the same window."""
    pointers = ((at, index) for index, at in launch.pointers() if at >> WINDOW_BITS == address >> WINDOW_BITS)
    return max((each for each in pointers if each[0] <= address), default=(0, None))


def _target(launch: Launch, index: int) -> Type | None:
    """Return the type that a parameter points to, or None if that is plain bytes or is unknown."""
    type = launch.kernel.parameter_type(index)
    if isinstance(type, Pointer) and isinstance(type.target, Opaque):
        type = launch.kernel.declared_type(index)
    target = type.target if isinstance(type, Pointer) else None
    return None if isinstance(target, Opaque) or isinstance(target, Scalar) and target.size == 1 else target


def _array_type(launch: Launch, index: int) -> np.dtype[Any] | None:
    """Return the type of the elements of the array or the tensor that was passed for a parameter, if one was."""
    arguments = launch.request.args
    given = arguments[index : index + 1] if isinstance(arguments, tuple | list) else ()
    return next((array.dtype for _, array in buffers_in("", given)), None)


def _as_type(dtype: np.dtype[Any]) -> Type:
    """Convert one of NumPy's types, as far as `_is_data` cares. A field of plain bytes stands for padding."""
    if dtype.fields:
        fields = (Field(name, offset, _as_type(inner)) for name, (inner, offset, *_) in dtype.fields.items())
        return Struct("", dtype.itemsize, tuple(fields))
    if dtype.subdtype:
        return ArrayType(_as_type(dtype.base), dtype.itemsize // max(dtype.base.itemsize, 1))
    return Opaque("", dtype.itemsize) if dtype.type is np.void else Scalar(f"b{8 * dtype.itemsize}")


def _is_data(type: Type, offset: int) -> bool:
    """Whether the byte at an offset in a type must be defined.

    Padding need not be, and nor need the bytes of a union.
    """
    if isinstance(type, Struct):
        inside = (field for field in type.fields if 0 <= offset - field.offset < field.type.size)
        return any(_is_data(field.type, offset - field.offset) for field in inside)
    if isinstance(type, ArrayType):
        return _is_data(type.element, offset % type.element.size)
    return not isinstance(type, Opaque)
