"""Keep the program's signal handlers out of CUDA calls, except at points where a long wait can be interrupted.

NVIDIA's libraries are native code, so a Python handler runs only after a call has returned. Here the call is Python
too, and a handler could run between any two of its bytecodes. So each handler is wrapped. During a call the wrapper
only notes the signal, and the library's native code has the interpreter run the handler once the call has returned.

In a program that is not written in Python, the native code blocks signals for the length of each call instead.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from warplens.dropin.loading import state
from warplens.launch import threads
from warplens.native.intrinsics import fence

_F = TypeVar("_F", bound=Callable[..., Any])
_Handler = Callable[[int, FrameType | None], object]
_GRACE_SECONDS = 1
"""How long a wait goes on after a signal. One that ends within this time behaves exactly as it does on a GPU."""
_RETRY_SECONDS = 0.001
_SIGACTION_BYTES = 256
_SYNCHRONOUS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS}
_LIBC = ctypes.CDLL(None)
_LIBC.pthread_getspecific.restype = ctypes.c_void_p

_set_handler = _signal.signal
_get_handler = _signal.getsignal
_deferring_code: set[CodeType] = set()
_deferred: dict[int, _Handler] = {}
_first_deferred_at = 0.0
_postponed_at = 0.0
_exception: BaseException | None = None
_needs_wrapping = False
_signal_mask_key: int | None = None
wait_abandoned_at: float | None = None
"""When a call returned early because of the pending exception, if one has."""


class WaitInterrupted(BaseException):
    """A wait for the GPU was given up, because a signal handler has an exception to raise in the program."""


def deferred_in(function: _F) -> _F:
    """Mark a function during which handlers are deferred. Something must deliver them after it returns."""
    _deferring_code.add(function.__code__)
    return function


def _is_deferring(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not _run_handler.__code__:
        if frame.f_code in _deferring_code:
            return True
        frame = frame.f_back
    return False


def _is_in_finalizer(frame: FrameType | None) -> bool:
    """Whether an exception raised in `frame` may be discarded, because a finalizer or a weak reference's callback runs.

    warplens's own garbage has both, and the program's thread runs them when it next collects.
    """
    while frame and frame.f_code is not _run_handler.__code__:
        if frame.f_code.co_name == "__del__" or frame.f_globals.get("__name__") in ("weakref", "_weakrefset"):
            return True
        frame = frame.f_back
    return False


def _deliver_shortly() -> bool:
    """Try the delivery again in a moment. Return False if the signal has waited for long enough."""

    def retry() -> None:
        time.sleep(_RETRY_SECONDS)
        ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(_DELIVERY))

    return time.monotonic() - _postponed_at < _GRACE_SECONDS and threads.try_to_start(retry) is not None


def _run_handler(handler: _Handler, number: int, frame: FrameType | None) -> None:
    """Call a handler. This frame marks the place on the stack from which the program's code runs again."""
    __tracebackhide__ = True
    handler(number, frame)


def is_from_handler(exception: BaseException) -> bool:
    """Whether a signal's handler raised an exception, as those for a time-out and for Ctrl-C do."""
    return any(frame.f_code is _run_handler.__code__ for frame, _ in traceback.walk_tb(exception.__traceback__))


class _Wrapper:
    def __init__(self, handler: _Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _first_deferred_at
        __tracebackhide__ = True
        if not _deferred:
            _first_deferred_at = time.monotonic()
        _deferred[number] = self.handler
        schedule_delivery()
        deliver(frame)


def _unwrapped(handler: object) -> object:
    return handler.handler if isinstance(handler, _Wrapper) else handler


@functools.cache
def install() -> None:
    """Wrap the handlers that the program has set, and those that it sets from now on."""
    global _needs_wrapping

    @functools.wraps(_set_handler)
    def set_handler(number: int, handler: Any, /) -> object:
        return _unwrapped(_set_handler(number, _Wrapper(handler) if callable(handler) else handler))

    @functools.wraps(_get_handler)
    def get_handler(number: int, /) -> object:
        return _unwrapped(_get_handler(number))

    _signal.signal = set_handler
    _signal.getsignal = get_handler
    _needs_wrapping = True
    if _is_main_thread():
        _wrap_existing_handlers()


def _wrap_existing_handlers() -> None:
    """Wrap the handlers, on the main thread. A native handler that has since replaced Python's own stays in place."""
    global _needs_wrapping
    _needs_wrapping = False
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    for number in _signal.valid_signals():
        handler = _get_handler(number)
        if callable(handler) and not isinstance(handler, _Wrapper):
            _LIBC.sigaction(number, None, action)
            _set_handler(number, _Wrapper(handler))
            _LIBC.sigaction(number, action, None)


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def raise_later(exception: BaseException) -> None:
    """Raise an exception in the main thread as soon as that thread is outside any CUDA call."""
    global _exception
    _exception = _exception or exception
    schedule_delivery()


def pending_exception() -> BaseException | None:
    """Return the exception that will be raised in this thread when it leaves the current call, if there is one."""
    return _exception if _exception and _is_main_thread() else None


def schedule_delivery() -> None:
    """Tell the native code whether there is anything to deliver when a call returns."""
    has_work = _deferred or _exception or _needs_wrapping
    for library in state.attached:
        library.deferred_signals = id(_DELIVERY) if has_work else 0


def _run_deferred_handlers(frame: FrameType | None) -> None:
    __tracebackhide__ = True
    while _deferred:
        number = min(_deferred, default=0)
        if handler := _deferred.pop(number, None):  # Another signal may have had it delivered already.
            _run_handler(handler, number, frame)


def deliver(frame: FrameType | None) -> None:
    """Run the deferred handlers and raise any pending exception, unless `frame` is inside a CUDA call."""
    global _exception, _postponed_at, wait_abandoned_at
    __tracebackhide__ = True
    if _is_deferring(frame) or not _is_main_thread():
        return
    if _is_in_finalizer(frame):
        _postponed_at = _postponed_at or time.monotonic()
        if _deliver_shortly():
            return
    _postponed_at = 0.0
    if _needs_wrapping:
        _wrap_existing_handlers()
    exception, _exception = _exception, None
    wait_abandoned_at = None
    try:
        _run_deferred_handlers(frame)
    finally:
        schedule_delivery()
    if exception:
        raise exception


class _Delivery:
    """`Py_AddPendingCall` needs a C function, and `PyObject_IsTrue` on this object serves as one."""

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        deliver(sys._getframe().f_back)  # noqa: SLF001
        return False


_DELIVERY = _Delivery()


def block_during_calls() -> None:
    """Make the native code block asynchronous signals, so that no C handler can interrupt the interpreter."""
    global _signal_mask_key
    key = ctypes.c_uint()
    _LIBC.pthread_key_create(ctypes.byref(key), None)
    _signal_mask_key = key.value
    for library in state.attached:
        signals = ctypes.c_void_p(library.blocked_signals.address)
        for number in signal.valid_signals() - _SYNCHRONOUS:
            _LIBC.sigaddset(signals, number)
        library.signal_mask_key = key.value
        fence()
        library.blocks_signals = True


def poll() -> None:
    """Let handlers run in the middle of a long wait. The caller holds no lock, since a handler may call CUDA."""
    if _signal_mask_key is not None:
        if program_mask := _LIBC.pthread_getspecific(_signal_mask_key):
            call_mask = (ctypes.c_uint64 * state.SIGNAL_SET_WORDS)()
            _LIBC.pthread_sigmask(signal.SIG_SETMASK, ctypes.c_void_p(program_mask), call_mask)
            _LIBC.pthread_sigmask(signal.SIG_SETMASK, call_mask, None)
    elif _deferred and _is_main_thread() and time.monotonic() - _first_deferred_at > _GRACE_SECONDS:
        try:
            _run_deferred_handlers(program_frame())
        except BaseException as exception:
            raise_later(exception)
        schedule_delivery()


def program_frame() -> FrameType | None:
    """Return the program's Python frame that made the current CUDA call."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame and frame.f_code not in _deferring_code:
        frame = frame.f_back
    return frame.f_back if frame else None
