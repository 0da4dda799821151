"""Read from an instruction's definition which floats it computes, in which formats and from which operands.

The readable form of a definition has no fix-ups, and its named functions say which format they read or write.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from warplens.checks.dynamic.floats.state import BYTES_SHIFT, IS_NEGATED, IS_ORDINARY, TOP_BYTE_SHIFT, Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Atomic, Effect, Semantics, Write
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node, constant, walk
from warplens.ir.reading import readable_expressions
from warplens.ir.types import F32, F64, U32
from warplens.ir.values import Value, high_word
from warplens.isa import lift
from warplens.isa.formats import DOUBLE, HALF, SINGLE, TF32, FloatFormat, odd_sum
from warplens.isa.special_functions import approximate
from warplens.isa.steps import Step
from warplens.program.arch import Arch
from warplens.program.instruction import Form, Instruction
from warplens.program.module import Code
from warplens.program.operands import Register

_ARITHMETIC = {ops.FADD: Arithmetic.SUM, ops.FMUL: Arithmetic.PRODUCT, ops.FMA: Arithmetic.FUSED}
_FUNCTIONS = {"RCP": Arithmetic.RECIPROCAL, "RSQ": Arithmetic.RECIPROCAL_ROOT, "SQRT": Arithmetic.ROOT}
_FUNCTIONS |= {"EX2": Arithmetic.EXPONENTIAL, "LG2": Arithmetic.LOGARITHM}
_FORMATS = {16: HALF, 32: SINGLE, 64: DOUBLE}
_REPACKING = frozenset({ops.REGISTER, ops.BITCAST, ops.PACK, ops.HIGH, ops.TRUNC})
_ONLY_MOVE = frozenset({ops.SELECT, ops.FNEG, ops.FABS})


class FloatField(NamedTuple):
    """A float whose sign is in byte number `top` of a word. For a double, that is its high word."""

    format: FloatFormat
    top: int = 3

    @staticmethod
    def at(format: FloatFormat, position: int) -> "FloatField":
        """Describe the float whose lowest bit is at a position."""
        top = (position + format.exponent_bits + format.fraction_bits - (not format.fraction_bits)) // 8 % 4
        return FloatField(SINGLE if format is TF32 else format, top)

    @staticmethod
    def all_in_word(format: FloatFormat) -> list["FloatField"]:
        return [FloatField(format, top) for top in range(3, -1, -FloatField(format).size)]

    @property
    def size(self) -> int:
        """The number of the float's bytes that are in the word."""
        return min(self.format.storage.bits // 8, 4)

    @property
    def _threshold(self) -> int:
        """The top 12 bits of an infinity. For a format that has none, these lie just below its only NaN."""
        return (
            (1 << self.format.exponent_bits) - 1 << 11 - self.format.exponent_bits
            if self.format.has_infinity
            else 0x7E8
        )

    @property
    def infinity(self) -> int:
        """The bits that are set in the word if the float is special."""
        return (self._threshold if self.format.has_infinity else 0x7F0) << 20 >> 24 - 8 * self.top

    @property
    def mask(self) -> int:
        return (1 << 8 * self.size) - 1 << 8 * (self.top + 1 - self.size)

    @property
    def layout(self) -> int:
        return self._threshold | self.size << BYTES_SHIFT | self.top << TOP_BYTE_SHIFT

    def is_special(self, word: Value) -> Value:
        if self.format is SINGLE:  # A comparison of floats does not need the step that makes a NaN canonical.
            return ~(abs(word.view(F32)) < float("inf"))
        return word & self.infinity == self.infinity


class FloatOperand(NamedTuple):
    """A float in a `word`. If it `is_ordinary`, an infinity in it does not explain a special result."""

    word: Node
    field: FloatField
    is_negated: bool = False
    is_ordinary: bool = False

    @property
    def layout(self) -> int:
        return self.field.layout | IS_NEGATED * self.is_negated | IS_ORDINARY * self.is_ordinary

    @property
    def register(self) -> Register | None:
        return self.word.detail if self.word.op is ops.REGISTER else None


class FloatOperation(NamedTuple):
    """The computation of one float."""

    arithmetic: Arithmetic
    result: FloatField
    operands: tuple[FloatOperand, ...]


class FloatWord(NamedTuple):
    """A word that an instruction computes. `value` is its readable expression, in which no float has a tag."""

    value: Node
    operations: tuple[FloatOperation, ...]


class FloatResults(NamedTuple):
    """The words that an instruction with float arithmetic writes to registers, and those that its atomics store."""

    registers: dict[Register, FloatWord]
    updates: tuple[FloatOperation, ...]


def _readable_effects(form: Form, arch: Arch) -> tuple[Effect, ...]:
    with readable_expressions():
        meaning = lift(Instruction(0, "", form), arch)
    return meaning.effects if isinstance(meaning, Semantics) else ()


@functools.lru_cache(maxsize=1 << 14)
def float_results(form: Form, arch: Arch) -> FloatResults:
    """Describe the float arithmetic of an instruction that is modelled."""
    effects = _readable_effects(form, arch)
    words = {e.register: FloatWord(e.value, tuple(_operations(e.value))) for e in effects if isinstance(e, Write)}
    update = next((effect.update for effect in effects if isinstance(effect, Atomic)), None)
    is_sum = Step.FLOAT_ADD.is_made_by(form)  # A sum with zero only flushes a subnormal, and reads as a move.
    has_any = is_sum or any(word.operations or _only_sets_sign(word.value) for word in words.values())
    return FloatResults(words if has_any else {}, tuple(_operations(update)) if update else ())


def computes_halves(code: Code) -> bool:
    """Whether any of a kernel's arithmetic or conversions gives a float of 16 bits."""
    results = (float_results(form, code.arch) for form in {each.form for each in code.instructions})
    groups = (group for each in results for group in (each.updates, *(w.operations for w in each.registers.values())))
    operations = (operation for group in groups for operation in group if operation.result.size == 2)
    return any(operand.word.op is not ops.CONSTANT for operation in operations for operand in operation.operands)


def _only_sets_sign(word: Node) -> bool:
    """Whether a word is a float's negative or its magnitude. The hardware computes those as sums with zero."""
    return {node.op for node in walk([word])} - _REPACKING in ({ops.FNEG}, {ops.FABS}, {ops.FNEG, ops.FABS})


def _format_named_by(node: Node) -> FloatFormat | None:
    parameters = node.detail.parameters if node.op is ops.NAMED else ()
    return next((each for each in parameters if isinstance(each, FloatFormat)), None)


def _is_function_of_high_word(node: Node) -> bool:
    return node.op is ops.NAMED and node.type is U32 and any(name in _FUNCTIONS for name in node.detail.parameters)


def _operations(node: Node, position: int = 0) -> Iterator[FloatOperation]:
    """Yield the operations whose results are packed into an integer, which starts at a bit of its word."""
    if _is_function_of_high_word(node):
        operands = tuple(_in_bits(node.args[0], DOUBLE, 32))
        yield FloatOperation(_FUNCTIONS[node.detail.parameters[0]], FloatField(DOUBLE), operands)
    elif format := _format_named_by(node):
        count = node.type.bits // format.storage.bits  # One function rounds both halves of a word.
        for index, value in enumerate(node.args[: count if format.has_nan and format.fraction_bits else 0]):
            field = FloatField.at(format, position + index * format.storage.bits)
            yield FloatOperation(_arithmetic(value), field, tuple(_operands(value)))
    elif node.op is ops.BITCAST and node.args[0].type.floating:
        [value] = node.args
        operands = tuple(_operands(value))
        if not _only_moves(value) and any(each.word.op is not ops.CONSTANT for each in operands):
            yield FloatOperation(_arithmetic(value), FloatField.at(_FORMATS[value.type.bits], position), operands)
    elif node.op is ops.SHL and node.args[1].op is ops.CONSTANT:
        yield from _operations(node.args[0], position + node.args[1].detail)
    elif node.op in (ops.OR, ops.AND, ops.ZEXT, ops.HIGH):
        for arg in node.args:
            yield from _operations(arg, position)


def _only_moves(value: Node) -> bool:
    if value.op in _ONLY_MOVE:
        return all(_only_moves(arg) for arg in value.args if arg.type.floating)
    return value.op in (ops.BITCAST, ops.CONSTANT)


def _arithmetic(value: Node) -> Arithmetic:
    """Name the arithmetic in the expression of a float, leaving aside its conversions and its clamping."""
    found = set()
    for node in walk([value]):
        if is_call(node, approximate):
            return _FUNCTIONS.get(node.detail.parameters[0], Arithmetic.FUNCTION)
        found.add(Arithmetic.SUM if is_call(node, odd_sum) else _ARITHMETIC.get(node.op))
    if {Arithmetic.SUM, Arithmetic.PRODUCT} <= found:
        return Arithmetic.FUSED
    return next(filter(None, found), Arithmetic.CONVERSION)


def _operands(value: Node, is_negated: bool = False) -> Iterator[FloatOperand]:
    """Yield the floats that the expression of a float is computed from, in order."""
    format = _format_named_by(value)
    if value.op is ops.CONSTANT:
        wide = F64 if value.type is F64 else F32
        bits = wide.encode(value.type.decode(value.detail)) >> wide.bits - 32
        yield FloatOperand(constant(U32, bits), FloatField(_FORMATS[wide.bits]), is_negated)
    elif value.op is ops.BITCAST or format and not value.args[0].type.floating:
        format = format or _FORMATS[value.type.bits]
        is_upper_half = value.op is ops.NAMED and type(index := value.detail.parameters[0]) is int and index == 1
        found = _in_bits(value.args[0], format, 16 * is_upper_half) if format.has_nan else ()
        yield from (each._replace(is_negated=is_negated != each.is_negated) for each in found)
    else:
        # A constant that a definition selects, such as the infinity for an overflow, is no operand.
        args = (arg for arg in value.args if value.op is not ops.SELECT or arg.op is not ops.CONSTANT)
        for arg in (arg for arg in args if arg.type.floating):
            yield from _operands(arg, not is_negated if value.op is ops.FNEG else is_negated and value.op is ops.FPEXT)


def _in_bits(bits: Node, format: FloatFormat, position: int) -> Iterator[FloatOperand]:
    """Yield the float that starts at a position in an integer, in terms of the word that the instruction reads."""
    if _format_named_by(bits):
        yield from _operands(bits.args[0])
    elif bits.op is ops.PACK:
        yield from _in_bits(bits.args[1], format, 0)
    elif bits.op in (ops.TRUNC, ops.ZEXT):
        yield from _in_bits(bits.args[0], format, position)
    elif bits.op in (ops.AND, ops.XOR, ops.LSHR) and bits.args[1].op is ops.CONSTANT:
        found = _in_bits(bits.args[0], format, position + (bits.args[1].detail if bits.op is ops.LSHR else 0))
        yield from (each._replace(is_negated=bits.op is ops.XOR) for each in found)
    else:
        whole = Value(bits, bits.type)
        word = high_word(whole) if bits.type.bits == 64 else whole.to(U32)
        yield FloatOperand(word.node, FloatField.at(format, 0 if format is DOUBLE else position))


@functools.lru_cache(maxsize=1 << 12)
def compared_by(form: Form, arch: Arch) -> tuple[FloatOperand, ...]:
    """Return the operands of an instruction that compares two floats, and nothing for any other."""
    nodes = walk(effect.value for effect in _readable_effects(form, arch) if isinstance(effect, Write))
    test = next((node for node in nodes if node.op is ops.FCMP), None)
    return tuple(each for arg in (test.args if test else ()) for each in _operands(arg))
