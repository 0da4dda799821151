"""A cubin's line tables, in DWARF's format. NVIDIA adds an operation that names the row a line is inlined at."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from warplens.errors import InputError
from warplens.program.source import Frames, SourceLine
from warplens.readers.listing.rows import source_path

_HEADER = struct.Struct("<IHIBBbBB")
_MOST_FRAMES = 200


class Standard(IntEnum):
    EXTENDED = 0
    COPY = 1
    ADVANCE_ADDRESS = 2
    ADVANCE_LINE = 3
    SET_FILE = 4
    CONSTANT_ADVANCE = 8
    FIXED_ADVANCE = 9


class Extended(IntEnum):
    END_SEQUENCE = 1
    SET_ADDRESS = 2
    INLINED_AT = 0x90


class LineRow(NamedTuple):
    """`caller` counts the rows of the sequence from 1, and is 0 for none. `function` is a place in `.debug_str`."""

    address: int
    file: int
    line: int
    caller: int = 0
    function: int = 0


class Sequence(NamedTuple):
    """The rows of one function. Their addresses count from the one that is stored at `anchor`, which is relocated.

    `extent` has the places of its operations in the section, and `end` is the address after its last instruction.
    """

    extent: range
    anchor: int
    rows: list[LineRow]
    end: int
    files: list[str]

    def frames(self) -> Iterator[tuple[int, Frames]]:
        """For each row, its address and its line with the calls that lead there."""
        stacks: list[Frames] = [()]
        for row in self.rows:
            callers = stacks[row.caller] if row.caller < len(stacks) else ()
            file = self.files[row.file - 1] if 0 < row.file <= len(self.files) else ""
            stacks.append((SourceLine(file, row.line), *callers)[-_MOST_FRAMES:])
            yield row.address, stacks[-1]


class Unit(NamedTuple):
    """One of the programs in a section, which starts with its length."""

    start: int
    sequences: list[Sequence]


class Cursor:
    def __init__(self, data: bytes, position: int) -> None:
        self.data = data
        self.position = position

    def byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def unsigned(self) -> int:
        """A number in LEB128."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def signed(self) -> int:
        start = self.position
        value = self.unsigned()
        sign = 1 << 7 * (self.position - start) - 1
        return (value ^ sign) - sign

    def string(self) -> str:
        start = self.position
        self.position = self.data.index(0, start) + 1
        return self.data[start : self.position - 1].decode(errors="replace")


def read(data: bytes) -> list[Unit]:
    units = []
    position = 0
    try:
        while position + _HEADER.size <= len(data):
            program = _Program(data, position)
            units.append(Unit(position, list(program.sequences())))
            position = program.end
    except (IndexError, ValueError, ZeroDivisionError):
        raise InputError("this cubin is damaged, in its line table") from None
    return units


class _Program:
    def __init__(self, data: bytes, start: int) -> None:
        length, version, header, self.step, _, self.line_base, self.line_range, self.first_special = (
            _HEADER.unpack_from(data, start)
        )
        if version not in (2, 3):
            raise InputError(f"this cubin's line table has version {version}, which is not read")
        self.end = start + 4 + length
        self.cursor = cursor = Cursor(data, start + _HEADER.size)
        self.operand_counts = [0, *(cursor.byte() for _ in range(1, self.first_special))]
        folders = ["", *iter(cursor.string, "")]
        self.files = []
        for name in iter(cursor.string, ""):
            folder, _modified, _size = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
            is_relative = folder and not name.startswith("/")
            self.files.append(source_path(f"{folders[folder].rstrip('/')}/{name}" if is_relative else name))
        cursor.position = start + 10 + header

    def sequences(self) -> Iterator[Sequence]:
        while self.cursor.position < self.end:
            yield self._sequence()

    def _sequence(self) -> Sequence:
        cursor = self.cursor
        start = anchor = cursor.position
        address, file, line, caller, function = 0, 1, 1, 0, 0
        rows = []
        while cursor.position < self.end:
            operation = cursor.byte()
            if operation >= self.first_special:
                steps, lines = divmod(operation - self.first_special, self.line_range)
                address += steps * self.step
                line += self.line_base + lines
            elif operation == Standard.ADVANCE_ADDRESS:
                address += cursor.unsigned() * self.step
            elif operation == Standard.ADVANCE_LINE:
                line += cursor.signed()
            elif operation == Standard.SET_FILE:
                file = cursor.unsigned()
            elif operation == Standard.CONSTANT_ADVANCE:
                address += (255 - self.first_special) // self.line_range * self.step
            elif operation == Standard.FIXED_ADVANCE:
                address += cursor.byte() | cursor.byte() << 8
            elif operation == Standard.EXTENDED:
                length = cursor.unsigned()
                operands = Cursor(cursor.data, cursor.position + 1)
                extended = cursor.data[cursor.position]
                cursor.position += length
                if extended == Extended.END_SEQUENCE:
                    break
                if extended == Extended.SET_ADDRESS:
                    anchor = operands.position
                elif extended == Extended.INLINED_AT:
                    caller, function = operands.unsigned(), operands.unsigned()
            else:
                for _ in range(self.operand_counts[operation]):
                    cursor.unsigned()
            if operation >= self.first_special or operation == Standard.COPY:
                rows.append(LineRow(address, file, line, caller, function))
        return Sequence(range(start, cursor.position), anchor, rows, address, self.files)
