"""How a Python function becomes one of a library's. Its annotations give the C types, and its errors the status."""

import _thread
import ctypes
import re
import threading
import traceback
import typing
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any, TypeVar

from warplens.dropin.session import not_run, say
from warplens.errors import Error, InputError, UnsupportedError

Int = Annotated[int, ctypes.c_int]
Uint = Annotated[int, ctypes.c_uint]
Word = Annotated[int, ctypes.c_uint64]
"""A pointer, a handle or a size."""
Text = Annotated[bytes, ctypes.c_char_p]
Ints = Annotated[Any, ctypes.POINTER(ctypes.c_int)]
Uints = Annotated[Any, ctypes.POINTER(ctypes.c_uint)]
Words = Annotated[Any, ctypes.POINTER(ctypes.c_uint64)]
Floats = Annotated[Any, ctypes.POINTER(ctypes.c_float)]
_F = TypeVar("_F", bound=Callable[..., Any])


class Status(IntEnum):
    """The driver and the runtime give these the same numbers."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_CONFIGURATION = 9
    INVALID_SYMBOL = 13
    INVALID_DEVICE_FUNCTION = 98
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_PTX = 218
    FILE_NOT_FOUND = 301
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    ASSERT = 710
    HOST_MEMORY_ALREADY_REGISTERED = 712
    HOST_MEMORY_NOT_REGISTERED = 713
    MISALIGNED_ADDRESS = 716
    INVALID_PC = 718
    LAUNCH_FAILED = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class Failure(Exception):
    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(message)
        self.status = status


class _Interrupting(int):
    """A status that raises KeyboardInterrupt in the program, by being dropped once the callback has returned.

    One that was raised any earlier would still be inside the callback, where ctypes discards it.
    """

    __del__ = staticmethod(_thread.interrupt_main)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Without this further hold, Python forgets a C program's thread after each call.
        ctypes.pythonapi.PyGILState_Ensure()
        self.last_error = self.capture_mode = 0
        self.contexts: list[int] = []
        self.configurations: list[tuple[int, ...]] = []


class _Shared:
    fault = 0
    """What stopped a kernel. It sticks until the device is reset."""


THREAD, SHARED, LOCK = _PerThread(), _Shared(), threading.RLock()
FUNCTIONS: dict[str, tuple[Callable[..., Any], bool]] = {}


def api(names: str, always: bool = False) -> Callable[[_F], _F]:
    """It returns None for success, or else its result. Unless it works `always`, it fails after a fault."""

    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names.split(), (function, always)))
        return function

    return register


def implementation(name: str) -> str | None:
    """A later version, or one for per-thread streams, is the plain function unless it is defined itself."""
    name = re.sub(r"_pt(?:sz|ds)$", "", name)
    return next((found for found in (name, re.sub(r"_v\d$", "", name)) if found in FUNCTIONS), None)


def _status(name: str, error: BaseException) -> int:
    if isinstance(error, Failure | Error):
        if str(error):
            say(f"{name}: {error}", once=True)
        plain = {InputError: Status.INVALID_VALUE, UnsupportedError: Status.NOT_SUPPORTED}
        return error.status if isinstance(error, Failure) else plain.get(type(error), Status.UNKNOWN)
    if isinstance(error, ValueError) and "NULL pointer" in str(error):
        return Status.INVALID_VALUE
    if isinstance(error, KeyboardInterrupt):
        SHARED.fault = Status.LAUNCH_TIMEOUT
        return _Interrupting(SHARED.fault)
    not_run(f"{name} failed inside warplens")
    say(f"{name} failed inside warplens:\n{''.join(traceback.format_exception(error))}")
    return Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.UNKNOWN


def callback(name: str) -> Any:
    def unsupported() -> None:
        if "Launch" in name:
            not_run(f"{name} is not supported")
        raise Failure(Status.NOT_SUPPORTED, "this function is not supported")

    function, always = FUNCTIONS.get(implementation(name) or "", (unsupported, True))
    is_runtime = not name.startswith("cu") or name.startswith("cuda")

    def call(*arguments: Any) -> int:
        try:
            with LOCK:
                if SHARED.fault and not always:
                    raise Failure(SHARED.fault)
                return function(*arguments) or 0
        except BaseException as error:
            status = _status(name, error)
            THREAD.last_error = int(status) if is_runtime else THREAD.last_error
            return status

    hints = typing.get_type_hints(function, include_extras=True)
    types = (typing.get_args(hint)[1] for parameter, hint in hints.items() if parameter != "return")
    return ctypes.CFUNCTYPE(ctypes.c_uint64, *types)(call)


def give(*results: tuple[Any, int]) -> None:
    """Store each value, unless its pointer is null."""
    for pointer, value in results:
        if pointer:
            pointer[0] = value


def write_text(address: int, room: int, text: str) -> None:
    if not address or room < 1:
        raise Failure(Status.INVALID_VALUE)
    data = text.encode(errors="replace")[: room - 1] + b"\0"
    ctypes.memmove(address, data, len(data))


_texts: dict[str, "ctypes.Array[ctypes.c_char]"] = {}


def lasting(text: str) -> int:
    """The address of a string that stays."""
    return ctypes.addressof(_texts.setdefault(text, ctypes.create_string_buffer(text.encode(errors="replace"))))
