"""Recognise the last step of an inlined math function or of a fast division.

The math library selects a special constant for an argument that is out of range. That is a birth, whereas a mask that
selects the same constant is not.
"""

from typing import NamedTuple

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.checks.dynamic.floats.library_code import (
    DOUBLE_FIELD,
    DOUBLE_NAN,
    POLYNOMIAL_STEPS,
    POLYNOMIAL_TERMS,
    SIGN,
    SINGLE_FIELD,
    LibraryCode,
    just_before,
    without_bitcasts,
)
from warplens.checks.dynamic.floats.operations import FloatField, FloatOperand, FloatOperation, compared_by
from warplens.checks.dynamic.floats.state import LOGARITHM_SCALES, Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import Node, constant, is_constant, walk
from warplens.ir.types import U32
from warplens.isa.formats import SINGLE
from warplens.isa.steps import Step

_INFINITIES = {field.infinity: field for field in (SINGLE_FIELD, DOUBLE_FIELD)}
_NANS = {SINGLE.nan: SINGLE_FIELD, DOUBLE_NAN: DOUBLE_FIELD}
"""The library's own NaNs. The `NAN` of C has other bits."""


class Selection(NamedTuple):
    """An operation whose result is the special constant `bits` wherever an instruction selects that, or any bits."""

    operation: FloatOperation
    bits: int | None


def _logarithm_of_zero(field: FloatField) -> FloatOperation:
    return FloatOperation(Arithmetic.LOGARITHM, field, (FloatOperand(constant(U32, 0), field),))


class Selections:
    """Recognises the last steps in one kernel. Instructions are identified by their index."""

    def __init__(self, library: LibraryCode) -> None:
        self._library = library
        self._facts = library.facts

    def _arithmetic_behind(self, index: int, operand: FloatOperand) -> set[Arithmetic | None]:
        """Return what the producers of an operand compute. One on another line, or with no arithmetic, gives None."""
        instructions = self._facts.code.instructions
        sources = self._library.producers(index, operand.register)
        here = (
            each if each >= 0 and instructions[each].frames == instructions[index].frames else -1 for each in sources
        )
        return {operation.arithmetic if (operation := self._library.operation(each)) else None for each in here}

    def in_context(self, index: int, operation: FloatOperation) -> FloatOperation:
        """Rename an operation that is the last step of a fast division or of a math function."""
        operands = operation.operands
        if self._has_constant_infinity(index, operation):
            varying = tuple(each for each in operands if self._library.constant(index, each.word) is None)
            is_scaled = any(self._is_scaled(index, each) for each in varying)
            logarithm = Arithmetic.SCALED_LOGARITHM if is_scaled else Arithmetic.LOGARITHM
            names = {Arithmetic.FUSED: logarithm, Arithmetic.SUM: Arithmetic.EXPONENTIAL}
            return FloatOperation(names.get(operation.arithmetic, Arithmetic.FUNCTION), operation.result, varying)
        if operation.arithmetic is Arithmetic.PRODUCT and len(operands) == 2:
            for this, other in (operands, operands[::-1]):
                behind = self._arithmetic_behind(index, this)
                if behind == {Arithmetic.RECIPROCAL}:
                    return FloatOperation(
                        Arithmetic.QUOTIENT, operation.result, (other, this._replace(is_ordinary=True))
                    )
                if behind == {Arithmetic.EXPONENTIAL} and self._is_shifted(index, other):
                    return operation._replace(arithmetic=Arithmetic.EXPONENTIAL)
        return operation

    def _has_constant_infinity(self, index: int, operation: FloatOperation) -> bool:
        """Whether an operation makes a special result on purpose, as in `x * inf + inf`. A mask adds `-inf` instead."""
        infinities = sum(
            each.field in _INFINITIES.values()
            and self._library.constant(index, each.word) == each.field.infinity
            and not each.is_negated
            for each in operation.operands
        )
        if operation.arithmetic is Arithmetic.FUSED:
            return infinities == 2
        is_of_doubles = operation.result == DOUBLE_FIELD and operation.arithmetic is Arithmetic.SUM
        return is_of_doubles and infinities == 1 and len(self._recent_terms(index)) >= POLYNOMIAL_TERMS

    def _is_scaled(self, index: int, operand: FloatOperand) -> bool:
        """Whether an operand may have been multiplied by the factor with which a logarithm makes a subnormal normal."""
        type = operand.field.format.storage
        factor = type.encode(LOGARITHM_SCALES[type.bits])
        reads = self._library.copied_from(index, operand.register, range(index)) if operand.register else ()
        values = (value for read in reads for value in self._library.values_behind(*read))
        return any(node.op is ops.CONSTANT and node.type is type and node.detail == factor for node in walk(values))

    def _is_shifted(self, index: int, operand: FloatOperand) -> bool:
        """Whether an operand is a power of two that was made by shifting an integer into the exponent."""
        return any(value.op in (ops.SHL, ops.MUL) for value in self._library.values_behind(index, operand.register))

    def selection(self, index: int, write: Write) -> Selection | None:
        """Recognise the write with which a math function gives its result for an argument that is out of range."""
        value = without_bitcasts(write.value)
        if value.op is ops.SELECT and value.type.floating:
            return self._float_selection(index, value, write.when)
        if value.op is ops.CONSTANT and value.detail in _NANS and self._is_nan_of_function(index, write):
            return Selection(FloatOperation(Arithmetic.FUNCTION, _NANS[value.detail], ()), None)
        # `pow` and `rcbrt` invert a zero by setting the bits of its exponent.
        if value.op not in (ops.XOR, ops.OR) or value.args[1].op is not ops.CONSTANT:
            return None
        if not (field := _INFINITIES.get(value.args[1].detail)):
            return None
        is_guarded = write.when.op is not ops.CONSTANT
        if field == DOUBLE_FIELD:
            inverts = value.op is ops.XOR or is_guarded and self._library.has_double_pow
        else:
            inverts = value.op is ops.XOR and self._is_after_comparison(index, write.when)
        inversion = FloatOperation(Arithmetic.RECIPROCAL, field, (FloatOperand(value.args[0], field),))
        return Selection(inversion, None) if inverts else None

    def _is_nan_of_function(self, index: int, write: Write) -> bool:
        """Whether a move of the library's NaN is on one side of a test, and follows a polynomial or a call of `pow`.

        A Bessel function tests its integer order before it computes anything, so only its line shows the polynomial.
        """
        recent = just_before(index)
        tests = [(index, write.when)] + [
            (i, self._facts.semantics[i].guard)
            for i in recent
            if i in self._facts.semantics and transfers(self._facts.semantics[i])
        ]
        is_in_function = (
            self._library.has_double_pow
            and _NANS[write.value.detail] == DOUBLE_FIELD
            or self._follows_polynomial(index)
        )
        if is_in_function and any(self._is_after_comparison(*test) for test in tests):
            return True
        return self._is_at_test_of_sign(index) and self._shares_line_with_polynomial(index)

    def _is_at_test_of_sign(self, index: int) -> bool:
        """Whether a branch at either end of an instruction's basic block asks if an integer is negative."""
        block = self._facts.flow.blocks[self._facts.flow.block_number(index)]
        branches = (each for each in (block.start - 1, block.end - 1) if each in self._facts.semantics)
        tests = ((each, node) for each in branches for node in walk([self._facts.semantics[each].guard]))
        values = (
            v for each, node in tests if node.op is ops.REGISTER for v in self._library.values_behind(each, node.detail)
        )
        return any(node.op is ops.SLT and is_constant(node.args[1], 0) for node in walk(values))

    def _shares_line_with_polynomial(self, index: int) -> bool:
        instructions = self._facts.code.instructions
        frames = instructions[index].frames
        operations = (
            self._library.operation(i) for i, each in enumerate(instructions) if frames and each.frames == frames
        )
        return sum(bool(each and each.arithmetic is Arithmetic.FUSED) for each in operations) >= POLYNOMIAL_STEPS

    def _follows_polynomial(self, index: int) -> bool:
        return sum(each.operands[-1].word.op is ops.CONSTANT for each in self._recent_terms(index)) >= POLYNOMIAL_TERMS

    def _float_selection(self, index: int, select: Node, guard: Node) -> Selection | None:
        test, other, special = select.args
        bits = self._library.constant(index, special) or 0
        if not (field := _INFINITIES.get(bits & ~SIGN) or _NANS.get(bits)):
            return None
        if bits not in _NANS and self._is_logarithm(index, other):
            return Selection(_logarithm_of_zero(field), bits)
        if bits & SIGN and bits not in _NANS:
            return None
        test = test if guard.op is ops.CONSTANT else guard
        operands = self._compared(index, test)
        # An exponential that is out of range is zero or an infinity, by the sign of its argument.
        saturates = self._library.constant(index, other) == 0 and self._is_after_comparison(index, test)
        is_saturation = bits in _INFINITIES and saturates and self._follows_polynomial(index)
        if not (is_saturation or operands and (bits in _NANS or self._is_range_test(index, operands))):
            return None
        return Selection(FloatOperation(Arithmetic.FUNCTION, field, tuple(operands)), bits)

    def _is_logarithm(self, index: int, value: Node, may_scale: bool = True) -> bool:
        """Whether a value may come from `x * inf + inf`, a logarithm's NaN, perhaps negated or scaled."""
        registers = (node.detail for node in walk([value]) if node.op is ops.REGISTER)
        for source in (source for register in registers for source in self._library.producers(index, register)):
            if not (operation := self._library.operation(source)):
                negated = (
                    self._library.writes(source) if may_scale and self._library.is_step(source, Step.FLOAT_ADD) else ()
                )
                if any(self._is_logarithm(source, each.value, may_scale=False) for each in negated):
                    return True
                continue
            if operation.arithmetic is Arithmetic.FUSED and self._has_constant_infinity(source, operation):
                return True
            varying = [each.word for each in operation.operands if each.word.op is not ops.CONSTANT]
            if may_scale and len(varying) == 1 and self._is_logarithm(source, varying[0], may_scale=False):
                return True
        return False

    def _is_after_comparison(self, index: int, test: Node) -> bool:
        predicates = (node.detail for node in walk([test]) if node.op is ops.REGISTER)
        return any(
            node.op is ops.FCMP for each in predicates for node in walk(self._library.values_behind(index, each))
        )

    def _compared(self, index: int, test: Node) -> list[FloatOperand]:
        """Return the floats whose comparison decides a test, if their registers still have them."""
        predicates = [node.detail for node in walk([test]) if node.op is ops.REGISTER]
        sources = self._library.producers(index, predicates[0]) if len(predicates) == 1 else ()
        if len(sources) != 1 or not 0 <= (source := min(sources)) < index:
            return []
        operands = list(compared_by(self._facts.code.instructions[source].form, self._facts.code.arch))
        registers = sum({BIT[each.register] for each in operands if each.register})
        is_kept = not any(usage.writes & registers for usage in self._facts.usages[source:index])
        return operands if is_kept else []

    def _is_range_test(self, index: int, operands: list[FloatOperand]) -> bool:
        """Whether a value is compared with a limit, just after a polynomial. A mask's condition is not like that."""
        limits = [each.word.detail & ~SIGN for each in operands if each.word.op is ops.CONSTANT]
        if not limits or not 0 < limits[0] < operands[0].field.infinity:
            return False
        return self._follows_polynomial(index)

    def _recent_terms(self, index: int) -> list[FloatOperation]:
        """Return the multiply-adds that come shortly before an instruction, on its line."""
        recent = self._library.recent_operations(index, POLYNOMIAL_STEPS)
        return [each for each in recent if each.arithmetic is Arithmetic.FUSED]
