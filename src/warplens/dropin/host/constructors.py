"""Serve the CUDA calls that a library's constructor makes, while its thread holds the dynamic loader's lock.

A thread of warplens needs that lock to import an extension module or to look a function up. It must wait for it without
the interpreter's lock, which the call needs. And the constructor's own work must run on the constructor's thread, or
else a wait for it would never end.
"""

import _ctypes
import contextlib
import ctypes
import functools
import os
import threading

from warplens.dropin import abi
from warplens.dropin.loading import objects, slots, state
from warplens.errors import Error
from warplens.launch import threads

_AT_BASE = 7
_DEEPEST_STACK = 1024
_LIBC = ctypes.PyDLL(None)
_finished_loads = 0


@functools.cache
def _loader_mappings() -> list[objects.Mapping]:
    read = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(("getauxval", _LIBC))
    start, mappings = read(_AT_BASE), objects.mappings()
    paths = [each.path for each in mappings if each.start == start]
    return [each for each in mappings if each.path in paths]


def _is_in_constructor() -> bool:
    """Whether this thread is in a constructor. Its stack is read only if it has loaded a file since the last look."""
    global _finished_loads
    library = state.state_of(abi.LIBRARIES)
    loads = library.loads
    if loads == _finished_loads or library.loading_thread != threading.get_ident():
        return False
    addresses = objects.return_addresses(_DEEPEST_STACK)
    if any(each.start <= address < each.end for each in _loader_mappings() for address in addresses):
        return True
    _finished_loads = loads
    return False


def _interpreter_mappings() -> list[objects.Mapping]:
    """Return the mappings of the interpreter and of ctypes, which are what calls the loader for Python code."""
    mappings = objects.mappings()
    address = ctypes.cast(_LIBC.PyImport_ImportModule, ctypes.c_void_p).value or 0
    paths = {each.path for each in mappings if each.start <= address < each.end}
    paths.add(os.path.realpath(getattr(_ctypes, "__file__", os.devnull)))
    return [each for each in mappings if each.path in paths]


def prepare(soname: str) -> None:
    """Install the hooks, once. `soname` names a library which has found the interpreter's functions."""
    threads.objections.append(_is_in_constructor)
    key = ctypes.c_uint()
    if _LIBC.pthread_key_create(ctypes.byref(key), None):
        return
    threads.preparations.append(functools.partial(_LIBC.pthread_setspecific, key, ctypes.c_void_p(1)))
    state.state_of(soname).own_thread_key = key.value
    substitutes = {name: objects.address_of(soname, symbol) for name, symbol in state.LOADER_SYMBOLS.items()}
    with contextlib.suppress(OSError, Error):  # An upgrade may have removed the interpreter's file.
        slots.substitute(_interpreter_mappings(), substitutes)
