"""Dot products and differences of packed integers."""

from warplens.ir.types import INTEGERS, S8, S32, U8, U32
from warplens.ir.values import Value, join, maximum, minimum, split
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit

_BYTES = {"U8": U8, "S8": S8}


@instruction("IDP", unit=Unit.MULTIPLY, since=61)
def dot_product(op: Operation) -> None:
    """Add a dot product to a word: of four bytes with four (`.4A`), or of two halves with two bytes (`.2A`)."""
    count = op.choose({"4A": 4, "2A": 2})
    first = op.choose(_BYTES if count == 4 else {name: INTEGERS[name] for name in ("U16", "S16")})
    a = split(op.read(1, U32), first)
    b = split(op.read(2, U32), op.choose(_BYTES))
    total = op.read(3, U32)
    for x, y in zip(a, op.choose({"LO": b[:2], "HI": b[2:]}) if count == 2 else b, strict=True):
        total += x.to(U32) * y.to(U32)
    op.write(0, total)


def distance(a: Value, b: Value) -> Value:
    """Return the absolute difference of two integers, as an unsigned number."""
    return (maximum(a, b) - minimum(a, b)).raw


@instruction("VABSDIFF", unit=Unit.ALU, since=70)
def absolute_difference(op: Operation) -> None:
    """Add the absolute difference of two integers to a third."""
    type = U32 if op.has("U32") else S32
    op.write(0, distance(op.read(1, type), op.read(2, type)) + op.read(3, U32))


@instruction("VABSDIFF4", unit=Unit.ALU, since=30)
def absolute_differences(op: Operation) -> None:
    """Take the absolute differences of four pairs of bytes. `.ACC` adds them all to the third operand."""
    op.allow("UD")
    first = op.choose(_BYTES, S8)
    a = split(op.read(1, U32), first)
    b = split(op.read(2, U32), op.choose(_BYTES, first))
    distances = [distance(x.to(S32), y.to(S32)) for x, y in zip(a, b, strict=True)]
    total = op.read(3, U32)
    op.write(0, sum(distances, total) if op.has("ACC") else join([value.to(U8) for value in distances]))
