"""What happens in a program when it first calls one of the libraries, and when it ends."""

import atexit
import ctypes
import functools
import os
import sys
import threading
from typing import Any

from warplens.dropin import calls, interfaces, pytorch
from warplens.dropin.loading import forwarder, objects, startup, static
from warplens.dropin.model.status import internal_error
from warplens.dropin.model.system import System
from warplens.dropin.session import blind_spot, settings

_Resolver = ctypes.CFUNCTYPE(None, ctypes.c_uint64)
_Loaded = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_uint64)
_AtExit = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_callbacks: list[Any] = []
"""C may call them until the process ends."""
_tables: list[tuple[Any, list[int]]] = []
"""Each library's table, with what it is to hold once the interpreter has gone."""


def _address(callback: Any) -> int:
    _callbacks.append(callback)
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


@functools.cache
def system() -> System:
    made = System(settings())
    os.register_at_fork(after_in_child=made.after_fork)
    if hasattr(sys.modules["__main__"], startup.EMBEDDED):
        _finish_at_c_exit(made)
    else:
        atexit.register(_detach, made)
        pytorch.prefer_own_kernels()
    return made


def _finish_at_c_exit(made: System) -> None:
    """The destructors of a thread come first, before those of the compiler that the remaining work may need."""

    def at_exit(_: object) -> None:
        made.finish()
        made.report_leaks()

    libc = ctypes.CDLL(None)
    finish = ctypes.c_void_p(_address(_AtExit(at_exit)))
    libc["__cxa_atexit"](finish, None, None)
    if threading.get_native_id() == os.getpid():
        libc["__cxa_thread_atexit_impl"](finish, None, libc.malloc)


def _detach(made: System) -> None:
    """Destructors still free things after the interpreter has gone, and ask for the device to do it on."""
    made.finish()
    if settings().check and made.process and pytorch.caches_memory():
        blind_spot(pytorch.CACHING)
    for table, last_entries in _tables:
        table[:] = last_entries


def _bind_static_runtime(path: bytes, base: int) -> None:
    try:
        static.bind(os.fsdecode(path), base)
    except Exception as error:
        internal_error(f"reading {os.fsdecode(path)}", error)


def attach(soname: str) -> None:
    state = system()
    symbols = forwarder.symbols(soname)
    origin = objects.address_of(soname, forwarder.ORIGIN)
    table = (ctypes.c_uint64 * len(symbols)).from_address(origin + forwarder.TABLE)
    stubs = (forwarder.ANSWER_ZERO if symbol == "cudaGetDevice" else forwarder.SUCCEED for symbol in symbols)
    _tables.append((table, [origin + stub for stub in stubs]))

    def resolve(number: int) -> None:
        symbol = symbols[number]
        if symbol == forwarder.LOADED:
            table[number] = _address(_Loaded(_bind_static_runtime))
            return
        try:
            interfaces.define_for(symbol)
            table[number] = _address(calls.callback(state, symbol))
        except Exception as error:  # The caller would only ask again, for ever.
            internal_error(symbol, error)
            os._exit(2)

    ctypes.c_uint64.from_address(origin + forwarder.RESOLVER).value = _address(_Resolver(resolve))
