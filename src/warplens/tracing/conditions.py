"""The condition of a breakpoint, such as `R4 == 3 && lane < 16`. It holds if it is true in any one active lane."""

import operator
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.fragments import lane_values, register_named
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.tracing import coordinates
from warplens.tracing.cursor import HistoryCursor
from warplens.tracing.variables import dtype_of

_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge}
_RELATIONS |= {"<": operator.lt, ">": operator.gt}
_COMPARISON = re.compile(r"(!?)\s*(\$?[A-Za-z_*](?:[\w.[\]]|->)*)\s*(?:([=!<>]=|[<>])\s*(\S+))?")
_LANES = np.arange(WARP_SIZE)


class _Variable(NamedTuple):
    expression: str


class _Comparison(NamedTuple):
    subject: Register | _Variable | str
    relation: str
    value: int | float
    is_unsigned: bool = False


class BreakCondition:
    """A parsed condition: alternatives joined by `||`, each made of comparisons joined by `&&`.

    A register is read as a float if the number has a point, as unsigned if it is hexadecimal, and otherwise as signed.
    `variables` has the names of the source's variables that are in scope.
    """

    def __init__(self, text: str, variables: Collection[str]) -> None:
        alternatives = (some.split("&&") for some in text.split("||"))
        self._alternatives = [[_parse(part.strip(), variables) for part in parts] for parts in alternatives]

    def filter(self, cursor: HistoryCursor, moments: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the moments at which the condition holds.

        A comparison with a register that is not yet written, or with a variable that has no value, is false.
        """
        history = cursor.history
        entries = history.entries[moments]
        holds = np.zeros((len(moments), WARP_SIZE), bool)
        for block, warp in np.unique(entries[["block", "warp"]]).tolist():
            rows = np.flatnonzero((entries["block"] == block) & (entries["warp"] == warp))
            for comparisons in self._alternatives:
                all_hold = entries["active"][rows, None] >> _LANES & 1 == 1
                for comparison in comparisons:
                    all_hold &= _compare(comparison, cursor, (block, warp), moments[rows])
                holds[rows] |= all_hold
        return moments.compress(holds.any(axis=1))


def _parse(text: str, variables: Collection[str]) -> _Comparison:
    """Parse one comparison. A bare name is compared with zero."""
    found = _COMPARISON.fullmatch(text)
    if not found or found[1] and found[3]:
        forms = "R4 == 3, R0 > 1.5, !P0 or threadIdx.x == 5, joined by && and ||"
        raise InputError(f"can't read the condition {text!r}; expected comparisons such as {forms}")
    negated, name, relation, number = found.groups()
    subject = _subject(name, variables)
    if not relation:
        return _Comparison(subject, "==" if negated else "!=", 0)
    try:
        is_hexadecimal = number.lower().startswith("0x")
        value = int(number, 16 if is_hexadecimal else 10) if is_hexadecimal or "." not in number else float(number)
    except ValueError:
        raise InputError(f"expected a number, not {number!r}") from None
    return _Comparison(subject, relation, value, is_hexadecimal or value >= 1 << 31)


def _subject(name: str, variables: Collection[str]) -> Register | _Variable | str:
    """A variable hides a register or a coordinate of the same name, and `$` before the name shows that again."""
    if re.split(r"\W", name.lstrip("*"))[0] in variables:
        return _Variable(name)
    name = name.removeprefix("$")
    if name in coordinates.NAMES:
        return name
    try:
        return register_named(name)
    except InputError:
        advice = "" if variables else "; variables need a build with -G"
        raise InputError(f"{name!r} is neither a register nor a variable at this breakpoint{advice}") from None


def _compare_variable(comparison: _Comparison, cursor: HistoryCursor, moment: int) -> NDArray[np.bool_]:
    assert isinstance(comparison.subject, _Variable)
    expression = comparison.subject.expression
    visible = cursor.variables_at(moment)
    if expression not in visible:
        return np.zeros(WARP_SIZE, bool)
    found = visible.find(expression)
    if (dtype := dtype_of(found.type)).shape or dtype.names:
        raise InputError(f"{expression} is not a number, so a condition can't compare it")
    holds = _RELATIONS[comparison.relation](found.rows.data.view(dtype)[:, 0], comparison.value)
    return np.asarray(holds & ~np.ma.getmaskarray(found.rows).any(axis=1))


def _compare(
    comparison: _Comparison, cursor: HistoryCursor, warp: tuple[int, int], moments: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Evaluate a comparison for each of a warp's moments, in each lane."""
    history = cursor.history
    subject = comparison.subject
    if isinstance(subject, _Variable):
        return np.array([_compare_variable(comparison, cursor, moment) for moment in moments.tolist()])
    relation = _RELATIONS[comparison.relation]
    value = comparison.value
    if isinstance(subject, str):
        return np.asarray(relation(coordinates.by_lane(subject, history.launch, *warp), value))

    def test(words: NDArray[np.uint32] | None) -> Any:
        if words is None:
            return np.zeros(WARP_SIZE, bool)
        lanes = lane_values(subject, words, WARP_SIZE)
        if lanes.dtype == bool:
            return relation(lanes.astype(int), value)
        kind = np.float32 if isinstance(value, float) else np.uint32 if comparison.is_unsigned else np.int32
        return relation(lanes.view(kind), value)

    writers = history.writers(warp, subject)
    counts, positions = np.unique(np.searchsorted(writers, moments), return_inverse=True)
    initial = history.launch.registers.get(subject)
    results = [
        test(history[int(writers[n - 1])].internal.registers[subject] if n else initial) for n in counts.tolist()
    ]
    return np.asarray(np.array(results)[positions])
