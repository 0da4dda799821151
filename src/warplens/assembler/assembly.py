"""Put a listing's functions into a cubin, in place of those of the same names."""

from dataclasses import dataclass, replace

from warplens.analysis.facts import Facts
from warplens.assembler import soundness, source
from warplens.assembler.attributes import AttributeUpdater
from warplens.assembler.code import EncodedLine, FunctionEncoder
from warplens.assembler.image import EditableCubin
from warplens.assembler.references import ReferenceUpdater
from warplens.assembler.resources import ResourceUpdater
from warplens.assembler.schedule import DraftSchedule
from warplens.assembler.source import EditedFunction
from warplens.assembler.stalls import StallAssigner
from warplens.assembler.waits import ScoreboardAssigner
from warplens.checks.finding import Finding
from warplens.checks.static import checker, encodings
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.encoding.table import table_of
from warplens.errors import UnsupportedError
from warplens.program.module import Code, KernelInfo
from warplens.program.source import SourceLine
from warplens.readers import names
from warplens.readers.binary.cubin import Cubin
from warplens.readers.listing.rows import ListedFunction

_PADDING = (0x000FC00000000000_0000000000007918).to_bytes(INSTRUCTION_BYTES, "little")
_CODE_GRANULE = 128
_VARIABLE_PLACES = ".nv_debug_info_reg_sass"


@dataclass(frozen=True)
class CheckedFunction:
    """A changed function and its findings. The source frames of its `code` are the lines of the listing."""

    code: Code
    findings: list[Finding]


class Assembler:
    """Assembles listings into a copy of the cubin `original`. `file` is the listing's name in findings."""

    def __init__(self, original: bytes, file: str, schedule: bool) -> None:
        self.cubin = Cubin(original)
        self.image = EditableCubin(self.cubin.elf)
        self.file = file
        self.schedule = schedule
        self.notes: list[str] = []
        self.checked: list[CheckedFunction] = []
        if (table := table_of(self.cubin.arch)) is None:
            raise UnsupportedError(f"code for {self.cubin.arch} can't be assembled; that starts at sm_75")
        self.table = table

    @property
    def findings(self) -> list[Finding]:
        return [finding for function in self.checked for finding in function.findings]

    def assemble(self, listed: list[ListedFunction]) -> bytes:
        """Return the cubin with the listed functions in it.

        The new code is read back from a draft cubin, so the code that is scheduled and checked is what a GPU would get.
        """
        sources = source.matched(listed, self.cubin)
        encoded = ((each, FunctionEncoder(each, self.cubin, self.table, self.schedule).words()) for each in sources)
        placed = [(each, words, self._place(each, words)) for each, words in encoded if self._differs(each, words)]
        draft = Cubin(bytes(self.image))
        if self.schedule:
            for function, words, _ in placed:
                self._schedule(function, draft.code(function.name), words)
            draft = Cubin(bytes(self.image))
        for function, words, attributes in placed:
            facts = Facts(self._with_listed_lines(draft.code(function.name), words))
            soundness.verify(function, words, facts, function.name in self.cubin.entries)
            self._check(function, words, facts)
            self.notes += ResourceUpdater(function, words, facts, self.cubin, self.image).update(attributes)
            self._add_notes(function, words, facts)
        return bytes(self.image)

    def _differs(self, function: EditedFunction, words: list[EncodedLine]) -> bool:
        """Whether a function's code, relocations, register count or jump tables differ from the original's."""
        section = f".text.{function.name}"
        relocations = {relocation for word in words for relocation in word.relocations}
        is_bare = any(word.control is None for word in words)
        is_same = b"".join(map(bytes, words)) == self.image[section] and relocations == {
            *self.image.relocations(section)
        }
        keeps_registers = (function.registers or 0) <= (self.cubin.registers(function.name) or 0)
        return is_bare or not is_same or not keeps_registers or function.changes_jump_tables

    def _place(self, function: EditedFunction, words: list[EncodedLine]) -> AttributeUpdater:
        """Write a function's code into the cubin, and update everything that refers to its addresses."""
        section = f".text.{function.name}"
        code = b"".join(map(bytes, words))
        if len(code) != function.old_size:  # Instructions are fetched ahead, so compilers leave some after the end.
            code += _PADDING * ((-len(code) % _CODE_GRANULE + _CODE_GRANULE) // INSTRUCTION_BYTES)
        self.image[section][:] = code
        self.image.set_relocations(section, [each for word in reversed(words) for each in word.relocations])
        attributes = AttributeUpdater(function, self.image)
        attributes.update()
        if function.has_moved:
            ReferenceUpdater(function, len(code), self.image, self.cubin.symbols).update()
            if self.image[_VARIABLE_PLACES]:
                self.image[_VARIABLE_PLACES].clear()
                self.notes.append("the code has moved, so debuggers are no longer told which registers hold variables")
        return attributes

    def _with_listed_lines(self, code: Code, words: list[EncodedLine]) -> Code:
        """Give each instruction its line in the listing as its source line."""
        pairs = zip(code.instructions, words, strict=False)
        listed = (replace(each, frames=(SourceLine(self.file, word.line.row.line),)) for each, word in pairs)
        return replace(code, instructions=(*listed, *code.instructions[len(words) :]))

    def _schedule(self, function: EditedFunction, code: Code, words: list[EncodedLine]) -> None:
        """Fill in the missing control words, repair the others, and write the code again."""
        draft = DraftSchedule(code, words)
        ScoreboardAssigner(draft).assign()
        StallAssigner(draft, Facts(self.cubin.code(function.name))).assign()
        for word, control in zip(words, draft.controls, strict=True):
            word.control = control
        self.image[f".text.{function.name}"][: function.size] = b"".join(map(bytes, words))

    def _check(self, function: EditedFunction, words: list[EncodedLine], facts: Facts) -> None:
        """Run the static checks on a function.

        An illegal encoding is an error, and the other findings are collected.
        """
        arch = self.cubin.arch
        kernel = KernelInfo(function.name, names.demangle(function.name), arch, lambda: facts.code, arch.parameter_base)
        findings = checker.check(kernel, kernel.signature.partition("(")[0], facts)
        for finding in findings:
            if finding.kind == encodings.KIND and finding.address < function.size:
                words[finding.address // INSTRUCTION_BYTES].line.refuse(finding.message, finding.remedy)
        self.checked.append(CheckedFunction(facts.code, findings))

    def _add_notes(self, function: EditedFunction, words: list[EncodedLine], facts: Facts) -> None:
        """Tell the user what could not be checked or updated in a function."""
        if unknown := facts.coverage.unknown:
            self.notes.append(
                f"{', '.join(unknown)} in {function.name} is not modelled, so hazards there are not found"
            )
        for word in words:
            if word.pattern and not word.pattern.is_compiled and not word.line.is_unchanged:
                row = word.line.row
                self.notes.append(f"line {row.line}: nvdisasm reads `{row.text}`, but no compiler was seen to use it")
        if f".nv.capmerc.text.{function.name}" in self.image.headers:
            self.notes.append(
                f"{function.name} has a second, portable form in the cubin, which is unchanged; a driver may use that "
                f"on any GPU but sm_{self.cubin.arch.number}"
            )
