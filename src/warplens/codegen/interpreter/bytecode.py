"""Load bytecode and link it with its handlers. Cached bytecode needs neither the encoder nor the handlers' module."""

import functools
from array import array
from collections.abc import Callable, Sequence

from warplens import cache, sources
from warplens.analysis.cfg.flow import BasicBlock
from warplens.codegen import symbols
from warplens.codegen.interpreter.format import CONSTANT_TAG, WORD, Base, Header, operand
from warplens.native import jit
from warplens.native.host import host
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import VECTOR_BYTES

_INTERPRETER = "interpreter"
_KIND = "bytecode"
_LANES = VECTOR_BYTES // 4
_handlers: dict[int, jit.LinkedCode] = {}


class Bytecode:
    """The bytecode of those of a kernel's basic blocks that have been reached, in this process or in an earlier one.

    The cache has it under `key`, in one entry, which gives each block's start and length before its words.
    """

    def __init__(self, key: str, encode: Callable[[BasicBlock], list[int]]) -> None:
        self._key = key
        self._encode = encode
        self._loaded: list[object] = []
        self.has_unsaved = False

    @functools.cached_property
    def _encoded(self) -> dict[int, "array[int]"]:
        return self._cached()

    def _cached(self) -> dict[int, "array[int]"]:
        words = array("q", cache.read(_KIND, self._key) or b"")
        blocks = {}
        end = 0
        while end < len(words):
            start, end = end + 2, end + 2 + words[end + 1]
            blocks[words[start - 2]] = words[start:end]
        return blocks

    def save(self) -> None:
        """Write the cache's entry, with any blocks that other processes have added to it."""
        self.has_unsaved = False
        blocks = self._cached() | self._encoded
        cache.write(_KIND, self._key, b"".join(array("q", (at, len(words))) + words for at, words in blocks.items()))

    def has(self, block: BasicBlock) -> bool:
        return block.start in self._encoded

    def link(self, blocks: Sequence[BasicBlock], budget: int) -> list[int]:
        """Load some basic blocks with their handlers and constants resolved, and return their addresses.

        `budget` is the address of their region's budget.
        """
        encoded = array("q")
        starts = []
        for block in blocks:
            if not self.has(block):
                self._encoded[block.start] = array("q", self._encode(block))
                self.has_unsaved = True
            starts.append(len(encoded))
            encoded += self._encoded[block.start]
        distinct = set(encoded)
        constants = [word for word in distinct if word >= CONSTANT_TAG]
        resolved = {word: operand(Base.CONSTANTS, VECTOR_BYTES * row) for row, word in enumerate(constants)}
        resolved |= {word: _handler(word, lambda: [*map(self._encode, blocks)]) for word in distinct if word < 0}
        words = array("q", map(resolved.get, encoded, encoded))
        rows = self._spread(constants)
        for start in starts:
            words[start + Header.CONSTANTS] = rows
            words[start + Header.BUDGET] = budget
        self._loaded.append(words)
        return [words.buffer_info()[0] + words.itemsize * start for start in starts]

    def _spread(self, constants: list[int]) -> int:
        """Store each constant in all the lanes of a row, and return the address of the first row."""
        memory = array("I", bytes(VECTOR_BYTES * (len(constants) + 1)))
        address = memory.buffer_info()[0]
        padding = -address % VECTOR_BYTES
        for row, constant in enumerate(constants):
            start = padding // memory.itemsize + _LANES * row
            memory[start : start + _LANES] = array("I", [constant & WORD]) * _LANES
        self._loaded.append(memory)
        return address + padding


def _handler(name: int, encode: Callable[[], object]) -> int:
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
