"""A listing to edit and load again. It has control words in CuAssembler's notation, and labels for branch targets."""

import re
from collections.abc import Iterator

from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.operands import Immediate, Label
from warplens.views.terminal import safe

_BRANCHING = frozenset({"BRA", "JMP", "CALL", "CAL", "JCAL", "BSSY", "SSY", "PBK", "PCNT", "PRET"})


def _target(instruction: Instruction) -> int | None:
    last = instruction.form.operands[-1] if instruction.form.operands else None
    if isinstance(last, Label):
        return last.address
    return last.bits if isinstance(last, Immediate) and instruction.form.opcode in _BRANCHING else None


def _text(instruction: Instruction, labels: set[int | None]) -> str:
    text, target = instruction.text, _target(instruction)
    literals = [
        operand for operand in instruction.form.operands if isinstance(operand, Immediate) and operand.bits is not None
    ]
    if literals and ("NAN" in text or "32@" in text):
        text = re.sub(r"[-+][QS]?NAN|32@(?:lo|hi)\([^,]*\)", hex(literals[0].bits or 0), text)
    if target in labels:
        text = re.sub(r"\w+$", f"`(.L_{target:x})", text)
    targets = ",".join(f".L_{address:x}" for address in instruction.targets)
    return text + (f' (*"BRANCH_TARGETS {targets}"*)' if targets else "")


def lines(kernel: KernelInfo) -> Iterator[str]:
    instructions = kernel.code.instructions
    labels = {target for i in instructions for target in (_target(i), *i.targets)} & {i.address for i in instructions}
    yield f"code for {kernel.arch}"
    yield f"Function : {safe(kernel.name)}"
    if kernel.registers:
        yield f'.sectioninfo @"SHI_REGISTERS={kernel.registers}"'
    for instruction in instructions:
        if instruction.address in labels:
            yield f".L_{instruction.address:x}:"
        yield f"  {instruction.control or ''}  /*{instruction.address:04x}*/  {safe(_text(instruction, labels))} ;"
