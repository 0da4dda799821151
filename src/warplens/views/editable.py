"""Write a listing that can be edited, then loaded or assembled. It has labels, and CuAssembler's control words."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence

from warplens.isa import Trait, traits_of
from warplens.program.instruction import Instruction
from warplens.program.module import Code, KernelInfo
from warplens.program.operands import Immediate, Label
from warplens.readers.listing.rows import BRANCH_TARGETS, label_at
from warplens.views.terminal import safe

_IN_EXPRESSION = re.compile(r"\.L_([0-9a-f]+)@srel")


def lines(kernel: KernelInfo) -> Iterator[str]:
    """Yield the listing of a kernel, and then of each separately compiled function that it may call."""
    code = kernel.code
    separate = {address: name for address, name in code.functions.items() if address and not name.startswith("$")}
    bases = [0, *sorted(separate)]
    yield f"code for {kernel.arch}"
    for base, body in itertools.groupby(code.instructions, lambda each: bases[bisect.bisect(bases, each.address) - 1]):
        name = separate.get(base, kernel.name)
        yield f"Function : {safe(name)}"
        if separate and not base:
            yield f'.other {safe(name)},@"STO_CUDA_ENTRY"'
        if kernel.registers and not base:
            yield f'.sectioninfo @"SHI_REGISTERS={kernel.registers}"'
        yield from _Function(code, base, list(body)).lines()


class _Function:
    """Writes one function, whose addresses count from `base`, with a label at each address that is referred to."""

    def __init__(self, code: Code, base: int, instructions: Sequence[Instruction]) -> None:
        self.code = code
        self.base = base
        self.instructions = instructions
        places = {place for instruction in instructions for place in self._referenced(instruction)}
        self.labels = {each.address: label_at(each.address - base) for each in instructions if each.address in places}
        self.labels |= {
            each.address: code.functions[each.address] for each in instructions[1:] if self._starts_function(each)
        }

    def _starts_function(self, instruction: Instruction) -> bool:
        """Whether an instruction is the first of a function."""
        return instruction.address in self.code.functions

    def _referenced(self, instruction: Instruction) -> Iterator[int | None]:
        """Yield the addresses that an instruction refers to, and which therefore need labels."""
        yield from instruction.targets
        yield from (self.base + int(offset, 16) for offset in _IN_EXPRESSION.findall(instruction.text))
        if not self._counts_from_start(instruction):
            yield self._target(instruction)

    def _counts_from_start(self, instruction: Instruction) -> bool:
        """Whether an instruction adds the function's own address to a register, as a return does.

        That operand stays a number, because an edit could move a label away from the function's start.
        """
        return self._target(instruction) == self.base and bool(re.search(r"R\d+ \w+$", instruction.text))

    def _target(self, instruction: Instruction) -> int | None:
        """Return the address that an instruction's last operand names, if it names one."""
        last = instruction.form.operands[-1] if instruction.form.operands else None
        if isinstance(last, Label):
            return last.address
        names_target = Trait.NAMES_TARGET in traits_of(instruction.form, self.code.arch)
        return last.bits if isinstance(last, Immediate) and names_target else None

    def _text(self, instruction: Instruction) -> str:
        """Return an instruction's text with labels for its targets, and with the exact bits of any NaN."""
        text = instruction.text
        target = self._target(instruction)
        exact = [each.bits for each in instruction.form.operands if isinstance(each, Immediate) and each.bits]
        if exact and "NAN" in text:
            text = re.sub(r"[-+][QS]?NAN", hex(exact[0]), text)
        if target is not None and instruction.symbolic and re.search(r"`\([^.]", instruction.symbolic):
            text = instruction.symbolic
        elif target in self.labels and not self._counts_from_start(instruction):
            text = re.sub(r"\w+$", lambda _: f"`({self.labels[target]})", text)
        targets = ",".join(self.labels[address] for address in instruction.targets if address in self.labels)
        return text + (f' (*"{BRANCH_TARGETS}{targets}"*)' if targets else "")

    def lines(self) -> Iterator[str]:
        for instruction in self.instructions:
            if instruction.address in self.labels:
                yield f"{safe(self.labels[instruction.address])}:"
            address = instruction.address - self.base
            yield f"  {instruction.control or ''}  /*{address:04x}*/  {safe(self._text(instruction))} ;"
