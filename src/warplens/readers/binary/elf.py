"""The parts of an ELF file that the readers use, with damage reported as bad input."""

import io
import json
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens import cache
from warplens.errors import InputError

MAGIC = b"\x7fELF"
_CUDA_MACHINE = 190
_QUICK_TO_HASH = 4 << 20
Buffer = bytes | mmap.mmap


class Section(NamedTuple):
    name: str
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


def _sections(data: Buffer) -> bytes:
    from elftools.elf.elffile import ELFFile

    try:
        file = ELFFile(io.BytesIO(data) if isinstance(data, bytes) else data)  # type: ignore[arg-type]
        return json.dumps([(s.name, s["sh_offset"], s["sh_size"], s["sh_info"]) for s in file.iter_sections()]).encode()
    except Exception as error:  # pyelftools lets many kinds of error through on damaged files.
        raise InputError(f"this ELF file is damaged or cut short: {error}") from None


class Elf:
    def __init__(self, data: Buffer) -> None:
        self.data = data
        if len(data) <= _QUICK_TO_HASH:  # Importing pyelftools takes a tenth of a short run.
            table = cache.cached("sections", cache.digest(data[:], Section._fields), lambda: _sections(data))
        else:
            table = _sections(data)
        self.sections = [Section(*row) for row in json.loads(table)]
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
