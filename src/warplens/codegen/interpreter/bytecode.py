"""Load bytecode and link it with its handlers. Cached bytecode needs neither the encoder nor the handlers' module."""

import functools
from collections.abc import Callable

import numpy as np

from warplens import cache, sources
from warplens.codegen import symbols
from warplens.codegen.interpreter.format import CONSTANT_TAG, WORD, Base, Header, operand
from warplens.native import jit
from warplens.native.host import host
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import VECTOR_BYTES

_INTERPRETER = "interpreter"
_handlers: dict[int, jit.LinkedCode] = {}


class Bytecode:
    """A region's bytecode, with its handlers and its constants resolved. `entries` has each basic block's address.

    It is read from the cache under `key`, or else made by `encode`.
    """

    def __init__(self, key: object, blocks: int, encode: Callable[[], bytes]) -> None:
        encode = functools.cache(encode)
        encoded = np.frombuffer(cache.cached("bytecode", cache.digest(key), encode), np.int64)
        is_name = encoded < 0
        is_constant = encoded >= CONSTANT_TAG
        names, name_numbers = np.unique(encoded[is_name], return_inverse=True)
        constants, constant_numbers = np.unique(encoded[is_constant], return_inverse=True)

        self._memory = np.empty(encoded.nbytes + VECTOR_BYTES * (1 + len(constants)), np.uint8)
        address = self._memory.ctypes.data
        pool = encoded.nbytes + -(address + encoded.nbytes) % VECTOR_BYTES
        rows = self._memory[pool:][: VECTOR_BYTES * len(constants)].view(np.uint32).reshape(-1, VECTOR_BYTES // 4)
        rows[:] = (constants & WORD)[:, None]
        words = self._words = self._memory[: encoded.nbytes].view(np.int64)
        words[:] = encoded
        words[is_constant] = operand(Base.REGION, pool) + VECTOR_BYTES * constant_numbers
        words[is_name] = np.array([_handler(name, encode) for name in names.tolist()], np.int64)[name_numbers]
        self.entries = address + words.itemsize * words[len(Header) :][:blocks]

    @property
    def budget(self) -> int:
        """How many more warp instructions the region runs. The interpreter asks for code while this is negative."""
        return int(self._words[Header.BUDGET])

    @budget.setter
    def budget(self, instructions: int) -> None:
        self._words[Header.BUDGET] = instructions


def _handler(name: int, encode: Callable[[], bytes]) -> int:
    """Return the address of a handler, and compile the handler if it is not cached.

    A name is only a hash. `encode` is called first, because encoding registers how to emit each handler that it uses.
    """
    symbol = f"handler{-name:x}"

    def write() -> list[FunctionWriter]:
        from warplens.codegen.interpreter import names

        encode()
        return [names.function_of(name, symbol, host())]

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
    """Return the address of the function that runs bytecode."""
    return _interpreter().addresses[_INTERPRETER]
