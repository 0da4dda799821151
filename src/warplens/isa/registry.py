"""The table of instruction definitions, and `lift`, which turns an instruction into its semantics."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from warplens import collector
from warplens.ir.effects import Semantics, Write
from warplens.ir.rules import READABLE_SIMPLIFIER
from warplens.isa.operation import NotModelled, OperandSlot, Operation
from warplens.isa.traits import Trait, Unit
from warplens.program.arch import Arch
from warplens.program.instruction import Form, Instruction

_Define = Callable[[Operation], None]
_ChooseUnit = Callable[[Form, Arch], Unit]
_MAX_CACHED = 100_000
_ARITHMETIC_FAMILIES = {
    f"warplens.isa.{family}"
    for family in (
        *("bits", "compare", "convert", "float_pairs", "floating", "half", "integer", "integer_legacy", "moves"),
        *("packed", "special_functions", "video"),
    )
}


@dataclass(frozen=True)
class Definition:
    """The definition of some `opcodes`, on the architectures from `since` up to, but not including, `until`.

    If earlier GPUs have the opcodes in a form that is not modelled, `introduced` is the first of those.
    """

    opcodes: tuple[str, ...]
    unit: Unit | _ChooseUnit
    traits: Trait
    since: int
    until: int
    define: _Define
    introduced: int | None = None

    @property
    def description(self) -> str:
        """The reference text, which is the docstring of the defining function."""
        return inspect.getdoc(self.define) or ""

    @property
    def summary(self) -> str:
        """The first paragraph of the reference text."""
        return self.description.split("\n\n")[0].replace("\n", " ")

    def covers(self, arch: Arch) -> bool:
        return self.since <= arch.number < self.until


@dataclass(frozen=True)
class Refusal:
    """Stands in for the semantics of an instruction that is not modelled, and gives the reason."""

    reason: str


_definitions: dict[str, list[Definition]] = {}
_in_order: list[Definition] = []
_lifted: dict[tuple[Form, int, bool], Semantics | Refusal] = {}


def instruction(
    *opcodes: str,
    unit: Unit | _ChooseUnit,
    traits: Trait = Trait.NONE,
    since: int = 20,
    until: int = 1000,
    introduced: int | None = None,
) -> Callable[[_Define], _Define]:
    """Register a definition. Opcodes that share it but differ in unit or traits take a decorator each."""
    assert unit is not Unit.UNKNOWN

    def register(define: _Define) -> _Define:
        definition = Definition(opcodes, unit, traits, since, until, define, introduced)
        _in_order.append(definition)
        for opcode in opcodes:
            _definitions.setdefault(opcode, []).append(definition)
        return define

    return register


def definitions() -> Mapping[str, Sequence[Definition]]:
    """Return all the definitions, by opcode."""
    return _definitions


def definition_of(opcode: str, arch: Arch) -> Definition | None:
    for definition in _definitions.get(opcode, ()):
        if definition.covers(arch):
            return definition
    return None


def first_architecture(opcode: str) -> Arch:
    """Return the first architecture that has an opcode, in any form."""
    return Arch(min(definition.introduced or definition.since for definition in _definitions[opcode]))


def unit_of(form: Form, arch: Arch) -> Unit:
    definition = definition_of(form.opcode, arch)
    if definition is None:
        return Unit.UNKNOWN
    return definition.unit if isinstance(definition.unit, Unit) else definition.unit(form, arch)


def traits_of(form: Form, arch: Arch) -> Trait:
    definition = definition_of(form.opcode, arch)
    return definition.traits if definition else Trait.NONE


@functools.lru_cache(maxsize=1 << 12)
def is_arithmetic(opcode: str, arch: int) -> bool:
    """Whether every form of an opcode only writes registers, which is known without lifting any.

    Before Maxwell, any instruction may end with a SYNC.
    """
    definition = definition_of(opcode, Arch(arch))
    return arch >= 50 and definition is not None and definition.define.__module__ in _ARITHMETIC_FAMILIES


def definitions_sharing(definition: Definition) -> list[Definition]:
    """Return every definition that has the same defining function, in the order of that function's decorators."""
    return [other for other in reversed(_in_order) if other.define is definition.define]


def opcodes_sharing(definition: Definition) -> list[str]:
    return [opcode for other in definitions_sharing(definition) for opcode in other.opcodes]


def described_operands(instruction: Instruction, arch: Arch) -> list[OperandSlot]:
    """Return the operands of a modelled instruction for which its definition gives a role."""
    definition = definition_of(instruction.form.opcode, arch)
    assert definition
    op = Operation(instruction, arch)
    definition.define(op)
    return [slot for slot in op.all_slots if slot.role]


def lift(instruction: Instruction, arch: Arch) -> Semantics | Refusal:
    """Run an instruction's definition, and return its semantics or the reason why it is not modelled.

    Inside `ir.reading.readable_expressions`, the semantics are built from readable expressions too.
    """
    key = (instruction.form, arch.number, READABLE_SIMPLIFIER.get() is None)
    if known := _lifted.get(key):
        return known
    opcode = instruction.form.opcode
    definition = definition_of(opcode, arch)
    if definition is None:
        return Refusal(f"{opcode} is not modelled" + (f" on {arch}" if opcode in _definitions else ""))
    try:
        op = Operation(instruction, arch)
        definition.define(op)
        semantics = op.finish()
    except NotModelled as refusal:
        return Refusal(str(refusal))
    effects = semantics.effects
    assert not is_arithmetic(opcode, arch.number) or all(type(effect) is Write for effect in effects)
    collector.exempt((key, semantics, effects, semantics.reads, semantics.writes, semantics.tuples, *effects))
    collector.exempt((*semantics.tuples, *semantics.constants, semantics.constants))
    if not op.depends_on_address:
        if len(_lifted) > _MAX_CACHED:
            _lifted.clear()
        _lifted[key] = semantics
    return semantics
