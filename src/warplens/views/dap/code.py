"""Describe a kernel's code to a client: its source files, its listing and its disassembly."""

import os
from pathlib import Path, PurePath

from warplens.errors import InputError
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.source import SourceLine
from warplens.views.dap.connection import Message
from warplens.views.sources import Sources

LISTING = 1
"""The source reference of the kernel's listing, which stands in for the source of code that has no line information."""
_MOST_INSTRUCTIONS = 100_000


def _text(instruction: Instruction) -> str:
    return f"{instruction.control or ''} {instruction.text}".lstrip()


class CodeView:
    """Translates between the kernel's addresses and lines, and a client's.

    Relative names of source files start from `folder`. The client counts from `first_line` and `first_column`.
    """

    def __init__(self, kernel: KernelInfo, sources: Sources, folder: Path, first_line: int, first_column: int) -> None:
        self._folder = folder
        self._kernel = kernel
        self._sources = sources
        self._shift = first_line - 1
        self._column = first_column
        self._referenced: list[str] = []
        """The files that the client gets from us, because they are not on its disk as they were compiled."""
        self._described: dict[str, Message] = {}

    def line_from_client(self, line: int) -> int:
        return line - self._shift

    def place(self, source: SourceLine | None, address: int) -> Message:
        """Return the fields that locate a frame or a breakpoint."""
        if source and any(self._sources.lines(source.file)):
            return {"source": self._file(source.file), "line": source.line + self._shift, "column": self._column}
        line = self._kernel.code.index_at.get(address, 0) + 1
        listing = {"name": "kernel.sass", "sourceReference": LISTING}
        return {"source": listing, "line": line + self._shift, "column": self._column}

    def _file(self, file: str) -> Message:
        if file not in self._described:
            path = os.path.abspath(self._folder / file)
            if os.path.isfile(path) and Sources({}).lines(path) == self._sources.lines(file):
                where: Message = {"path": path}
            else:
                self._referenced.append(file)
                where = {"sourceReference": LISTING + len(self._referenced)}
            self._described[file] = {"name": PurePath(file).name} | where
        return self._described[file]

    def file_of(self, source: Message) -> str:
        """Return the name that the kernel's lines have for a client's source file."""
        if reference := source.get("sourceReference"):
            return self._referenced[int(reference) - LISTING - 1]
        path = Path(source["path"])
        files = {frame.file for instruction in self._kernel.code.instructions for frame in instruction.frames}
        same = [file for file in files if os.path.realpath(self._folder / file) == os.path.realpath(path)]
        # A launch that was saved elsewhere has other folders.
        missing = (file for file in sorted(files) if not os.path.exists(self._folder / file))
        moved = [file for file in missing if PurePath(file).name == path.name]
        if not (same or moved):
            advice = "" if files else "; it needs a build with -lineinfo"
            raise InputError(f"no instruction of this kernel comes from {path.name}{advice}")
        return (same or moved)[0]

    def address_on_line(self, line: int) -> int:
        """Return the address of the instruction on a line of the listing."""
        instructions = self._kernel.code.instructions
        if not 1 <= line <= len(instructions):
            raise InputError(f"the listing has no line {line}")
        return instructions[line - 1].address

    def content(self, reference: int) -> str:
        if reference == LISTING:
            return "".join(f"/*{each.address:04x}*/ {_text(each)} ;\n" for each in self._kernel.code.instructions)
        return "\n".join(self._sources.lines(self.file_of({"sourceReference": reference})))

    def disassembly(self, address: int, skipped: int, count: int) -> list[Message]:
        """Return exactly `count` rows, from `skipped` instructions after an address. Some may be invalid."""
        instructions = self._kernel.code.instructions
        if count > _MOST_INSTRUCTIONS:
            raise InputError(f"at most {_MOST_INSTRUCTIONS:,} instructions are disassembled at once")
        first = sum(instruction.address < address for instruction in instructions) + skipped
        invalid = {"address": "-1", "instruction": "", "presentationHint": "invalid"}
        indices = range(first, first + count)
        return [self._row(instructions[index]) if 0 <= index < len(instructions) else invalid for index in indices]

    def _row(self, instruction: Instruction) -> Message:
        row: Message = {"address": hex(instruction.address), "instruction": _text(instruction)}
        if instruction.source:
            place = self.place(instruction.source, instruction.address)
            row |= {"location": place["source"], "line": place["line"]}
        return row
