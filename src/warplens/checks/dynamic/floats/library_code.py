"""Answer the questions about a kernel's code by which the compiler's routines and math functions are recognised.

Those make a special result without computing it. `routines` finds the ones that are called, and `selections`,
`range_tests` and `narrowing` find the ones that are inlined.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.floats.operations import FloatField, FloatOperation, float_results
from warplens.checks.dynamic.floats.state import Arithmetic
from warplens.ir import ops
from warplens.ir.effects import Branch, Write
from warplens.ir.nodes import Node, walk
from warplens.isa.formats import DOUBLE, SINGLE
from warplens.isa.steps import Step
from warplens.program.operands import Register

SINGLE_FIELD, DOUBLE_FIELD = FloatField(SINGLE), FloatField(DOUBLE)
SIGN = 1 << 31
DOUBLE_NAN = 0xFFF80000
"""The high word of the math library's own NaN of 64 bits."""
POLYNOMIAL_TERMS = 4
POLYNOMIAL_STEPS = 32
_NEAR = 8
_FURTHEST = 512


def without_bitcasts(node: Node) -> Node:
    return without_bitcasts(node.args[0]) if node.op is ops.BITCAST else node


def just_before(index: int) -> range:
    """Return the indices of the few instructions that precede one."""
    return range(max(index - _NEAR, 0), index)


class LibraryCode:
    """A kernel's code, with its math functions. Instructions are identified by their index."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.has_double_pow = any("__internal_accurate_pow" in name for name in facts.code.functions.values())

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
        own |= {i for i in just_before(index) if any(w.register == register for w in self.writes(i))}
        others = (each for sources in self._alternatives[register] if sources & own for each in sources)
        return any(self._computes_float(each, register) for each in others if each >= 0)

    def _computes_float(self, index: int, register: Register) -> bool:
        """Whether an instruction writes a float from arithmetic or from a selection, or a copy of one."""
        moves = [w.value.detail for w in self.writes(index) if w.register == register and w.value.op is ops.REGISTER]
        steps = [index, *(source for each in moves for source in self.producers(index, each))]
        operations = (self.operation(each) for each in steps)
        is_computed = any(each and each.result == SINGLE_FIELD for each in operations)
        return is_computed or any(self.is_step(each, Step.FLOAT_SELECT) for each in steps)

    def follows_double_pow(self, index: int) -> bool:
        recent = just_before(index)
        changes = (each for i in recent if i in self.facts.semantics for each in transfers(self.facts.semantics[i]))
        return self.has_double_pow and any(isinstance(each, Branch) and each.is_call for each in changes)

    def follows_approximation(self, index: int) -> bool:
        """Whether a polynomial or an exponential comes shortly before an instruction, on its line."""
        kinds = [each.arithmetic for each in self.recent_operations(index, 2 * POLYNOMIAL_STEPS)]
        return Arithmetic.EXPONENTIAL in kinds or kinds.count(Arithmetic.FUSED) >= POLYNOMIAL_TERMS

    def copied_from(self, index: int, register: Register, body: range) -> set[tuple[int, Register]]:
        """Return a read of a register, and the reads in `body` whose values have been moved to it."""

        def earlier(read: tuple[int, Register]) -> Iterator[tuple[int, Register]]:
            for source in (each for each in self.producers(*read) if each in body):
                moves = (write.value for write in self.writes(source) if write.register == read[1])
                yield from ((source, value.detail) for value in moves if value.op is ops.REGISTER)

        return reachable([(index, register)], earlier)

    def operation(self, index: int) -> FloatOperation | None:
        """Return an instruction's first float operation."""
        code = self.facts.code
        words = float_results(code.instructions[index].form, code.arch).registers if index >= 0 else {}
        return next((operation for word in words.values() for operation in word.operations), None)

    def values_behind(self, index: int, register: Register | None) -> list[Node]:
        sources = self.producers(index, register)
        return [write.value for source in sources for write in self.writes(source) if write.register == register]

    def constant(self, index: int, word: Node) -> int | None:
        """Return the bits of a literal, or of a register that has been set to one."""
        word = without_bitcasts(word)
        reads = self.copied_from(index, word.detail, range(index)) if word.op is ops.REGISTER else ()
        values = {value for read in reads for value in self.values_behind(*read) if value.op is not ops.REGISTER}
        value, *others = values or [word]
        return value.detail if value.op is ops.CONSTANT and not others else None

    def recent_operations(self, index: int, steps: int) -> list[FloatOperation]:
        """Return the float operations among the last `steps` instructions before one that are on its line."""
        instructions = self.facts.code.instructions
        earlier = range(index - 1, max(index - _FURTHEST, -1), -1)
        same_line = [each for each in earlier if instructions[each].frames == instructions[index].frames]
        return [each for each in map(self.operation, same_line[:steps]) if each]
