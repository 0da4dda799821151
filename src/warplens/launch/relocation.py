"""Relocate the halves of variables' addresses, which older code and debug builds have inside instructions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from warplens.program.addresses import WINDOW_BITS
from warplens.program.instruction import Instruction
from warplens.program.operands import Immediate
from warplens.readers.names import demangle

_HALF = re.compile(r"32@(lo|hi)\(\(?([^\s()+]+)(?: ?\+ ?(0x[0-9a-f]+))?")


def names_variable(instruction: Instruction) -> bool:
    """Return whether an instruction has the high half of a variable's address."""
    return "32@hi(" in instruction.text


class LowHalf(NamedTuple):
    """The low half of the address that is `addend` bytes into the variable `name`."""

    name: str
    addend: int


def low_half_of(instruction: Instruction) -> LowHalf | None:
    """Return the low half of a variable's address that an instruction has, if it has one."""
    half = _HALF.search(instruction.text)
    return LowHalf(demangle(half[2]), int(half[3] or "0", 16)) if half and half[1] == "lo" else None


def relocated(instruction: Instruction, moves: Mapping[int, int], placed: Mapping[str, int]) -> Instruction:
    """Return an instruction with the real address of any variable that it names.

    `moves` has the windows of the module's data, and `placed` the addresses of the variables that lie elsewhere.
    """
    if "32@" not in instruction.text:
        return instruction
    operands = list(instruction.form.operands)
    numbers = [(position, each.bits) for position, each in enumerate(operands) if isinstance(each, Immediate)]
    half = _HALF.search(instruction.text) if placed else None
    if half and (start := placed.get(demangle(half[2]))):
        high, low = divmod(start + int(half[3] or "0", 16), 1 << WINDOW_BITS)
        words = {position: high if half[1] == "hi" else low for position, _ in numbers[:1]}
    elif names_variable(instruction):
        words = {position: moves[bits] for position, bits in numbers if bits and bits in moves}
    else:
        return instruction
    for position, word in words.items():
        operands[position] = Immediate(hex(word), word)
    return replace(instruction, form=instruction.form._replace(operands=tuple(operands)))
