"""Notice the CUDA calls that a library's constructor makes, while its thread holds the dynamic loader's lock.

Another thread needs that lock to import an extension module or to look a function up. So a constructor's work must run
on the constructor's own thread, or else a wait for it would never end.
"""

import ctypes
import functools
import threading

from warplens.dropin import abi
from warplens.dropin.loading import objects, state

_AT_BASE = 7
_DEEPEST_STACK = 1024
_finished_loads = 0


@functools.cache
def _loader_mappings() -> list[objects.Mapping]:
    read = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(("getauxval", ctypes.CDLL(None)))
    start, mappings = read(_AT_BASE), objects.mappings()
    paths = [each.path for each in mappings if each.start == start]
    return [each for each in mappings if each.path in paths]


def is_caller_in_one() -> bool:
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
