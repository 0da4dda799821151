"""Decide whether the undefined bytes of a store are only a structure's padding, which copies carry along."""

from warplens.launch.launch import Launch
from warplens.program.addresses import WINDOW_BITS
from warplens.program.types import ArrayType, Opaque, Pointer, Scalar, Struct, Type


def is_padding(launch: Launch, address: int, size: int, undefined: list[int]) -> bool:
    """Whether all of a store's `undefined` bytes, given as positions within the store, are padding.

    If the destination's type is unknown, a store passes as long as some of its bytes are defined.
    """
    start, element = _destination(launch, address)
    if element is None or not element.size:
        return len(undefined) < size
    return not any(_is_data(element, (address + position - start) % element.size) for position in undefined)


def _destination(launch: Launch, address: int) -> tuple[int, Type | None]:
    """Return the nearest pointer parameter at or below an address in the same window, and the type that it points to.

    The type is None if there is no such pointer, or if it points to plain bytes or to an unknown type.
    """
    kernel = launch.kernel
    found = [
        (at, index) for index, at in launch.pointers() if at >> WINDOW_BITS == address >> WINDOW_BITS and at <= address
    ]
    if not found:
        return 0, None
    pointer, index = max(found)
    type = kernel.parameter_type(index)
    if isinstance(type, Pointer) and isinstance(type.target, Opaque):
        type = kernel.declared_type(index)
    target = type.target if isinstance(type, Pointer) else None
    is_raw = isinstance(target, Opaque) or isinstance(target, Scalar) and target.size == 1
    return pointer, None if is_raw else target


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
