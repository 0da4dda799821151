"""A listing to edit and load again. It has control words in CuAssembler's notation, and labels for branch targets."""

import re
from collections.abc import Iterator

from warplens.isa import Trait, traits_of
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.operands import Immediate, Label
from warplens.views.terminal import safe


def _target(instruction: Instruction, arch: Arch) -> int | None:
    last = instruction.form.operands[-1] if instruction.form.operands else None
    if isinstance(last, Label):
        return last.address
    names_target = Trait.NAMES_TARGET in traits_of(instruction.form, arch)
    return last.bits if isinstance(last, Immediate) and names_target else None


def _text(instruction: Instruction, arch: Arch, labels: set[int | None]) -> str:
    text = instruction.text
    target = _target(instruction, arch)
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
    targets = {target for i in instructions for target in (_target(i, kernel.arch), *i.targets)}
    labels = targets & {instruction.address for instruction in instructions}
    yield f"code for {kernel.arch}"
    yield f"Function : {safe(kernel.name)}"
    if kernel.registers:
        yield f'.sectioninfo @"SHI_REGISTERS={kernel.registers}"'
    for instruction in instructions:
        if instruction.address in labels:
            yield f".L_{instruction.address:x}:"
        text = safe(_text(instruction, kernel.arch, labels))
        yield f"  {instruction.control or ''}  /*{instruction.address:04x}*/  {text} ;"
