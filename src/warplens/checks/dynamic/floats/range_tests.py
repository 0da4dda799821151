"""Recognise the tests by which an inlined math function returns a special constant, and find what they have tested.

A mask also selects a constant, so each test is known by a limit or by a shape that is peculiar to the math library.
The tested value is a *witness*: it is kept when it is tested, and it is later the operand of the constant's birth.
"""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.floats.library_code import LibraryCode
from warplens.checks.dynamic.floats.operations import FloatField, FloatOperand, compared
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.types import F32, F64
from warplens.isa.formats import DOUBLE, SINGLE
from warplens.isa.steps import Step
from warplens.program.operands import Register

_SINGLE, _DOUBLE = FloatField(SINGLE), FloatField(DOUBLE)
_DOUBLE_NAN = 0xFFF80000
_SIGN = 1 << 31
_FIELDS = {field.infinity | sign: field for field in (_SINGLE, _DOUBLE) for sign in (0, _SIGN)}
_FIELDS |= {SINGLE.nan: _SINGLE, _DOUBLE_NAN: _DOUBLE}
_LARGEST_SUBNORMALS = {_SINGLE: 0x7FFFFF, _DOUBLE: 0xFFFFF}
_LARGEST_SINGLE, _LARGEST_DOUBLE = _SINGLE.infinity - 1, _DOUBLE.infinity - 1
_ONE = F64.encode(1.0) >> 32
_SINH_LIMIT, _GAMMA_LIMIT = F64.encode(710.4758600739439) >> 32, F64.encode(171.6243769563027) >> 32
_GAMMA_CLAMP, _EXPM1_CLAMP = F32.encode(41.1), F32.encode(88.72284)
_EXPM1_HALVING = F32.encode(25.0)
"""From this exponent on, `expm1f` computes half of its result, and doubles that."""
_POWER_LIMIT = F32.encode(152.0)
_ROOT_OF_TWO_PI = F32.encode(2.5066282746)
_NEAR = 16
_MOST_WITNESSES = 2


class Witness(NamedTuple):
    """A float that the instruction with the index `at` reads."""

    at: int
    operand: FloatOperand


class RangeResult(NamedTuple):
    """A function's result in a register, which its witnesses must explain if it has some `bits`, or else is special."""

    register: Register
    field: FloatField
    bits: int | None
    witnesses: tuple[Witness, ...]


class RangeTests:
    """The `results` of one kernel's range tests, by the index of the instruction that selects or branches."""

    def __init__(self, library: LibraryCode) -> None:
        self._library = library
        self._facts = library.facts
        self.results: dict[int, RangeResult] = {}
        for index, meaning in self._facts.semantics.items():
            if index not in library.in_routines:
                found = self._at_branch(index) if transfers(meaning) else self._at_write(index)
                if result := next(found, None):
                    self.results[index] = result

    def _at_branch(self, index: int) -> Iterator[RangeResult]:
        """Yield a constant that is set just before a branch skips the rest of its function."""
        guard = self._facts.semantics[index].guard
        for source in reversed(self._near(index)) if guard.op is not ops.CONSTANT else ():
            for write in self._library.writes(source) if source < index else ():
                is_constant = write.value.op is ops.CONSTANT and write.when.op is ops.CONSTANT
                if is_constant and not any(write.register == w.register for w in self._writes_in(source + 1, index)):
                    yield from self._judged(index, write.register, guard, write.value.detail, None)

    def _writes_in(self, start: int, stop: int) -> Iterator[Write]:
        return (write for index in range(start, stop) for write in self._library.writes(index))

    def _at_write(self, index: int) -> Iterator[RangeResult]:
        writes = self._library.writes(index)
        if len(writes) != 1 or (write := writes[0]).register.file != "R":
            return
        value = write.value.args[0] if write.value.op is ops.BITCAST else write.value
        if value.op is ops.SELECT and value.type.floating and self._is_step(index, Step.FLOAT_SELECT):
            test, *arms = value.args
            first, second = (self._arm(index, arm) for arm in arms)
            if {first, second} == {0, _SINGLE.infinity}:
                yield from self._saturated_power(index, write)
            yield from self._judged(index, write.register, test, second, first)
            yield from self._judged(index, write.register, test, first, second)
        elif value.op is ops.CONSTANT and write.when.op is not ops.CONSTANT:
            yield from self._judged(index, write.register, write.when, value.detail, None)
        elif _ROOT_OF_TWO_PI in self._literals(index):
            yield from self._unclamped(index, write.register, _GAMMA_CLAMP)
        elif self._is_step(index, Step.FLOAT_ADD) and _EXPM1_HALVING in self._literals(
            self._source_of(index, write.when)
        ):
            yield from self._unclamped(index, write.register, _EXPM1_CLAMP)

    def _arm(self, index: int, arm: Node) -> int | None:
        """Return the bits of a constant that an instruction may select."""
        if arm.op is not ops.FNEG:
            return self._library.constant(index, arm)
        bits = self._arm(index, arm.args[0])
        return None if bits is None else bits ^ _SIGN

    def _saturated_power(self, index: int, write: Write) -> Iterator[RangeResult]:
        """Yield the infinity that `powf` gives if the logarithm of its result is beyond a limit."""
        at = self._source_of(index, write.when)
        if at is not None and _POWER_LIMIT in self._literals(at) and (witnesses := self._read_as(at, _SINGLE)):
            yield RangeResult(write.register, _SINGLE, _SINGLE.infinity, witnesses[:1])

    def _unclamped(self, index: int, register: Register, limit: int) -> Iterator[RangeResult]:
        """Yield the last step of a function that has clamped its argument to a limit, and so has lost an infinity."""

        def earlier(at: int) -> Iterator[int]:
            reads = self._facts.producers.of.get(at, {}).values() if limit not in self._literals(at) else ()
            return (source for sources in reads for source in sources if 0 <= source < at)

        tests = [at for at in reachable([index], earlier) if limit in self._literals(at)]
        if tests and (witnesses := self._read_as(max(tests), _SINGLE)):
            yield RangeResult(register, _SINGLE, None, witnesses[:1])

    def _judged(
        self, index: int, register: Register, test: Node, bits: int | None, other: int | None
    ) -> Iterator[RangeResult]:
        """Yield a result if a test that chooses between the constant `bits` and perhaps an `other` is the library's."""
        if not (field := _FIELDS.get(bits or 0)) or (at := self._source_of(index, test)) is None:
            return
        operands = self._compared(at)
        limits = {self._library.constant(at, each.word) for each in operands}
        tested = tuple(
            Witness(at, each) for each in operands if each.register and self._library.constant(at, each.word) is None
        )
        if not operands and self._is_step(at, Step.COMPARE_INTEGERS) and self._literals(at) <= {0, 1, 0xFFFFFFFF}:
            tested = self._read_as(at, _DOUBLE)
            # The exponentials saturate by the argument's sign, and `asin` takes the root of a negative number.
            saturates = bits == _DOUBLE.infinity and other in (0, _ONE | _SIGN) and self._has_nan_test(tested)
            is_known = len(tested) == 1 and (saturates or bits == _DOUBLE_NAN and self._has_root(tested))
        elif bits in (SINGLE.nan, _DOUBLE_NAN) and self._is_guarded_selection(index) and self._is_rounded(tested):
            is_known = True  # `pow` has a negative base, and an exponent that is not whole.
        elif bits == SINGLE.nan:  # `fmodf` and `remainderf` test their divisor, just after their dividend.
            dividend = self._dividend(index, at)
            is_known = bool(dividend) and 0 in limits
            tested += dividend
        elif bits == _DOUBLE_NAN:  # `fmod` and `remainder` have a divisor of zero, or an infinite dividend.
            by_zero = 0 in limits and self._has_limit(self._near(at), _LARGEST_DOUBLE)
            of_infinity = field.infinity in limits and sum(map(self._is_nan_test, self._near(at))) > 1
            is_known = by_zero or of_infinity or self._skips_whole_numbers(index, tested)
        elif other == _DOUBLE_NAN:  # `erfinv` and `y1` have a pole at the edge of their domains.
            is_known = bool(limits & {0, _ONE})
        elif bits != field.infinity:  # `logb` counts the leading zeros of a subnormal number, unless that is zero.
            near = self._near(at, 2 * _NEAR)
            counts = any(self._is_step(each, Step.FIND_HIGHEST_BIT) for each in near)
            is_known = 0 in limits and counts and self._has_limit(near, _LARGEST_SUBNORMALS[field])
        elif field.infinity | _SIGN in limits:  # `erfinvf` has taken the logarithm of zero.
            is_known = self._has_root(tested)
        else:
            is_cosh = self._is_nan_test(at) and self._has_limit(self._near(at, 4 * _NEAR), _SINH_LIMIT)
            is_limit = field is _DOUBLE and (is_cosh or bool(limits & {_SINH_LIMIT, _GAMMA_LIMIT}))
            is_known = is_limit or self._is_pole(index, tested)
        if is_known and tested and all(each.operand.field == field for each in tested):
            yield RangeResult(register, field, None if other == _DOUBLE_NAN else bits, tested[:_MOST_WITNESSES])

    def _dividend(self, index: int, at: int) -> tuple[Witness, ...]:
        """Return the float that is tested for being finite, for the comparison `at` or for an arm of a selection."""
        arms = (
            source
            for _, each in self._read_as(index, _SINGLE)
            for source in self._library.producers(index, each.register)
        )
        for step in (at, *arms):
            inner = self._source_of(step, *(write.value for write in self._library.writes(step)))
            if inner is not None and self._has_limit([inner], _LARGEST_SINGLE):
                return self._read_as(inner, _SINGLE)
        return ()

    def _is_guarded_selection(self, index: int) -> bool:
        return self._is_step(index, Step.FLOAT_SELECT) and self._facts.semantics[index].guard.op is not ops.CONSTANT

    def _is_rounded(self, tested: tuple[Witness, ...]) -> bool:
        """Whether a value is compared with a rounded one."""
        sources = (source for at, operand in tested for source in self._library.producers(at, operand.register))
        return len(tested) == 2 and any(self._is_step(source, Step.ROUND) for source in sources)

    def _skips_whole_numbers(self, index: int, tested: tuple[Witness, ...]) -> bool:
        """Whether the second of two branches compares a value with its rounding, as the gamma functions do."""
        branches = [each for each in self._near(index) if each <= index and self._is_step(each, Step.BRANCH)]
        return index in branches[1:] and self._is_rounded(tested)

    def _is_pole(self, index: int, tested: tuple[Witness, ...]) -> bool:
        """Whether whole numbers skip a `sinpi`, which rounds in two ways, as the negative ones do in `lgamma`."""
        skipped = [each for each in self._near(index, 4 * _NEAR) if each > index]
        has_sine = all(any(self._is_step(each, step) for each in skipped) for step in (Step.TO_INTEGER, Step.ROUND))
        return has_sine and self._skips_whole_numbers(index, tested)

    def _has_nan_test(self, tested: tuple[Witness, ...]) -> bool:
        return any(
            self._is_nan_test(each) and operand.register in self._facts.semantics[each].reads
            for at, operand in tested
            for each in self._near(at, 4 * _NEAR)
        )

    def _has_root(self, tested: tuple[Witness, ...]) -> bool:
        return any(
            self._is_step(each, Step.SPECIAL_FUNCTION) and operand.register in self._facts.semantics[each].reads
            for at, operand in tested
            for each in self._near(at, 8 * _NEAR)
        )

    def _is_nan_test(self, index: int) -> bool:
        """Whether a double is tested for being a NaN, which may be done by comparing it with infinity."""
        is_direct = "NAN" in self._facts.code.instructions[index].form.modifiers
        return self._is_step(index, Step.COMPARE_DOUBLES) and (
            is_direct
            or any(
                each.word.op is ops.CONSTANT and each.word.detail == _DOUBLE.infinity for each in self._compared(index)
            )
        )

    def _has_limit(self, indices: list[int], limit: int) -> bool:
        """Whether any of some instructions compares a float's bits with a limit, or with the next number."""
        return any(
            self._is_step(each, Step.COMPARE_INTEGERS) and {limit, limit + 1} & self._literals(each) for each in indices
        )

    def _source_of(self, index: int, *tests: Node) -> int | None:
        """Return the instruction that sets the only predicate in some tests."""
        predicates = [node.detail for node in walk(tests) if node.op is ops.REGISTER and node.detail.file == "P"]
        sources = self._library.producers(index, predicates[0]) if len(predicates) == 1 else ()
        # A guarded comparison does not hide the ones before it, but a selection with the same guard sees only it.
        last = max((each for each in sources if 0 <= each < index), default=None)
        semantics = self._facts.semantics
        is_only = last is not None and (len(sources) == 1 or semantics[last].guard is semantics[index].guard)
        return last if is_only else None

    def _near(self, index: int, distance: int = _NEAR) -> list[int]:
        """Return the instructions around one that are on its line."""
        instructions = self._facts.code.instructions
        around = (each for each in range(index - distance, index + distance) if each in self._facts.semantics)
        return [each for each in around if instructions[each].frames == instructions[index].frames]

    def _is_step(self, index: int, step: Step) -> bool:
        return index >= 0 and step.is_made_by(self._facts.code.instructions[index].form)

    def _nodes(self, index: int) -> Iterator[Node]:
        return iter(walk(write.value for write in self._library.writes(index)))

    def _literals(self, index: int | None) -> set[int]:
        return {node.detail for node in (() if index is None else self._nodes(index)) if node.op is ops.CONSTANT}

    def _compared(self, index: int) -> list[FloatOperand]:
        return next((compared(node) for node in self._nodes(index) if node.op is ops.FCMP), [])

    def _read_as(self, index: int, field: FloatField) -> tuple[Witness, ...]:
        registers = (each for each in self._facts.semantics[index].reads if each.file == "R")
        return tuple(Witness(index, FloatOperand(register_leaf(each), field)) for each in registers)
