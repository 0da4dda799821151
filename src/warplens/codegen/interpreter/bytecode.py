"""Load bytecode and link it with its handlers. Cached bytecode needs neither the encoder nor the handlers' module."""

import functools
from collections.abc import Callable

import numpy as np

from warplens import cache, sources
from warplens.codegen import symbols
from warplens.native import jit
from warplens.native.host import host
from warplens.native.writer import FunctionWriter

_INTERPRETER = "interpreter"
_handlers: dict[int, jit.LinkedCode] = {}


class Bytecode:
    """A region's bytecode, in which the names of handlers have been replaced by their addresses.

    The interpreter runs it for `budget` warp instructions, and then asks for compiled code. `entries` has the address
    of each basic block's first operation.
    """

    def __init__(self, encoded: bytes, blocks: int, budget: int, encode: Callable[[], bytes]) -> None:
        words = self._words = np.frombuffer(encoded, np.int64).copy()
        is_name = words < 0
        names, positions = np.unique(words[is_name], return_inverse=True)
        words[is_name] = np.array([_handler(name, encode) for name in names.tolist()], np.int64)[positions]
        words[0] = budget
        self.entries = words.ctypes.data + words.itemsize * words[1 : 1 + blocks]

    @property
    def is_hot(self) -> bool:
        """Whether the budget is used up, so that the region should be compiled."""
        return bool(self._words[0] <= 0)


def load(key: object, blocks: int, budget: int, encode: Callable[[], bytes]) -> Bytecode | None:
    """Return a region's bytecode from the cache, or else from `encode`. Return None if the region can't be encoded."""
    encode = functools.cache(encode)
    encoded = cache.cached("bytecode", cache.digest(key), encode)
    return Bytecode(encoded, blocks, budget, encode) if encoded else None


def _handler(name: int, encode: Callable[[], bytes]) -> int:
    """Return the address of a handler, and compile the handler if it is not cached.

    A name is only a hash. `encode` is called first, because encoding registers how to emit each handler that it uses.
    """
    symbol = f"handler{-name:x}"

    def write() -> list[FunctionWriter]:
        from warplens.codegen.interpreter import encoder

        encode()
        return [encoder.function_of(name, symbol, host())]

    if name not in _handlers:
        _handlers[name] = jit.load((symbol, sources.digest(__name__)), write, symbols.address_of)
    return _handlers[name].addresses[symbol]


@functools.cache
def _interpreter() -> jit.LinkedCode:
    def write() -> list[FunctionWriter]:
        from warplens.codegen.interpreter import handlers

        return [handlers.interpreter(_INTERPRETER)]

    return jit.load((_INTERPRETER, sources.digest(__name__)), write, symbols.address_of)


def interpreter() -> int:
    """Return the address of the interpreter's dispatch loop."""
    return _interpreter().addresses[_INTERPRETER]
