"""Find the calls of the compiler's routines, each of which counts as one operation.

The slow paths of division and of the roots assemble their results from bits. A debug build also calls math functions.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.checks.dynamic.floats.library_code import DOUBLE_FIELD, SINGLE_FIELD, LibraryCode
from warplens.checks.dynamic.floats.operations import FloatField
from warplens.checks.dynamic.floats.state import MOST_OPERANDS, Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Action, Branch
from warplens.ir.nodes import walk
from warplens.program.operands import Register

_FLOAT_ROUTINE = re.compile(r"__cuda_sm\w+?_(?:dbl|d)?(div|rcp|sqrt|rsqrt)_(?![su]\d\d)\w+")
_MATH_FUNCTION = re.compile(
    r"(?:__nv_)?(?:(?P<binary>pow|fmod|remainder|r?hypot|fdim)|(?P<logarithm>log(?:2|10)?)|(?P<exponential>exp)|exp(?:2|10|m1)"
    r"|log1p|a?(?:sin|cos|tan)h?|erfc?inv|erfcx|normcdfinv|[lt]gamma|logb|rcbrt|(?:sin|cos)pi|ldexp|scalbn"
    r"|[jy][01]|cyl_bessel_i[01]|(?P<has_order>[jy]n))(?P<single>f)?"
)
"""The functions that a debug build calls, and that any other build has inlined."""
_ROUTINES = {"div": Arithmetic.QUOTIENT, "rcp": Arithmetic.RECIPROCAL}
_ROUTINES |= {"sqrt": Arithmetic.ROOT, "rsqrt": Arithmetic.RECIPROCAL_ROOT}
_FUNCTIONS = {"logarithm": Arithmetic.LOGARITHM, "exponential": Arithmetic.EXPONENTIAL}
_FIRST_ARGUMENT = Register("R", 4)


class RoutineCall(NamedTuple):
    arithmetic: Arithmetic
    arguments: list[Register]


class RoutineResult(NamedTuple):
    """The `registers` that a routine returns, of which the `tops` have a float's sign."""

    field: FloatField
    registers: list[Register]
    tops: set[Register]


class Routines:
    """The `calls` and `returns` of one kernel's routines, and the instructions `inside` them, all by index."""

    def __init__(self, library: LibraryCode) -> None:
        self._library = library
        self._facts = library.facts
        self.inside: set[int] = set()
        self.calls: dict[int, RoutineCall] = {}
        self.returns: dict[int, RoutineResult] = {}
        code = library.facts.code
        starts = sorted(code.index_at[address] for address in code.functions if address in code.index_at)
        for start, end in zip(starts, [*starts[1:], len(code.instructions)], strict=False):
            function = code.functions.get(code.instructions[start].address, "")
            if name := _MATH_FUNCTION.fullmatch(function):
                self._add_function(range(start, end), name)
            elif name := _FLOAT_ROUTINE.search(function):
                field = SINGLE_FIELD if "f32" in name[0] else DOUBLE_FIELD
                self._add_routine(range(start, end), _ROUTINES[name[1]], field)

    def _calls_and_returns(self, body: range) -> tuple[list[int], list[int]]:
        facts = self._facts
        entry = facts.code.instructions[body.start].address
        changes = ((index, each) for index, meaning in facts.semantics.items() for each in transfers(meaning))
        calls = [i for i, each in changes if isinstance(each, Branch) and each.is_call and each.target == entry]
        returns = [i for i in body if any(has_action(facts.flow.meanings[i], a) for a in (Action.RETURN, Action.POP))]
        return calls, returns

    def _add_function(self, body: range, name: re.Match[str]) -> None:
        """Add a math function, whose arguments and result are where the ABI puts them."""
        calls, returns = self._calls_and_returns(body)
        field, words = (SINGLE_FIELD, 1) if name["single"] else (DOUBLE_FIELD, 2)
        results = [_FIRST_ARGUMENT.following(word) for word in range(words)]
        positions = [0, 1] if name["binary"] else [1] if name["has_order"] else [0]
        arguments = [results[-1].following(words * position) for position in positions]
        arithmetic = next((each for group, each in _FUNCTIONS.items() if name[group]), Arithmetic.FUNCTION)
        if calls:
            self.inside.update(body)
            self.returns |= dict.fromkeys(returns, RoutineResult(field, results, {results[-1]}))
            self.calls |= dict.fromkeys(calls, RoutineCall(arithmetic, arguments))

    def _add_routine(self, body: range, arithmetic: Arithmetic, field: FloatField) -> None:
        facts = self._facts
        calls, returns = self._calls_and_returns(body)
        reads = ((i, r) for i, by_register in facts.producers.of.items() if i not in body for r in by_register)
        uses = [(i, r) for i, r in reads if r.file == "R" and self._is_written_in(body, i, r)]
        tops = {r for i, r in uses if field is SINGLE_FIELD or self._is_high_word(i, r, body)}
        self.inside.update(body)
        self.returns |= dict.fromkeys(returns, RoutineResult(field, sorted({r for _, r in uses}), tops))
        self.calls |= dict.fromkeys(calls, RoutineCall(arithmetic, self._arguments(body, returns, field)))

    def _is_written_in(self, body: range, index: int, register: Register) -> bool:
        """Whether an instruction may read a value that a routine has put in a register."""
        return any(each in body for each in self._library.producers(index, register))

    def _is_high_word(self, index: int, register: Register, body: range) -> bool:
        """Whether a read gets the high word of a double that a routine has computed."""
        reads = self._library.copied_from(index, register, body)
        values = (value for read in reads for value in self._library.values_behind(*read))
        return any(value.op is ops.HIGH for value in values)

    def _arguments(self, body: range, returns: list[int], field: FloatField) -> list[Register]:
        """Return the registers with the signs of a routine's arguments."""

        def from_caller(reads: Iterator[tuple[int, Register]]) -> set[Register]:
            copies = (copy for read in reads for copy in self._library.copied_from(*read, body))
            return {r for index, r in copies if r.file == "R" and not self._is_written_in(body, index, r)}

        meanings = {index: self._facts.semantics[index] for index in body if index in self._facts.semantics}
        if field is DOUBLE_FIELD:
            nodes = ((index, node) for index in meanings for node in walk(w.value for w in self._library.writes(index)))
            highs = ((index, node.args[1]) for index, node in nodes if node.op is ops.PACK)
            found = from_caller((index, high.detail) for index, high in highs if high.op is ops.REGISTER)
        else:
            found = from_caller((index, register) for index, meaning in meanings.items() for register in meaning.reads)
        found -= from_caller((index, register) for index in returns for register in meanings[index].reads)
        return sorted(found)[:MOST_OPERANDS]
