"""Marks for the functions of the runtime. `native_compiler` says which part of Python they may use."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
APART: set[Callable[..., Any]] = set()


def native(function: _F) -> _F:
    """Mark a function as part of the runtime. Only compiled code can call it."""
    FUNCTIONS[symbol(function)] = function
    return function


def apart(function: _F) -> _F:
    """Keep a native function out of its callers, whose common path is then shorter."""
    APART.add(function)
    return function


def symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"
