"""Pack a launch's Python arguments into the bytes of its parameters. docs/api.md has the rules."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import ArgumentWarning, InputError
from warplens.ir.effects import Semantics
from warplens.isa import Unit, lift, unit_of
from warplens.launch.arguments import dtypes, scalars
from warplens.launch.arguments.dtypes import type_name
from warplens.launch.arguments.remembered import Encoded, RememberedArguments, fingerprint
from warplens.launch.arguments.tensors import is_tensor
from warplens.launch.memory.address_space import AddressSpace
from warplens.program.arch import Arch
from warplens.program.module import KernelInfo, Parameter
from warplens.program.types import ArrayType, Field, Opaque, Pointer, Scalar, Struct, Type, c_name

_MAX_PARAMETER_BYTES = 32764
_MAX_NESTING = 64
_SHOWN_FIELDS = 12
_GROUPS = (tuple, list, dict)
PlaceBuffer = Callable[[NDArray[Any], str], int]
"""A function that maps an array into the address space under a name, and returns its device address."""


class DescribedArray(ABC):
    """An array that a kernel reaches through a descriptor, such as a texture or a tensor map.

    With `has_handle`, the kernel gets only the descriptor's number.
    """

    array: NDArray[Any]
    has_handle = False

    def check_for(self, arch: Arch) -> None:  # noqa: B027
        """Raise an `InputError` if a GPU of this architecture can't use the descriptor."""

    @abstractmethod
    def encode(self, address: int, space: AddressSpace) -> NDArray[Any]:
        """Return the argument's value as a 0-d array, given the device address of the array."""


class _Destination(NamedTuple):
    """A parameter, or a part of one. `size` is None where the kernel's parameters are not known."""

    name: str
    type: Type | None = None
    size: int | None = None

    def part(self, key: object, type: Type | None = None) -> "_Destination":
        """Return the destination of a field or an element."""
        if self.name.count(".") > _MAX_NESTING:
            raise InputError(f"{self.name.partition('.')[0]} is nested more than {_MAX_NESTING} deep")
        return _Destination(f"{self.name}.{key}", type, type.size if type else None)


def pack(
    kernel: KernelInfo, args: Sequence[object], space: AddressSpace, remembered: RememberedArguments, optional: bool
) -> bytes:
    """Return the bytes of a kernel's parameters, and map the buffers among `args` into `space`.

    Where the kernel's parameters are unknown, each argument is aligned as in C. With `optional`, `args` may be empty.
    """
    if not isinstance(args, tuple | list):
        raise InputError(f"the arguments must be a tuple or a list, not {type(args).__name__}")
    parameters = kernel.parameters
    if parameters is not None and len(args) != len(parameters):
        parameters += kernel.references
    if parameters is not None and (args or not optional) and len(args) != len(parameters):
        takes = f"{len(parameters)} argument" + ("" if len(parameters) == 1 else "s")
        types = ", ".join(map(_brief, parameters))
        raise InputError(f"{kernel.title} takes {takes} ({types}), not {len(args)}")
    packed = bytearray()
    encoder = _Encoder(kernel, space)
    for index, argument in enumerate(args):
        if parameters:
            value = encoder.encode_parameter(index, parameters[index], argument, remembered)
            offset = parameters[index].offset
        else:
            value = encoder.encode(_Destination(f"argument {index}"), argument)
            offset = len(packed) + -(kernel.parameter_base + len(packed)) % value.alignment
            if _is_handle(argument):  # The handle of a texture reference takes only one word.
                end = len(packed) - 4 * (index > 0 and _is_handle(args[index - 1]))
                offset = min((at for at in _handle_offsets(kernel) if end <= at < offset), default=offset)
        if offset + len(value.data) > _MAX_PARAMETER_BYTES:
            raise InputError(f"a kernel's parameters take at most {_MAX_PARAMETER_BYTES} bytes")
        packed = packed.ljust(offset, b"\0")
        packed[offset : offset + len(value.data)] = value.data
    return bytes(packed)


def _is_handle(argument: object) -> bool:
    return isinstance(argument, DescribedArray) and argument.has_handle


def _handle_offsets(kernel: KernelInfo) -> Iterator[int]:
    """Yield the offsets of the parameters that texture instructions read."""
    for instruction in kernel.code.instructions:
        if unit_of(instruction.form, kernel.arch) is Unit.TEXTURE:
            meaning = lift(instruction, kernel.arch)
            read = meaning.constants if isinstance(meaning, Semantics) else ()
            yield from (offset - kernel.parameter_base for bank, offset in read if bank == 0)


def buffers_in(name: str, argument: object) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the arrays in an argument, with their names. One inside a structure or a list is named `name.key`."""
    if isinstance(argument, _GROUPS):
        for key, item in _items(argument):
            yield from buffers_in(f"{name}.{key}", item)
    elif isinstance(argument, np.ndarray):
        if argument.ndim:
            yield name, argument
    elif is_tensor(argument):
        yield name, np.atleast_1d(_tensor_as_array(name, argument))


def buffer_address(name: str, array: NDArray[Any], place: PlaceBuffer) -> int:
    """Check that an array can be a kernel's buffer, map it with `place`, and return its device address."""
    _require_plain(name, array)
    if not array.flags.c_contiguous:
        raise InputError(f"{name} is not contiguous; expected an array in C order, such as np.ascontiguousarray makes")
    if not array.flags.writeable:
        raise InputError(f"{name} is read-only; expected a writable array, since a kernel may store to any buffer")
    return place(array, _buffer_name(name, array))


def _buffer_name(name: str, array: NDArray[Any]) -> str:
    return f"{name} ({type_name(array.dtype)}[{','.join(map(str, array.shape))}])"


class _Encoder:
    """Encodes each kind of Python argument for the parameter or the field that it is given to, which is its `slot`."""

    def __init__(self, kernel: KernelInfo, space: AddressSpace) -> None:
        self._kernel = kernel
        self._space = space
        self._warnings = 0

    def encode_parameter(
        self, index: int, parameter: Parameter, argument: Any, remembered: RememberedArguments
    ) -> Encoded:
        """Encode a whole argument. One like the last needs no checks, and at most a new address."""
        key = fingerprint(argument)
        if (last := remembered.get(index)) and last[0] == key:
            data, alignment, buffer = value = last[1]
            if not buffer:
                return value
            return Encoded(self._space.place(argument, buffer, argument).to_bytes(len(data), "little"), alignment)
        kernel = self._kernel
        # Finding a structure's fields can take a build, which is not needed if its bytes are given.
        is_bytes = isinstance(argument, DescribedArray | np.void) or parameter in kernel.references
        known = parameter.type if is_bytes else kernel.parameter_type(index)
        warned = self._warnings
        value = self.encode(_Destination(f"argument {index}", known, parameter.size), argument)
        if key and warned == self._warnings and bool(value.buffer) == bool(np.ndim(argument)):
            remembered[index] = key, value
        return value

    def _warn(self, message: str) -> None:
        self._warnings += 1
        warnings.warn(message, ArgumentWarning, stacklevel=1)

    def encode(self, slot: _Destination, argument: object) -> Encoded:
        if isinstance(argument, np.ndarray | np.generic):
            return self._array(slot, np.asarray(argument), argument)
        if isinstance(argument, int | float):
            return self._number(slot, argument)
        if isinstance(argument, DescribedArray):
            return self._resource(slot, argument)
        if isinstance(argument, _GROUPS):
            return self._group(slot, argument)
        if argument is None:
            return self._pointer(self._pointer_slot(slot, "a null pointer"), 0)
        if is_tensor(argument):
            return self._array(slot, _tensor_as_array(slot.name, argument), argument)
        expected = "expected a NumPy array, a tensor, a NumPy scalar, a number, or a tuple, dict or list of those"
        raise InputError(f"{slot.name} is a {type(argument).__name__}; {expected}")

    def _refusal(self, slot: _Destination, given: str) -> InputError:
        """Make the error for an argument that does not suit its slot. `given` describes the argument."""
        takes = f"{slot.size} bytes"
        if slot.type and str(slot.type) != takes:
            takes = f"{slot.type}, of {takes}"
        return InputError(f"{slot.name} is {given}, but {self._kernel.title} takes {takes} there{_advice(slot.type)}")

    def _number(self, slot: _Destination, number: int | float) -> Encoded:
        """Encode a Python number as the type of its slot, or by the slot's size if that type is not known."""
        inner = _innermost(slot.type)
        size = slot.size or 4
        if isinstance(inner, Struct) and not inner.fields and isinstance(number, int):
            return Encoded(bytes(size), 1)
        if isinstance(inner, Scalar | Pointer):
            data = scalars.from_number(slot.name, number, inner, inner.size)
            return Encoded(data.ljust(size, b"\0"), inner.size)
        if size not in (1, 2, 4, 8) or isinstance(inner, Struct | ArrayType) or inner and isinstance(number, float):
            raise self._refusal(slot, str(number))
        if inner and number:
            reason = f"since this input does not say what {inner} holds"
            self._warn(f"{slot.name} goes as an integer of {size} bytes, {reason}")
        return Encoded(scalars.from_number(slot.name, number, None, size), size)

    def _array(self, slot: _Destination, array: NDArray[Any], owner: object) -> Encoded:
        """Encode NumPy data as a value if it is a scalar or one structure, and otherwise as a pointer to a buffer."""
        _require_plain(slot.name, array)
        inner = _innermost(slot.type)
        if array.ndim and isinstance(inner, ArrayType) and slot.type is inner:
            return self._group(slot, tuple(array.tolist()))
        if isinstance(inner, Pointer):
            is_value = isinstance(owner, np.generic) or owner is array and not array.ndim and _is_address(array)
        else:
            is_value = not array.ndim or isinstance(inner, Struct) and array.size == 1 and array.dtype.names is not None
        if is_value:
            return self._typed(slot, array.reshape(()))
        slot = self._pointer_slot(slot, "a buffer")
        if isinstance(inner, Pointer) and inner.target and not _suits(array.dtype, inner.target):
            given = f"{slot.name} is a buffer of {type_name(array.dtype)}"
            self._warn(f"{given}, but {self._kernel.title} takes {c_name(inner)}: it reads the bytes so")
        array = np.atleast_1d(array)
        address = buffer_address(slot.name, array, lambda a, name: self._space.place(a, name, owner))
        return self._pointer(slot, address)._replace(buffer=_buffer_name(slot.name, array))

    def _typed(self, slot: _Destination, value: NDArray[Any]) -> Encoded:
        """Encode a NumPy scalar or structure, whose size must match the slot's."""
        given = type_name(value.dtype)
        inner = _innermost(slot.type)
        is_bits = value.dtype.kind == "u" or given not in dtypes.NAMES
        if slot.size not in (None, value.nbytes) or isinstance(inner, Struct | ArrayType) and not is_bits:
            raise self._refusal(slot, f"{given}, of {value.nbytes} bytes")
        if isinstance(inner, Scalar | Pointer) and inner.size == value.nbytes:
            return Encoded(scalars.from_typed(slot.name, value, inner, self._warn), value.nbytes)
        return Encoded(value.tobytes(), value.dtype.alignment)

    def _pointer_slot(self, slot: _Destination, given: str) -> _Destination:
        """Refuse unless the slot is, or may be, one pointer. An integer of its size may hold an address."""
        inner = _innermost(slot.type)
        size = self._kernel.pointer_bytes
        if isinstance(inner, Pointer):
            return slot
        is_other = isinstance(inner, Struct | ArrayType) or isinstance(inner, Scalar) and inner.is_float
        if is_other or slot.size not in (None, size) or isinstance(inner, Opaque) and 0 < inner.alignment < size:
            raise self._refusal(slot, given)
        if isinstance(inner, Opaque):
            self._warn(f"{slot.name} goes as a pointer, since this input does not say what {inner} holds")
        return slot

    def _pointer(self, slot: _Destination, address: int) -> Encoded:
        size = self._kernel.pointer_bytes
        return Encoded(address.to_bytes(slot.size or size, "little"), size)

    def _resource(self, slot: _Destination, resource: DescribedArray) -> Encoded:
        """Encode a texture, a surface or a tensor map. A map that is given for a pointer is put in global memory."""
        resource.check_for(self._kernel.arch)
        value = resource.encode(buffer_address(slot.name, resource.array, self._space.place), self._space)
        if slot.size == self._kernel.pointer_bytes < value.nbytes:
            return self._pointer(slot, self._space.place(value.reshape(1), f"{slot.name}'s tensor map"))
        if resource.has_handle and any(slot.type is reference.type for reference in self._kernel.references):
            value = value.astype(np.uint32)
        if slot.size not in (None, value.nbytes):
            raise self._refusal(slot, f"a {type(resource).__name__}, of {value.nbytes} bytes")
        return Encoded(value.tobytes(), min(value.nbytes, 64))

    def _group(self, slot: _Destination, group: Any) -> Encoded:
        """Encode a tuple, a list or a dict, as a structure or as an array of pointers."""
        inner = _innermost(slot.type)
        if isinstance(group, list) and (isinstance(inner, Pointer) or not isinstance(slot.type, Struct | ArrayType)):
            return self._table(self._pointer_slot(slot, "a list of buffers"), group)
        if isinstance(slot.type, Struct | ArrayType):
            return self._fields(slot, slot.type, group)
        if slot.type is None or isinstance(slot.type, Opaque):
            return self._laid_out(slot, group)
        raise self._refusal(slot, "a structure")

    def _table(self, slot: _Destination, entries: list[object]) -> Encoded:
        """Encode a list as a pointer to an array of pointers, as for a `float**`."""
        pointer = _innermost(slot.type)
        target = _innermost(pointer.target) if isinstance(pointer, Pointer) else None
        if isinstance(target, Scalar | Struct) or any(isinstance(entry, float) for entry in entries):
            raise InputError(f"{slot.name} is a list, which gives an array of pointers; expected a NumPy array")
        size = self._kernel.pointer_bytes
        entry_type = Pointer(target.target if isinstance(target, Pointer) else None, size)
        values = [self.encode(slot.part(position, entry_type), entry).data for position, entry in enumerate(entries)]
        table = np.frombuffer(bytearray().join(values), f"u{size}")
        return self._pointer(slot, self._space.place(table, f"the pointers of {slot.name}"))

    def _fields(self, slot: _Destination, type: Struct | ArrayType, group: Any) -> Encoded:
        """Encode a structure or an array whose fields are known. A field that is an empty class may be left out."""
        fields = _parts(type)
        items = list(_items(group))
        if len(items) != len(fields):
            fields = [field for field in fields if not _is_empty(field.type)]
        if isinstance(group, dict) and set(group) == {field.name for field in fields}:
            items = [(field.name, group[field.name]) for field in fields]
        elif isinstance(group, dict):
            raise self._refusal(slot, f"a structure with the fields {', '.join(map(str, group))}")
        if len(items) != len(fields):
            raise self._refusal(slot, f"a structure of {len(items)} values")
        data = bytearray(type.size)
        for field, (key, item) in zip(fields, items, strict=True):
            value = self.encode(slot.part(key, field.type), item)
            if not _is_empty(field.type):  # An empty class may share its offset with another field.
                data[field.offset : field.offset + len(value.data)] = value.data
        return Encoded(bytes(data), 1)

    def _laid_out(self, slot: _Destination, group: Any) -> Encoded:
        """Encode a structure whose fields are not known, by laying out typed values as C does."""
        data = bytearray()
        alignment = 1
        for key, item in _items(group):
            if isinstance(item, int | float) and not isinstance(item, np.generic):
                raise InputError(
                    f"{slot.name}.{key} is {item}, but this input does not say what type that field has; give the "
                    "type, as in {i32:30,f32:2.5} (in Python, (np.int32(30), np.float32(2.5)))"
                )
            value = self.encode(slot.part(key), item)
            data += bytes(-len(data) % value.alignment) + value.data
            alignment = max(alignment, value.alignment)
        if isinstance(slot.type, Opaque):
            alignment = max(alignment, slot.type.alignment)
        data += bytes(-len(data) % alignment if data else 1)
        if slot.size not in (None, len(data)):
            raise self._refusal(slot, f"a structure of {len(data)} bytes")
        return Encoded(bytes(data), alignment)


def _brief(parameter: Parameter) -> str:
    """Name a parameter's type for an error message."""
    return "pointer" if isinstance(parameter.type, Pointer) else str(parameter.type or f"{parameter.size} bytes")


def _tensor_as_array(name: str, tensor: object) -> NDArray[Any]:
    from warplens.launch.arguments import dlpack

    return dlpack.as_array(name, tensor)


def _require_plain(name: str, array: NDArray[Any]) -> None:
    if array.dtype.hasobject or not array.dtype.isnative:
        raise InputError(f"{name} has the dtype {array.dtype}; expected plain data in this machine's byte order")


def _is_address(value: NDArray[Any]) -> bool:
    return value.dtype.kind in "uV" and value.nbytes == 8


def _items(group: Any) -> Iterator[tuple[object, object]]:
    return iter(group.items()) if isinstance(group, Mapping) else enumerate(group)


def _parts(type: Struct | ArrayType) -> list[Field]:
    """Return the fields of a structure, or an array's elements as fields."""
    if isinstance(type, Struct):
        return list(type.fields)
    return [Field(str(position), position * type.element.size, type.element) for position in range(type.count)]


def _is_empty(type: Type) -> bool:
    return isinstance(type, Struct) and all(_is_empty(field.type) for field in type.fields)


def _innermost(type: Type | None) -> Type | None:
    """Unwrap structures that have only one field that is not empty, and return the type inside."""
    while isinstance(type, Struct):
        fields = [field for field in type.fields if not _is_empty(field.type)]
        if len(fields) != 1 or fields[0].offset:
            break
        type = fields[0].type
    return type


def _suits(dtype: np.dtype[Any], target: Type) -> bool:
    """Return whether a pointer to `target` plainly takes elements of `dtype`.

    Signs are ignored, and `char*` takes all.
    """
    if dtype.kind == "c":
        dtype = np.dtype(f"f{dtype.itemsize // 2}")
    if isinstance(target, Opaque) or type_name(dtype) not in dtypes.NAMES and dtype.kind != "b":
        return True
    if isinstance(target, Struct | ArrayType):
        kinds = {field.type for field in target.fields} if isinstance(target, Struct) else {target.element}
        return len(kinds) != 1 or dtype.itemsize == 1 or _suits(dtype, kinds.pop())
    if isinstance(target, Scalar) and target.is_float:
        return type_name(dtype) == target.name
    return target.size == 1 or not dtypes.is_float(dtype) and dtype.itemsize == min(target.size, 8)


def _advice(type: Type | None) -> str:
    """Return the end of an error message, which says how to give a value of a type."""
    if isinstance(type, Struct | ArrayType):
        return f"; give its values as {_form(type)} (in Python, a tuple or a dict)"
    if isinstance(type, Opaque):
        return "; give its fields with their types, as in {i32:30,f32:2.5} (in Python, a tuple of NumPy scalars)"
    return ""


def _form(type: Type) -> str:
    """Return an example of how the command line gives a value of a type."""
    if isinstance(type, Pointer):
        return f"{type.target}[N]" if isinstance(type.target, Scalar) else "BUFFER"
    if not isinstance(type, Struct | ArrayType):
        return "0.0" if isinstance(type, Scalar) and type.is_float else "0"
    fields = [field for field in _parts(type) if not _is_empty(field.type)]
    label = "{}=" if isinstance(type, Struct) else ""
    shown = [label.format(field.name) + _form(field.type) for field in fields[:_SHOWN_FIELDS]]
    return "{" + ",".join(shown) + (",…}" if len(fields) > _SHOWN_FIELDS else "}")
