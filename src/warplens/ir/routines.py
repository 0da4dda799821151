"""Routines: functions of a warp's words that are too long to repeat in a kernel, and so are compiled once each."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from warplens.ir import ops
from warplens.ir.nodes import leaf
from warplens.ir.types import U32, U64
from warplens.ir.values import Value


class WithShortcut(NamedTuple):
    """A routine's results in two forms. `general` is always right, and `quick` is if `applies` holds in all lanes."""

    applies: Value
    quick: Sequence[Value]
    general: Sequence[Value]


_Body = Callable[..., Sequence[Value] | WithShortcut]
_B = TypeVar("_B", bound=_Body)

SYMBOL_PREFIX = "routine."
_BODIES: dict[str, _Body] = {}
_MOST_OPERANDS = 40


def routine(body: _B) -> _B:
    """Mark a function that takes a list of operands, then constant parameters, and returns its results."""
    _BODIES[body.__name__] = body
    return body


@dataclass(frozen=True)
class Routine:
    """A function that was marked with `routine`, together with values for its constant parameters."""

    body: _Body
    parameters: tuple[str | int, ...] = ()

    @property
    def symbol(self) -> str:
        """The routine's name in object code.

        It encodes the parameters, because cached code can find it by nothing else.
        """
        listed = json.dumps([self.body.__name__, *self.parameters], separators=(",", ":"))
        return SYMBOL_PREFIX + listed.replace('"', "'")

    @staticmethod
    def from_symbol(symbol: str) -> "Routine":
        name, *parameters = json.loads(symbol.removeprefix(SYMBOL_PREFIX).replace("'", '"'))
        return Routine(_BODIES[name], tuple(parameters))

    @property
    def address(self) -> Value:
        """The routine's address, to pass to a native function that calls it."""
        return Value(leaf(ops.ROUTINE, U64, self, uniform=True), U64)

    def results(self) -> Sequence[Value] | WithShortcut:
        """Build the expressions of the routine's results, in terms of its operands."""
        operands = [Value(leaf(ops.OPERAND, U32, row, uniform=False), U32) for row in range(_MOST_OPERANDS)]
        return self.body(operands, *self.parameters)
