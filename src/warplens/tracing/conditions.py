"""The condition of a breakpoint, such as `R4 == 3 && lane < 16`. It holds if it is true in any one active lane."""

import operator
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.fragments import lane_values, register_named
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.tracing.history import History

_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge}
_RELATIONS |= {"<": operator.lt, ">": operator.gt}
_COMPARISON = re.compile(r"(!?)\s*\$?([A-Za-z][\w.]*)\s*(?:([=!<>]=|[<>])\s*(\S+))?")
_COORDINATES = ("lane", "warp", "block", *(f"{name}.{axis}" for name in ("threadIdx", "blockIdx") for axis in "xyz"))
_LANES = np.arange(WARP_SIZE)


class _Comparison(NamedTuple):
    subject: Register | str
    relation: str
    value: int | float
    is_unsigned: bool = False


class BreakCondition:
    """A parsed condition: alternatives joined by `||`, each made of comparisons joined by `&&`.

    A register is read as a float if the number has a point, as unsigned if it is hexadecimal, and otherwise as signed.
    """

    def __init__(self, text: str) -> None:
        self._alternatives = [[_parse(part.strip()) for part in some.split("&&")] for some in text.split("||")]

    def filter(self, history: History, moments: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the moments at which the condition holds.

        A comparison with a register that is not yet written is false.
        """
        entries = history.entries[moments]
        holds = np.zeros((len(moments), WARP_SIZE), bool)
        for block, warp in np.unique(entries[["block", "warp"]]).tolist():
            rows = np.flatnonzero((entries["block"] == block) & (entries["warp"] == warp))
            for comparisons in self._alternatives:
                all_hold = entries["active"][rows, None] >> _LANES & 1 == 1
                for comparison in comparisons:
                    all_hold &= _compare(comparison, history, (block, warp), moments[rows])
                holds[rows] |= all_hold
        return moments.compress(holds.any(axis=1))


def _parse(text: str) -> _Comparison:
    """Parse one comparison. A bare name is compared with zero."""
    found = _COMPARISON.fullmatch(text)
    if not found or found[1] and found[3]:
        forms = "R4 == 3, R0 > 1.5, !P0 or threadIdx.x == 5, joined by && and ||"
        raise InputError(f"can't read the condition {text!r}; expected comparisons such as {forms}")
    negated, name, relation, number = found.groups()
    subject = name if name in _COORDINATES else register_named(name)
    if not relation:
        return _Comparison(subject, "==" if negated else "!=", 0)
    try:
        is_hexadecimal = number.lower().startswith("0x")
        value = int(number, 16 if is_hexadecimal else 10) if is_hexadecimal or "." not in number else float(number)
    except ValueError:
        raise InputError(f"expected a number, not {number!r}") from None
    return _Comparison(subject, relation, value, is_hexadecimal or value >= 1 << 31)


def _compare(
    comparison: _Comparison, history: History, warp: tuple[int, int], moments: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Evaluate a comparison for each of a warp's moments, in each lane."""
    subject = comparison.subject
    relation = _RELATIONS[comparison.relation]
    value = comparison.value
    if isinstance(subject, str):
        return np.asarray(relation(_coordinate(subject, history, warp), value))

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


def _coordinate(name: str, history: History, warp: tuple[int, int]) -> NDArray[Any]:
    """Return the value in each lane of a name such as `lane`, `block` or `threadIdx.x`."""
    launch = history.launch
    block, number = warp
    if "." not in name:
        return np.asarray({"lane": _LANES, "warp": number, "block": block}[name])
    axis = "xyz".index(name[-1])
    if name.startswith("blockIdx"):
        return np.asarray(launch.block_coordinates(block)[axis])
    return np.array([launch.thread_coordinates(number, lane)[axis] for lane in range(WARP_SIZE)])
