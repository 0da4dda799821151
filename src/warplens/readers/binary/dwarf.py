"""Read the names and types of functions' parameters from the debug information of a cubin or of PTX."""

import inspect
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from warplens.program.module import DeclaredParameter
from warplens.program.types import ArrayType, Field, Opaque, Pointer, Scalar, Struct, Type
from warplens.readers import c_types
from warplens.readers.binary.elf import Elf

_SECTIONS = (".debug_info", ".debug_abbrev", ".debug_str")
_PTX_SECTION = re.compile(r"^\s*\.section\s+(\.debug_\w+)\s*\{(.*?)^\s*\}", re.MULTILINE | re.DOTALL)
_PTX_DATA = re.compile(r"^\s*\.b(8|16|32|64)\s+([^/\n]+)", re.MULTILINE)
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_CLASSES = ("DW_TAG_structure_type", "DW_TAG_class_type")
_BASE_CLASS_PREFIX = "__b_"
# Debug information has no namespaces, so a library's number type is recognised by its name and its only field.
_LIBRARIES = {"x": "c10::", "storage": "cutlass::"}
Entry = Any


def from_cubin(data: bytes) -> dict[str, list[DeclaredParameter]]:
    """Return the declared parameters of each function in a cubin, by its mangled name."""
    file = Elf(data)
    return _functions({name: file.contents(file.by_name[name]) for name in _SECTIONS if name in file.by_name})


def from_ptx(text: str) -> dict[str, list[DeclaredParameter]]:
    """Return the declared parameters of each function in a PTX file, by its mangled name."""
    return _functions({name: _assembled(body) for name, body in _PTX_SECTION.findall(text) if name in _SECTIONS})


def _assembled(body: str) -> bytes:
    """Assemble the data directives of a PTX section. A label becomes zero, since no type depends on an address."""
    data = bytearray()
    for bits, values in _PTX_DATA.findall(body):
        for value in values.split(","):
            number = int(value, 0) if re.fullmatch(r"-?(?:0|[1-9]\d*|0x[0-9a-fA-F]+)", value.strip()) else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)


def _functions(sections: Mapping[str, bytes]) -> dict[str, list[DeclaredParameter]]:
    """Return each function's parameters by its mangled name.

    Types are only an aid, so unreadable debug information is treated as absent.
    """
    if ".debug_info" not in sections:
        return {}
    try:
        return dict(_declarations(open_sections(sections)))
    except Exception:  # pyelftools lets many kinds of error through on damaged data.
        return {}


def open_sections(sections: Mapping[str, bytes]) -> DWARFInfo:
    """Open DWARF sections with pyelftools.

    Its constructor needs an argument for every section, and each release adds more, so they are found by inspection.
    """
    parameters = inspect.signature(DWARFInfo).parameters
    given: dict[str, Any] = {name: None for name in parameters if name != "config"}
    for name, data in sections.items():
        given[f"{name[1:]}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(DwarfConfig(True, "x64", 8), **given)


def _declarations(info: DWARFInfo) -> Iterator[tuple[str, list[DeclaredParameter]]]:
    for unit in info.iter_CUs():
        for entry in unit.iter_DIEs():
            if entry.tag == "DW_TAG_subprogram" and "DW_AT_low_pc" in entry.attributes:
                symbol = text_of(entry, "DW_AT_MIPS_linkage_name") or text_of(entry, "DW_AT_linkage_name")
                parameters = (child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter")
                yield symbol or text_of(entry), [DeclaredParameter(text_of(each), type_of(each)) for each in parameters]


def text_of(entry: Entry, attribute: str = "DW_AT_name") -> str:
    """Return a string attribute of an entry, or "" if it is absent."""
    return str(entry.attributes[attribute].value.decode(errors="replace")) if attribute in entry.attributes else ""


def number_of(entry: Entry, attribute: str) -> int:
    """Return a numeric attribute of an entry, or 0 if it is absent."""
    return int(entry.attributes[attribute].value) if attribute in entry.attributes else 0


def type_of(owner: Entry, depth: int = 0) -> Type:
    """Return the type that an entry refers to. `depth` counts the pointers that have been followed.

    A class behind a second pointer stays opaque, because it may refer to itself.
    """
    if "DW_AT_type" not in owner.attributes:
        return Opaque("void")
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    name = text_of(entry)
    size = number_of(entry, "DW_AT_byte_size")
    if entry.tag in _ALIASES:
        return type_of(entry, depth)
    if entry.tag in _POINTERS:
        target = type_of(entry, depth + 1)
        return Pointer(None if target == Opaque("void") else target)
    if entry.tag == "DW_TAG_enumeration_type":
        return Scalar(f"b{8 * size}")
    if entry.tag == "DW_TAG_array_type":
        return _array(entry, depth)
    if (known := c_types.known(name) or _library_number(entry)) and known.size == size:
        return known
    if entry.tag in _CLASSES and size and depth < 2:
        return _struct(entry, depth)
    return Opaque(name or "an unnamed type", size)


def _members(entry: Entry) -> list[Entry]:
    """Return a class's data members. Static members have no location, and are left out."""
    return [child for child in entry.iter_children() if "DW_AT_data_member_location" in child.attributes]


def _library_number(entry: Entry) -> Type | None:
    """Recognise a class that wraps a number, such as `c10::Half`."""
    members = _members(entry)
    if len(members) != 1:
        return None
    field = text_of(members[0])
    namespace = "cutlass::" if field.startswith(_BASE_CLASS_PREFIX) else _LIBRARIES.get(field)
    return c_types.known(namespace + text_of(entry)) if namespace else None


def _array(entry: Entry, depth: int) -> Type:
    element = type_of(entry, depth)
    for dimension in reversed(list(entry.iter_children())):
        count = number_of(dimension, "DW_AT_count")
        if "DW_AT_upper_bound" in dimension.attributes:
            count = number_of(dimension, "DW_AT_upper_bound") + 1
        element = ArrayType(element, count)
    return element


def _struct(entry: Entry, depth: int) -> Type:
    """Convert a class to a `Struct`, with the fields of its base classes. A class with bit-fields stays opaque."""
    name = text_of(entry) or "an unnamed structure"
    size = number_of(entry, "DW_AT_byte_size")
    fields: list[Field] = []
    for member in _members(entry):
        if "DW_AT_bit_size" in member.attributes:
            return Opaque(name, size)
        offset = _offset(member)
        type = type_of(member, depth)
        is_base = member.tag == "DW_TAG_inheritance" or text_of(member).startswith(_BASE_CLASS_PREFIX)
        if is_base and isinstance(type, Struct):
            fields += [field._replace(offset=offset + field.offset) for field in type.fields]
        else:
            fields.append(Field(text_of(member), offset, type))
    return Struct(name, size, tuple(fields))


def _offset(member: Entry) -> int:
    """Return a member's offset. DWARF gives a number, or an expression that adds a LEB128 number to the address."""
    location = member.attributes["DW_AT_data_member_location"].value
    if isinstance(location, int):
        return location
    return sum((byte & 0x7F) << 7 * position for position, byte in enumerate(location[1:]))
