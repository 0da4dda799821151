"""A function's lines as words and relocations."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass

from warplens.assembler.source import Line, Source
from warplens.encoding import decoder, encoder
from warplens.encoding.diagnosis import diagnose
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.encoding.patterns import CONTROL_SHIFT, SCHEDULING, Pattern
from warplens.encoding.table import Table
from warplens.program.instruction import UNSCHEDULED, ControlWord
from warplens.readers.binary.cubin import Cubin
from warplens.readers.binary.elf import Relocation
from warplens.readers.listing import assembly, control_codes, edits
from warplens.readers.listing.rows import Row

_SYMBOLIC = re.compile(r"(`|32@lo|32@hi)\(((?:[^(),]|\((?:[^(),]|\([^(),]*\))*\))*)\)")
_LOCAL = re.compile(r"([\w.$]+)@srel")
_BARE_TARGET = re.compile(r"(?<= )[\w.$]+$")
_SYMBOLIC_CONSTANT = re.compile(r"\bc\[([^][]*)\](?!\[)")
_INDIRECT_OFFSET = re.compile(r" (-0x[0-9a-fA-F]+)$")


@dataclass
class Word:
    """`bits` have no scheduling, and `control` is None where that is still to be worked out.

    `pattern` is None for an instruction of the original that only nvdisasm can read.
    """

    line: Line
    bits: int
    pattern: Pattern | None
    control: ControlWord | None
    relocations: list[Relocation]

    def __bytes__(self) -> bytes:
        control = self.control or UNSCHEDULED
        return (self.bits | control.encode() << CONTROL_SHIFT).to_bytes(INSTRUCTION_BYTES, "little")


class Encoder:
    """With `schedule`, a line that lists no control word is left without one. Otherwise it keeps the original's."""

    def __init__(self, source: Source, cubin: Cubin, table: Table, schedule: bool) -> None:
        self.source = source
        self.cubin = cubin
        self.table = table
        self.schedule = schedule
        self._controls = control_codes.decode({line.row.control for line in source.lines} - {""}, cubin.arch)
        self._encoded: dict[str, encoder.Encoded] = {}
        self._relocations: dict[int, list[Relocation]] = defaultdict(list)
        for relocation in cubin.elf.relocations(f".text.{source.name}"):
            self._relocations[relocation.offset].append(relocation)

    def words(self) -> list[Word]:
        return [self._word(line) for line in self.source.lines]

    def _word(self, line: Line) -> Word:
        text, relocations = self._resolved(line)
        bits, pattern = self._as_before(line, text) or self._encode(line, text)
        if line.origin and not relocations:
            relocations = self._unnamed_relocations(line, bits)
        control = self._control(line)
        if control and pattern and (fault := decoder.control_fault(control, decoder.Decoded(bits, text, pattern))):
            line.refuse(fault)
        return Word(line, bits, pattern, control, relocations)

    def _control(self, line: Line) -> ControlWord | None:
        if line.row.control:
            control = self._controls[line.row.control]
        else:
            rows = [line.row] if self.schedule or not line.origin else [line.row, line.origin]
            known = (assembly.encoding_of(row, self.cubin.arch) for row in rows)
            control = next((ControlWord.decode(word >> CONTROL_SHIFT) for word in known if word is not None), None)
        if control is None and not self.schedule:
            line.refuse("it has no control word", "write one such as [B------:R-:W-:-:S04], or use --schedule")
        return control

    def _resolved(self, line: Line) -> tuple[str, list[Relocation]]:
        """The text with numbers for its labels, and zeros for what relocations will fill."""
        text = line.row.text
        labels = self.source.labels
        if edits.INDIRECT_BRANCH.match(text):
            return self._indirect_branch(line), []
        found = _SYMBOLIC.search(text)
        if not found:
            return _BARE_TARGET.sub(lambda name: hex(labels[name[0]]) if name[0] in labels else name[0], text), []
        part, expression = found.groups()
        label = expression.removesuffix("@srel")
        model = self._symbol_uses.get(_use(text, found[0]))
        if model is None and label not in labels:
            line.refuse(f"{expression} is not a label, or a symbol that the original uses in such an instruction")
        number = 0 if model or part == "32@hi" else labels[label]
        plain = text[: found.start()] + hex(number) + text[found.end() :]
        if model is None:
            return plain, []
        return _SYMBOLIC_CONSTANT.sub(rf"c[{self._bank(model)}][\1]", plain), self._like(model, line, found[0])

    def _bank(self, row: Row) -> str:
        """The constant bank that an instruction has before it is relocated."""
        decoded = decoder.decode(assembly.encoding_of(row, self.cubin.arch) or 0, 0, self.table)
        found = re.search(r"\bc\[(\w+)", decoded.text if decoded else "")
        return found[1] if found else "0x0"

    def _indirect_branch(self, line: Line) -> str:
        """Its offset cancels its own address, so that the jump table can count from the start of the function."""
        found = _INDIRECT_OFFSET.search(line.row.text)
        listed_at = line.address if line.listed_at is None else line.listed_at
        if found and int(found[1], 16) == -(listed_at + INSTRUCTION_BYTES):
            return f"{line.row.text[: found.start()]} {-(line.address + INSTRUCTION_BYTES):#x}"
        if self.source.has_moved:
            line.refuse("its target does not count from the start of the function, so the code can't be moved")
        return line.row.text

    @functools.cached_property
    def _symbol_uses(self) -> dict[tuple[str, str], Row]:
        """The original's instructions that have relocations, by how they name those."""
        relocated = (row for row in self.source.original.rows if row.address in self._relocations)
        return {_use(row.text, found[0]): row for row in relocated if (found := _SYMBOLIC.search(row.text))}

    def _like(self, row: Row, line: Line, operand: str) -> list[Relocation]:
        """The relocations of a row of the original, for a line that names the same symbol."""
        models = self._relocations[row.address or 0]
        if not (local := _LOCAL.search(operand)):
            return [model._replace(offset=line.address) for model in models]
        if local[1] not in self.source.labels:
            line.refuse(f"{local[1]} is not a label")
        return [model._replace(offset=line.address, addend=self.source.labels[local[1]]) for model in models]

    def _unnamed_relocations(self, line: Line, bits: int) -> list[Relocation]:
        """Some listings show a zero where a relocation will put an address."""
        assert line.origin
        models = self._relocations.get(line.origin.address or 0, [])
        if models and bits != (assembly.encoding_of(line.origin, self.cubin.arch) or 0) & ~SCHEDULING:
            line.refuse(f"it was `{line.origin.text}`", "name the symbol as there, or take the address off the line")
        moved = []
        for model in models:
            is_local = model.addend and self.cubin.symbols[model.symbol].name == self.source.name
            addend = self._return_address(line, model.addend or 0) if is_local else model.addend
            moved.append(model._replace(offset=line.address, addend=addend))
        return moved

    def _return_address(self, line: Line, old: int) -> int:
        calls = self.source.copies.get(old - INSTRUCTION_BYTES, [])
        call = next((each for each in calls if each.address > line.address and edits.CALL.match(each.row.text)), None)
        return call.address + INSTRUCTION_BYTES if call else self.source.place(old)

    def _as_before(self, line: Line, text: str) -> tuple[int, Pattern | None] | None:
        """An instruction that reads as it did keeps the bits that its text does not show, such as a NaN's."""
        for row in filter(None, (line.row, line.origin)):
            if (encoding := assembly.encoding_of(row, self.cubin.arch)) is None:
                continue
            bits = encoding & ~SCHEDULING
            decoded = decoder.decode(bits, line.address, self.table)
            if decoded and decoded.text == encoder.standard(text):
                return bits, decoded.pattern
            if not decoded and row is line.origin and row.text == text:
                return bits, None
        return None

    def _encode(self, line: Line, text: str) -> tuple[int, Pattern]:
        encoded = self._encoded.get(text) or encoder.encode(text, line.address, self.table)
        if encoded is None:
            diagnosis = diagnose(text, line.address, self.table)
            line.refuse(f"on {self.cubin.arch}, {diagnosis.cause}", diagnosis.remedy)
        bits, pattern = encoded
        if pattern.target is None:
            self._encoded[text] = encoded
        elif pattern.target.number(bits, line.address) not in range(0, self.source.size + 1, INSTRUCTION_BYTES):
            line.refuse("there is no instruction at its target")
        if pattern.descriptor:
            bits |= pattern.descriptor.bits.placed(self._descriptor(line))
        return bits, pattern

    def _descriptor(self, line: Line) -> int:
        """That of the instruction that this one was, or else the one that the whole function uses."""
        if line.origin and line.origin.address in self._descriptors:
            return self._descriptors[line.origin.address or 0]
        used = set(self._descriptors.values())
        if len(used) != 1:
            cause = "the original has " + (" and ".join(f"UR{each}" for each in sorted(used)) or "none")
            line.refuse(f"it needs a memory descriptor, and {cause}", "write the address as desc[UR4][R2.64]")
        return used.pop()

    @functools.cached_property
    def _descriptors(self) -> dict[int, int]:
        """By address, the uniform register that each of the original's global accesses uses unseen."""
        code = self.cubin.elf.named(f".text.{self.source.name}")
        decoded = (decoder.decode(word, 0, self.table) for word in decoder.words_of(code))
        return {
            index * INSTRUCTION_BYTES: each.pattern.descriptor.bits.read(each.word)
            for index, each in enumerate(decoded)
            if each and each.pattern.descriptor
        }


def _use(text: str, operand: str) -> tuple[str, str]:
    return encoder.mnemonic_of(text), _LOCAL.sub("@srel", operand).replace(" ", "")
