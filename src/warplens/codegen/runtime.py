"""Find the compiled form of native functions and vector routines, building each when it is first needed."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

from warplens.codegen import jit, native
from warplens.codegen.host import host
from warplens.codegen.writer import Function
from warplens.ir.tables import TABLES


def address_of(symbol: str) -> int:
    with jit.LOCK:
        if symbol.startswith("table."):
            return int(TABLES[symbol.removeprefix("table.")]().ctypes.data)
        is_native = symbol.startswith("warplens.")
        return (_native_module(symbol.rpartition(".")[0]) if is_native else _helper(symbol)).addresses[symbol]


@functools.cache
def callable_of(function: Callable[..., Any]) -> Callable[..., int]:
    """A native function, to call from Python with integers. It runs without the interpreter's lock."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
    return signature(address_of(native.symbol(function)))


@functools.cache
def _helper(name: str) -> jit.Library:
    def write() -> list[Function]:
        from warplens.codegen import helpers

        return [helpers.write(name, host())]

    return jit.load(name, write, address_of)


@functools.cache
def _native_module(name: str) -> jit.Library:
    """A module's functions, with private copies of those that they call, so that LLVM can inline them."""

    def write() -> list[Function]:
        from warplens.codegen.native_compiler import compile_function

        importlib.import_module(name)
        own = [symbol for symbol, function in native.FUNCTIONS.items() if function.__module__ == name]
        written: dict[str, Function] = {}
        waiting = list(own)
        while waiting:
            if (symbol := waiting.pop()) not in written:
                written[symbol] = compile_function(native.FUNCTIONS[symbol], host())
                written[symbol].is_private = symbol not in own or symbol.rpartition(".")[2].startswith("_")
                waiting += sorted(written[symbol].imports)
        return list(written.values())

    return jit.load(name, write, address_of, optimize=True)
