"""A tape, linked with its handlers. One from the cache needs none of the modules that record or write them."""

import functools
from collections.abc import Callable

import numpy as np

from warplens import cache
from warplens.codegen import symbols
from warplens.native import jit
from warplens.native.host import host
from warplens.native.writer import Function

_INTERPRETER = "interpreter"
_handlers: dict[int, jit.Library] = {}


class Tape:
    """The interpreter runs it for `allowance` warp instructions, and then asks for compiled code."""

    def __init__(self, recorded: bytes, blocks: int, allowance: int, record: Callable[[], bytes]) -> None:
        words = self._words = np.frombuffer(recorded, np.int64).copy()
        is_name = words < 0
        names, positions = np.unique(words[is_name], return_inverse=True)
        words[is_name] = np.array([_handler(name, record) for name in names.tolist()], np.int64)[positions]
        words[0] = allowance
        self.entries = words.ctypes.data + words.itemsize * words[1 : 1 + blocks]

    @property
    def is_spent(self) -> bool:
        return bool(self._words[0] <= 0)


def load(key: object, blocks: int, allowance: int, record: Callable[[], bytes]) -> Tape | None:
    """None if the code can't be put on a tape."""
    record = functools.cache(record)
    recorded = cache.cached("tapes", cache.digest(key, cache.source_digest()), record)
    return Tape(recorded, blocks, allowance, record) if recorded else None


def _handler(name: int, record: Callable[[], bytes]) -> int:
    """A name says nothing of how to write its handler. Recording a tape that uses it does."""
    symbol = f"step{-name:x}"

    def write() -> list[Function]:
        from warplens.codegen.interpreted import recorder

        record()
        return [recorder.function_of(name, symbol, host())]

    if name not in _handlers:
        _handlers[name] = jit.load(symbol, write, symbols.address_of)
    return _handlers[name].addresses[symbol]


@functools.cache
def _interpreter() -> jit.Library:
    def write() -> list[Function]:
        from warplens.codegen.interpreted import handlers

        return [handlers.interpreter(_INTERPRETER)]

    return jit.load(_INTERPRETER, write, symbols.address_of)


def interpreter() -> int:
    return _interpreter().addresses[_INTERPRETER]
