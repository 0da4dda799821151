"""Describe one kernel's values in words. Each description is computed when it is first needed."""

import functools
from collections.abc import Iterator

from warplens.analysis.explanation import Analysis
from warplens.analysis.reading.idioms import Idiom, idioms
from warplens.isa import Trait, Unit, described_operands, traits_of, unit_of
from warplens.isa.moves import special_meaning
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import Name
from warplens.readers.listing.syntax import operand_texts
from warplens.views.reading import lines
from warplens.views.reading.origins import Origins
from warplens.views.sources import Sources

_HAS_ROLES = Trait.MATRIX | Trait.ASYNC_COPY | Trait.TENSOR_MEMORY
_UNITS_WITH_ROLES = (Unit.TEXTURE, Unit.MBARRIER)


class Explainer:
    """A kernel's analysis and sources, with the descriptions that all of its views share."""

    def __init__(self, analysis: Analysis, sources: Sources) -> None:
        self.analysis = analysis
        self.sources = sources
        self._computed: dict[int, str] = {}

    def computes(self, instruction: Instruction) -> str:
        """Return what an instruction computes, as C-like text.

        The text is cached by the semantics, which equal instructions share unless it depends on their address.
        """
        analysis = self.analysis
        key = id(analysis.facts.flow.meanings[analysis.facts.code.index_at[instruction.address]])
        if key not in self._computed:
            self._computed[key] = lines.computes(instruction, analysis.kernel.arch, analysis.slots)
        return self._computed[key]

    def variables(self, instruction: Instruction) -> list[str]:
        """Return the source variables that an instruction's results are, which only a debug build records."""
        analysis = self.analysis
        meaning = analysis.facts.semantics.get(analysis.facts.code.index_at[instruction.address])
        after = instruction.address + analysis.kernel.arch.instruction_bytes
        names = (
            name
            for register in (meaning.writes if meaning else ())
            for name in analysis.kernel.debug.held_by(register, after)
        )
        return list(dict.fromkeys(names))

    @functools.cached_property
    def origins(self) -> Origins:
        return Origins(self.analysis.functions)

    @functools.cached_property
    def _idiom_origins(self) -> Origins:
        return Origins(self.analysis.sliced_functions, self.idioms)

    def description(self, idiom: Idiom) -> str:
        return self._idiom_origins.idiom(idiom)

    @functools.cached_property
    def idioms(self) -> list[Idiom]:
        analysis = self.analysis
        return list(dict.fromkeys(idioms(analysis.facts, analysis.sliced_functions, analysis.carry_chains)))

    @functools.cached_property
    def _idioms_at(self) -> dict[int, list[Idiom]]:
        found: dict[int, list[Idiom]] = {}
        for idiom in self.idioms:
            for address in idiom.addresses:
                found.setdefault(address, []).append(idiom)
        return found

    def special_registers(self) -> dict[str, str]:
        """Return the meaning of each special register that the kernel reads."""
        instructions = self.analysis.facts.code.instructions
        return dict(pair for instruction in instructions for pair in special_registers(instruction))

    def sentences(self, instruction: Instruction) -> Iterator[str]:
        """Yield the sentences about an instruction's values: what it computes, from what, and in which idioms."""
        analysis = self.analysis
        if text := self.computes(instruction):
            yield f"It computes `{text}`."
        if not analysis.line(instruction.address).refusal:
            yield from (f"`{name}`: {role}." for name, role in operand_roles(instruction, analysis.kernel.arch))
        words = analysis.constants.get(instruction.address, ())
        for slot in dict.fromkeys(slot for word in words for slot in analysis.slots.within(*word)):
            yield f"`{slot.place}` is {slot.description}."
        yield from (f"`{name}` is {text}." for name, text in special_registers(instruction))
        yield from (f"The result is the variable `{name}`." for name in self.variables(instruction))
        yield from self.origins.of(instruction.address)
        for idiom in self._idioms_at.get(instruction.address, ()):
            others = ", ".join(hex(address) for address in idiom.addresses if address != instruction.address)
            yield f"{f'With {others}, it' if others else 'It'} is part of this idiom: {self.description(idiom)}."


def operand_roles(instruction: Instruction, arch: Arch) -> Iterator[tuple[str, str]]:
    """Yield the operands of a matrix, copy, texture or mbarrier instruction, each with its purpose and registers."""
    if not (traits_of(instruction.form, arch) & _HAS_ROLES or unit_of(instruction.form, arch) in _UNITS_WITH_ROLES):
        return
    texts = operand_texts(instruction.text)
    for slot in described_operands(instruction, arch):
        first, last = slot.registers[:1], slot.registers[-1:]
        registers = f" ({first[0]} to {last[0]})" if first != last else ""
        yield texts[slot.position], slot.role + registers


def special_registers(instruction: Instruction) -> Iterator[tuple[str, str]]:
    """Yield the name and the meaning of each special register among an instruction's operands."""
    for operand in instruction.form.operands:
        if isinstance(operand, Name) and (meaning := special_meaning(operand.text)):
            yield operand.text, meaning
