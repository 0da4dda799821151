"""Recognise the tests by which an inlined math function returns a special constant, and find what they have tested.

A mask also selects a constant. The library's NaN has bits of its own, so any test of a float that chooses it counts.
An infinity counts if it takes over from an approximation at a large limit, or is chosen by a test for special values.
Any other test is known by a limit or by a shape that is peculiar to one function.
The tested value is a *witness*: it is kept when it is tested, and it is later the operand of the constant's birth.
"""

import itertools
from collections.abc import Container, Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.floats.library_code import (
    DOUBLE_FIELD,
    DOUBLE_NAN,
    SIGN,
    SINGLE_FIELD,
    LibraryCode,
)
from warplens.checks.dynamic.floats.operations import FloatField, FloatOperand, compared_by
from warplens.checks.dynamic.floats.state import Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.types import BOOL, F32, F64
from warplens.ir.values import TRUE, Value
from warplens.isa.formats import SINGLE
from warplens.isa.steps import Step
from warplens.program.operands import PREDICATE_FILES, Memory, Register

_FIELDS = {field.infinity | sign: field for field in (SINGLE_FIELD, DOUBLE_FIELD) for sign in (0, SIGN)}
_FIELDS |= {SINGLE.nan: SINGLE_FIELD, DOUBLE_NAN: DOUBLE_FIELD}
_LARGEST_SUBNORMALS = {SINGLE_FIELD: 0x7FFFFF, DOUBLE_FIELD: 0xFFFFF}
_ONE = F64.encode(1.0) >> 32
_GAMMA_CLAMP, _EXPM1_CLAMP = F32.encode(41.1), F32.encode(88.72284)
_EXPM1_HALVING = F32.encode(25.0)
"""From this exponent on, `expm1f` computes half of its result, and doubles that."""
_OLD_GAMMA_CLAMP, _OLD_GAMMA_SPLIT = F32.encode(36.0), F32.encode(34.03)
"""Triton has an older `tgammaf`, which keeps one factor for a last step if its argument is beyond the split."""
_POWER_LIMIT = F32.encode(152.0)
_ROOT_OF_TWO_PI = F32.encode(2.5066282746)
_LEAST_OVERFLOWING = {SINGLE_FIELD: F32.encode(9.0), DOUBLE_FIELD: F64.encode(9.0) >> 32}
"""No function of the library overflows for an argument of a smaller magnitude, other than at a pole."""
_SIGN_TESTS = {0, 1, 0xFFFFFFFF}
_COMPILERS_BANK = 2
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
    arithmetic: Arithmetic = Arithmetic.FUNCTION
    when: Node = TRUE.node
    """The lanes in which a selection takes the constant."""
    is_preset: bool = False
    """Whether the register has the constant already, and keeps it in the lanes that a guard leaves out."""


class RangeTests:
    """The `results` of one kernel's range tests, by the index of the instruction that selects or branches."""

    def __init__(self, library: LibraryCode, in_routines: Container[int]) -> None:
        self._library = library
        self._facts = library.facts
        self.results: dict[int, RangeResult] = {}
        for index, meaning in self._facts.semantics.items():
            if index not in in_routines:
                at_write = itertools.chain(self._at_write(index), self._at_guard(index))
                found = self._at_branch(index) if transfers(meaning) else at_write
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

    def _at_guard(self, index: int) -> Iterator[RangeResult]:
        """Yield a constant that is set just before a function's last step, which has a guard."""
        written = {write.register for write in self._library.writes(index) if write.value.op is not ops.CONSTANT}
        presets = self._at_branch(index) if any(each.file == "R" for each in written) else ()
        return (each._replace(is_preset=True) for each in presets if each.register in written)

    def _writes_in(self, start: int, stop: int) -> Iterator[Write]:
        return (write for index in range(start, stop) for write in self._library.writes(index))

    def _at_write(self, index: int) -> Iterator[RangeResult]:
        writes = self._library.writes(index)
        if len(writes) != 1 or (write := writes[0]).register.file != "R":
            return
        value = write.value.args[0] if write.value.op is ops.BITCAST else write.value
        is_of_floats = self._library.is_step(index, Step.FLOAT_SELECT) and value.type.floating
        if value.op is ops.SELECT and (is_of_floats or self._library.is_step(index, Step.SELECT)):
            test, *arms = value.args
            yield from self._old_gamma(index, write.register, test)
            first, second = (self._arm(index, arm) for arm in arms)
            if is_of_floats and {first, second} == {0, SINGLE_FIELD.infinity}:
                yield from self._saturated_power(index, write)
            for bits, other, chosen in ((second, first, (~Value(test, BOOL)).node), (first, second, test)):
                found = self._judged(index, write.register, test, bits, other)
                for result in (e for e in found if is_of_floats or self._is_nan_test(e.witnesses[0].at)):
                    yield result._replace(when=chosen) if result.bits else result
        elif value.op is ops.CONSTANT and write.when.op is not ops.CONSTANT:
            yield from self._judged(index, write.register, write.when, value.detail, None)
        elif _ROOT_OF_TWO_PI in self._library.literals(index):
            yield from self._unclamped(index, write.register, _GAMMA_CLAMP)
        elif self._library.is_step(index, Step.FLOAT_ADD) and _EXPM1_HALVING in self._library.literals(
            self._source_of(index, write.when)
        ):
            yield from self._unclamped(index, write.register, _EXPM1_CLAMP)
        else:
            yield from self._old_gamma(index, write.register, write.when)

    def _old_gamma(self, index: int, register: Register, test: Node) -> Iterator[RangeResult]:
        if _OLD_GAMMA_SPLIT in self._library.literals(self._source_of(index, test)):
            yield from self._unclamped(index, register, _OLD_GAMMA_CLAMP)

    def _arm(self, index: int, arm: Node) -> int | None:
        """Return the bits of a constant that an instruction may select."""
        if arm.op is not ops.FNEG:
            return self._library.constant(index, arm)
        bits = self._arm(index, arm.args[0])
        return None if bits is None else bits ^ SIGN

    def _saturated_power(self, index: int, write: Write) -> Iterator[RangeResult]:
        """Yield the infinity that `powf` gives if the logarithm of its result is beyond a limit."""
        at = self._source_of(index, write.when)
        if (
            at is not None
            and _POWER_LIMIT in self._library.literals(at)
            and (witnesses := self._read_as(at, SINGLE_FIELD))
        ):
            yield RangeResult(write.register, SINGLE_FIELD, SINGLE_FIELD.infinity, witnesses[:1])

    def _unclamped(self, index: int, register: Register, limit: int) -> Iterator[RangeResult]:
        """Yield the last step of a function that has clamped its argument to a limit, and so has lost an infinity."""

        def earlier(at: int) -> Iterator[int]:
            reads = self._facts.producers.of.get(at, {}).values() if limit not in self._library.literals(at) else ()
            return (source for sources in reads for source in sources if 0 <= source < at)

        tests = [at for at in reachable([index], earlier) if limit in self._library.literals(at)]
        if tests and (witnesses := self._read_as(max(tests), SINGLE_FIELD)):
            yield RangeResult(register, SINGLE_FIELD, None, witnesses[:1])

    def _judged(
        self, index: int, register: Register, test: Node, bits: int | None, other: int | None
    ) -> Iterator[RangeResult]:
        """Yield a result if a test that chooses between the constant `bits` and perhaps an `other` is the library's."""
        if not (field := _FIELDS.get(bits or 0)):
            return
        tested = self._of_own_nan(index, register, test, field) if bits in (SINGLE.nan, DOUBLE_NAN) else ()
        if not tested and (at := self._source_of(index, test)) is not None:
            is_saturation = bits == field.infinity and self._saturates(index, at, field)
            is_pole = (bits or 0) & ~SIGN == field.infinity and self._follows_nan(index, register)
            tested = (
                self._tested(at) if is_saturation or is_pole else self._of_known_test(index, at, field, bits, other)
            )
        if tested and all(each.operand.field == field for each in tested):
            yield RangeResult(register, field, None if other in _FIELDS else bits, tested[:_MOST_WITNESSES])

    def _tested(self, at: int) -> tuple[Witness, ...]:
        """Return the floats that an instruction compares, other than constants."""
        varying = (each for each in self._compared(at) if self._library.constant(at, each.word) is None)
        return tuple(dict.fromkeys(Witness(at, each) for each in varying if each.register))

    def _deciding(self, index: int, test: Node) -> list[int]:
        """Return the instructions whose predicates go into a test, the latest first."""

        def earlier(at: int) -> Iterator[int]:
            reads = self._facts.producers.of.get(at, {}).items()
            return (each for register, sources in reads if register.file == "P" for each in sources if 0 <= each < at)

        last = self._source_of(index, test)
        return [] if last is None else sorted(reachable([last], earlier), reverse=True)

    def _of_own_nan(self, index: int, register: Register, test: Node, field: FloatField) -> tuple[Witness, ...]:
        """Return the floats by which a test chooses the library's NaN. In a float, that has the bits of `INT_MAX`."""
        is_float = field is DOUBLE_FIELD or self._library.is_step(index, Step.FLOAT_SELECT)
        if not (is_float or self._library.is_among_floats(index, register)):
            return ()
        found: tuple[Witness, ...] = ()
        for at in self._deciding(index, test):
            tests_sign = self._library.is_step(at, Step.COMPARE_INTEGERS) and self._library.literals(at) <= _SIGN_TESTS
            if self._has_limit([at], field.infinity - 1) or tests_sign and self._library.follows_double_pow(index):
                found += self._read_as(at, field)
            found += self._tested(at)
        is_selection = field is SINGLE_FIELD and self._library.is_step(index, Step.FLOAT_SELECT)
        return found + (self._dividend(index) if found and is_selection else ())

    def _follows_nan(self, index: int, register: Register) -> bool:
        """Whether a branch comes just after one that gives the library's NaN, so that it tests the edge of a domain."""
        earlier = (each for each in self._near(index, _NEAR // 2) if each < index and each in self.results)
        results = (self.results[each] for each in earlier if self._library.is_step(each, Step.BRANCH))
        has_nan = any(each.register == register and each.bits in (SINGLE.nan, DOUBLE_NAN) for each in results)
        return has_nan and self._library.is_step(index, Step.BRANCH)

    def _saturates(self, index: int, at: int, field: FloatField) -> bool:
        """Whether one comparison alone chooses an infinity, by a test for special values or by a large limit."""
        nodes = walk(write.value for write in self._library.writes(at))
        if any(node.op is ops.REGISTER and node.detail.file in PREDICATE_FILES for node in nodes):
            return False
        limits = [bits & ~SIGN for each in self._compared(at) if (bits := self._library.constant(at, each.word))]
        if field.infinity in limits or self._is_nan_test(at):
            return True
        operands = self._facts.code.instructions[at].form.operands
        is_large = any(isinstance(each, Memory) and each.bank == _COMPILERS_BANK for each in operands)
        is_large = is_large or any(_LEAST_OVERFLOWING[field] <= each < field.infinity - 1 for each in limits)
        return is_large and self._library.follows_approximation(index)

    def _of_known_test(
        self, index: int, at: int, field: FloatField, bits: int | None, other: int | None
    ) -> tuple[Witness, ...]:
        """Return the floats that the comparison `at` has tested, if it is that of one of the library's functions."""
        operands = self._compared(at)
        limits = {self._library.constant(at, each.word) for each in operands}
        tested = self._tested(at)
        if (
            not operands
            and self._library.is_step(at, Step.COMPARE_INTEGERS)
            and self._library.literals(at) <= _SIGN_TESTS
        ):
            tested = self._read_as(at, DOUBLE_FIELD)
            # The exponentials saturate by the argument's sign, and `asin` takes the root of a negative number.
            saturates = bits == DOUBLE_FIELD.infinity and other in (0, _ONE | SIGN) and self._has_nan_test(tested)
            is_known = len(tested) == 1 and (saturates or bits == DOUBLE_NAN and self._has_root(tested))
        elif bits in (SINGLE.nan, DOUBLE_NAN):
            is_known = False
        elif other == DOUBLE_NAN:  # `erfinv` and `y1` have a pole at the edge of their domains.
            is_known = bool(limits & {0, _ONE})
        elif bits != field.infinity:  # `logb` counts the leading zeros of a subnormal number, unless that is zero.
            near = self._near(at, 2 * _NEAR)
            counts = any(self._library.is_step(each, Step.FIND_HIGHEST_BIT) for each in near)
            is_known = 0 in limits and counts and self._has_limit(near, _LARGEST_SUBNORMALS[field])
        elif field.infinity | SIGN in limits:  # `erfinvf` has taken the logarithm of zero.
            is_known = self._has_root(tested)
        else:
            is_known = self._is_pole(index, tested)
        return tested if is_known else ()

    def _dividend(self, index: int) -> tuple[Witness, ...]:
        """Return a float that is tested for being finite to make an arm of a selection, as in `fmodf`."""
        for _, arm in self._read_as(index, SINGLE_FIELD):
            for step in self._library.producers(index, arm.register):
                inner = self._source_of(step, *(write.value for write in self._library.writes(step)))
                if inner is not None and self._has_limit([inner], SINGLE_FIELD.infinity - 1):
                    return self._read_as(inner, SINGLE_FIELD)
        return ()

    def _is_rounded(self, tested: tuple[Witness, ...]) -> bool:
        """Whether a value is compared with a rounded one."""
        sources = (source for at, operand in tested for source in self._library.producers(at, operand.register))
        return len(tested) == 2 and any(self._library.is_step(source, Step.ROUND) for source in sources)

    def _skips_whole_numbers(self, index: int, tested: tuple[Witness, ...]) -> bool:
        """Whether the second of two branches compares a value with its rounding, as the gamma functions do."""
        branches = [each for each in self._near(index) if each <= index and self._library.is_step(each, Step.BRANCH)]
        return index in branches[1:] and self._is_rounded(tested)

    def _is_pole(self, index: int, tested: tuple[Witness, ...]) -> bool:
        """Whether whole numbers skip a `sinpi`, which rounds in two ways, as the negative ones do in `lgamma`."""
        skipped = [each for each in self._near(index, 4 * _NEAR) if each > index]
        has_sine = all(
            any(self._library.is_step(each, step) for each in skipped) for step in (Step.TO_INTEGER, Step.ROUND)
        )
        return has_sine and self._skips_whole_numbers(index, tested)

    def _has_nan_test(self, tested: tuple[Witness, ...]) -> bool:
        return any(
            self._is_nan_test(each) and operand.register in self._facts.semantics[each].reads
            for at, operand in tested
            for each in self._near(at, 4 * _NEAR)
        )

    def _has_root(self, tested: tuple[Witness, ...]) -> bool:
        return any(
            self._library.is_step(each, Step.SPECIAL_FUNCTION) and operand.register in self._facts.semantics[each].reads
            for at, operand in tested
            for each in self._near(at, 8 * _NEAR)
        )

    def _is_nan_test(self, index: int) -> bool:
        """Whether a double is tested for being a NaN, which may be done by comparing it with infinity."""
        is_direct = "NAN" in self._facts.code.instructions[index].form.modifiers
        return self._library.is_step(index, Step.COMPARE_DOUBLES) and (
            is_direct
            or any(
                each.word.op is ops.CONSTANT and each.word.detail == DOUBLE_FIELD.infinity
                for each in self._compared(index)
            )
        )

    def _has_limit(self, indices: list[int], limit: int) -> bool:
        """Whether any of some instructions compares a float's bits with a limit, or with the next number."""
        return any(
            self._library.is_step(each, Step.COMPARE_INTEGERS) and {limit, limit + 1} & self._library.literals(each)
            for each in indices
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

    def _compared(self, index: int) -> tuple[FloatOperand, ...]:
        return compared_by(self._facts.code.instructions[index].form, self._facts.code.arch)

    def _read_as(self, index: int, field: FloatField) -> tuple[Witness, ...]:
        registers = (each for each in self._facts.semantics[index].reads if each.file == "R")
        return tuple(Witness(index, FloatOperand(register_leaf(each), field)) for each in registers)
