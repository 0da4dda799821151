"""Bind the runtime of `cuda.bindings` to ours, which also serves CuPy and `cuda.core`.

The wheels have a stripped copy of NVIDIA's runtime. Every use of it goes through the published Cython interface
`cuda.bindings.cyruntime`, whose functions have the runtime's names and signatures, and are exported as capsules.
"""

import ctypes
import functools
import os
import sys
from types import ModuleType
from typing import Any

from warplens.dropin import abi
from warplens.dropin.host import signal_handlers
from warplens.dropin.loading import imports, objects, static
from warplens.dropin.session import not_run, say
from warplens.dropin.status import Status

_MODULE = "cuda.bindings.cyruntime"
_FIRST_WITH_RUNTIME = (12, 9)  # Earlier versions call only the driver.
_RENAMED_IN_12 = (
    "cudaGetDeviceProperties",
    "cudaSignalExternalSemaphoresAsync",
    "cudaStreamGetCaptureInfo",
    "cudaWaitExternalSemaphoresAsync",
)
"""The names that CUDA 12's headers define as macros for their second versions."""
_PER_THREAD_VARIABLE = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"
_FALSE = ("", "0", "false", "no", "off")
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _refusal(name: str) -> Any:
    """Return a C function that refuses a function which is newer than our runtime."""

    @signal_handlers.deferred_in
    def refuse() -> int:
        say(f"{name}: this function is not supported", once=True)
        not_run(f"{name} is not supported")
        return Status.NOT_SUPPORTED

    return ctypes.CFUNCTYPE(ctypes.c_int)(refuse)


def _replacement(name: str, release: int, is_per_thread: bool) -> int:
    soname = abi.RUNTIMES[release]
    symbol = f"{name}_v2" if release == 12 and name in _RENAMED_IN_12 else name
    variants = (f"{symbol}_ptsz", f"{symbol}_ptds", symbol) if is_per_thread else (symbol,)
    if found := next((each for each in variants if each in abi.exports(soname)), None):
        return objects.address_of(soname, found)
    return ctypes.cast(_refusal(name), ctypes.c_void_p).value or 0


def _bind(module: ModuleType) -> None:
    """Redirect the functions themselves, since other modules may have copied their addresses already."""
    release, minor = map(int, sys.modules["cuda.bindings"].__version__.split(".")[:2])
    if (release, minor) < _FIRST_WITH_RUNTIME or release not in abi.RUNTIMES:
        return
    is_per_thread = os.environ.get(_PER_THREAD_VARIABLE, "").strip().lower() not in _FALSE
    static.redirect(
        {
            _capsule_pointer(capsule, _capsule_name(capsule)): _replacement(name, release, is_per_thread)
            for name, capsule in module.__pyx_capi__.items()
            if name.startswith("cuda")
        }
    )


def bind_once_initialized(path: str) -> None:
    """Bind the module whose file is being loaded, if that is what has started warplens in this process."""
    imports.after_initialization(path, _bind)


def prepare() -> None:
    """Bind the module, now or when it is imported."""
    imports.after_import(_MODULE, _bind)
