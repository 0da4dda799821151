"""Blackwell's single-precision arithmetic on pairs of floats, and on 16-bit operands."""

from collections.abc import Callable

from warplens.ir.types import F32
from warplens.ir.values import Value, add, fused, multiply
from warplens.isa.convert import read_float
from warplens.isa.floating import single_results
from warplens.isa.formats import BFLOAT, HALF
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit


def _pair(op: Operation, which: int) -> list[Value]:
    """Read the two floats that an operand contributes to the low and the high result."""
    slot = op[which]
    if slot.is_literal or slot.take_suffix("F32"):
        values = [op.read_plain(slot, F32)] * 2
    elif slot.take_suffix("F32x2") and (order := slot.take_suffix("HI_LO", "LO_HI")):
        values = [word.view(F32) for word in op.read_words(slot, 2)]
        values = values[::-1] if order == "LO_HI" else values
    else:
        raise slot.refuse("one float with .F32, or two with .F32x2 and their order")
    values = [abs(value) for value in values] if slot.take_sign("|") else values
    values = [values[0], -values[1]] if slot.take_suffix("NP") else values
    return [-value for value in values] if slot.take_sign("-") else values


def _on_pairs(op: Operation, count: int, compute: Callable[..., Value]) -> None:
    """Apply `compute` to the low floats and to the high floats of `count` operands, and write both results."""
    operands = list(zip(*(_pair(op, i + 1) for i in range(count)), strict=True))
    op.write_words(0, [result.raw for result in single_results(op, compute, operands)])


@instruction("FADD2", unit=Unit.FMA, since=100)
def add_pairs(op: Operation) -> None:
    """Add two pairs of floats, with the modifiers of `FADD`.

    On an operand, `.F32` uses one float for both, `.LO_HI` swaps the two, and `.NP` negates the high one.
    """
    _on_pairs(op, 2, add)


@instruction("FMUL2", unit=Unit.FMA, since=100)
def multiply_pairs(op: Operation) -> None:
    """Multiply two pairs of floats, with the modifiers and suffixes of `FADD2`."""
    _on_pairs(op, 2, multiply)


@instruction("FFMA2", unit=Unit.FMA, since=100)
def fused_pairs(op: Operation) -> None:
    """Multiply two pairs of floats and add a third, rounding once, with the modifiers and suffixes of `FADD2`."""
    _on_pairs(op, 3, fused)


@instruction("FHADD", "FHFMA", unit=Unit.FMA, since=100)
def mixed_precision(op: Operation) -> None:
    """Add a float to a half (`FHADD`), or to the product of two (`FHFMA`), with the modifiers of `FADD`."""
    format = BFLOAT if op.has("BF16") else HALF
    is_fused = op.opcode == "FHFMA"
    halves = [read_float(op, i + 1, format) for i in range(1 + is_fused)]
    [result] = single_results(op, fused if is_fused else add, [[*halves, op.read(2 + is_fused, F32)]])
    op.write(0, result)
