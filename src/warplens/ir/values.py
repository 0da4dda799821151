"""Typed values, with Python's operators. Python numbers take the type of the value beside them."""

import struct
from collections.abc import Hashable, Sequence

from warplens.ir.nodes import Node, constant, make
from warplens.ir.types import BOOL, F64, U32, U64, Rounding, Type, integer


class Value:
    """What one lane computes. Integer arithmetic wraps, and shifts past the width give zero or the sign."""

    __slots__ = ("node", "type")

    def __init__(self, node: Node, type: Type) -> None:
        self.node = node
        self.type = type

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs; use select()")

    @property
    def known(self) -> int | None:
        """The bits, if this is a constant."""
        return self.node.detail if self.node.op == "constant" else None

    def view(self, type: Type) -> "Value":
        """The same bits, as another type."""
        return apply("bitcast", type, self)

    @property
    def raw(self) -> "Value":
        return self.view(self.type.raw)

    def to(self, type: Type, rounding: Rounding = Rounding.NEAREST) -> "Value":
        """The same number, as another type. Integers wrap; a float must fit an integer type, and is truncated."""
        source = self.type
        if source.floating != type.floating:
            if type.floating and rounding is Rounding.NEAREST:
                return apply("sitofp" if source.signed else "uitofp", type, self)
            if type.floating:
                return self._as_double(rounding).to(type, rounding)
            return apply("fptosi" if type.signed else "fptoui", type, self)
        if source.bits == type.bits:
            return Value(self.node, type)
        if type.floating:
            wider = type.bits > source.bits
            return apply("fpext", type, self) if wider else apply("fptrunc", type, self, detail=rounding)
        return apply("trunc" if type.bits < source.bits else "sext" if source.signed else "zext", type, self)

    def bit(self, index: int) -> "Value":
        return (self & 1 << index) != 0

    def __add__(self, other: "Operand") -> "Value":
        return add(self, other) if self.type.floating else self._with("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return add(self, -self.like(other)) if self.type.floating else self._with("sub", other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Operand") -> "Value":
        return multiply(self, other) if self.type.floating else self._with("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._with("fdiv", other)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self.like(other) / self

    def __and__(self, other: "Operand") -> "Value":
        return self._with("and", other)

    def __or__(self, other: "Operand") -> "Value":
        return self._with("or", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._with("xor", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return apply("fneg", self.type, self) if self.type.floating else 0 - self

    def __abs__(self) -> "Value":
        return apply("fabs", self.type, self) if self.type.floating else select(self < 0, -self, self)

    def __lshift__(self, amount: "Value | int") -> "Value":
        return self._shift("shl", amount)

    def __rlshift__(self, other: int) -> "Value":
        return self.like(other) << self

    def __rshift__(self, amount: "Value | int") -> "Value":
        return self._shift("ashr" if self.type.signed else "lshr", amount)

    def __eq__(self, other: "Operand") -> "Value":  # type: ignore[override]
        if self.type.floating:
            return compare(self, "oeq", other)
        return apply("eq", BOOL, self, self.like(other))

    def __ne__(self, other: "Operand") -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: "Operand") -> "Value":
        if self.type.floating:
            return compare(self, "olt", other)
        return apply("slt" if self.type.signed else "ult", BOOL, self, self.like(other))

    def __gt__(self, other: "Operand") -> "Value":
        return self.like(other) < self

    def __le__(self, other: "Operand") -> "Value":
        return compare(self, "ole", other) if self.type.floating else ~(self > other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.like(other) <= self

    def like(self, other: "Operand") -> "Value":
        """`other` as a value of this type."""
        if not isinstance(other, Value):
            return number(self.type, other)
        if (other.type.bits, other.type.floating) != (self.type.bits, self.type.floating):
            raise TypeError(f"{other.type} where {self.type} is needed")
        return Value(other.node, self.type)

    def _as_double(self, rounding: Rounding) -> "Value":
        if self.type.bits < 64:
            return self.to(F64)
        high = high_word(self).view(integer(32, self.type.signed))
        return add(high.to(F64) * 2.0**32, low_word(self).to(F64), rounding)

    def _with(self, op: str, other: "Operand") -> "Value":
        return apply(op, self.type, self, self.like(other))

    def _shift(self, op: str, amount: "Value | int") -> "Value":
        count = amount.raw if isinstance(amount, Value) else number(U32, amount)
        fits = count < self.type.bits
        if op == "ashr":
            return self._with(op, select(fits, count, self.type.bits - 1).to(self.type))
        return select(fits, self._with(op, count.to(self.type)), 0)


Operand = Value | int | float


def apply(op: str, type: Type, *args: Value, detail: Hashable = None) -> Value:
    stored = type if type.floating else type.raw
    return Value(make(op, stored, *(arg.node for arg in args), detail=detail), type)


def from_bits(type: Type, bits: int) -> Value:
    return Value(constant(type if type.floating else type.raw, bits), type)


def number(type: Type, value: int | float) -> Value:
    if not type.floating:
        return from_bits(type, int(value))
    packed = struct.pack({16: "<e", 32: "<f", 64: "<d"}[type.bits], value)
    return from_bits(type, int.from_bytes(packed, "little"))


TRUE, FALSE = number(BOOL, 1), number(BOOL, 0)


def select(test: Value, yes: Operand, no: Operand) -> Value:
    """`yes` where `test` holds, else `no`. Two Python numbers give a U32."""
    model = yes if isinstance(yes, Value) else no if isinstance(no, Value) else number(U32, 0)
    return apply("select", model.type, test, model.like(yes), model.like(no))


def minimum(a: Value, b: Operand) -> Value:
    return apply("smin" if a.type.signed else "umin", a.type, a, a.like(b))


def maximum(a: Value, b: Operand) -> Value:
    return apply("smax" if a.type.signed else "umax", a.type, a, a.like(b))


def clamp(a: Value, lowest: int, highest: int) -> Value:
    return minimum(maximum(a, lowest), highest)


def popcount(a: Value) -> Value:
    return apply("ctpop", a.type, a)


def leading_zeros(a: Value) -> Value:
    return apply("ctlz", a.type, a)


def reverse_bits(a: Value) -> Value:
    return apply("bitreverse", a.type, a)


def pair(low: Value, high: Value, type: Type = U64) -> Value:
    return apply("pack", U64, low, high).view(type)


def low_word(a: Value) -> Value:
    return a.raw.to(U32)


def high_word(a: Value) -> Value:
    return apply("high", U32, a.raw)


def field(word: Value, position: Value | int, type: Type) -> Value:
    """The piece of `word` that starts at bit `position`."""
    return (word.raw >> position).to(type.raw).view(type)


def split(word: Value, type: Type) -> list[Value]:
    """The pieces of a 32-bit word, lowest first."""
    return [field(word, position, type) for position in range(0, 32, type.bits)]


def join(pieces: Sequence[Value]) -> Value:
    """A 32-bit word made of `pieces`, lowest first."""
    word, position = number(U32, 0), 0
    for piece in pieces:
        word |= piece.raw.to(U32) << position
        position += piece.type.bits
    return word


def add(a: Value, b: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    return apply("fadd", a.type, a, a.like(b), detail=rounding)


def multiply(a: Value, b: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    return apply("fmul", a.type, a, a.like(b), detail=rounding)


def fused(a: Value, b: Operand, c: Operand, rounding: Rounding = Rounding.NEAREST) -> Value:
    """`a * b + c`, rounded once."""
    return apply("fma", a.type, a, a.like(b), a.like(c), detail=rounding)


def round_whole(a: Value, rounding: Rounding) -> Value:
    return apply("round", a.type, a, detail=rounding)


def compare(a: Value, relation: str, b: Operand) -> Value:
    """Compare floats. `olt` is ordered and less, `ult` unordered or less, and so on, as in LLVM."""
    return apply("fcmp", BOOL, a, a.like(b), detail=relation)


def is_nan(a: Value) -> Value:
    return compare(a, "uno", a)


def canonical(a: Value) -> Value:
    """`a`, with any NaN replaced by the GPU's: every bit set but the sign."""
    return apply("canonical", a.type, a)
