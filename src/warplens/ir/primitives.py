"""The named functions that the rules in `ir.reading` recognise: carries, truth tables and bytes."""

import functools
import operator
from collections.abc import Callable, Sequence

from warplens.ir.functions import named
from warplens.ir.types import S32
from warplens.ir.values import FALSE, Value

INPUT_TABLES = (0xF0, 0xCC, 0xAA)
_Formula = Callable[[Sequence[Value]], Value]


def _carries(addends: Sequence[Value]) -> tuple[Value, Value]:
    """Return whether an unsigned sum carries at least once, and whether it carries twice."""
    total = addends[0].raw
    once = twice = FALSE
    for addend in addends[1:]:
        before = total
        total = before + addend
        twice |= once & (total < before)
        once |= total < before
    return once, twice


@named("carry")
def carry(*addends: Value) -> Value:
    """Whether the sum of the arguments, as unsigned numbers, overflows."""
    return _carries(addends)[0]


@named("second_carry")
def second_carry(*addends: Value) -> Value:
    """Whether the sum of the arguments, as unsigned numbers, overflows twice."""
    return _carries(addends)[1]


@named("abs")
def magnitude(value: Value) -> Value:
    """The absolute value of a signed integer."""
    return abs(value)


@named("byte")
def byte(word: Value, index: Value) -> Value:
    """One byte of a word. Byte 0 is the lowest."""
    return word >> (index << 3) & 0xFF


@named("sign_of")
def sign_of(part: Value) -> Value:
    """The byte 0xff if the top bit of a byte is set, else 0."""
    return (part.view(S32) << 24 >> 31).raw & 0xFF


@named("bytes")
def from_bytes(*parts: Value) -> Value:
    """The word that is made of four bytes, the lowest first."""
    return functools.reduce(operator.or_, (part << 8 * position for position, part in enumerate(parts)))


@named("truth_table")
def truth_table(table: int, a: Value, b: Value, c: Value) -> Value:
    """The bitwise function whose result for 0xf0, 0xcc and 0xaa is `table`."""
    return _formula(table & 0xFF)[1]([a, b, c])


@functools.cache
def _formula(table: int) -> tuple[int, _Formula]:
    """Find a short formula for a truth table of three inputs. Return its number of operations, and the formula."""
    if table in (0, 0xFF):
        return 0, lambda inputs: inputs[0].like(-(table & 1))
    return min((form for i in range(3) for form in _expansions(table, i)), key=operator.itemgetter(0))


def _expansions(table: int, i: int) -> list[tuple[int, _Formula]]:
    """List the ways to write a table in terms of input `i` and of tables that ignore that input, with their costs."""
    distance = 4 >> i
    off = table & ~INPUT_TABLES[i]
    on = (table & INPUT_TABLES[i]) >> distance
    off = off | off << distance
    on = on | on << distance
    if off == on:
        return []
    cost0, when0 = _formula(off)
    cost1, when1 = _formula(on)
    cost_flip, flip = _formula(off ^ on)
    joins = 2 - (off ^ on == 0xFF)
    forms: list[tuple[int, _Formula]] = [
        (cost0 + cost_flip + joins - (off == 0), lambda x: when0(x) ^ x[i] & flip(x)),
        (cost1 + cost_flip + joins + 1 - (on == 0), lambda x: when1(x) ^ ~x[i] & flip(x)),
    ]
    if on == 0xFF:
        forms.append((cost0 + 1, lambda x: x[i] | when0(x)))
    if off == 0xFF:
        forms.append((cost1 + 2, lambda x: ~x[i] | when1(x)))
    return forms
