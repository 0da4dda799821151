"""Find the compiled form of native functions. A module's functions are compiled together, when one is first needed."""

import ctypes
import functools
from collections.abc import Callable

from warplens import cache, sources
from warplens.native import jit
from warplens.native.decorators import FUNCTIONS, NativeFunction, symbol
from warplens.native.host import host
from warplens.native.writer import FunctionWriter


def address_of(function: NativeFunction) -> int:
    """Return the address of a native function's compiled code."""
    with jit.LOCK:
        return _library(function.__module__).addresses[symbol(function)]


@functools.cache
def callable_of(function: NativeFunction) -> Callable[..., int]:
    """Wrap a native function so that Python can call it with integers. It runs without the global interpreter lock."""
    return ctypes.CFUNCTYPE(*_signature(function))(address_of(function))


@functools.cache
def quick_callable_of(function: NativeFunction) -> Callable[..., int]:
    """Like `callable_of`, but keep the lock, which can take far longer to get back than a short function runs."""
    return ctypes.PYFUNCTYPE(*_signature(function))(address_of(function))


def _signature(function: NativeFunction) -> list[type[ctypes.c_int64]]:
    """Return the types of the result and of the parameters."""
    return [ctypes.c_int64] * (1 + function.__code__.co_argcount)


@functools.cache
def _library(module: str) -> jit.LinkedCode:
    key = module, sources.digest(__name__, module)
    with cache.turn_to_make(jit.KIND, jit.cache_key(key)):
        return jit.load(key, lambda: write_module(module), lambda name: address_of(FUNCTIONS[name]), optimize=True)


def write_module(module: str) -> list[FunctionWriter]:
    """Emit a module's native functions, with private copies of those that they call, so that LLVM can inline them."""
    from warplens.native.compiler import compile_function  # Code that comes from the cache needs no compiler.

    written: dict[str, FunctionWriter] = {}
    waiting = [name for name, function in FUNCTIONS.items() if function.__module__ == module]
    while waiting:
        name = waiting.pop()
        if name not in written:
            function = FUNCTIONS[name]
            code = written[name] = compile_function(function, host())
            code.is_private = function.__module__ != module or function.__name__.startswith("_")
            waiting += sorted(code.imports)
    return list(written.values())
