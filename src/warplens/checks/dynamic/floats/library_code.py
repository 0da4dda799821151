"""Recognise the code in which the compiler's own arithmetic makes a special result without computing it.

The slow paths of division and of the roots assemble their results from bits, so a call of one counts as one operation.
The math library selects a special constant for an argument that is out of range, which is a birth, unlike a mask's.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.floats.operations import (
    FloatField,
    FloatOperand,
    FloatOperation,
    compared_by,
    float_results,
)
from warplens.checks.dynamic.floats.state import LOGARITHM_SCALES, MOST_OPERANDS, Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Action, Branch, Write
from warplens.ir.nodes import Node, constant, walk
from warplens.ir.types import U32
from warplens.isa.formats import DOUBLE, SINGLE
from warplens.isa.steps import Step
from warplens.program.operands import Register

_FLOAT_ROUTINE = re.compile(r"__cuda_sm\w+?_(?:dbl|d)?(div|rcp|sqrt|rsqrt)_(?![su]\d\d)\w+")
_MATH_FUNCTION = re.compile(
    r"(?:__nv_)?(?:(?P<binary>pow|fmod|remainder|hypot)|(?P<logarithm>log(?:2|10)?)|(?P<exponential>exp)|exp(?:2|10|m1)"
    r"|log1p|a?(?:sin|cos|tan)h?|erfc?inv|erfcx|normcdfinv|[lt]gamma)(?P<single>f)?"
)
"""The functions that a debug build calls, and that any other build has inlined."""
_ROUTINES = {"div": Arithmetic.QUOTIENT, "rcp": Arithmetic.RECIPROCAL}
_ROUTINES |= {"sqrt": Arithmetic.ROOT, "rsqrt": Arithmetic.RECIPROCAL_ROOT}
_SINGLE, _DOUBLE = FloatField(SINGLE), FloatField(DOUBLE)
_SIGN = 1 << 31
_INFINITIES = {field.infinity: field for field in (_SINGLE, _DOUBLE)}
_NANS = {SINGLE.nan: _SINGLE, 0xFFF80000: _DOUBLE}
"""The library's own NaNs. The `NAN` of C has other bits."""
_FIRST_ARGUMENT = Register("R", 4)
_NEAR = 8
_POLYNOMIAL_TERMS = 4
_POLYNOMIAL_STEPS = 32
_FURTHEST = 512


class RoutineCall(NamedTuple):
    arithmetic: Arithmetic
    arguments: list[Register]


class RoutineResult(NamedTuple):
    """The `registers` that a routine returns, of which the `tops` have a float's sign."""

    field: FloatField
    registers: list[Register]
    tops: set[Register]


class Selection(NamedTuple):
    """An operation whose result is the special constant `bits` wherever an instruction selects that, or any bits."""

    operation: FloatOperation
    bits: int | None


def _logarithm_of_zero(field: FloatField) -> FloatOperation:
    return FloatOperation(Arithmetic.LOGARITHM, field, (FloatOperand(constant(U32, 0), field),))


def _bare(node: Node) -> Node:
    return _bare(node.args[0]) if node.op is ops.BITCAST else node


class LibraryCode:
    """The compiler's routines and math functions in one kernel. Instructions are identified by their index."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.in_routines: set[int] = set()
        self.calls: dict[int, RoutineCall] = {}
        self.returns: dict[int, RoutineResult] = {}
        code = facts.code
        self._has_double_pow = any("__internal_accurate_pow" in name for name in code.functions.values())
        starts = sorted(code.index_at[address] for address in code.functions if address in code.index_at)
        for start, end in zip(starts, [*starts[1:], len(code.instructions)], strict=False):
            function = code.functions.get(code.instructions[start].address, "")
            if name := _MATH_FUNCTION.fullmatch(function):
                self._add_function(range(start, end), name)
            elif name := _FLOAT_ROUTINE.search(function):
                self._add_routine(range(start, end), _ROUTINES[name[1]], _SINGLE if "f32" in name[0] else _DOUBLE)

    def producers(self, index: int, register: Register | None) -> frozenset[int]:
        return self.facts.producers.of.get(index, {}).get(register, frozenset()) if register else frozenset()

    def writes(self, index: int) -> list[Write]:
        meaning = self.facts.semantics.get(index)
        return [effect for effect in meaning.effects if isinstance(effect, Write)] if meaning else []

    def literals(self, index: int | None) -> set[int]:
        writes = () if index is None else self.writes(index)
        return {node.detail for node in walk(write.value for write in writes) if node.op is ops.CONSTANT}

    def is_step(self, index: int, step: Step) -> bool:
        return index >= 0 and step.is_made_by(self.facts.code.instructions[index].form)

    @functools.cached_property
    def _alternatives(self) -> dict[Register, set[frozenset[int]]]:
        """For each register, the sets of writes of which any may reach the same read."""
        found = defaultdict[Register, set[frozenset[int]]](set)
        for reads in self.facts.producers.of.values():
            for register, sources in reads.items():
                if len(sources) > 1:
                    found[register].add(sources)
        return found

    def is_among_floats(self, index: int, register: Register) -> bool:
        """Whether what a register holds after an instruction is an alternative to a float that has been computed."""
        own = self.producers(index, register) | {index}
        own |= {i for i in range(max(index - _NEAR, 0), index) if any(w.register == register for w in self.writes(i))}
        others = (each for sources in self._alternatives[register] if sources & own for each in sources)
        return any(self._computes_float(each, register) for each in others if each >= 0)

    def _computes_float(self, index: int, register: Register) -> bool:
        """Whether an instruction writes a float from arithmetic or from a selection, or a copy of one."""
        moves = [w.value.detail for w in self.writes(index) if w.register == register and w.value.op is ops.REGISTER]
        steps = [index, *(source for each in moves for source in self.producers(index, each))]
        operations = (self._operation(each) for each in steps)
        is_computed = any(each and each.result == _SINGLE for each in operations)
        return is_computed or any(self.is_step(each, Step.FLOAT_SELECT) for each in steps)

    def follows_double_pow(self, index: int) -> bool:
        recent = range(max(index - _NEAR, 0), index)
        changes = (each for i in recent if i in self.facts.semantics for each in transfers(self.facts.semantics[i]))
        return self._has_double_pow and any(isinstance(each, Branch) and each.is_call for each in changes)

    def follows_approximation(self, index: int) -> bool:
        """Whether a polynomial or an exponential comes shortly before an instruction, on its line."""
        kinds = [each.arithmetic for each in self._recent_operations(index, 2 * _POLYNOMIAL_STEPS)]
        return Arithmetic.EXPONENTIAL in kinds or kinds.count(Arithmetic.FUSED) >= _POLYNOMIAL_TERMS

    def _copied_from(self, index: int, register: Register, body: range) -> set[tuple[int, Register]]:
        """Return a read of a register, and the reads in `body` whose values have been moved to it."""

        def earlier(read: tuple[int, Register]) -> Iterator[tuple[int, Register]]:
            for source in (each for each in self.producers(*read) if each in body):
                moves = (write.value for write in self.writes(source) if write.register == read[1])
                yield from ((source, value.detail) for value in moves if value.op is ops.REGISTER)

        return reachable([(index, register)], earlier)

    def _calls_and_returns(self, body: range) -> tuple[list[int], list[int]]:
        facts = self.facts
        entry = facts.code.instructions[body.start].address
        changes = ((index, each) for index, meaning in facts.semantics.items() for each in transfers(meaning))
        calls = [i for i, each in changes if isinstance(each, Branch) and each.is_call and each.target == entry]
        returns = [i for i in body if any(has_action(facts.flow.meanings[i], a) for a in (Action.RETURN, Action.POP))]
        return calls, returns

    def _add_function(self, body: range, name: re.Match[str]) -> None:
        """Add a math function, whose arguments and result are where the ABI puts them."""
        calls, returns = self._calls_and_returns(body)
        field, words = (_SINGLE, 1) if name["single"] else (_DOUBLE, 2)
        results = [_FIRST_ARGUMENT.following(word) for word in range(words)]
        arguments = [results[-1].following(words * position) for position in range(2 if name["binary"] else 1)]
        arithmetic = (
            Arithmetic.LOGARITHM
            if name["logarithm"]
            else Arithmetic.EXPONENTIAL
            if name["exponential"]
            else Arithmetic.FUNCTION
        )
        if calls:
            self.in_routines.update(body)
            self.returns |= dict.fromkeys(returns, RoutineResult(field, results, {results[-1]}))
            self.calls |= dict.fromkeys(calls, RoutineCall(arithmetic, arguments))

    def _add_routine(self, body: range, arithmetic: Arithmetic, field: FloatField) -> None:
        facts = self.facts
        calls, returns = self._calls_and_returns(body)
        reads = ((i, r) for i, by_register in facts.producers.of.items() if i not in body for r in by_register)
        uses = [(i, r) for i, r in reads if r.file == "R" and any(each in body for each in self.producers(i, r))]
        tops = {r for i, r in uses if field is _SINGLE or self._is_high_word(i, r, body)}
        self.in_routines.update(body)
        self.returns |= dict.fromkeys(returns, RoutineResult(field, sorted({r for _, r in uses}), tops))
        self.calls |= dict.fromkeys(calls, RoutineCall(arithmetic, self._arguments(body, returns, field)))

    def _is_high_word(self, index: int, register: Register, body: range) -> bool:
        """Whether a read gets the high word of a double that a routine has computed."""
        values = (value for read in self._copied_from(index, register, body) for value in self._values_behind(*read))
        return any(value.op is ops.HIGH for value in values)

    def _arguments(self, body: range, returns: list[int], field: FloatField) -> list[Register]:
        """Return the registers with the signs of a routine's arguments."""

        def from_caller(reads: Iterator[tuple[int, Register]]) -> set[Register]:
            copies = (copy for read in reads for copy in self._copied_from(*read, body))
            return {r for index, r in copies if r.file == "R" and all(p not in body for p in self.producers(index, r))}

        meanings = {index: self.facts.semantics[index] for index in body if index in self.facts.semantics}
        if field is _DOUBLE:
            nodes = ((index, node) for index in meanings for node in walk(w.value for w in self.writes(index)))
            highs = ((index, node.args[1]) for index, node in nodes if node.op is ops.PACK)
            found = from_caller((index, high.detail) for index, high in highs if high.op is ops.REGISTER)
        else:
            found = from_caller((index, register) for index, meaning in meanings.items() for register in meaning.reads)
        found -= from_caller((index, register) for index in returns for register in meanings[index].reads)
        return sorted(found)[:MOST_OPERANDS]

    def _operation(self, index: int) -> FloatOperation | None:
        """Return an instruction's first float operation."""
        code = self.facts.code
        words = float_results(code.instructions[index].form, code.arch).registers if index >= 0 else {}
        return next((operation for word in words.values() for operation in word.operations), None)

    def _arithmetic_behind(self, index: int, operand: FloatOperand) -> set[Arithmetic | None]:
        """Return what the producers of an operand compute. One on another line, or with no arithmetic, gives None."""
        instructions = self.facts.code.instructions
        sources = self.producers(index, operand.register)
        here = (
            each if each >= 0 and instructions[each].frames == instructions[index].frames else -1 for each in sources
        )
        return {operation.arithmetic if (operation := self._operation(each)) else None for each in here}

    def in_context(self, index: int, operation: FloatOperation) -> FloatOperation:
        """Rename an operation that is the last step of a fast division or of a math function."""
        operands = operation.operands
        if self._has_constant_infinity(index, operation):
            varying = tuple(each for each in operands if self.constant(index, each.word) is None)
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

    def _values_behind(self, index: int, register: Register | None) -> list[Node]:
        sources = self.producers(index, register)
        return [write.value for source in sources for write in self.writes(source) if write.register == register]

    def constant(self, index: int, word: Node) -> int | None:
        """Return the bits of a literal, or of a register that has been set to one."""
        word = _bare(word)
        reads = self._copied_from(index, word.detail, range(index)) if word.op is ops.REGISTER else ()
        values = {value for read in reads for value in self._values_behind(*read) if value.op is not ops.REGISTER}
        value, *others = values or [word]
        return value.detail if value.op is ops.CONSTANT and not others else None

    def _has_constant_infinity(self, index: int, operation: FloatOperation) -> bool:
        """Whether an operation makes a special result on purpose, as in `x * inf + inf`. A mask adds `-inf` instead."""
        infinities = sum(
            each.field in _INFINITIES.values()
            and self.constant(index, each.word) == each.field.infinity
            and not each.is_negated
            for each in operation.operands
        )
        if operation.arithmetic is Arithmetic.FUSED:
            return infinities == 2
        is_of_doubles = operation.result == _DOUBLE and operation.arithmetic is Arithmetic.SUM
        return is_of_doubles and infinities == 1 and len(self._recent_terms(index)) >= _POLYNOMIAL_TERMS

    def _is_scaled(self, index: int, operand: FloatOperand) -> bool:
        """Whether an operand may have been multiplied by the factor with which a logarithm makes a subnormal normal."""
        type = operand.field.format.storage
        factor = type.encode(LOGARITHM_SCALES[type.bits])
        reads = self._copied_from(index, operand.register, range(index)) if operand.register else ()
        values = (value for read in reads for value in self._values_behind(*read))
        return any(node.op is ops.CONSTANT and node.type is type and node.detail == factor for node in walk(values))

    def _is_shifted(self, index: int, operand: FloatOperand) -> bool:
        """Whether an operand is a power of two that was made by shifting an integer into the exponent."""
        return any(value.op in (ops.SHL, ops.MUL) for value in self._values_behind(index, operand.register))

    def selection(self, index: int, write: Write) -> Selection | None:
        """Recognise the write with which a math function gives its result for an argument that is out of range."""
        value = _bare(write.value)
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
        if field == _DOUBLE:
            inverts = value.op is ops.XOR or is_guarded and self._has_double_pow
        else:
            inverts = value.op is ops.XOR and self._is_after_comparison(index, write.when)
        inversion = FloatOperation(Arithmetic.RECIPROCAL, field, (FloatOperand(value.args[0], field),))
        return Selection(inversion, None) if inverts else None

    def _is_nan_of_function(self, index: int, write: Write) -> bool:
        """Whether a move of the library's NaN is on one side of a test, and follows a polynomial or a call of `pow`."""
        recent = range(max(index - _NEAR, 0), index)
        tests = [(index, write.when)] + [
            (i, self.facts.semantics[i].guard)
            for i in recent
            if i in self.facts.semantics and transfers(self.facts.semantics[i])
        ]
        is_in_function = (
            self._has_double_pow and _NANS[write.value.detail] == _DOUBLE or self._follows_polynomial(index)
        )
        return is_in_function and any(self._is_after_comparison(*test) for test in tests)

    def _follows_polynomial(self, index: int) -> bool:
        return sum(each.operands[-1].word.op is ops.CONSTANT for each in self._recent_terms(index)) >= _POLYNOMIAL_TERMS

    def _float_selection(self, index: int, select: Node, guard: Node) -> Selection | None:
        test, other, special = select.args
        bits = self.constant(index, special) or 0
        if not (field := _INFINITIES.get(bits & ~_SIGN) or _NANS.get(bits)):
            return None
        if bits not in _NANS and self._is_logarithm(index, other):
            return Selection(_logarithm_of_zero(field), bits)
        if bits & _SIGN and bits not in _NANS:
            return None
        test = test if guard.op is ops.CONSTANT else guard
        operands = self._compared(index, test)
        # An exponential that is out of range is zero or an infinity, by the sign of its argument.
        saturates = self.constant(index, other) == 0 and self._is_after_comparison(index, test)
        is_saturation = bits in _INFINITIES and saturates and self._follows_polynomial(index)
        if not (is_saturation or operands and (bits in _NANS or self._is_range_test(index, operands))):
            return None
        return Selection(FloatOperation(Arithmetic.FUNCTION, field, tuple(operands)), bits)

    def _is_logarithm(self, index: int, value: Node, may_scale: bool = True) -> bool:
        """Whether a value may come from `x * inf + inf`, a logarithm's NaN, perhaps negated or scaled."""
        registers = (node.detail for node in walk([value]) if node.op is ops.REGISTER)
        for source in (source for register in registers for source in self.producers(index, register)):
            if not (operation := self._operation(source)):
                negated = self.writes(source) if may_scale and self.is_step(source, Step.FLOAT_ADD) else ()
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
        return any(node.op is ops.FCMP for each in predicates for node in walk(self._values_behind(index, each)))

    def _compared(self, index: int, test: Node) -> list[FloatOperand]:
        """Return the floats whose comparison decides a test, if their registers still have them."""
        predicates = [node.detail for node in walk([test]) if node.op is ops.REGISTER]
        sources = self.producers(index, predicates[0]) if len(predicates) == 1 else ()
        if len(sources) != 1 or not 0 <= (source := min(sources)) < index:
            return []
        operands = list(compared_by(self.facts.code.instructions[source].form, self.facts.code.arch))
        registers = sum({BIT[each.register] for each in operands if each.register})
        is_kept = not any(usage.writes & registers for usage in self.facts.usages[source:index])
        return operands if is_kept else []

    def _is_range_test(self, index: int, operands: list[FloatOperand]) -> bool:
        """Whether a value is compared with a limit, just after a polynomial. A mask's condition is not like that."""
        limits = [each.word.detail & ~_SIGN for each in operands if each.word.op is ops.CONSTANT]
        if not limits or not 0 < limits[0] < operands[0].field.infinity:
            return False
        return self._follows_polynomial(index)

    def _recent_terms(self, index: int) -> list[FloatOperation]:
        """Return the multiply-adds that come shortly before an instruction, on its line."""
        recent = self._recent_operations(index, _POLYNOMIAL_STEPS)
        return [each for each in recent if each.arithmetic is Arithmetic.FUSED]

    def _recent_operations(self, index: int, steps: int) -> list[FloatOperation]:
        """Return the float operations among the last `steps` instructions before one that are on its line."""
        instructions = self.facts.code.instructions
        earlier = range(index - 1, max(index - _FURTHEST, -1), -1)
        same_line = [each for each in earlier if instructions[each].frames == instructions[index].frames]
        return [each for each in map(self._operation, same_line[:steps]) if each]
