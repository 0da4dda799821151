"""The registers that each instruction reads and writes, as bit sets for the analyses, and its guard."""

from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.cfg.guards import Guard
from warplens.analysis.dataflow.liveness import BIT, bits
from warplens.ir.effects import Semantics, Wait
from warplens.ir.nodes import is_constant
from warplens.isa import Trait, Unit, unit_of
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import FILE_SIZES, ZERO, Register, RegisterOperand

PREDICATES = bits(Register("P", number) for number in range(FILE_SIZES["P"]))


class Usage(NamedTuple):
    """One instruction's register reads and writes, its guard, and its explicit scoreboard waits.

    An instruction that is not modelled has no reads or writes, but it `may_write` the registers near those it names.
    """

    reads: int = 0
    writes: int = 0
    guard: Guard | None = None
    waits: tuple[Wait, ...] = ()
    may_write: int = 0
    modelled: bool = True


def _guard(instruction: Instruction) -> Guard | None:
    guard = instruction.form.guard
    return Guard(guard.register, guard.inverted) if guard and guard.register.number != ZERO else None


def _possible_writes(instruction: Instruction, arch: Arch) -> int:
    """Return the registers that an instruction which is not modelled may write.

    It may fill a run of registers from one that it names, as matrix instructions do.
    """
    named = [operand.register for operand in instruction.form.operands[:2] if isinstance(operand, RegisterOperand)]
    named += [
        o.register for o in instruction.form.operands if isinstance(o, RegisterOperand) and "P" in o.register.file
    ]
    span = 256 if unit_of(instruction.form, arch) is Unit.WARPGROUP else 8
    nearby = (r.following(i) for r in named for i in range(span if r.file.endswith("R") else 1))
    flags = (r for r in BIT if r.file == "CC") if ".CC" in instruction.text else ()
    return bits([*(register for register in nearby if register in BIT), *flags])


def in_hardware(usage: Usage, traits: Trait) -> Usage:
    """Add the reads that the hardware makes beyond an instruction's semantics.

    `R2P` reads the predicates outside its mask and writes them back, so it can undo a write that is in flight.
    """
    if Trait.RESTORES_PREDICATES in traits and usage.writes & PREDICATES:
        return usage._replace(reads=usage.reads | PREDICATES)
    return usage


def usages(flow: Flow) -> list[Usage]:
    """Return the usage of each instruction of a kernel."""
    known: dict[int, Usage] = {}
    found = []
    for instruction, meaning in zip(flow.code.instructions, flow.meanings, strict=True):
        if not isinstance(meaning, Semantics):
            found.append(Usage(may_write=_possible_writes(instruction, flow.code.arch), modelled=False))
            continue
        if id(meaning) not in known:
            never = (
                instruction.form.guard
                and instruction.form.guard.register.number == ZERO
                and is_constant(meaning.guard, 0)
            )
            waits = tuple(effect for effect in meaning.effects if isinstance(effect, Wait))
            known[id(meaning)] = (
                Usage() if never else Usage(bits(meaning.reads), bits(meaning.writes), _guard(instruction), waits)
            )
        found.append(known[id(meaning)])
    return found
