"""Update the symbols, relocations and debug tables of a cubin after a function's instructions have moved."""

import struct

from warplens.assembler import frames, lines
from warplens.assembler.image import EditableCubin
from warplens.assembler.source import EditedFunction
from warplens.readers.binary.elf import RELOCATION_LAYOUTS, SYMBOL_LAYOUT, Relocation, Symbol

LINE_TABLES = (".debug_line", ".nv_debug_line_sass")
_ADDRESS_BYTES = 8


class ReferenceUpdater:
    """Updates the references to one function. `size` is the size of its new code, with the padding."""

    def __init__(self, source: EditedFunction, size: int, image: EditableCubin, symbols: list[Symbol]) -> None:
        self.source = source
        self.size = size
        self.image = image
        self.text = f".text.{source.name}"
        self.own = {number: each for number, each in enumerate(symbols) if image.elf.section_name(each) == self.text}

    def place(self, old: int) -> int:
        """Map an old address in the function to its new one."""
        return self.size if old >= self.source.old_size else self.source.place(old)

    def update(self) -> None:
        """Update all references. The debug tables go first, while their relocations still give the old addresses."""
        for section in LINE_TABLES:
            lines.update(self.image, section, self._anchors(section), self.source, self.place)
        frames.update(self.image[frames.SECTION], self._anchors(frames.SECTION), self.place)
        for section in self.image.headers:
            is_relocated = any(prefix + section in self.image.headers for prefix in RELOCATION_LAYOUTS)
            if is_relocated and section != self.text and not section.startswith(".nv.merc"):
                self.image.set_relocations(
                    section, [self._moved(each, section) for each in self.image.relocations(section)]
                )
        self._move_symbols()

    def _anchors(self, section: str) -> dict[int, int]:
        """Map each offset in a section that is relocated to this function to the old address that it gets."""
        data = self.image[section]
        return {
            each.offset: self.own[each.symbol].value + each.addend_in(data, _ADDRESS_BYTES)
            for each in self.image.relocations(section)
            if each.symbol in self.own
        }

    def _moved(self, relocation: Relocation, section: str) -> Relocation:
        """Adjust a relocation's addend to the new code, whether that is in the relocation or in the section's data."""
        if relocation.symbol not in self.own or section.startswith(".text."):
            return relocation
        data = self.image[section]
        size = 4 if relocation.type in (1, 3) else _ADDRESS_BYTES
        start = self.own[relocation.symbol].value
        addend = self.place(start + relocation.addend_in(data, size)) - self.place(start)
        if relocation.addend is not None:
            return relocation._replace(addend=addend)
        if relocation.addend_in(data, size):
            data[relocation.offset : relocation.offset + size] = addend.to_bytes(size, "little", signed=True)
        return relocation

    def _move_symbols(self) -> None:
        """Update the start and the size of each symbol in the function's section."""
        table = self.image[".symtab"]
        layout = struct.Struct(SYMBOL_LAYOUT)
        starts = sorted({self.place(each.value) for each in self.own.values()} | {self.size})
        for number, symbol in self.own.items():
            start = self.place(symbol.value)
            end = self.place(symbol.value + symbol.size)
            if end < start:  # Functions have changed places.
                end = starts[starts.index(start) + 1]
            *rest, _, _ = layout.unpack_from(table, number * layout.size)
            layout.pack_into(table, number * layout.size, *rest, start, end - start)
