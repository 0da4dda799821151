"""Encode the lines of a function into instruction words and relocations."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass

from warplens.assembler.source import EditedFunction, EditedLine
from warplens.encoding import decoder, encoder
from warplens.encoding.diagnosis import diagnose
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.encoding.patterns import CONTROL_SHIFT, SCHEDULING, Pattern
from warplens.encoding.table import EncodingTable
from warplens.program.instruction import UNSCHEDULED, ControlWord
from warplens.readers.binary.cubin import Cubin
from warplens.readers.binary.elf import Relocation
from warplens.readers.listing import assembly, control_codes, edits
from warplens.readers.listing.rows import ListingRow

_SYMBOLIC = re.compile(r"(`|32@lo|32@hi)\(((?:[^(),]|\((?:[^(),]|\([^(),]*\))*\))*)\)")
_LOCAL = re.compile(r"([\w.$]+)@srel")
_BARE_TARGET = re.compile(r"(?<= )[\w.$]+$")
_SYMBOLIC_CONSTANT = re.compile(r"\bc\[([^][]*)\](?!\[)")
_INDIRECT_OFFSET = re.compile(r" (-0x[0-9a-fA-F]+)$")


@dataclass
class EncodedLine:
    """One encoded instruction. `bits` has no scheduling, and `control` is None until the scheduler supplies it.

    `pattern` is None for an instruction of the original that only nvdisasm can read.
    """

    line: EditedLine
    bits: int
    pattern: Pattern | None
    control: ControlWord | None
    relocations: list[Relocation]

    def __bytes__(self) -> bytes:
        control = self.control or UNSCHEDULED
        return (self.bits | control.encode() << CONTROL_SHIFT).to_bytes(INSTRUCTION_BYTES, "little")


class FunctionEncoder:
    """Encodes the lines of one function.

    A line that lists no control word keeps the original's. With `schedule`, it is left without one for the scheduler.
    """

    def __init__(self, source: EditedFunction, cubin: Cubin, table: EncodingTable, schedule: bool) -> None:
        self.source = source
        self.cubin = cubin
        self.table = table
        self.schedule = schedule
        self._controls = control_codes.decode({line.row.control for line in source.lines} - {""}, cubin.arch)
        self._encoded: dict[str, encoder.Encoded] = {}
        self._relocations: dict[int, list[Relocation]] = defaultdict(list)
        for relocation in cubin.elf.relocations(f".text.{source.name}"):
            self._relocations[relocation.offset].append(relocation)

    def words(self) -> list[EncodedLine]:
        return [self._word(line) for line in self.source.lines]

    def _word(self, line: EditedLine) -> EncodedLine:
        text, relocations = self._resolved(line)
        bits, pattern = self._unchanged_encoding(line, text) or self._encode(line, text)
        if line.origin and not relocations:
            relocations = self._unnamed_relocations(line, bits)
        control = self._control(line)
        if control and pattern and (fault := decoder.control_fault(control, decoder.Decoded(bits, text, pattern))):
            line.refuse(fault)
        return EncodedLine(line, bits, pattern, control, relocations)

    def _control(self, line: EditedLine) -> ControlWord | None:
        """Return a line's control word, from its control code, its listed encoding or the original instruction."""
        if line.row.control:
            control = self._controls[line.row.control]
        else:
            rows = [line.row] if self.schedule or not line.origin else [line.row, line.origin]
            known = (assembly.encoding_of(row, self.cubin.arch) for row in rows)
            control = next((ControlWord.decode(word >> CONTROL_SHIFT) for word in known if word is not None), None)
        if control is None and not self.schedule:
            line.refuse("it has no control word", "write one such as [B------:R-:W-:-:S04], or use --schedule")
        return control

    def _resolved(self, line: EditedLine) -> tuple[str, list[Relocation]]:
        """Return a line's text with numbers for its labels and zeros for its symbols, and the symbols' relocations."""
        text = line.row.text
        labels = self.source.labels
        if edits.INDIRECT_BRANCH.match(text):
            return self._indirect_branch(line), []
        found = _SYMBOLIC.search(text)
        if not found:
            return _BARE_TARGET.sub(lambda name: hex(labels[name[0]]) if name[0] in labels else name[0], text), []
        part, expression = found.groups()
        label = expression.removesuffix("@srel")
        model = self._symbol_uses.get(_symbol_key(text, found[0]))
        if model is None and label not in labels:
            line.refuse(f"{expression} is not a label, or a symbol that the original uses in such an instruction")
        number = 0 if model or part == "32@hi" else labels[label]
        plain = text[: found.start()] + hex(number) + text[found.end() :]
        if model is None:
            return plain, []
        return _SYMBOLIC_CONSTANT.sub(rf"c[{self._bank(model)}][\1]", plain), self._copy_relocations(
            model, line, found[0]
        )

    def _bank(self, row: ListingRow) -> str:
        """Return the constant bank that an instruction of the original names before it is relocated."""
        decoded = decoder.decode(assembly.encoding_of(row, self.cubin.arch) or 0, 0, self.table)
        found = re.search(r"\bc\[(\w+)", decoded.text if decoded else "")
        return found[1] if found else "0x0"

    def _indirect_branch(self, line: EditedLine) -> str:
        """Return an indirect branch's text with its offset adjusted to its new address.

        The offset cancels the branch's own address, so that the jump table can count from the start of the function.
        """
        found = _INDIRECT_OFFSET.search(line.row.text)
        listed_at = line.address if line.listed_at is None else line.listed_at
        if found and int(found[1], 16) == -(listed_at + INSTRUCTION_BYTES):
            return f"{line.row.text[: found.start()]} {-(line.address + INSTRUCTION_BYTES):#x}"
        if self.source.has_moved:
            line.refuse("its target does not count from the start of the function, so the code can't be moved")
        return line.row.text

    @functools.cached_property
    def _symbol_uses(self) -> dict[tuple[str, str], ListingRow]:
        """The original's rows that have relocations, keyed by their mnemonic and their symbolic operand."""
        relocated = (row for row in self.source.original.rows if row.address in self._relocations)
        return {_symbol_key(row.text, found[0]): row for row in relocated if (found := _SYMBOLIC.search(row.text))}

    def _copy_relocations(self, row: ListingRow, line: EditedLine, operand: str) -> list[Relocation]:
        """Copy the relocations of a row of the original to a line that names the same symbol."""
        models = self._relocations[row.address or 0]
        if not (local := _LOCAL.search(operand)):
            return [model._replace(offset=line.address) for model in models]
        if local[1] not in self.source.labels:
            line.refuse(f"{local[1]} is not a label")
        return [model._replace(offset=line.address, addend=self.source.labels[local[1]]) for model in models]

    def _unnamed_relocations(self, line: EditedLine, bits: int) -> list[Relocation]:
        """Carry over the relocations of a line that names no symbol. Some listings show a zero in its place."""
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

    def _return_address(self, line: EditedLine, old: int) -> int:
        """Map an old return address to the address after the same call in the new code."""
        calls = self.source.copies.get(old - INSTRUCTION_BYTES, [])
        call = next((each for each in calls if each.address > line.address and edits.CALL.match(each.row.text)), None)
        return call.address + INSTRUCTION_BYTES if call else self.source.place(old)

    def _unchanged_encoding(self, line: EditedLine, text: str) -> tuple[int, Pattern | None] | None:
        """Return a line's earlier encoding if its text is unchanged, which keeps unprinted bits such as a NaN's."""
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

    def _encode(self, line: EditedLine, text: str) -> tuple[int, Pattern]:
        """Encode a line's text, or refuse it with a diagnosis."""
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

    def _descriptor(self, line: EditedLine) -> int:
        """Choose an access's descriptor register: that of its original instruction, or the function's only one."""
        if line.origin and line.origin.address in self._descriptors:
            return self._descriptors[line.origin.address or 0]
        used = set(self._descriptors.values())
        if len(used) != 1:
            cause = "the original has " + (" and ".join(f"UR{each}" for each in sorted(used)) or "none")
            line.refuse(f"it needs a memory descriptor, and {cause}", "write the address as desc[UR4][R2.64]")
        return used.pop()

    @functools.cached_property
    def _descriptors(self) -> dict[int, int]:
        """For each global access of the original, by address, the descriptor register that its text omits."""
        code = self.cubin.elf.named(f".text.{self.source.name}")
        decoded = (decoder.decode(word, 0, self.table) for word in decoder.words_of(code))
        return {
            index * INSTRUCTION_BYTES: each.pattern.descriptor.bits.read(each.word)
            for index, each in enumerate(decoded)
            if each and each.pattern.descriptor
        }


def _symbol_key(text: str, operand: str) -> tuple[str, str]:
    """Return the key of a symbolic operand in `_symbol_uses`."""
    return encoder.mnemonic_of(text), _LOCAL.sub("@srel", operand).replace(" ", "")
