"""The records that the native code of a forwarding library shares with Python.

A field whose name ends in `_text` holds the offset of a C string from the start of its `LibraryState`.
"""

import functools
import sys
from enum import IntEnum, IntFlag
from typing import Annotated

from warplens.dropin.loading import objects
from warplens.native.records import Array, Record

STATE_SYMBOL = "warplensState"
"""The symbol of a function that returns the address of its library's `LibraryState`."""
START_SYMBOL = "warplensStart"
"""The symbol of the function that starts warplens in a process which has loaded a file with CUDA code."""
REDIRECT_SYMBOL = "warplensRedirect"
"""The symbol through which Python calls `binding.redirect`."""
LOADER_SYMBOLS = {"dlopen": "warplensDlopen", "dlsym": "warplensDlsym"}
"""The symbols of the functions that release the interpreter's lock for a call of the loader, on warplens's threads."""
EMBEDDED = "STARTED_BY_WARPLENS"
"""A name that `__main__` has only if the interpreter was started for a program in another language."""
SIGNAL_SET_WORDS = 16
STUB_CODE_WORDS = 4
MOST_REPEATS = 256
SAVED_ARGUMENTS = 11

attached: list["LibraryState"] = []
"""The state of each library that Python serves in this process."""


class Phase(IntEnum):
    """How far the interpreter has got in shutting down."""

    RUNNING = 0
    FINALIZING = 1
    """Only the thread that shuts the interpreter down can still run Python."""
    GONE = 2


class Fallback(IntEnum):
    """What a function does when Python can no longer serve it."""

    SUCCEED = 0
    GIVE_FIRST_DEVICE = 1
    """Write device zero through the first argument, and succeed."""
    RETURN_TEXT = 2
    REFUSE = 3
    """Fail, and report that some of the program's GPU work was not done."""


class Shortcut(IntFlag):
    """Which of the calls that need no Python a function is. The three flags after `LAUNCH` describe one."""

    PUSH = 1
    POP = 2
    LAUNCH = 4
    RUNTIME = 8
    PER_THREAD = 16
    STRUCTURE = 32
    """The first argument points to the launch's configuration."""
    START = 64
    REGISTER_MODULE = 128
    REGISTER_SYMBOL = 256
    REGISTER_MANAGED_VARIABLE = 512
    END_REGISTERING = 1024
    UNREGISTER = 2048
    REGISTERING = REGISTER_MODULE | REGISTER_SYMBOL | REGISTER_MANAGED_VARIABLE | END_REGISTERING | UNREGISTER


class CLibrary(Record):
    """The addresses of the C library's functions, which the dynamic loader fills in."""

    dlopen: int
    dlsym: int
    dladdr1: int
    dlerror: int
    pthread_once: int
    pthread_self: int
    pthread_key_create: int
    pthread_sigmask: int
    pthread_getspecific: int
    pthread_setspecific: int
    open: int
    close: int
    lseek: int
    pread: int
    write: int
    mmap: int
    munmap: int
    mprotect: int
    getpagesize: int
    malloc: int
    calloc: int
    free: int
    memcpy: int
    memcmp: int
    getpid: int
    memmem: int
    strlen: int
    strcmp: int
    strncmp: int
    errno_location: int
    _exit: int


class PythonApi(Record):
    """The addresses of the interpreter's functions. One that this version of Python lacks is zero."""

    Py_IsInitialized: int
    Py_IsFinalizing: int
    _Py_IsFinalizing: int
    Py_DecodeLocale: int
    Py_SetProgramName: int
    Py_InitializeEx: int
    Py_AddPendingCall: int
    Py_GetRecursionLimit: int
    Py_SetRecursionLimit: int
    Py_DecRef: int
    PyDict_New: int
    PyErr_Fetch: int
    PyErr_NormalizeException: int
    PyErr_Restore: int
    PyErr_Display: int
    PyEval_SaveThread: int
    PyEval_RestoreThread: int
    PyEval_SetProfile: int
    PyGC_Disable: int
    PyGC_Enable: int
    PyGILState_Check: int
    PyGILState_Ensure: int
    PyGILState_Release: int
    PyObject_CallNoArgs: int
    PyObject_IsTrue: int
    PyRun_SimpleStringFlags: int
    PyRun_StringFlags: int
    PySys_GetObject: int
    PyThreadState_Get: int
    PyThreadState_GetID: int
    PyThreadState_EnterTracing: int
    PyThreadState_LeaveTracing: int


class SavedException(Record):
    """The three objects of Python's error indicator."""

    type: int
    value: int
    traceback: int


class Jump(Record):
    """The address of a function, and of the one that is to take its place."""

    function: int
    target: int


class Registration(Record):
    """An entry of a library's list of registrations. The name of a kernel or a variable follows it."""

    previous: int
    kind: int
    module: int
    """The address of the module's own entry."""
    subject: int
    """The address of a module's image, of a symbol on the host, or of the pointer to a managed variable."""
    is_unloaded: int
    """Whether a module has been unregistered, after which its file may be gone from memory."""


class LaunchKey(Record):
    """All that a repeated launch has in common with the first. Each of the next three fields has two sizes."""

    function: int
    grid_xy: int
    grid_z_block_x: int
    block_yz: int
    shared: int
    stream: int
    flavor: int
    """The flags `Shortcut.RUNTIME` and `Shortcut.PER_THREAD`, which change what the handles mean."""
    thread: int
    """The ID of the thread's state in Python, which unlike the system's IDs is never reused."""


class Repeat(Record):
    """A prepared launch. To run it again, its `own_windows` are copied to `windows`, and its parameters filled in.

    `places` has the offset from `parameters` and the size of each parameter.
    """

    key: Annotated[Array[LaunchKey], 1]
    worker: int
    parameters: int
    places: Array[int]
    parameter_count: int
    windows: int
    own_windows: int
    window_bytes: int


class RepeatTable(Record):
    """The launches that native code may repeat, in `process` and while the Python list `listeners` is empty."""

    count: int
    process: int
    listeners: int
    run: int
    finished: int
    """The address of the function that restarts a worker, and the `Stop` that it returns for a finished launch."""
    paused: int
    stop: int
    """One more than the position of a launch that has not finished, or zero; and the `Stop` that it has returned."""
    resume: int
    """A C function that Python supplies, which serves the rest of a call whose launch has paused."""
    wanted: Annotated[Array[LaunchKey], 1]
    entries: Annotated[Array[Repeat], MOST_REPEATS]


class LibraryState(Record):
    """A library's writable data. It follows the library's `CLibrary` and `PythonApi`."""

    calls_in_progress: int
    """This is the first field, so the record's address is the one for atomic additions."""
    once: int
    """The `pthread_once_t` that guards the search for the interpreter."""
    has_looked_for_python: int
    has_started_python: int
    phase: int
    finalizing_thread: int
    resolver: int
    """A function that Python supplies: given a stub's number, it returns the C function that serves the stub."""
    before_late_call: int
    after_late_call: int
    """Two functions that Python supplies, to run around each call in the `FINALIZING` phase."""
    deferred_signals: int
    """A Python object whose truth test runs the deferred signal handlers, or zero if none is waiting."""
    startup_exception: int
    """An exception that a signal handler raised while warplens was being imported, or zero."""
    blocks_signals: int
    """Whether each call blocks `blocked_signals`, which it does in a program that is not written in Python."""
    signal_mask_key: int
    """The `pthread_key_t` under which a call stores the address of the signal mask that the program had."""
    log_path: int
    """The address of the path of the session's log, or zero."""
    first_library: int
    """The address of the state whose next two fields serve all the libraries, or zero for this one."""
    calls_without_collection: int
    was_collecting: int
    """How many calls keep the garbage collector disabled, and whether it was enabled before the first of them."""
    has_one_device: int
    """Whether CUDA is initialised with a single device, so that `cudaGetDevice` needs no Python."""
    configuration_key: int
    """The `pthread_key_t` of each thread's stack of launch configurations."""
    repeats: RepeatTable
    """The table that all the libraries share, or zero."""
    latest_registration: int
    registration_flag: int
    """The address of a word that tells Python of new registrations, or zero."""
    loads: int
    loading_thread: int
    """How many files the load hook has seen, and the thread that loaded the last of them."""
    own_thread_key: int
    """The `pthread_key_t` that has a value on the threads of warplens. It is set before any use of `LOADER_SYMBOLS`."""
    bindings_path: int
    """The address of the path of the runtime of `cuda.bindings`, or zero if that has not been loaded."""
    function_alignment: int
    jump_bytes: int
    jump_target_at: int
    """The size of `jump_code`, and the offset of the target's address in it."""
    has_refused: int
    failure_status: int
    functions_offset: int
    """The offset of an array that has the resolver's answer for each stub, or zero where it has not been asked."""
    python_api_text: int
    """The names of the fields of `PythonApi`, as consecutive strings."""
    libpython_text: int
    executable_text: int
    embedding_script_text: int
    attaching_script_text: int
    startup_failure_text: int
    refusal_message_text: int
    refusal_entry_text: int
    shutdown_error_text: int
    program_path_text: int
    kernel_section_text: int
    symbol_section_text: int
    runtime_symbol_text: int
    bindings_file_text: int
    runtime_file_text: int
    soname_prefix_text: int
    prefix_text: int
    inner_prefix_text: int
    only_in_12_text: int
    only_before_13_text: int
    runtime_12_text: int
    runtime_13_text: int
    libgcc_text: int
    clear_cache_text: int
    profiler_text: int
    jump_code: Annotated[Array[int], 2]
    blocked_signals: Annotated[Array[int], SIGNAL_SET_WORDS]


class ActiveCall(Record):
    """What one call saves on its stack, to put back when it returns. The record begins with a `SavedException`."""

    exception_type: int
    exception_value: int
    exception_traceback: int
    result: int
    """The call's result, if Python does not serve it."""
    gil_state: int
    thread_state: int
    collector_state: LibraryState
    is_late: int
    blocks_signals: int
    outer_signal_mask: int
    signal_mask: Annotated[Array[int], SIGNAL_SET_WORDS]
    arguments: Annotated[Array[int], SAVED_ARGUMENTS]
    """The call's first words of arguments. Any past its last argument are meaningless."""


class Stub(Record):
    """An exported function. All stubs have the same code, which passes the stub's own address to the dispatcher."""

    code: Annotated[Array[int], STUB_CODE_WORDS]
    dispatcher_distance: int
    number: int
    fallback: int
    shortcut: int


@functools.cache
def is_embedded() -> bool:
    """Whether warplens has started the interpreter, for a program in another language."""
    return hasattr(sys.modules["__main__"], EMBEDDED)


@functools.cache
def state_of(soname: str) -> LibraryState:
    return LibraryState.at(objects.call(soname, STATE_SYMBOL))
