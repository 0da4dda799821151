"""Read the functions and variables of a cubin that was built with `-G`.

The DWARF places each variable in a PTX register. `.nv_debug_info_reg_sass` says where that register is kept at each
address, using the register classes of NVIDIA's `cudadebugger.h`.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from elftools.dwarf.dwarf_expr import DWARFExprParser

from warplens.program.debug import DebugInfo, Scope, SourceVariable, Storage, VariableLocation
from warplens.program.operands import Register
from warplens.program.source import SourceLine
from warplens.readers.binary import dwarf
from warplens.readers.binary.dwarf import Entry, number_of, text_of
from warplens.readers.binary.elf import Elf

_SECTIONS = (".debug_info", ".debug_abbrev", ".debug_str", ".debug_loc", ".debug_line")
_SCOPES = ("DW_TAG_lexical_block", "DW_TAG_inlined_subroutine")
_VARIABLES = ("DW_TAG_variable", "DW_TAG_formal_parameter")
_ADDRESS_CLASSES = {4: Storage.MODULE, 5: Storage.MODULE, 7: Storage.PARAMETER, 8: Storage.SHARED}
_REGISTER_FILES = {2: "P", 5: "R", 9: "UP", 11: "UR"}
_HALF_FILES = {4: "R", 10: "UR"}
_SPILLED = 7
_FUNCTION_BITS = 32  # While the DWARF is read, an address in the code has its function's symbol above these bits.
_OFFSET = (1 << _FUNCTION_BITS) - 1
_EVERYWHERE = range(1 << _FUNCTION_BITS)

ByFunction = tuple[dict[str, Scope], tuple[SourceVariable, ...]]
"""Each function's scope by its symbol, with addresses relative to its start; and the module's variables."""


def read(file: Elf) -> ByFunction:
    """Read a cubin's scopes. Debug information is only an aid, so it is treated as absent if it is unreadable."""
    try:
        return _Reader(file).read()
    except Exception:  # pyelftools lets many kinds of error through on damaged data.
        return {}, ()


def placed(found: ByFunction, bases: Mapping[str, int]) -> DebugInfo:
    """Move the functions that `bases` names to their addresses in a kernel's code."""
    functions, variables = found
    return DebugInfo(
        tuple(_moved(functions[name], base) for name, base in bases.items() if name in functions), variables
    )


def _moved(scope: Scope, base: int) -> Scope:
    """Add `base` to every address in a scope."""

    def moved(addresses: range) -> range:
        return range(base + addresses.start, base + addresses.stop)

    variables = (
        replace(
            variable,
            locations=tuple(location._replace(addresses=moved(location.addresses)) for location in variable.locations),
        )
        for variable in scope.variables
    )
    inner = tuple(_moved(each, base) for each in scope.inner)
    return replace(scope, addresses=moved(scope.addresses), variables=tuple(variables), inner=inner)


def _allocations(data: bytes) -> dict[str, dict[str, list[VariableLocation]]]:
    """Parse `.nv_debug_info_reg_sass`: for each function, the locations of each of its PTX registers."""
    found: dict[str, dict[str, list[VariableLocation]]] = {}
    position = 0
    while position < len(data):
        end = data.index(0, position)
        locations = found[data[position:end].decode(errors="replace")] = {}
        [count] = struct.unpack_from("<I", data, end + 1)
        position = end + 5
        for _ in range(count):
            [word] = struct.unpack_from("<I", data, position)
            end = data.index(0, position + 4)
            place, start, stop = struct.unpack_from("<III", data, end + 1)
            name = data[position + 4 : end].decode(errors="replace")
            # The instruction at `start` writes the value, and the one at `stop` is the last that reads it.
            locations.setdefault(name, []).extend(_location(range(start + 1, stop + 1), word, place))
            position = end + 13
    return found


def _location(addresses: range, word: int, place: int) -> Iterator[VariableLocation]:
    """Decode the location of one word of a PTX register. Yield nothing for an unknown register class."""
    kind, number = divmod(place, 1 << 24)
    part = range(4 * word, 4 * word + 4)
    if kind in _REGISTER_FILES:
        yield VariableLocation(addresses, part, Storage.REGISTER, 0, Register(_REGISTER_FILES[kind], number))
    elif kind in _HALF_FILES:
        yield VariableLocation(
            addresses, part[:2], Storage.REGISTER, number % 2 * 2, Register(_HALF_FILES[kind], number // 2)
        )
    elif kind == _SPILLED:
        yield VariableLocation(addresses, part, Storage.SPILL, number & 0xFFFF, Register("R", number >> 16))


class _Reader:
    """Walks a cubin's DWARF entries, and builds their scopes and variables."""

    def __init__(self, file: Elf) -> None:
        self._file = file
        self._symbols = file.symbols()
        self._info = dwarf.open_sections({name: self._relocated(name) for name in _SECTIONS if name in file.by_name})
        self._allocations = _allocations(file.contents(file.by_name[".nv_debug_info_reg_sass"]))
        self._registers: dict[str, list[VariableLocation]] = {}
        self._files: Sequence[str] = ()

    def _relocated(self, name: str) -> bytes:
        """Return a debug section with its relocations applied."""
        file = self._file
        data = bytearray(file.contents(file.by_name[name]))
        for offset, _, number, addend in file.relocations(name):
            symbol = self._symbols[number]
            [value] = struct.unpack_from("<q", data, offset) if addend is None else [addend]
            start = number << _FUNCTION_BITS if symbol.is_function else symbol.value
            struct.pack_into("<q", data, offset, start + value)
        return bytes(data)

    def read(self) -> ByFunction:
        functions = {}
        variables = []
        for unit in self._info.iter_CUs():
            self._files = _file_names(self._info.line_program_for_CU(unit))
            outermost = unit.get_top_DIE().iter_children()
            variables += [self._variable(entry) for entry in outermost if entry.tag == "DW_TAG_variable"]
            for entry in unit.iter_DIEs():
                if entry.tag == "DW_TAG_subprogram" and "DW_AT_low_pc" in entry.attributes:
                    symbol = self._symbols[number_of(entry, "DW_AT_low_pc") >> _FUNCTION_BITS]
                    self._registers = self._allocations.get(symbol.name, {})
                    functions[symbol.name] = self._scope(entry, _EVERYWHERE)
        return functions, tuple(variables)

    def _scope(self, entry: Entry, addresses: range) -> Scope:
        if "DW_AT_low_pc" in entry.attributes:
            addresses = _addresses(number_of(entry, "DW_AT_low_pc"), number_of(entry, "DW_AT_high_pc"))
        call = None
        if "DW_AT_call_file" in entry.attributes:
            call = SourceLine(self._files[number_of(entry, "DW_AT_call_file") - 1], number_of(entry, "DW_AT_call_line"))
        children = list(entry.iter_children())
        variables = tuple(self._variable(child) for child in children if child.tag in _VARIABLES)
        inner = tuple(self._scope(child, addresses) for child in children if child.tag in _SCOPES)
        return Scope(addresses, text_of(_declaration(entry)), call, variables, inner)

    def _variable(self, entry: Entry) -> SourceVariable:
        declaration = _declaration(entry)
        type = dwarf.type_of(declaration)
        location = entry.attributes.get("DW_AT_location")
        if location is None:
            places = []
        elif isinstance(location.value, int):
            listed: Any = self._info.location_lists().get_location_list_at_offset(location.value, entry)  # type: ignore[union-attr]
            places = [(_addresses(each.begin_offset, each.end_offset), each.loc_expr) for each in listed]
        else:
            places = [(_EVERYWHERE, location.value)]
        locations = (
            location
            for addresses, expression in places
            for location in self._locations(entry, addresses, expression, type.size)
        )
        return SourceVariable(text_of(declaration), type, tuple(locations))

    def _locations(
        self, entry: Entry, addresses: range, expression: list[int], size: int
    ) -> Iterator[VariableLocation]:
        """Yield the locations that a DWARF expression gives. An unsupported expression gives none, and so no value."""
        steps = [
            step for step in DWARFExprParser(entry.cu.structs).parse_expr(expression) if step.op_name != "DW_OP_nop"
        ]
        if not steps or any(step.op_name != "DW_OP_plus_uconst" for step in steps[1:]):
            return
        kind = steps[0].op_name
        number = sum(step.args[0] for step in steps if step.args)
        storage = _ADDRESS_CLASSES.get(number_of(entry, "DW_AT_address_class"))
        if kind == "DW_OP_fbreg":
            yield VariableLocation(addresses, range(size), Storage.FRAME, number)
        elif kind == "DW_OP_addr" and storage:
            yield VariableLocation(addresses, range(size), storage, number)
        elif kind == "DW_OP_regx" and len(steps) == 1:
            name = number.to_bytes(-(-number.bit_length() // 8), "big").decode(errors="replace")
            for location in self._registers.get(name, ()):
                both = range(
                    max(addresses.start, location.addresses.start), min(addresses.stop, location.addresses.stop)
                )
                yield from [location._replace(addresses=both)] if both else []


def _addresses(start: int, stop: int) -> range:
    return range(start & _OFFSET, stop & _OFFSET)


def _declaration(entry: Entry) -> Entry:
    """Return the entry that has an entry's name and type. An inlined copy takes them from the original."""
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entry.attributes:
            entry = entry.get_DIE_from_attribute(link)
    return entry


def _file_names(program: Any) -> list[str]:
    if program is None:
        return []
    folders = [b"", *(folder + b"/" for folder in program["include_directory"])]
    return [(folders[file.dir_index] + file.name).decode(errors="replace") for file in program["file_entry"]]
