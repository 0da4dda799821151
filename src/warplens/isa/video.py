"""The video instructions before Volta: an operation on chosen parts of two words, then another with a third."""

from collections.abc import Callable

from warplens.ir.types import INTEGERS, S32, S64, U32, Type
from warplens.ir.values import Value, clamp, maximum, minimum
from warplens.isa.carries import write_flagged
from warplens.isa.compare import RELATIONS
from warplens.isa.convert import read_piece, with_signs
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import Immediate

_SOURCES = {name: type for name, type in INTEGERS.items() if type.bits < 64}
_MERGES = {"MRG_16H": (16, 16), "MRG_16L": (0, 16), "MRG_8B0": (0, 8), "MRG_8B2": (16, 8)}


def _part(op: Operation, which: int, type: Type) -> Value:
    """Read the selected part of an operand as an S64. A minus sign negates an immediate, even of an unsigned type."""
    literal = op[which].operand
    if isinstance(literal, Immediate) and literal.text.startswith("-"):
        return op.read(which, S32).to(S64)
    return with_signs(op, which, read_piece(op, which, type).to(S64))


def _operands(op: Operation, second: Type = S32) -> list[Value]:
    """Read the selected parts of the first two source operands."""
    types = op.choose(_SOURCES, S32), op.choose(_SOURCES, second)
    return [_part(op, i, type) for i, type in zip((1, 2), types, strict=True)]


def _finish(op: Operation, result: Value, signed: bool = True) -> None:
    """Saturate a result, combine it with the third operand by a merge, sum, minimum or maximum, and write it."""
    signed = op.choose({"SD": True, "UD": False}, signed)
    position, width = op.choose(_MERGES, (0, 32))
    if op.has("SAT"):
        result = clamp(result, -(1 << width - 1) if signed else 0, (1 << width - signed) - 1)
    third = op.read(3, S32 if signed else U32).to(S64)
    if width < 32:
        mask = (1 << width) - 1 << position
        result = result << position & mask | third & ~mask
    stages: dict[str, Callable[[Value, Value], Value]] = {"ACC": Value.__add__, "MIN": minimum, "MAX": maximum}
    stage = op.which(*stages)
    write_flagged(op, (stages[stage](result, third) if stage else result).to(U32))


@instruction("VADD", unit=Unit.ALU, until=70)
def video_add(op: Operation) -> None:
    """Add two chosen parts of words."""
    a, b = _operands(op)
    _finish(op, a + b + op.has("PO"))


@instruction("VABSDIFF", unit=Unit.ALU, until=70)
def video_difference(op: Operation) -> None:
    """Take the absolute difference of two chosen parts of words."""
    a, b = _operands(op)
    _finish(op, abs(a - b), signed=False)


@instruction("VMNMX", unit=Unit.ALU, until=70)
def video_extreme(op: Operation) -> None:
    """Take the minimum of two chosen parts of words, or the maximum with `.MX`."""
    op.allow("MN")
    _finish(op, (maximum if op.has("MX") else minimum)(*_operands(op)))


@instruction("VSHL", "VSHR", unit=Unit.ALU, until=70)
def video_shift(op: Operation) -> None:
    """Shift a chosen part of a word. The amount stops at 32, or wraps with `.W`."""
    value, amount = _operands(op, U32)
    amount = amount & 31 if op.has("W") else minimum(amount, 32)
    _finish(op, value << amount if op.opcode == "VSHL" else value >> amount)


@instruction("VSET", unit=Unit.ALU, until=70)
def video_compare(op: Operation) -> None:
    """Compare two chosen parts of words, giving 1 or 0."""
    _finish(op, op.choose(RELATIONS)(*_operands(op)).to(S64), signed=False)


@instruction("VMAD", unit=Unit.ALU, until=70)
def video_multiply_add(op: Operation) -> None:
    """Multiply two chosen parts of words and add a word. `.SHR_7` and `.SHR_15` shift the result right."""
    a, b = _operands(op)
    total = a * b + with_signs(op, 3, op.read_plain(3, S32).to(S64)) + op.has("PO")
    write_flagged(op, (total >> op.choose({"SHR_7": 7, "SHR_15": 15}, 0)).to(U32))
