"""The native code that runs before and after every call of a forwarding library.

A CUDA call can come at any moment: while an exception is propagating, at the recursion limit, under a debugger, or
while the interpreter shuts down. `enter` sets that state aside so that Python can serve the call, and `leave` puts it
back. The first call also finds or starts the interpreter, and imports warplens into it.
"""

import os
import signal

from warplens.dropin.loading import registering, shortcuts
from warplens.dropin.loading.state import (
    ActiveCall,
    CLibrary,
    Fallback,
    LibraryState,
    Phase,
    PythonApi,
    SavedException,
    Shortcut,
    Stub,
)
from warplens.native.decorators import native
from warplens.native.intrinsics import C_INT_MASK, fence, fetch_and_add, invoke, peek, poke
from warplens.native.records import offset_of, size_of

PYTHON_API_AT = size_of(CLibrary)
STATE_AT = PYTHON_API_AT + size_of(PythonApi)
"""The offsets of a library's records in its data, which begins with the `CLibrary`."""

_PYTHON_FUNCTIONS = size_of(PythonApi) // 8
_ONCE_AT = offset_of(LibraryState, "once")
_CONFIGURATION_KEY_AT = offset_of(LibraryState, "configuration_key")
_VALUE_AT = offset_of(SavedException, "value")
_TRACEBACK_AT = offset_of(SavedException, "traceback")
_LOAD_GLOBALLY = os.RTLD_NOW | os.RTLD_GLOBAL
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CLOEXEC
_PY_FILE_INPUT = 257
_STANDARD_ERROR = 2
_BAD_INPUT = 2
_IMPORT_ATTEMPTS = 3
_RECURSION_HEADROOM = 200


@native
def c_library(state: LibraryState) -> CLibrary:
    return CLibrary.at(state.address - STATE_AT)


@native
def _python_api(state: LibraryState) -> PythonApi:
    return PythonApi.at(state.address - STATE_AT + PYTHON_API_AT)


@native
def _write(state: LibraryState, file: int, text: int) -> None:
    libc = c_library(state)
    invoke(libc.write, file, state.address + text, invoke(libc.strlen, state.address + text))


@native
def _give_up(state: LibraryState) -> None:
    _write(state, _STANDARD_ERROR, state.startup_failure_text)
    invoke(c_library(state)._exit, _BAD_INPUT)  # noqa: SLF001


@native
def find_python(state: LibraryState) -> None:
    """Look up the interpreter's functions, and start an interpreter if the program has none. This runs once."""
    libc = c_library(state)
    python = _python_api(state)
    if invoke(libc.pthread_key_create, state.address + _CONFIGURATION_KEY_AT, 0) & C_INT_MASK:
        _give_up(state)
    name = state.address + state.python_api_text
    if not invoke(libc.dlsym, 0, name) and not invoke(
        libc.dlopen, state.address + state.libpython_text, _LOAD_GLOBALLY
    ):
        _give_up(state)
    for index in range(_PYTHON_FUNCTIONS):
        poke(python.address + 8 * index, 8, invoke(libc.dlsym, 0, name))
        name += invoke(libc.strlen, name) + 1
    if not python.PyThreadState_EnterTracing:
        _give_up(state)
    if not invoke(python.Py_IsInitialized) & C_INT_MASK:
        is_finalizing = python.Py_IsFinalizing if python.Py_IsFinalizing else python._Py_IsFinalizing  # noqa: SLF001
        if not invoke(is_finalizing) & C_INT_MASK:
            invoke(python.Py_SetProgramName, invoke(python.Py_DecodeLocale, state.address + state.executable_text, 0))
            invoke(python.Py_InitializeEx, 0)
            invoke(python.PyRun_SimpleStringFlags, state.address + state.embedding_script_text, 0)
            invoke(python.PyEval_SaveThread)
            state.has_started_python = True
        elif not state.resolver:
            state.phase = Phase.GONE
    fence()
    state.has_looked_for_python = True


@native
def _attach(state: LibraryState, failure: SavedException) -> None:
    """Import warplens, which sets the library's resolver.

    A signal handler can raise before warplens is able to defer it. So a failed import is tried again, and if that
    works, the earlier exception is the handler's and is raised in the program once the call has returned.
    """
    python = _python_api(state)
    for attempt in range(_IMPORT_ATTEMPTS):
        names = invoke(python.PyDict_New)
        script = state.address + state.attaching_script_text
        has_worked = invoke(python.PyRun_StringFlags, script, _PY_FILE_INPUT, names, names, 0)
        invoke(python.Py_DecRef, names)
        if has_worked:
            break
        first = failure.address
        invoke(python.PyErr_Fetch, first, first + _VALUE_AT, first + _TRACEBACK_AT)
        invoke(python.PyErr_NormalizeException, first, first + _VALUE_AT, first + _TRACEBACK_AT)
        state.startup_exception = failure.value
        if attempt == _IMPORT_ATTEMPTS - 1:
            invoke(python.PyErr_Display, failure.type, failure.value, failure.traceback)
            _give_up(state)


@native
def _answer_without_python(state: LibraryState, stub: Stub, first_argument: int) -> int:
    """Return the result of a call that comes after the interpreter, or after this thread's use of it, has ended."""
    libc = c_library(state)
    if stub.fallback == Fallback.RETURN_TEXT:
        return state.address + state.shutdown_error_text
    if state.resolver and stub.fallback != Fallback.REFUSE:
        if stub.fallback == Fallback.GIVE_FIRST_DEVICE and first_argument:
            poke(first_argument, 4, 0)
        return 0
    # Python stops its daemon threads at exit, so what one of them was about to do is not lost work.
    is_daemon = state.resolver and invoke(libc.pthread_self) != state.finalizing_thread
    if not is_daemon and not state.has_refused:
        state.has_refused = True
        _write(state, _STANDARD_ERROR, state.refusal_message_text)
        if state.log_path:
            log = invoke(libc.open, state.log_path, _APPEND)
            _write(state, log, state.refusal_entry_text)
            invoke(libc.close, log)
    return state.failure_status


@native
def _repeat_launch(state: LibraryState, stub: Stub, call: ActiveCall) -> int:
    """Try the shortcut for a launch, unless Python is in the middle of another call. Return whether it was taken."""
    table = state.repeats
    if not (stub.shortcut & Shortcut.LAUNCH and table.address) or call.is_late:
        return False
    if call.collector_state.calls_without_collection or not table.count or peek(state.registration_flag, 8):
        return False
    return shortcuts.repeat_launch(table, c_library(state), _python_api(state), stub, call)


@native
def _postpone_start(state: LibraryState, stub: Stub) -> int:
    """Keep the start of warplens out of the loader's lock in a Python program. Return False if it must start now.

    A thread that holds the interpreter's lock is importing a module or opening a library for ctypes, and warplens must
    start before that goes on. So the stub becomes the thread's profile function, which Python calls at its next call or
    return. After a load by native code, the first CUDA call is soon enough.
    """
    python = _python_api(state)
    if state.has_started_python:
        return False
    if state.phase != Phase.RUNNING or not invoke(python.PyGILState_Check) & C_INT_MASK:
        return True
    gil_state = invoke(python.PyGILState_Ensure)  # With subinterpreters, the check above always passes.
    profiler = invoke(python.PyObject_CallNoArgs, invoke(python.PySys_GetObject, state.address + state.profiler_text))
    is_profiled = invoke(python.PyObject_IsTrue, profiler) & C_INT_MASK
    invoke(python.Py_DecRef, profiler)
    if not is_profiled:
        invoke(python.PyEval_SetProfile, stub.address, 0)
    invoke(python.PyGILState_Release, gil_state)
    return not is_profiled


@native
def _disable_collection(state: LibraryState, call: ActiveCall) -> None:
    """Keep finalizers out of the call, from before ctypes converts its arguments. The caller may hold their lock."""
    shared = call.collector_state
    was_collecting = invoke(_python_api(state).PyGC_Disable) & C_INT_MASK
    if not shared.calls_without_collection:
        shared.was_collecting = was_collecting
    shared.calls_without_collection += 1


@native
def enter(state: LibraryState, stub: Stub, call: ActiveCall, scratch: SavedException, starter: int) -> int:
    """Return the C function that serves a stub, or zero if `call.result` is the answer and `leave` is not needed.

    `starter` is a function without parameters that calls `find_python`.
    """
    libc = c_library(state)
    python = _python_api(state)
    first = call.arguments[0]
    call.result = 0
    if state.has_one_device and stub.fallback == Fallback.GIVE_FIRST_DEVICE and first:  # PyTorch asks all the time.
        poke(first, 4, 0)
        return 0
    if stub.shortcut & Shortcut.REGISTERING:
        call.result = registering.record(state, libc, stub, call)
        return 0
    if not state.has_looked_for_python:
        invoke(libc.pthread_once, state.address + _ONCE_AT, starter)
    fence()
    if stub.shortcut == Shortcut.START and not call.arguments[1] and _postpone_start(state, stub):
        return 0
    if stub.shortcut == Shortcut.PUSH and shortcuts.push_configuration(state, libc, call):
        return 0
    if stub.shortcut == Shortcut.POP and shortcuts.pop_configuration(state, libc, call):
        return 0
    # The count goes up before the phase is read, so the thread that changes the phase sees every call that gets in.
    fetch_and_add(state.address, 1)
    call.is_late = state.phase == Phase.FINALIZING
    call.blocks_signals = state.blocks_signals
    fence()  # Python sets these two fields after those that go with them.
    if state.phase == Phase.GONE or call.is_late and invoke(libc.pthread_self) != state.finalizing_thread:
        fetch_and_add(state.address, -1)
        call.result = _answer_without_python(state, stub, first)
        return 0

    if call.blocks_signals:
        invoke(libc.pthread_sigmask, signal.SIG_BLOCK, state.blocked_signals.address, call.signal_mask.address)
        call.outer_signal_mask = invoke(libc.pthread_getspecific, state.signal_mask_key)
        invoke(libc.pthread_setspecific, state.signal_mask_key, call.signal_mask.address)
    call.gil_state = invoke(python.PyGILState_Ensure)
    call.thread_state = invoke(python.PyThreadState_Get)
    call.collector_state = LibraryState.at(state.first_library if state.first_library else state.address)
    has_launched = _repeat_launch(state, stub, call)
    if has_launched and not state.repeats.paused:
        _release(state, call)
        return 0
    invoke(python.PyErr_Fetch, call.address, call.address + _VALUE_AT, call.address + _TRACEBACK_AT)
    invoke(python.Py_SetRecursionLimit, invoke(python.Py_GetRecursionLimit) + _RECURSION_HEADROOM)
    invoke(python.PyThreadState_EnterTracing, call.thread_state)
    _disable_collection(state, call)
    if has_launched:
        return state.repeats.resume
    if not state.resolver:
        _attach(state, scratch)
    if call.is_late:
        invoke(state.before_late_call)
    entry = state.address + state.functions_offset + 8 * stub.number
    if not peek(entry, 8):
        poke(entry, 8, invoke(state.resolver, stub.number))
    return peek(entry, 8)


@native
def leave(state: LibraryState, call: ActiveCall) -> None:
    """Undo `enter`, and have the interpreter run the signal handlers that were deferred during the call."""
    python = _python_api(state)
    if call.is_late:
        invoke(state.after_late_call)
    if state.deferred_signals:
        invoke(python.Py_AddPendingCall, python.PyObject_IsTrue, state.deferred_signals)
    shared = call.collector_state
    shared.calls_without_collection = max(shared.calls_without_collection - 1, 0)
    if not shared.calls_without_collection and shared.was_collecting:
        invoke(python.PyGC_Enable)
    invoke(python.PyThreadState_LeaveTracing, call.thread_state)
    invoke(python.Py_SetRecursionLimit, invoke(python.Py_GetRecursionLimit) - _RECURSION_HEADROOM)
    invoke(python.PyErr_Restore, call.exception_type, call.exception_value, call.exception_traceback)
    _release(state, call)


@native
def is_own_thread_in_python(state: LibraryState) -> int:
    """Whether this is a thread of warplens that holds the interpreter's lock."""
    is_own = invoke(c_library(state).pthread_getspecific, state.own_thread_key)
    return is_own and invoke(_python_api(state).PyGILState_Check) & C_INT_MASK


@native
def call_unlocked(state: LibraryState, function: int, first: int, second: int) -> int:
    """Call a C function without the interpreter's lock, which the caller holds."""
    python = _python_api(state)
    thread_state = invoke(python.PyEval_SaveThread)
    result = invoke(function, first, second)
    invoke(python.PyEval_RestoreThread, thread_state)
    return result


@native
def _release(state: LibraryState, call: ActiveCall) -> None:
    """Give up the interpreter's lock, and let signals in again."""
    libc = c_library(state)
    invoke(_python_api(state).PyGILState_Release, call.gil_state)
    fetch_and_add(state.address, -1)
    if call.blocks_signals:
        invoke(libc.pthread_setspecific, state.signal_mask_key, call.outer_signal_mask)
        invoke(libc.pthread_sigmask, signal.SIG_SETMASK, call.signal_mask.address, 0)
