"""Put a listing's functions into a cubin, in place of those of the same names."""

from dataclasses import dataclass, replace

from warplens.analysis.facts import Facts
from warplens.assembler import soundness, source
from warplens.assembler.attributes import Attributes
from warplens.assembler.code import Encoder, Word
from warplens.assembler.image import Image
from warplens.assembler.plan import Plan
from warplens.assembler.references import References
from warplens.assembler.resources import Resources
from warplens.assembler.source import Source
from warplens.assembler.stalls import StallCounts
from warplens.assembler.waits import Waits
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
class Checked:
    """A function that was changed. The frames of its `code` are the lines of the listing."""

    code: Code
    findings: list[Finding]


class Assembler:
    """`file` is what findings call the listing."""

    def __init__(self, original: bytes, file: str, schedule: bool) -> None:
        self.cubin = Cubin(original)
        self.image = Image(self.cubin.elf)
        self.file = file
        self.schedule = schedule
        self.notes: list[str] = []
        self.checked: list[Checked] = []
        if (table := table_of(self.cubin.arch)) is None:
            raise UnsupportedError(f"code for {self.cubin.arch} can't be assembled; that starts at sm_75")
        self.table = table

    @property
    def findings(self) -> list[Finding]:
        return [finding for function in self.checked for finding in function.findings]

    def assemble(self, listed: list[ListedFunction]) -> bytes:
        """The new code is read back from a draft, so what is scheduled and checked is what a GPU would be given."""
        sources = source.matched(listed, self.cubin)
        encoded = ((each, Encoder(each, self.cubin, self.table, self.schedule).words()) for each in sources)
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
            self.notes += Resources(function, words, facts, self.cubin, self.image).update(attributes)
            self._add_notes(function, words, facts)
        return bytes(self.image)

    def _differs(self, function: Source, words: list[Word]) -> bool:
        section = f".text.{function.name}"
        relocations = {relocation for word in words for relocation in word.relocations}
        is_bare = any(word.control is None for word in words)
        is_same = b"".join(map(bytes, words)) == self.image[section] and relocations == {
            *self.image.relocations(section)
        }
        keeps_registers = (function.registers or 0) <= (self.cubin.registers(function.name) or 0)
        return is_bare or not is_same or not keeps_registers or function.changes_jump_tables

    def _place(self, function: Source, words: list[Word]) -> Attributes:
        section = f".text.{function.name}"
        code = b"".join(map(bytes, words))
        if len(code) != function.old_size:  # Instructions are fetched ahead, so compilers leave some after the end.
            code += _PADDING * ((-len(code) % _CODE_GRANULE + _CODE_GRANULE) // INSTRUCTION_BYTES)
        self.image[section][:] = code
        self.image.set_relocations(section, [each for word in reversed(words) for each in word.relocations])
        attributes = Attributes(function, self.image)
        attributes.follow()
        if function.has_moved:
            References(function, len(code), self.image, self.cubin.symbols).follow()
            if self.image[_VARIABLE_PLACES]:
                self.image[_VARIABLE_PLACES].clear()
                self.notes.append("the code has moved, so debuggers are no longer told which registers hold variables")
        return attributes

    def _with_listed_lines(self, code: Code, words: list[Word]) -> Code:
        pairs = zip(code.instructions, words, strict=False)
        listed = (replace(each, frames=(SourceLine(self.file, word.line.row.line),)) for each, word in pairs)
        return replace(code, instructions=(*listed, *code.instructions[len(words) :]))

    def _schedule(self, function: Source, code: Code, words: list[Word]) -> None:
        plan = Plan(code, words)
        Waits(plan).settle()
        StallCounts(plan, Facts(self.cubin.code(function.name))).settle()
        for word, control in zip(words, plan.controls, strict=True):
            word.control = control
        self.image[f".text.{function.name}"][: function.size] = b"".join(map(bytes, words))

    def _check(self, function: Source, words: list[Word], facts: Facts) -> None:
        arch = self.cubin.arch
        kernel = KernelInfo(function.name, names.demangle(function.name), arch, lambda: facts.code, arch.parameter_base)
        findings = checker.check(kernel, kernel.signature.partition("(")[0], facts)
        for finding in findings:
            if finding.kind == encodings.KIND and finding.address < function.size:
                words[finding.address // INSTRUCTION_BYTES].line.refuse(finding.message, finding.remedy)
        self.checked.append(Checked(facts.code, findings))

    def _add_notes(self, function: Source, words: list[Word], facts: Facts) -> None:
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
