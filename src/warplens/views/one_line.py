"""Explain one complete instruction, in terms of its own operands."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from warplens.analysis.explanation import ExplainedInstruction
from warplens.errors import InputError
from warplens.isa import definition_of
from warplens.isa.modifiers import meanings, suffix_meaning
from warplens.program.instruction import Instruction
from warplens.program.operands import ZERO, Memory, RegisterOperand
from warplens.views import sentences
from warplens.views.reading import lines as computed
from warplens.views.reading.explainer import Explainer, operand_roles, special_registers
from warplens.views.terminal import wrapped

_LONGEST_UNIT_FORMULA = 60
_FIXED = {"R": "reads as zero, and discards a result", "P": "is always true, and discards a result"}
_FILES = {"UR": "a uniform register: one value for the whole warp", "UP": "a uniform predicate: one for the whole warp"}
_FILES |= {"B": "a convergence barrier: a mask of lanes that are to meet again"}


def _line(explainer: Explainer) -> ExplainedInstruction:
    return explainer.analysis.lines[0]


def lines(readings: Sequence[Explainer]) -> Iterator[Text]:
    """Yield the explanation. `readings` has the same text analysed for several architectures, the likeliest first."""
    modelled = [explainer for explainer in readings if not _line(explainer).refusal]
    if not modelled:
        known = [
            each for each in readings if definition_of(_line(each).instruction.form.opcode, each.analysis.kernel.arch)
        ]
        line = _line((known or readings)[0])
        raise InputError(f"can't explain `{line.text}`: {line.refusal}")
    # Compilers read only the constants that have a known meaning, so an architecture on which this instruction would
    # read another is unlikely to be the one that was meant.
    plausible = [
        each for each in modelled if all(slot.bank or slot.name != slot.place for slot in each.analysis.used_slots)
    ]
    modelled = plausible or modelled
    groups: dict[tuple[tuple[str, str], ...], list[Explainer]] = {}
    for explainer in modelled:
        groups.setdefault(tuple(_values(explainer)), []).append(explainer)
    instruction = _line(modelled[0]).instruction
    arch = modelled[0].analysis.kernel.arch
    yield from wrapped(instruction.text, style="bold")
    for rows, alike in groups.items():
        archs = sorted((explainer.analysis.kernel.arch for explainer in alike), key=lambda each: each.number)
        generations = ", ".join(dict.fromkeys(each.generation for each in archs))
        yield from [Text(), Text(f"On {generations}:", "bold")] if len(groups) > 1 else [Text()] * bool(rows)
        for label, text in rows:
            yield from wrapped(text, f"  {label:<15} " if label else "  ", "" if label else "bold")
    definition = definition_of(instruction.form.opcode, arch)
    assert definition
    said = zip(instruction.form.modifiers, meanings(definition, instruction.form.modifiers), strict=True)
    parts = [(instruction.form.opcode, definition.summary), *((f".{name}", text) for name, text in said)]
    text = dict(next(iter(groups))).get("", "")
    functions = ((f"{f.name}()", f.summary) for f in computed.functions_in(instruction, arch) if f"{f.name}(" in text)
    yield Text()
    for label, meaning in dict.fromkeys(
        [*parts, *operand_roles(instruction, arch), *_operands(instruction), *functions, *_control(instruction)]
    ):
        yield from wrapped(meaning or "", f"  {label:<15} ")


def _values(explainer: Explainer) -> Iterator[tuple[str, str]]:
    """Yield the labelled rows that may differ between architectures."""
    instruction = _line(explainer).instruction
    text = explainer.computes(instruction)
    # A long formula for a unit's work shows only how it is modelled. The purposes of its operands say more.
    if len(text) <= _LONGEST_UNIT_FORMULA or not any(operand_roles(instruction, explainer.analysis.kernel.arch)):
        yield "", text or "It changes no register and no memory."
    yield from ((slot.place, slot.description) for slot in explainer.analysis.used_slots)
    yield from special_registers(instruction)


def _operands(instruction: Instruction) -> Iterator[tuple[str, str | None]]:
    """Yield explanations of the guard, and of the operands and suffixes that have a special meaning."""
    if guard := instruction.form.guard:
        truth = "false" if guard.inverted else "true"
        yield f"@{'!' if guard.inverted else ''}{guard.register}", f"only lanes where {guard.register} is {truth} do it"
    for operand in instruction.form.operands:
        if isinstance(operand, Memory) and operand.descriptor:
            yield f"desc[{operand.descriptor}]", "the cache policy of the access; it is no part of the address"
        for term in [operand, *operand.terms] if isinstance(operand, Memory) else [operand]:
            yield from ((f".{suffix}", suffix_meaning(suffix)) for suffix in term.suffixes)
            if isinstance(term, RegisterOperand) and term.register.number == ZERO:
                name = str(term.register)
                is_false = term.inverted and "P" in name
                yield (f"!{name}", "is always false") if is_false else (name, _FIXED[term.register.file[-1]])
            elif isinstance(term, RegisterOperand) and term.register.file in _FILES:
                yield str(term.register), _FILES[term.register.file]
    if instruction.reuse:
        yield ".reuse", suffix_meaning("reuse")


def _control(instruction: Instruction) -> Iterator[tuple[str, str]]:
    """Yield an explanation of the control word, if the instruction has one."""
    if word := instruction.control:
        waits = "".join(f"It waits for SB{board}. " for board in word.awaited)
        yield "control word", waits + sentences.control_word(word)
