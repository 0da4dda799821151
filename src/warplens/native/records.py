"""Records: structures in memory that Python and compiled code share, declared as annotated classes.

A field is an `int` of 64 bits, a pointer to another record, or an array. An array is a pointer too, unless its
annotation gives a length.
"""

import ctypes
import functools
import typing
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, Self, TypeVar

_T = TypeVar("_T")
_VECTOR_ALIGNMENT = 64
_integer_at = ctypes.c_int64.from_address


class Array(Generic[_T]):
    """A view of consecutive 64-bit integers, or of consecutive records."""

    def __init__(self, address: int, element: "FieldType") -> None:
        self.address = address
        self._element = element

    def __getitem__(self, index: int) -> _T:
        return typing.cast(_T, self._element.read(self.address + index * self._element.size))

    def __setitem__(self, index: int, value: _T) -> None:
        self._element.write(self.address + index * self._element.size, value)


class Words(Array[int]):
    """A view of consecutive unsigned 32-bit integers."""

    @classmethod
    def at(cls, address: int) -> Self:
        return cls(address, _WORD)


class Record:
    """A view of the memory at `address`. A subclass declares the fields as annotations."""

    address: int

    def __init__(self, address: int) -> None:
        self.address = address

    @classmethod
    def at(cls, address: int) -> Self:
        return cls(address)

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, _FieldAccessor(cls, name))


class FieldType(NamedTuple):
    """The type of a field or an element.

    A `record` or an array of `element` is either `inline`, so that the field's own address is its value, or else is
    reached through a pointer that the field holds. Anything else is an integer of `size` bytes.
    """

    size: int
    inline: bool = False
    record: type[Record] | None = None
    element: "FieldType | None" = None

    def read(self, address: int) -> Any:
        value = address if self.inline else self._scalar(address).value
        return self.record(value) if self.record else Array(value, self.element) if self.element else value

    def write(self, address: int, value: Any) -> None:
        self._scalar(address).value = getattr(value, "address", value)

    def _scalar(self, address: int) -> "ctypes.c_uint32 | ctypes.c_int64":
        return ctypes.c_uint32.from_address(address) if self.size == 4 else ctypes.c_int64.from_address(address)


INT = FieldType(8)
_WORD = FieldType(4)


def type_of(annotation: Any) -> FieldType:
    """Convert an annotation to the type of a field or a parameter."""
    if typing.get_origin(annotation) is typing.Annotated:
        array, length = typing.get_args(annotation)
        element = type_of(array).element
        assert element
        return FieldType(length * element.size, inline=True, element=element)
    if annotation is Words:
        return FieldType(8, element=FieldType(4))
    if typing.get_origin(annotation) is Array:
        item = type_of(typing.get_args(annotation)[0])
        return FieldType(
            8, element=FieldType(size_of(item.record), inline=True, record=item.record) if item.record else item
        )
    return FieldType(8, record=annotation) if isinstance(annotation, type) and issubclass(annotation, Record) else INT


def layout(record: type[Record]) -> dict[str, tuple[int, FieldType]]:
    """Return the offset and the type of each of a record's fields. Inline arrays are aligned for vectors."""
    return _layout(typing.cast(Hashable, record))


@functools.cache
def _layout(record: Any) -> dict[str, tuple[int, FieldType]]:
    fields = {}
    offset = 0
    for name, annotation in typing.get_type_hints(record, include_extras=True).items():
        if name != "address":
            kind = type_of(annotation)
            offset += -offset % _VECTOR_ALIGNMENT if kind.inline else 0
            fields[name] = (offset, kind)
            offset += kind.size
    return fields


def size_of(record: type[Record]) -> int:
    return _size_of(typing.cast(Hashable, record))


@functools.cache
def _size_of(record: Any) -> int:
    offset, kind = next(reversed(_layout(record).values()))
    return offset + kind.size


def offset_of(record: type[Record], field: str) -> int:
    return layout(record)[field][0]


class _FieldAccessor:
    """The descriptor through which Python reads and writes one field of a record."""

    def __init__(self, owner: type[Record], name: str) -> None:
        self._owner = owner
        self._name = name

    @functools.cached_property
    def _place(self) -> tuple[int, FieldType]:
        return layout(self._owner)[self._name]

    def __get__(self, record: Record, owner: type[Record]) -> Any:
        offset, kind = self._place
        return _integer_at(record.address + offset).value if kind is INT else kind.read(record.address + offset)

    def __set__(self, record: Record, value: Any) -> None:
        place = _integer_at(record.address + self._place[0])  # Only the elements of arrays can be narrower.
        place.value = value if type(value) is int else getattr(value, "address", value)


def array_at(array: Any) -> Any:
    """Return a NumPy array's address, as the value of a field that points to it. The caller keeps the array alive."""
    return array.ctypes.data
