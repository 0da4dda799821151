"""Decode a cubin's functions into listings with warplens's own tables. The rows are those that nvdisasm prints."""

import functools
from collections import defaultdict

from warplens import settings
from warplens.encoding import decoder
from warplens.encoding.decoder import Decoded, Undecoded
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.encoding.table import table_of
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.program.source import Frames
from warplens.readers import limits
from warplens.readers.binary import line_table, relocations
from warplens.readers.binary.elf import Elf, Relocation, Symbol
from warplens.readers.binary.nvinfo import Info
from warplens.readers.listing.rows import BRANCH_TARGETS, SPILL, ListedFunction, ListingRow, label_at
from warplens.readers.listing.syntax import tidy

OWN = "own"
NVDISASM = "nvdisasm"
_WORD = (1 << 64) - 1


def chosen_decoder() -> str:
    """Return the decoder that the user chose, `OWN` or `NVDISASM`. An empty string means to try them in that order."""
    return settings.choice("WARPLENS_DECODER", (OWN, NVDISASM))


class CubinDecoder:
    """Decodes the functions of one cubin."""

    def __init__(self, elf: Elf, symbols: list[Symbol], arch: Arch) -> None:
        self.elf = elf
        self.symbols = symbols
        self.arch = arch

    def listing(self, function: str) -> ListedFunction:
        """Decode one function. Raise `Undecoded` if the tables do not account for all of it."""
        if (table := table_of(self.arch)) is None:
            raise Undecoded(f"there are no tables for {self.arch}")
        section = f".text.{function}"
        code = self.elf.named(section)
        count = len(code) // INSTRUCTION_BYTES
        limits.enforce("the number of instructions in a kernel", count, limits.KERNEL_INSTRUCTIONS)
        if not count:
            raise Undecoded("it has no code")
        decoded = list(decoder.disassemble(code, table))
        listing = _Listing(function, decoded, self._functions.get(section, {}))
        listing.name_targets()
        for relocation in self.elf.relocations(section):
            listing.relocate(relocation, self._symbol(relocation))
        listing.annotate(Info(self.elf.named(f".nv.info.{function}")))
        listing.add_source_lines(self.lines.get(section, []))
        return listing.finish()

    def _symbol(self, relocation: Relocation) -> Symbol:
        if relocation.symbol >= len(self.symbols):
            raise InputError("this cubin is damaged: a relocation names no symbol")
        return self.symbols[relocation.symbol]

    @functools.cached_property
    def _functions(self) -> dict[str, dict[int, str]]:
        """For each section, the names of the functions in it by their addresses."""
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for symbol in self.symbols:
            if symbol.is_function:
                found[self.elf.section_name(symbol)].setdefault(symbol.value, symbol.name)
        return found

    @functools.cached_property
    def lines(self) -> dict[str, list[tuple[int, line_table.LineSequence]]]:
        return self.sequences(".debug_line")

    def sequences(self, table: str) -> dict[str, list[tuple[int, line_table.LineSequence]]]:
        """Read the line table in the section `table`.

        For each code section, return its sequences and their addresses.
        """
        data = self.elf.named(table)
        anchors = {relocation.offset: relocation for relocation in self.elf.relocations(table)}
        found = defaultdict(list)
        for sequence in (sequence for unit in line_table.read(data) for sequence in unit.sequences):
            if relocation := anchors.get(sequence.anchor):
                symbol = self._symbol(relocation)
                found[self.elf.section_name(symbol)].append((symbol.value + relocation.addend_in(data, 8), sequence))
        return found


class _Listing:
    """A function's rows, while labels, relocations, annotations and source lines are being added to them."""

    def __init__(self, function: str, decoded: list[Decoded], functions: dict[int, str]) -> None:
        self.function = function
        self.decoded = decoded
        self.functions = functions | {0: function}
        self.labels = {address: {name: None} for address, name in self.functions.items()}
        self.size = len(decoded) * INSTRUCTION_BYTES
        self.rows = [
            ListingRow(
                index + 1,
                tidy(text) if "{" in text else text,
                index * INSTRUCTION_BYTES,
                encoding=word & _WORD,
                after=[word >> 64],
            )
            for index, (word, text, _) in enumerate(decoded)
        ]

    def _index(self, address: int, may_be_end: bool = False) -> int:
        if address % INSTRUCTION_BYTES or not 0 <= address < self.size + may_be_end:
            raise Undecoded(f"it refers to {address:#x}, where it has no instruction")
        return address // INSTRUCTION_BYTES

    def _label(self, address: int) -> str:
        """Define a label at an address, and return its name."""
        self._index(address, may_be_end=True)
        self.labels.setdefault(address, {})[label_at(address)] = None
        return label_at(address)

    def name_targets(self) -> None:
        """Replace each branch's numeric target by a label or a function's name."""
        for index, (word, text, pattern) in enumerate(self.decoded):
            if pattern.target:
                target = pattern.target.number(word, index * INSTRUCTION_BYTES)
                before, _, after = text.rpartition(hex(target))
                self.rows[index].text = f"{before}`({self.functions.get(target) or self._label(target)}){after}"

    def relocate(self, relocation: Relocation, symbol: Symbol) -> None:
        """Put a relocation's symbol into the text of the instruction that it applies to."""
        expression = symbol.name
        if relocation.type in relocations.KERNEL_HANDLES:
            expression = f"fun@fdesc({expression})"
        if relocation.addend and symbol.name == self.function:
            expression = f"({expression} + {self._label(relocation.addend)}@srel)"
        elif relocation.addend:
            expression = f"({expression} + {relocation.addend:#x})"
        index = self._index(relocation.offset)
        self.rows[index].text = relocations.relocated(self.decoded[index], relocation.type, expression)

    def annotate(self, info: Info) -> None:
        """Mark the spills, and list the targets of indirect branches."""
        for address in info.spills():
            self.rows[self._index(address)].annotation = SPILL
        for address, targets in info.branch_targets().items():
            row = self.rows[self._index(address)]
            row.annotation = BRANCH_TARGETS + ",".join(map(self._label, dict.fromkeys(targets)))

    def add_source_lines(self, sequences: list[tuple[int, line_table.LineSequence]]) -> None:
        """Give each row its source frames. If several line-table rows have one address, the last is the innermost."""
        starts = {base + address: frames for base, sequence in sequences for address, frames in sequence.frames()}
        if starts:
            frames: Frames = ()
            for index, row in enumerate(self.rows):
                row.frames = frames = starts.get(index * INSTRUCTION_BYTES, frames)

    def finish(self) -> ListedFunction:
        end_labels = tuple(self.labels.pop(self.size, ()))
        for address, names in self.labels.items():
            self.rows[self._index(address)].labels = tuple(names)
        return ListedFunction(self.function, rows=self.rows, end_labels=end_labels)
