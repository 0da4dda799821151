"""The table of definitions, and the step from an instruction to its semantics."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from warplens.ir.effects import Semantics
from warplens.isa.operation import NotModelled, Operation
from warplens.program.arch import Arch
from warplens.program.instruction import Form, Instruction

_Define = Callable[[Operation], None]
_MAX_REMEMBERED = 100_000


@dataclass(frozen=True)
class Definition:
    """The meaning of `opcodes` on the architectures from `since` up to, but not including, `until`."""

    opcodes: tuple[str, ...]
    since: int
    until: int
    define: _Define

    @property
    def description(self) -> str:
        return inspect.getdoc(self.define) or ""

    @property
    def summary(self) -> str:
        return self.description.split("\n\n")[0].replace("\n", " ")

    def covers(self, arch: Arch) -> bool:
        return self.since <= arch.number < self.until


@dataclass(frozen=True)
class Refusal:
    """Why an instruction has no semantics."""

    reason: str


_definitions: dict[str, list[Definition]] = {}
_lifted: dict[tuple[Form, int], Semantics | Refusal] = {}


def instruction(*opcodes: str, since: int = 20, until: int = 1000) -> Callable[[_Define], _Define]:
    def register(define: _Define) -> _Define:
        definition = Definition(opcodes, since, until, define)
        for opcode in opcodes:
            _definitions.setdefault(opcode, []).append(definition)
        return define

    return register


def definitions() -> Mapping[str, Sequence[Definition]]:
    return _definitions


def definition_of(opcode: str, arch: Arch) -> Definition | None:
    return next((definition for definition in _definitions.get(opcode, ()) if definition.covers(arch)), None)


def lift(instruction: Instruction, arch: Arch) -> Semantics | Refusal:
    key = (instruction.form, arch.number)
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
    if not op.depends_on_address:
        if len(_lifted) > _MAX_REMEMBERED:
            _lifted.clear()
        _lifted[key] = semantics
    return semantics
