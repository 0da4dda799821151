"""Connect the forwarding libraries to the model when a program first calls one, and finish its work when it ends."""

import contextlib
import ctypes
import functools
import os
import posix
import sys
import threading
from typing import Any

from warplens.dropin import (
    abi,
    calls,
    cuda_bindings,
    cupy,
    cute_dsl,
    cutile,
    device_arrays,
    interfaces,
    jax,
    pytorch,
    serving,
)
from warplens.dropin.environment import SONAMES
from warplens.dropin.host import constructors, shutdown, signal_handlers
from warplens.dropin.loading import forwarder, lookups, state
from warplens.dropin.model import registrations, repeats
from warplens.dropin.model.system import System
from warplens.dropin.session import blind_spot, settings
from warplens.dropin.status import internal_error
from warplens.launch.arguments import tensors

_Resolver = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)
_Start = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64)
_AtExit = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_callbacks: list[Any] = []
"""The ctypes callbacks that C may call until the process ends."""
_attaching = threading.Lock()


def _address(callback: Any) -> int:
    _callbacks.append(callback)
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def attach() -> None:
    """Connect all the forwarding libraries to their Python definitions. Several threads may ask for this at once."""
    with _attaching:
        _attached_system()


def system() -> System:
    """Return the process's model of CUDA, for Python code that uses it without a call through the libraries."""
    if not state.attached:
        ctypes.CDLL(abi.RUNTIME).cudaPeekAtLastError()
    return _attached_system()


@functools.cache
def _attached_system() -> System:
    made = System(settings())
    os.register_at_fork(after_in_child=made.after_fork)
    tensors.device_memory = functools.partial(device_arrays.host_memory, made)
    log_path = ctypes.CDLL(None).strdup
    log_path.restype = ctypes.c_uint64
    for soname in SONAMES:
        library = state.state_of(soname)
        library.log_path = log_path(os.fsencode(settings().log))
        library.first_library = state.state_of(abi.RUNTIME).address
        library.registration_flag = ctypes.addressof(registrations.are_waiting)
        state.attached.append(library)
    constructors.prepare(next(each for each in SONAMES if state.state_of(each).has_looked_for_python))
    repeats.table.resume = _address(calls.resuming_callback(made))
    if state.is_embedded():
        signal_handlers.block_during_calls()
        _finish_at_c_exit(made)
    else:
        _finish_at_python_exit(made)
        pytorch.prefer_own_kernels()
        jax.prepare()
        lookups.prefer_stand_ins()
        cuda_bindings.prepare()
        cute_dsl.prepare()
        cutile.prepare()
        if settings().check:
            cupy.prepare(made)
            pytorch.silence_allocator()
    for soname in SONAMES:
        state.state_of(soname).resolver = _address(_resolver(soname))
    return made


def _finish(made: System) -> None:
    """Coverage and the program's destructors also need the modules that were registered after the last call."""
    with made.lock:
        registrations.take(made)
    made.finish()


def _finish_at_c_exit(made: System) -> None:
    """The destructors of a thread come first, before those of the compiler that the remaining work may need."""

    def at_exit(_: object) -> None:
        _finish(made)
        made.report_leaks()

    libc = ctypes.CDLL(None)
    finish = ctypes.c_void_p(_address(_AtExit(at_exit)))
    libc["__cxa_atexit"](finish, None, None)
    if threading.get_native_id() == os.getpid():
        libc["__cxa_thread_atexit_impl"](finish, None, libc.malloc)


def _finish_at_python_exit(made: System) -> None:
    def finish() -> None:
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # These ask for the end, which is coming anyway.
            serving.like_a_call(_finish)(made)
        if settings().check and made.process and pytorch.caches_memory():
            blind_spot(pytorch.CACHING)
        if settings().check and made.process and cupy.caches_memory():
            blind_spot(cupy.CACHING)

    shutdown.prepare(finish)
    if settings().check or settings().coverage:
        shutdown.finish_before_os_exit()


@signal_handlers.deferred_in
def _finish_starting(_: int, frame: int) -> int:
    """Serve the load hook's call, which comes with a frame if it was postponed as the thread's profile function."""
    if frame:
        sys.setprofile(None)
    if path := state.state_of(abi.LIBRARIES).bindings_path:
        cuda_bindings.bind_once_initialized(os.fsdecode(ctypes.string_at(path)))
    return 0


def _resolver(soname: str) -> Any:
    symbols = forwarder.symbols(soname)

    @signal_handlers.deferred_in
    def resolve(number: int) -> int:
        symbol = symbols[number]
        if symbol == state.START_SYMBOL:
            return _address(_Start(_finish_starting))
        try:
            interfaces.define_for(symbol)
            return _address(calls.callback(_attached_system(), symbol, abi.release_of(soname)))
        except Exception as error:  # There is no function to give the caller.
            internal_error(symbol, error)
            posix._exit(2)  # noqa: SLF001

    return _Resolver(resolve)
