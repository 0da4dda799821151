"""Routines: functions of a warp's words that are too long to repeat in a kernel, and so are compiled once each."""

import json
from collections.abc import Callable, Sequence
from typing import TypeVar

from warplens.ir.nodes import leaf
from warplens.ir.types import U32, U64
from warplens.ir.values import Value

PREFIX = "routine."
_Routine = TypeVar("_Routine", bound=Callable[..., Sequence[Value]])
_ROUTINES: dict[str, Callable[..., Sequence[Value]]] = {}
_MOST_OPERANDS = 40


def routine(function: _Routine) -> _Routine:
    """It takes a list of operands, then parameters that are known when it is compiled, and returns its results."""
    _ROUTINES[function.__name__] = function
    return function


def symbol(function: Callable[..., Sequence[Value]], *parameters: str | int) -> str:
    return PREFIX + json.dumps([function.__name__, *parameters], separators=(",", ":")).replace('"', "'")


def address(name: str) -> Value:
    """For a native function that calls the routine itself."""
    return Value(leaf("routine", U64, name, uniform=True), U64)


def results(name: str) -> Sequence[Value]:
    function, *parameters = json.loads(name.removeprefix(PREFIX).replace("'", '"'))
    operands = [Value(leaf("operand", U32, row, uniform=False), U32) for row in range(_MOST_OPERANDS)]
    return _ROUTINES[function](operands, *parameters)
