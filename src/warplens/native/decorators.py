"""The decorators that mark functions to be compiled. `native.compiler` specifies the Python that they may use."""

from collections.abc import Callable
from typing import Any, TypeVar

NativeFunction = Callable[..., Any]
_F = TypeVar("_F", bound=NativeFunction)

FUNCTIONS: dict[str, NativeFunction] = {}
"""Every native function that has been imported, by its symbol."""
INLINING: dict[NativeFunction, str] = {}
"""The LLVM attribute of each function that must be inlined, or must not."""


def native(function: _F) -> _F:
    """Mark a function as one to compile. Python calls the compiled form through `linking.callable_of`."""
    FUNCTIONS[symbol(function)] = function
    return function


def noinline(function: _F) -> _F:
    """Keep a native function from being inlined, so that its callers' common paths stay short."""
    INLINING[function] = "noinline"
    return function


def inline(function: _F) -> _F:
    """Inline a native function wherever it is called, however long it is."""
    INLINING[function] = "alwaysinline"
    return function


def symbol(function: NativeFunction) -> str:
    """Return a native function's name in object code."""
    return f"{function.__module__}.{function.__name__}"
