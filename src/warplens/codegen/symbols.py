"""Resolve the symbols that a kernel's object code imports: native functions and vector helpers."""

import functools

from warplens import sources
from warplens.native import jit, linking
from warplens.native.decorators import FUNCTIONS
from warplens.native.host import host
from warplens.native.writer import FunctionWriter

# Cached code calls these modules' functions, so they must be registered even when no emitter is imported.
from warplens.runtime import lockstep  # noqa: F401
from warplens.runtime.control import services  # noqa: F401
from warplens.runtime.units import access  # noqa: F401


def address_of(symbol: str) -> int:
    """Return the address of a symbol, and compile its code first if that is necessary."""
    with jit.LOCK:
        if symbol in FUNCTIONS:
            return linking.address_of(FUNCTIONS[symbol])
        return _helper(symbol).addresses[symbol]


@functools.cache
def _helper(name: str) -> jit.LinkedCode:
    def write() -> list[FunctionWriter]:
        from warplens.codegen import helpers

        return [helpers.write(name, host())]

    return jit.load((name, sources.digest(__name__, "warplens.isa")), write, address_of)
