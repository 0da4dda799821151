"""Find the compiled form of native functions. A module's functions are compiled together, when one is first needed.

Optimizing a large module takes seconds, which a short run never repays. So a module may start as a *draft*, which is
not optimized. Callers reach a draft's functions through a table, in which the optimized ones take their places later.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from warplens import cache, sources
from warplens.native import jit
from warplens.native.decorators import FUNCTIONS, NativeFunction, symbol
from warplens.native.host import host
from warplens.native.writer import FunctionWriter

_TABLE = "table of targets"
_THROUGH_TABLE = ".through_table"


class _Draft(NamedTuple):
    """A module's unoptimized code, and the table that has the address of each of its functions, ordered by name."""

    code: jit.LinkedCode
    table: "ctypes.Array[ctypes.c_int64]"


_libraries: dict[str, jit.LinkedCode] = {}
_draftable_packages: set[str] = set()
_drafts: dict[str, _Draft] = {}
_replaced: list[_Draft] = []
"""These stay loaded, since callers still go through their tables."""


def allow_drafts(package: str) -> None:
    """Let a package's modules start as drafts, unless their optimized code is in the cache."""
    _draftable_packages.add(package + ".")


def drafts() -> list[str]:
    """Return the modules that are running as drafts."""
    return list(_drafts)


def optimize(module: str) -> None:
    """Replace a draft by optimized code, which is compiled if it is not cached. The draft may be running."""
    with jit.LOCK:
        if module in _drafts:
            library = _libraries[module] = _optimized(module)
            _replaced.append(draft := _drafts.pop(module))
            _fill(draft.table, module, library)


def entry_of(module: str) -> str:
    """Return the cache's key for a module's optimized code."""
    return jit.cache_key(_key(module))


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


def _library(module: str) -> jit.LinkedCode:
    if module not in _libraries:
        if module.startswith(tuple(_draftable_packages)) and not cache.has(jit.KIND, entry_of(module)):
            _libraries[module] = _drafted(module)
        else:
            _libraries[module] = _optimized(module)
    return _libraries[module]


def _key(module: str) -> object:
    return module, sources.digest(__name__, module)


def _optimized(module: str) -> jit.LinkedCode:
    with cache.turn_to_make(jit.KIND, entry_of(module)):
        write = functools.partial(write_module, module)
        return jit.load(_key(module), write, lambda name: address_of(FUNCTIONS[name]), optimize=True)


def _drafted(module: str) -> jit.LinkedCode:
    """Load a module's draft, and return the addresses that lead through its table."""
    names = _exported(module)
    table = (ctypes.c_int64 * len(names))()

    def write() -> list[FunctionWriter]:
        return [*write_module(module), *(_through_table(name, place) for place, name in enumerate(names))]

    with cache.turn_to_make(jit.KIND, jit.cache_key(key := (_key(module), "draft"))):
        code = jit.load(key, write, {_TABLE: ctypes.addressof(table)}.__getitem__, is_draft=True)
    _drafts[module] = _Draft(code, table)
    _fill(table, module, code)
    return jit.LinkedCode({name: code.addresses[name + _THROUGH_TABLE] for name in names}, code.owner)


def _fill(table: "ctypes.Array[ctypes.c_int64]", module: str, library: jit.LinkedCode) -> None:
    for place, name in enumerate(_exported(module)):
        table[place] = library.addresses[name]


def _exported(module: str) -> list[str]:
    """Return the symbols of a module's public functions, in order."""
    own = (function for function in list(FUNCTIONS.values()) if function.__module__ == module)
    return sorted(symbol(function) for function in own if not function.__name__.startswith("_"))


def _through_table(name: str, place: int) -> FunctionWriter:
    """Emit a function that jumps to the address at a place in the table."""
    arguments = [f"i64 %given{number}" for number in range(FUNCTIONS[name].__code__.co_argcount)]
    out = FunctionWriter(name + _THROUGH_TABLE, "i64", arguments)
    target = out.load("ptr", out.external(_TABLE), 8 * place, align=8)
    result = out.value(f"musttail call i64 {target}({', '.join(arguments)})")
    out.do(f"ret i64 {result}")
    return out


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
