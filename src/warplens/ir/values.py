"""Typed values, with Python's operators. Python numbers take the type of the value beside them."""

import functools
from collections.abc import Hashable, Sequence

from warplens.ir import ops
from warplens.ir.nodes import Node, constant
from warplens.ir.ops import Op
from warplens.ir.rules import make
from warplens.ir.types import BOOL, F64, U32, U64, Rounding, Type, integer


class Value:
    """A typed value of one lane. Integer arithmetic wraps, and shifts past the width give zero or the sign."""

    __slots__ = ("node", "type")

    def __init__(self, node: Node, type: Type) -> None:
        self.node = node
        self.type = type

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs; use select()")

    @property
    def known(self) -> int | None:
        """The value's bits if it is a constant, and otherwise None."""
        return self.node.detail if self.node.op is ops.CONSTANT else None

    def view(self, type: Type) -> "Value":
        """Reinterpret the bits as another type."""
        if type is self.type:
            return self
        if (type.bits, type.floating) == (self.type.bits, self.type.floating):  # Nodes have no sign.
            return Value(self.node, type)
        return apply(ops.BITCAST, type, self)

    @property
    def raw(self) -> "Value":
        """The same bits, as an unsigned integer."""
        return self.view(self.type.raw)

    def to(self, type: Type, rounding: Rounding = Rounding.NEAREST) -> "Value":
        """Convert the number to another type.

        Integers wrap. A float is truncated to an integer, and must fit its type.
        """
        source = self.type
        if source is type:
            return self
        if source.floating != type.floating:
            if type.floating and rounding is Rounding.NEAREST:
                return apply(ops.SITOFP if source.signed else ops.UITOFP, type, self)
            if type.floating:
                return self._as_double(rounding).to(type, rounding)
            return apply(ops.FPTOSI if type.signed else ops.FPTOUI, type, self)
        if source.bits == type.bits:
            return Value(self.node, type)
        if type.floating:
            wider = type.bits > source.bits
            return apply(ops.FPEXT, type, self) if wider else apply(ops.FPTRUNC, type, self, detail=rounding)
        return apply(ops.TRUNC if type.bits < source.bits else ops.SEXT if source.signed else ops.ZEXT, type, self)

    def bit(self, index: int) -> "Value":
        return (self & 1 << index) != 0

    def __add__(self, other: "Operand") -> "Value":
        return add(self, other) if self.type.floating else self._with(ops.ADD, other)

    def __sub__(self, other: "Operand") -> "Value":
        return add(self, -self.like(other)) if self.type.floating else self._with(ops.SUB, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Operand") -> "Value":
        return multiply(self, other) if self.type.floating else self._with(ops.MUL, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._with(ops.FDIV, other)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self.like(other) / self

    def __and__(self, other: "Operand") -> "Value":
        return self._with(ops.AND, other)

    def __or__(self, other: "Operand") -> "Value":
        return self._with(ops.OR, other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._with(ops.XOR, other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return apply(ops.FNEG, self.type, self) if self.type.floating else 0 - self

    def __abs__(self) -> "Value":
        return apply(ops.FABS, self.type, self) if self.type.floating else select(self < 0, -self, self)

    def __lshift__(self, amount: "Value | int") -> "Value":
        return self._shift(ops.SHL, amount)

    def __rlshift__(self, other: int) -> "Value":
        return self.like(other) << self

    def __rshift__(self, amount: "Value | int") -> "Value":
        return self._shift(ops.ASHR if self.type.signed else ops.LSHR, amount)

    def __eq__(self, other: "Operand") -> "Value":  # type: ignore[override]
        if self.type.floating:
            return compare(self, "oeq", other)
        return apply(ops.EQ, BOOL, self, self.like(other))

    def __ne__(self, other: "Operand") -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: "Operand") -> "Value":
        if self.type.floating:
            return compare(self, "olt", other)
        return apply(ops.SLT if self.type.signed else ops.ULT, BOOL, self, self.like(other))

    def __gt__(self, other: "Operand") -> "Value":
        return self.like(other) < self

    def __le__(self, other: "Operand") -> "Value":
        return compare(self, "ole", other) if self.type.floating else ~(self > other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.like(other) <= self

    def like(self, other: "Operand") -> "Value":
        """Return `other` as a value of this value's type. A `Value` must already have the same width and kind."""
        if not isinstance(other, Value):
            return number(self.type, other)
        if other.type is self.type:
            return other
        if (other.type.bits, other.type.floating) != (self.type.bits, self.type.floating):
            raise TypeError(f"{other.type} where {self.type} is needed")
        return Value(other.node, self.type)

    def _as_double(self, rounding: Rounding) -> "Value":
        """Convert an integer to a double, with the given rounding."""
        if self.type.bits < 64:
            return self.to(F64)
        high = high_word(self).view(integer(32, self.type.signed))
        return add(high.to(F64) * 2.0**32, low_word(self).to(F64), rounding)

    def _with(self, op: Op, other: "Operand") -> "Value":
        type = self.type
        node = other.node if isinstance(other, Value) and other.type is type else self.like(other).node
        return Value(make(op, type if type.floating else type.raw, self.node, node), type)

    def _shift(self, op: Op, amount: "Value | int") -> "Value":
        if isinstance(amount, int) and 0 <= amount < self.type.bits:
            return self._with(op, amount)
        count = amount.raw if isinstance(amount, Value) else number(U32, amount)
        fits = count < self.type.bits
        if op is ops.ASHR:
            return self._with(op, select(fits, count, self.type.bits - 1).to(self.type))
        return select(fits, self._with(op, count.to(self.type)), 0)


Operand = Value | int | float


def apply(op: Op, type: Type, *args: Value, detail: Hashable = None) -> Value:
    """Apply an operation to values, and give the result a type."""
    stored = type if type.floating else type.raw
    return Value(make(op, stored, *[arg.node for arg in args], detail=detail), type)


@functools.lru_cache(maxsize=1 << 12)
def from_bits(type: Type, bits: int) -> Value:
    return Value(constant(type if type.floating else type.raw, bits), type)


def number(type: Type, value: int | float) -> Value:
    return from_bits(type, type.encode(value) if type.floating else int(value))


TRUE = number(BOOL, 1)
FALSE = number(BOOL, 0)


def select(test: Value, yes: Operand, no: Operand) -> Value:
    """Return `yes` where `test` holds, and `no` elsewhere. Two Python numbers give a U32."""
    model = yes if isinstance(yes, Value) else no if isinstance(no, Value) else number(U32, 0)
    return apply(ops.SELECT, model.type, test, model.like(yes), model.like(no))


def minimum(a: Value, b: Operand) -> Value:
    return apply(ops.SMIN if a.type.signed else ops.UMIN, a.type, a, a.like(b))


def maximum(a: Value, b: Operand) -> Value:
    return apply(ops.SMAX if a.type.signed else ops.UMAX, a.type, a, a.like(b))


def packed_maximum(a: Value, b: Value, bits: int) -> Value:
    """Take the unsigned maximum of each piece of two words. A piece has 8, 16 or 32 `bits`."""
    return apply({8: ops.BYTE_MAX, 16: ops.HALF_MAX, 32: ops.UMAX}[bits], U32, a, b)


def look_up(table: Sequence[int], index: Value) -> Value:
    """Read a short table of words in each lane. The index must be in range, whatever the registers hold."""
    return apply(ops.LOOKUP, U32, index, detail=tuple(table))


def clamp(a: Value, lowest: int, highest: int) -> Value:
    return minimum(maximum(a, lowest), highest)


def popcount(a: Value) -> Value:
    return apply(ops.CTPOP, a.type, a)


def leading_zeros(a: Value) -> Value:
    return apply(ops.CTLZ, a.type, a)


def reverse_bits(a: Value) -> Value:
    return apply(ops.BITREVERSE, a.type, a)


def pair(low: Value, high: Value, type: Type = U64) -> Value:
    """Join two words into a 64-bit value."""
    return apply(ops.PACK, U64, low, high).view(type)


def low_word(a: Value) -> Value:
    return a.raw.to(U32)


def high_word(a: Value) -> Value:
    return apply(ops.HIGH, U32, a.raw)


def field(word: Value, position: Value | int, type: Type) -> Value:
    """Extract the piece of `word` that starts at bit `position` and has the width of `type`."""
    return (word.raw >> position).to(type.raw).view(type)


def split(word: Value, type: Type) -> list[Value]:
    """Split a 32-bit word into pieces of one type, lowest first."""
    return [field(word, position, type) for position in range(0, 32, type.bits)]


def join(pieces: Sequence[Value]) -> Value:
    """Join `pieces`, lowest first, into a 32-bit word."""
    word = number(U32, 0)
    position = 0
    for piece in pieces:
        word |= piece.raw.to(U32) << position
        position += piece.type.bits
    return word


def add(a: Value, b: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    return apply(ops.FADD, a.type, a, a.like(b), detail=rounding)


def multiply(a: Value, b: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    return apply(ops.FMUL, a.type, a, a.like(b), detail=rounding)


def fused(a: Value, b: Operand, c: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    """Compute `a * b + c` with a single rounding."""
    return apply(ops.FMA, a.type, a, a.like(b), a.like(c), detail=rounding)


def round_whole(a: Value, rounding: Rounding) -> Value:
    """Round a float to a whole number of the same type."""
    return apply(ops.ROUND, a.type, a, detail=rounding)


def compare(a: Value, relation: str, b: Operand) -> Value:
    """Compare floats. `olt` is ordered and less, `ult` unordered or less, and so on, as in LLVM."""
    return apply(ops.FCMP, BOOL, a, a.like(b), detail=relation)


def is_nan(a: Value) -> Value:
    return compare(a, "uno", a)


def canonical(a: Value) -> Value:
    """Replace any NaN by the GPU's canonical one, which has every bit set but the sign."""
    return apply(ops.CANONICAL, a.type, a)
