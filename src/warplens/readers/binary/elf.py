"""The parts of a 64-bit ELF file that the readers use, with damage reported as bad input.

The tables are unpacked here because importing pyelftools takes several times as long as decoding a kernel.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens import collector
from warplens.errors import InputError

MAGIC = b"\x7fELF"
HEADER = struct.Struct("<32sQQ6sHHHHH")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL_LAYOUT = "<IBBHQQ"
RELOCATION_LAYOUTS = {".rel": "<QII", ".rela": "<QIIq"}
BARRIERS_SHIFT = 20
_CUDA_MACHINE = 190
_RELOCATABLE = 1
_IN_FIRST_SECTION = 0xFFFF
Buffer = bytes | mmap.mmap


class Header(NamedTuple):
    identity: bytes
    segment_table: int
    section_table: int
    flags_and_size: bytes
    segment_header_bytes: int
    segments: int
    section_header_bytes: int
    sections: int
    names: int


class Section(NamedTuple):
    name: str
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_bytes: int

    @property
    def barriers(self) -> int:
        """The number of named barriers that a section's code uses, in a cubin that has no attribute for it."""
        return self.flags >> BARRIERS_SHIFT & 0x7F


class Symbol(NamedTuple):
    name: str
    is_function: bool
    is_entry: bool
    is_shared: bool
    section: int
    value: int
    size: int


class Relocation(NamedTuple):
    """A relocation. `symbol` is an index in the symbol table.

    If `addend` is None, the addend is stored in the bytes that are relocated.
    """

    offset: int
    type: int
    symbol: int
    addend: int | None = None

    def addend_in(self, data: bytes | bytearray, size: int) -> int:
        """Return the addend, reading it from the section's `data` if the relocation does not have it."""
        return int.from_bytes(data[self.offset : self.offset + size], "little") if self.addend is None else self.addend


def is_cubin(data: Buffer) -> bool:
    return data[:4] == MAGIC and int.from_bytes(data[18:20], "little") == _CUDA_MACHINE


def _string(table: bytes, start: int) -> str:
    end = table.find(0, start)
    return table[start : end if end >= 0 else None].decode(errors="replace")


class Elf:
    """A parsed ELF file."""

    def __init__(self, data: Buffer) -> None:
        self.data = data
        try:
            self.header = Header(*HEADER.unpack_from(data))
            self.sections = self._sections()
        except (struct.error, IndexError, OverflowError):
            raise InputError("this ELF file is damaged or cut short, in its table of sections") from None
        self.by_name = {section.name: section for section in self.sections}

    def _sections(self) -> list[Section]:
        def fields(number: int) -> tuple[int, ...]:
            return SECTION_HEADER.unpack_from(self.data, self.header.section_table + number * SECTION_HEADER.size)

        def unnamed(number: int) -> Section:
            return Section._make(("", *fields(number)))

        # A file with more sections than its header can count gives these two numbers in its first section.
        count = self.header.sections or unnamed(0).size
        names = unnamed(0).link if self.header.names == _IN_FIRST_SECTION else self.header.names
        rows = [fields(number) for number in range(count)]
        strings = self.contents(Section._make(("", *rows[names])))
        sections = [Section._make((_string(strings, row[0]), *row)) for row in rows]
        collector.exempt(sections)
        return sections

    @property
    def is_relocatable(self) -> bool:
        return self.header.identity[16] == _RELOCATABLE

    def section_name(self, symbol: Symbol) -> str:
        return self.sections[symbol.section].name if symbol.section < len(self.sections) else ""

    def contents(self, section: Section) -> bytes:
        if section.offset + section.size > len(self.data):
            raise InputError(f"this ELF file is cut short, in section {section.name}")
        return self.data[section.offset : section.offset + section.size]

    def named(self, name: str) -> bytes:
        """Return the contents of the section that has this name, or no bytes if there is none."""
        return self.contents(self.by_name[name]) if name in self.by_name else b""

    def table(self, name: str, layout: str) -> Iterator[tuple[int, ...]]:
        """Unpack a section as an array of entries with the `struct` format `layout`."""
        data = self.named(name)
        return struct.iter_unpack(layout, data[: len(data) - len(data) % struct.calcsize(layout)])

    def symbols(self) -> list[Symbol]:
        strings = self.named(".strtab")
        symbols = [
            Symbol(_string(strings, name), info & 15 == 2, bool(other & 0x10), bool(other & 0x40), section, value, size)
            for name, info, other, section, value, size in self.table(".symtab", SYMBOL_LAYOUT)
        ]
        collector.exempt(symbols)
        return symbols

    def relocations(self, section: str) -> Iterator[Relocation]:
        """Yield the relocations that apply to a section."""
        for prefix, layout in RELOCATION_LAYOUTS.items():
            yield from (Relocation(*entry) for entry in self.table(prefix + section, layout))
