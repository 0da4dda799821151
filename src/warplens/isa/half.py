"""Arithmetic on pairs of 16-bit floats: IEEE halves, or bfloat16 with `.BF16_V2`."""

from collections.abc import Callable

from warplens.ir.functions import named
from warplens.ir.types import F16, F32, F64, U16, U32, Rounding
from warplens.ir.values import Value, canonical, from_bits, join, number, select, split
from warplens.isa.compare import combiner, float_relation
from warplens.isa.floating import extreme, with_xor_sign
from warplens.isa.formats import (
    BFLOAT,
    HALF,
    FloatFormat,
    flush,
    flush_result,
    narrow,
    odd_single,
    odd_sum,
    rectify,
    saturate,
    widen,
)
from warplens.isa.operation import OperandSlot, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.arch import Arch
from warplens.program.instruction import Form

# Which halves of an operand go to the low and the high half of the result. A suffix names the high half first.
_SWIZZLES = {"H1_H0": (0, 1), "H0_H0": (0, 0), "H1_H1": (1, 1), "H0_H1": (1, 0), "H0_NH1": (1, 0)}
_OUT_OF_BOUNDS_NAN = 0x7FF7


@named(lambda index, format, flushed: f"{'bf' if format is BFLOAT else 'h'}{index}")
def _half(word: Value, index: int, format: FloatFormat, flushed: bool) -> Value:
    """The value of a word's low (0) or high (1) half, as a half or a bfloat16."""
    bits = split(word, U16)[index]
    return widen(flush(bits, format) if flushed else bits, format)


@named(lambda format, flushed: f"to_{format.name.lower()}x2")
def _rounded_pair(low: Value, high: Value, format: FloatFormat, flushed: bool) -> Value:
    """Two numbers rounded to 16 bits each, with the first in the low half."""
    halves = [narrow(odd_single(result), format) for result in (low, high)]
    if flushed:
        doubled = (narrow(odd_single(result * 2.0), format) for result in (low, high))
        halves = [flush_result(*both, format) for both in zip(halves, doubled, strict=True)]
    return join(halves)


class _Pairs:
    """Reads an instruction's operands as pairs of F32 values, low half first, and rounds its results.

    `before_signs` is the latest operand without its signs applied, and `bits` has the raw halves of every operand read.
    """

    def __init__(self, op: Operation, first: int) -> None:
        self.op = op
        self.format = BFLOAT if op.has("BF16_V2") else HALF
        self.flushed = op.has("FTZ")
        self.position = first
        self.before_signs: list[Value] = []
        self.bits: list[list[Value]] = []

    def read(self) -> list[Value]:
        """Read the next operand. A literal pair takes up two operand positions."""
        slot = self.op[self.position]
        self.position += 1
        if slot.is_literal:
            self.position += 1
            self.before_signs = [self._literal(self.op[self.position - 1]), self._literal(slot)]
            self.op.mark_short(slot)
            self.bits.append([number(U16, 0)] * 2)  # A listing does not say which NaN a literal is.
            return self.before_signs
        word = self.op.read_plain(slot, U32)
        swizzle = slot.take_suffix(*_SWIZZLES, "F32") or "H1_H0"
        self.bits.append([split(word, U16)[half] for half in _SWIZZLES.get(swizzle, (1, 1))])
        if swizzle == "F32":
            values = [self._widen(narrow(word.view(F32), self.format, Rounding.ZERO))] * 2
        else:
            values = [_half(word, half, self.format, self.flushed) for half in _SWIZZLES[swizzle]]
        self.before_signs = values
        values = [-values[0], values[1]] if swizzle == "H0_NH1" else values
        values = [abs(value) for value in values] if slot.take_sign("|") else values
        return [-value for value in values] if slot.take_sign("-") else values

    def write(self, results: list[Value]) -> None:
        """Round two results to the instruction's format, and write them as its modifiers say."""
        op = self.op
        if op.has("SAT"):
            results = [saturate(result) for result in results]
        if op.has("RELU"):
            results = [rectify(result) for result in results]
        if op.has("F32"):
            op.write(0, canonical(results[0].to(F32)))
            return
        word = _rounded_pair(results[0], results[1], self.format, self.flushed)
        if kept := op.choose({"MRG_H0": 0xFFFF0000, "MRG_H1": 0xFFFF}, 0):
            word = word & ~kept | op.read(0, U32) & kept
        op.write(0, word)

    def _widen(self, bits: Value) -> Value:
        return widen(flush(bits, self.format) if self.flushed else bits, self.format)

    def _literal(self, slot: OperandSlot) -> Value:
        if self.format is BFLOAT:
            return self._widen(split(self.op.read(slot, F32), U16)[1])
        return self._widen(self.op.read(slot, F16).raw)


def _arithmetic(op: Operation, count: int, compute: Callable[..., Value], tests_factors: bool = False) -> None:
    """Apply `compute` to both halves of `count` operands, in a type so wide that a product is exact.

    With `tests_factors`, a result is zero if a factor is the NaN that marks an element outside a tensor.
    """
    pairs = _Pairs(op, 1)
    exact = F64 if pairs.format is BFLOAT else F32
    operands = [[value.to(exact) for value in pairs.read()] for _ in range(count)]
    results = [compute(*values) for values in zip(*operands, strict=True)]
    if tests_factors:
        for factor in pairs.bits[:2]:
            results = [
                select(bits & HALF.nan == _OUT_OF_BOUNDS_NAN, 0.0, x) for bits, x in zip(factor, results, strict=True)
            ]
    pairs.write(results)


@instruction("HADD2", "HADD2_32I", unit=Unit.HALF, since=53)
def add_halves(op: Operation) -> None:
    """Add two pairs of halves. A suffix such as `.H0_H0` rearranges an operand, and `.F32` gives one float."""
    _arithmetic(op, 2, lambda a, b: a + b)


@instruction("HMUL2", "HMUL2_32I", unit=Unit.HALF, since=53)
def multiply_halves(op: Operation) -> None:
    """Multiply two pairs of halves."""
    _arithmetic(op, 2, lambda a, b: a * b)


def _fused_unit(form: Form, arch: Arch) -> Unit:
    return Unit.HALF_ON_TENSOR_PIPE if "MMA" in form.modifiers else Unit.HALF


@instruction("HFMA2", unit=_fused_unit, since=53)
@instruction("HFMA2_32I", unit=Unit.HALF, since=53)
def fused_halves(op: Operation) -> None:
    """Multiply two pairs of halves and add a third, rounding once. `.RELU` makes negative results zero.

    `.MMA` runs it on another pipe. With zero factors, compilers use it to load a constant. `.OOB` gives zero where a
    factor is the NaN that a tensor copy fills in.
    """
    op.allow("MMA")
    _arithmetic(op, 3, lambda a, b, c: odd_sum(a * b, c), tests_factors=op.arch.number >= 90 and op.has("OOB"))


@instruction("HMNMX2", unit=Unit.HALF, since=80)
@instruction("VHMNMX", unit=Unit.ALU, since=90)
def extreme_halves(op: Operation) -> None:
    """Take the minima of two pairs of halves if the predicate holds, else the maxima, as `FMNMX` does.

    `VHMNMX`, from Hopper on, takes three pairs.
    """
    pairs = _Pairs(op, 1)
    keep_nan = op.has("NAN")
    smaller = op.predicate(-1)
    a = pairs.read()
    plain_a = pairs.before_signs
    b = pairs.read()
    plain_b = pairs.before_signs
    results = [extreme(x, y, smaller, keep_nan) for x, y in zip(a, b, strict=True)]
    if op.opcode == "VHMNMX":
        results = [extreme(x, y, smaller, keep_nan) for x, y in zip(results, pairs.read(), strict=True)]
    elif op.has("XORSIGN"):
        results = list(map(with_xor_sign, results, plain_a, plain_b))
    pairs.write(results)


def _tests(op: Operation, pairs: _Pairs) -> list[Value]:
    """Compare the halves of two operands, and join each outcome with the predicate operand."""
    relation = float_relation(op)
    a = pairs.read()
    b = pairs.read()
    combine = combiner(op, pairs.position)
    return [combine(relation(x, y)) for x, y in zip(a, b, strict=True)]


@instruction("HSETP2", unit=Unit.HALF, since=53)
def compare_halves(op: Operation) -> None:
    """Compare two pairs of halves, setting a predicate for each. With `.H_AND`, the first says that both hold."""
    low, high = _tests(op, _Pairs(op, 2))
    results = (low & high, ~(low & high)) if op.has("H_AND") else (low, high)
    op.write(0, results[0])
    op.write(1, results[1])


@instruction("HSET2", unit=Unit.HALF, since=53)
def compare_halves_to_word(op: Operation) -> None:
    """Compare two pairs of halves, giving all ones or zero in each half, or with `.BF` 1.0 or 0."""
    pairs = _Pairs(op, 1)
    true = narrow(number(F32, 1.0), pairs.format) if op.has("BF") else from_bits(U16, 0xFFFF)
    op.write(0, join([select(test, true, 0) for test in _tests(op, pairs)]))
