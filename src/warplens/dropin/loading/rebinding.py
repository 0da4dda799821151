"""Bind a loaded file's references to two functions of the C library again, in memory, so that XLA can use warplens.

XLA links with none of NVIDIA's libraries, and looks each function up with `dlsym`. That must find the stand-ins.

XLA's threads call CUDA while they hold its mutexes, and such a call needs the interpreter's lock. So a Python thread
must not keep that lock while it waits for a mutex, which it does through `syscall`.

Both substitutes are native, because destructors still call them after the interpreter has gone.
"""

import ctypes
import functools
from typing import Any

from warplens import sources
from warplens.dropin import abi
from warplens.dropin.loading import objects, slots
from warplens.native import jit
from warplens.native.processors import this_processor
from warplens.native.writer import FunctionWriter

_FUTEX_COMMAND_MASK, _FUTEX_WAIT, _FUTEX_WAIT_BITSET = 127, 0, 9
_LIBC = ctypes.CDLL(None)


def _write_dlsym() -> FunctionWriter:
    """Emit a `dlsym` that looks among the stand-ins first.

    A search of their file goes on into the C library, so a result counts only if it lies in that file.
    """
    code = FunctionWriter("own_dlsym", "ptr", ["ptr %handle", "ptr %name"])
    own = code.call("ptr", "dlsym", ("ptr", code.external("stand_ins")), ("ptr", "%name"))
    code.require(code.value(f"icmp uge ptr {own}, {code.external('first_stand_in')}"), "other")
    code.require(code.value(f"icmp ule ptr {own}, {code.external('last_stand_in')}"), "other")
    code.do(f"ret ptr {own}")
    code.start("other")
    # `dlsym` takes the scope of a search from its return address, which a tail call keeps.
    found = code.value("musttail call ptr @dlsym(ptr %handle, ptr %name)")
    code.do(f"ret ptr {found}")
    return code


def _write_syscall() -> FunctionWriter:
    """Emit a `syscall` that releases the interpreter's lock for a wait on a futex.

    A thread has that lock if the current thread state is its own. Taking the lock again keeps `errno`.
    """
    arguments = [("i64", f"%a{number}") for number in range(7)]
    code = FunctionWriter("own_syscall", "i64", [" ".join(each) for each in arguments])
    code.require(code.value(f"icmp eq i64 %a0, {this_processor().system_calls['futex']}"), "plain")
    command = code.value(f"and i64 %a2, {_FUTEX_COMMAND_MASK}")
    waits = (code.value(f"icmp eq i64 {command}, {each}") for each in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET))
    code.require(code.value(f"or i1 {', '.join(waits)}"), "plain")
    own = code.call("ptr", "PyGILState_GetThisThreadState")
    code.require(code.value(f"icmp ne ptr {own}, null"), "plain")
    code.require(code.value(f"icmp eq ptr {own}, {code.call('ptr', 'current_thread_state')}"), "plain")
    saved = code.call("ptr", "PyEval_SaveThread")
    result = code.call("i64", "syscall", *arguments)
    code.call("void", "PyEval_RestoreThread", ("ptr", saved))
    code.do(f"ret i64 {result}")
    code.start("plain")
    code.do(f"ret i64 {code.call('i64', 'syscall', *arguments)}")
    return code


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def _substitutes() -> dict[str, int]:
    """Return the address of the function that takes the place of each of the C library's."""
    names = abi.exports(abi.LIBRARIES)
    current = getattr(_LIBC, "PyThreadState_GetUnchecked", None) or _LIBC["_PyThreadState_UncheckedGet"]
    symbols = {
        "stand_ins": ctypes.CDLL(abi.LIBRARIES)._handle,  # noqa: SLF001
        "first_stand_in": objects.address_of(abi.LIBRARIES, names[0]),
        "last_stand_in": objects.address_of(abi.LIBRARIES, names[-1]),
        "current_thread_state": _address(current),
    }
    linked = jit.load(
        (__name__, sources.digest(__name__)),
        lambda: [_write_dlsym(), _write_syscall()],
        lambda name: symbols.get(name) or _address(_LIBC[name]),
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linked.owner))  # The code must outlive the interpreter.
    return {name.removeprefix("own_"): address for name, address in linked.addresses.items()}


def rebind(mappings: list[objects.Mapping]) -> None:
    """Give the substitutes to the files that these mappings belong to."""
    slots.substitute(mappings, _substitutes())
