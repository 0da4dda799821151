"""Find instructions that no GPU can run.

A listing that was edited by hand may have them, and warplens would run them.
"""

from collections.abc import Iterator

from warplens.analysis.facts import Facts
from warplens.checks.static.hazards import Problem
from warplens.encoding.decoder import Decoded, control_fault
from warplens.encoding.diagnosis import diagnose
from warplens.encoding.encoder import encode
from warplens.encoding.table import table_of
from warplens.ir.effects import Semantics, Write
from warplens.isa import Trait
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.operands import Register

KIND = "impossible"
_WIDEST_ALIGNMENT = 4


def impossible(kernel: KernelInfo, facts: Facts) -> Iterator[Problem]:
    """Yield the instructions that have misaligned or unallocated registers, too many constants, or no encoding."""
    unallocated = list(_unallocated(kernel, facts))
    for index, meaning in facts.semantics.items():
        yield from _misaligned(index, meaning)
        if meaning.wide_operands > 1 and _is_arithmetic(meaning, facts.traits[index]):
            message = f"it has {meaning.wide_operands} immediates or constants, but an encoding has room for one"
            yield Problem(KIND, index, message, "move the others into registers first")
        elif all(problem.instruction != index for problem in unallocated):
            yield from _unencodable(kernel, facts.code.instructions[index], index)
    yield from unallocated


def _unencodable(kernel: KernelInfo, instruction: Instruction, index: int) -> Iterator[Problem]:
    """Report an instruction of a listing whose text or control word has no encoding.

    Toolkits spell some instructions differently, so only a fault that no spelling could explain is reported.
    """
    table = table_of(kernel.arch)
    if table is None or instruction.encoding is not None or instruction.symbolic or kernel.is_arch_inferred:
        return
    if encoded := encode(instruction.text, instruction.address, table):
        control = instruction.control
        if fault := control and control_fault(control, Decoded(encoded.word, instruction.text, encoded.pattern)):
            yield Problem(KIND, index, f"its control word has no encoding: {fault}", "change the control word")
    elif "(" not in instruction.text and (found := diagnose(instruction.text, instruction.address, table)).is_certain:
        yield Problem(KIND, index, f"on {kernel.arch}, {found.cause}", found.remedy or "use a number that fits")


def _misaligned(index: int, meaning: Semantics) -> Iterator[Problem]:
    """Report each pair or group of registers that does not start at a multiple of its alignment."""
    for first, count in meaning.tuples:
        alignment = min(1 << count.bit_length() - 1, _WIDEST_ALIGNMENT)
        if first.number % alignment:
            what = "a pair of registers" if count == 2 else f"a group of {count} registers"
            message = f"{first} begins {what}, which must start at a multiple of {alignment}"
            lower = first.following(-(first.number % alignment))
            yield Problem(KIND, index, message, f"use {lower} or {lower.following(alignment)}")


def _is_arithmetic(meaning: Semantics, traits: Trait) -> bool:
    """Whether an instruction only computes. Others, such as shuffles, have short fields of their own for immediates."""
    return Trait.CROSSBAR not in traits and all(isinstance(effect, Write) for effect in meaning.effects)


def _unallocated(kernel: KernelInfo, facts: Facts) -> Iterator[Problem]:
    """Report the first use of each register beyond those that the kernel is allocated.

    Separately compiled functions are skipped, since they get their registers when they are linked.
    """
    code = facts.code
    limits = {"UR": code.arch.uniform_registers}
    if kernel.registers and not any(Trait.REALLOCATES_REGISTERS in traits for traits in facts.traits):
        limits["R"] = kernel.registers
    separate = min((address for address, name in code.functions.items() if name[0] != "$"), default=None)
    reported: set[Register] = set()
    for index, meaning in facts.semantics.items():
        if separate is not None and code.instructions[index].address >= separate:
            break
        for register in (*meaning.writes, *meaning.reads):
            if register.file in limits and register.number >= limits[register.file] and register not in reported:
                reported.add(register)
                count = limits[register.file]
                if register.file == "R":
                    message = f"{register} is beyond the {count} registers that the kernel is allocated"
                    yield Problem(KIND, index, message, "use a lower one, or raise SHI_REGISTERS")
                else:
                    yield Problem(KIND, index, f"{code.arch} has only {count} uniform registers", "use a lower one")
