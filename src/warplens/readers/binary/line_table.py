"""Read a cubin's DWARF line tables. NVIDIA adds an operation that names the row at which a line is inlined."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from warplens.errors import InputError
from warplens.program.source import Frames, SourceLine
from warplens.readers.listing.rows import source_path

_HEADER = struct.Struct("<IHIBBbBB")
_MOST_FRAMES = 200


class StandardOpcode(IntEnum):
    """DWARF's standard line-program opcodes."""

    EXTENDED = 0
    COPY = 1
    ADVANCE_ADDRESS = 2
    ADVANCE_LINE = 3
    SET_FILE = 4
    CONSTANT_ADVANCE = 8
    FIXED_ADVANCE = 9


class ExtendedOpcode(IntEnum):
    """The extended line-program opcodes. `INLINED_AT` is NVIDIA's."""

    END_SEQUENCE = 1
    SET_ADDRESS = 2
    INLINED_AT = 0x90


class LineRow(NamedTuple):
    """One row of a line table.

    `caller` is the number of the row that this one is inlined at, counted from 1 within the sequence, or 0 for none.
    `function` is an offset in `.debug_str`.
    """

    address: int
    file: int
    line: int
    caller: int = 0
    function: int = 0


class LineSequence(NamedTuple):
    """The line-table rows of one function.

    Their addresses are relative to the relocated address that is stored at the section offset `anchor`. `extent` is the
    range of the section that holds the sequence's operations, and `end` is the address after its last instruction.
    """

    extent: range
    anchor: int
    rows: list[LineRow]
    end: int
    files: list[str]

    def frames(self) -> Iterator[tuple[int, Frames]]:
        """Yield each row's address, and its source line followed by the calls that it is inlined at."""
        stacks: list[Frames] = [()]
        for row in self.rows:
            callers = stacks[row.caller] if row.caller < len(stacks) else ()
            file = self.files[row.file - 1] if 0 < row.file <= len(self.files) else ""
            stacks.append((SourceLine(file, row.line), *callers)[-_MOST_FRAMES:])
            yield row.address, stacks[-1]


class LineUnit(NamedTuple):
    """One line program of a section. `start` is the offset of its header, which begins with its length."""

    start: int
    sequences: list[LineSequence]


class ByteReader:
    """Reads bytes, LEB128 numbers and strings from a buffer, advancing `position`."""

    def __init__(self, data: bytes, position: int) -> None:
        self.data = data
        self.position = position

    def byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def unsigned(self) -> int:
        """Read an unsigned LEB128 number."""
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


def read(data: bytes) -> list[LineUnit]:
    """Parse all the line programs in a section."""
    units = []
    position = 0
    try:
        while position + _HEADER.size <= len(data):
            program = _Program(data, position)
            units.append(LineUnit(position, list(program.sequences())))
            position = program.end
    except (IndexError, ValueError, ZeroDivisionError):
        raise InputError("this cubin is damaged, in its line table") from None
    return units


class _Program:
    """The interpreter of one line program."""

    def __init__(self, data: bytes, start: int) -> None:
        length, version, header, self.step, _, self.line_base, self.line_range, self.first_special = (
            _HEADER.unpack_from(data, start)
        )
        if version not in (2, 3):
            raise InputError(f"this cubin's line table has version {version}, which is not read")
        self.end = start + 4 + length
        self.cursor = cursor = ByteReader(data, start + _HEADER.size)
        self.operand_counts = [0, *(cursor.byte() for _ in range(1, self.first_special))]
        folders = ["", *iter(cursor.string, "")]
        self.files = []
        for name in iter(cursor.string, ""):
            folder, _modified, _size = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
            is_relative = folder and not name.startswith("/")
            self.files.append(source_path(f"{folders[folder].rstrip('/')}/{name}" if is_relative else name))
        cursor.position = start + 10 + header

    def sequences(self) -> Iterator[LineSequence]:
        while self.cursor.position < self.end:
            yield self._sequence()

    def _sequence(self) -> LineSequence:
        """Run the line program up to the end of the next sequence."""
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
            elif operation == StandardOpcode.ADVANCE_ADDRESS:
                address += cursor.unsigned() * self.step
            elif operation == StandardOpcode.ADVANCE_LINE:
                line += cursor.signed()
            elif operation == StandardOpcode.SET_FILE:
                file = cursor.unsigned()
            elif operation == StandardOpcode.CONSTANT_ADVANCE:
                address += (255 - self.first_special) // self.line_range * self.step
            elif operation == StandardOpcode.FIXED_ADVANCE:
                address += cursor.byte() | cursor.byte() << 8
            elif operation == StandardOpcode.EXTENDED:
                length = cursor.unsigned()
                operands = ByteReader(cursor.data, cursor.position + 1)
                extended = cursor.data[cursor.position]
                cursor.position += length
                if extended == ExtendedOpcode.END_SEQUENCE:
                    break
                if extended == ExtendedOpcode.SET_ADDRESS:
                    anchor = operands.position
                elif extended == ExtendedOpcode.INLINED_AT:
                    caller, function = operands.unsigned(), operands.unsigned()
            else:
                for _ in range(self.operand_counts[operation]):
                    cursor.unsigned()
            if operation >= self.first_special or operation == StandardOpcode.COPY:
                rows.append(LineRow(address, file, line, caller, function))
        return LineSequence(range(start, cursor.position), anchor, rows, address, self.files)
