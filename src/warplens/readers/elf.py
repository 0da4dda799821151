"""The parts of an ELF file that the readers use, with damage reported as bad input."""

import io
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens.errors import InputError

MAGIC = b"\x7fELF"
_CUDA_MACHINE = 190
Buffer = bytes | mmap.mmap


class Section(NamedTuple):
    name: str
    type: str | int
    offset: int
    size: int
    info: int


class Symbol(NamedTuple):
    name: str
    is_function: bool
    is_entry: bool
    section: int
    value: int
    size: int


def is_cubin(data: Buffer) -> bool:
    return data[:4] == MAGIC and int.from_bytes(data[18:20], "little") == _CUDA_MACHINE


class Elf:
    def __init__(self, data: Buffer) -> None:
        from elftools.elf.elffile import ELFFile

        self.data = data
        try:
            file = ELFFile(io.BytesIO(data) if isinstance(data, bytes) else data)  # type: ignore[arg-type]
            self.is_64_bit = file.elfclass == 64
            self.is_relocatable = file["e_type"] == "ET_REL"
            self.flags: int = file["e_flags"]
            self.abi_version: int = data[8]
            self.sections = [
                Section(s.name, s["sh_type"], s["sh_offset"], s["sh_size"], s["sh_info"]) for s in file.iter_sections()
            ]
        except Exception as error:  # pyelftools lets many kinds of error through on damaged files.
            raise InputError(f"this ELF file is damaged or cut short: {error}") from None
        self.by_name = {section.name: section for section in self.sections}

    def contents(self, section: Section) -> bytes:
        if section.offset + section.size > len(self.data):
            raise InputError(f"this ELF file is cut short, in section {section.name}")
        return self.data[section.offset : section.offset + section.size]

    def table(self, section: Section, layout: str) -> Iterator[tuple[int, ...]]:
        data = self.contents(section)
        return struct.iter_unpack(layout, data[: len(data) - len(data) % struct.calcsize(layout)])

    def symbols(self) -> list[Symbol]:
        if ".symtab" not in self.by_name or ".strtab" not in self.by_name:
            return []
        strings = self.contents(self.by_name[".strtab"]) + b"\0"
        return [
            Symbol(
                strings[at : strings.find(0, at)].decode(errors="replace"), info & 15 == 2, bool(other & 0x10), *rest
            )
            for at, info, other, *rest in self.table(self.by_name[".symtab"], "<IBBHQQ")
        ]
