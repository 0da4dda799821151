"""cuBLAS's handles, their settings and the library's version, and the names of its functions for each type."""

import contextlib
import re
from collections.abc import Container

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.datatypes import LETTERS
from warplens.dropin.libraries.stream_handles import StreamHandle
from warplens.dropin.libraries.versions import release_of, version_number, version_part
from warplens.dropin.marshalling import static_string
from warplens.dropin.model.devices import Context
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, LibraryFailure, require
from warplens.launch.constants import MULTIPROCESSORS

_SETTINGS: dict[str, Container[int]] = {
    "PointerMode": abi.names("CUBLAS_POINTER_MODE_"),
    "AtomicsMode": abi.names("CUBLAS_ATOMICS_"),
    "MathMode": range(2 * C.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),  # Its values combine as flags.
    "SmCountTarget": range(MULTIPROCESSORS + 1),
}
"""The values that each setting of a handle accepts. All start as zero."""


def typed_names(stem: str, letters: str = "SDCZ") -> str:
    """The names of a function for several types, such as `cublasSaxpy cublasDaxpy`."""
    return " ".join(f"cublas{letter}{stem}" for letter in letters)


def type_of(call: ApiCall) -> int:
    """The data type that a function's name gives its arrays. In `Scnrm2` and `Isamax` the second letter names it."""
    letters = call.name.removeprefix("cublas")
    is_second = re.match(r"I|(Sc|Dz)(nrm2|asum)", letters)
    return LETTERS[letters[1].upper() if is_second else letters[0]]


class BlasHandle(StreamHandle):
    def __init__(self, system: System, context: Context) -> None:
        super().__init__(system, context)
        self.settings = dict.fromkeys(_SETTINGS, 0)

    @property
    def has_host_scalars(self) -> bool:
        return self.settings["PointerMode"] == C.CUBLAS_POINTER_MODE_HOST


def synchronize_for_destruction(system: System, context: Context) -> None:
    """Destroying a handle waits for the device. That invalidates a capture, but the call still succeeds."""
    with contextlib.suppress(Failure):
        system.captures.refuse_waiting_for(context)
        context.synchronize()


@api("cublasCreate")
def create(out: Pointer, *, system: System, context: Context) -> None:
    try:
        system.refuse_unsafe_call()  # NVIDIA's handle allocates a workspace.
    except Failure:
        raise LibraryFailure(C.CUBLAS_STATUS_NOT_INITIALIZED) from None
    out[0] = BlasHandle(system, context).handle


@api("cublasDestroy")
def destroy(blas: BlasHandle, *, system: System) -> None:
    synchronize_for_destruction(system, blas.stream.context)
    blas.release()


BlasHandle.define_functions("cublas", "SetStream GetStream")


@api("cublasSetWorkspace")
def set_workspace(blas: BlasHandle, address: int, size: int) -> None:
    """The stand-ins need no workspace, and NVIDIA's library accepts any."""


@api(" ".join(f"cublasSet{name}" for name in _SETTINGS))
def change_setting(blas: BlasHandle, value: int, *, call: ApiCall) -> None:
    name = call.name.removeprefix("cublasSet")
    require(value in _SETTINGS[name])
    blas.settings[name] = value


@api(" ".join(f"cublasGet{name}" for name in _SETTINGS))
def get_setting(blas: BlasHandle, out: Pointer, *, call: ApiCall) -> None:
    out[0] = blas.settings[call.name.removeprefix("cublasGet")]


@api("cublasLtGetVersion", before_init=True)
def version() -> int:
    return version_number("CUBLAS", major_unit=10000)


@api("cublasGetVersion", before_init=True)
def get_version(blas: int, out: Pointer) -> None:
    out[0] = version()


@api("cublasGetProperty cublasLtGetProperty", before_init=True)
def get_property(which: int, out: Pointer) -> None:
    out[0] = version_part(which, "CUBLAS")


@api("cublasGetCudartVersion cublasLtGetCudartVersion", before_init=True)
def runtime_version() -> int:
    return abi.constant("CUDA_VERSION", release_of("CUBLAS"))


@api("cublasGetStatusName cublasGetStatusString cublasLtGetStatusName cublasLtGetStatusString", before_init=True)
def status_name(status: int) -> int:
    return static_string(abi.names("CUBLAS_STATUS_").get(status, "an unknown status"))
