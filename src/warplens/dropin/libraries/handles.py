"""cuBLAS's handles and settings, how it describes vectors and matrices, and its copies of those."""

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.answers import lasting
from warplens.dropin.calls import Call, Pointer, api, stream_of
from warplens.dropin.cuda.copies import copy_rows
from warplens.dropin.libraries.operands import Array, Operand
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.status import require
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System

_LETTERS: dict[str, DTypeLike] = {"H": np.float16, "S": np.float32, "D": np.float64, "C": np.complex64}
_LETTERS["Z"] = np.complex128


def named(stem: str, letters: str = "SDCZ") -> str:
    """The names of a function for each type."""
    return " ".join(f"cublas{letter}{stem}" for letter in letters)


def type_of(call: Call) -> np.dtype[Any]:
    """The type of a function's arrays. In `Scnrm2` and `Isamax` it is the second letter."""
    letters = call.name.removeprefix("cublas")
    is_second = re.match(r"I|(Sc|Dz)(nrm2|asum)", letters)
    return np.dtype(_LETTERS[letters[1].upper() if is_second else letters[0]])


class Blas(Handled):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.stream = stream
        self.stream_handle = 0
        self.modes = dict.fromkeys(("PointerMode", "MathMode", "AtomicsMode", "SmCountTarget"), 0)

    def result(self, address: int, dtype: DTypeLike) -> Operand:
        on_host = self.modes["PointerMode"] == C.CUBLAS_POINTER_MODE_HOST
        require(address)
        return Operand("the result", address, np.dtype(dtype), is_written=True, on_host=on_host)

    def scalar(self, name: str, address: int, dtype: DTypeLike) -> Operand | Array:
        return scalar(name, address, dtype, self.modes["PointerMode"] == C.CUBLAS_POINTER_MODE_HOST)


def scalar(name: str, address: int, dtype: DTypeLike, on_host: bool) -> Operand | Array:
    """One on the host is read at once."""
    operand = Operand(name, address, np.dtype(dtype))
    return operand.host_view().copy() if on_host else operand


def vector(name: str, address: int, dtype: np.dtype[Any], count: int, step: int) -> Operand:
    return Operand(name, address, dtype, (max(count, 0),), (step,))


class Stored:
    """A batch of matrices in column-major order. Without a stride, its address is that of their pointers."""

    def __init__(self, name: str, address: int, dtype: np.dtype[Any], leading: int, stride: int | None = 0) -> None:
        self._operand = Operand(name, address, dtype, (), (stride or 0, 1, leading), is_indirect=stride is None)

    def read_as(self, batch: int, rows: int, columns: int, operation: int = C.CUBLAS_OP_N) -> Operand:
        """With the shape that it has after an operation. Conjugation is left to the caller."""
        require(operation in (C.CUBLAS_OP_N, C.CUBLAS_OP_T, C.CUBLAS_OP_C))
        if operation != C.CUBLAS_OP_N:
            return self.read_as(batch, columns, rows).transposed()
        require(min(batch, rows, columns) >= 0 and self._operand.strides[-1] >= max(rows, 1))
        return self._operand._replace(shape=(batch, rows, columns))


def conjugated(array: Array, operation: int) -> Array:
    return array.conj() if operation == C.CUBLAS_OP_C and array.dtype.kind == "c" else array


@api("cublasCreate")
def create(answer: Pointer, *, system: System, context: Context) -> None:
    answer[0] = Blas(system.default_stream(context, per_thread=False)).handle


@api("cublasDestroy")
def destroy(blas: Blas) -> None:
    blas.release()


@api("cublasSetStream")
def set_stream(blas: Blas, handle: int, *, system: System, call: Call) -> None:
    blas.stream = stream_of(system, call, handle)
    blas.stream_handle = handle


@api("cublasGetStream")
def get_stream(blas: Blas, answer: Pointer) -> None:
    answer[0] = blas.stream_handle


@api("cublasSetWorkspace")
def set_workspace(blas: Blas, address: int, size: int) -> None:
    """None is needed."""


@api("cublasSetPointerMode cublasSetMathMode cublasSetAtomicsMode cublasSetSmCountTarget")
def set_mode(blas: Blas, mode: int, *, call: Call) -> None:
    """All but the first only allow a GPU to be quicker, or less exact."""
    blas.modes[call.name.removeprefix("cublasSet")] = mode


@api("cublasGetPointerMode cublasGetMathMode cublasGetAtomicsMode cublasGetSmCountTarget")
def get_mode(blas: Blas, answer: Pointer, *, call: Call) -> None:
    answer[0] = blas.modes[call.name.removeprefix("cublasGet")]


def _release() -> tuple[int, int, int]:
    return C.CUBLAS_VER_MAJOR, C.CUBLAS_VER_MINOR, C.CUBLAS_VER_PATCH


@api("cublasLtGetVersion", before_init=True)
def version() -> int:
    major, minor, patch = _release()
    return 10000 * major + 100 * minor + patch


@api("cublasGetVersion", before_init=True)
def get_version(blas: int, answer: Pointer) -> None:
    answer[0] = version()


@api("cublasGetProperty cublasLtGetProperty", before_init=True)
def get_property(which: int, answer: Pointer) -> None:
    require(C.MAJOR_VERSION <= which <= C.PATCH_LEVEL)
    answer[0] = _release()[which]


@api("cublasGetCudartVersion cublasLtGetCudartVersion", before_init=True)
def runtime_version() -> int:
    return C.CUDA_VERSION


@api("cublasGetStatusName cublasGetStatusString cublasLtGetStatusName cublasLtGetStatusString", before_init=True)
def status_name(status: int) -> int:
    return lasting(abi.names("CUBLAS_STATUS_").get(status, "an unknown status"))


@api("cublasSetMatrix cublasSetMatrixAsync cublasGetMatrix cublasGetMatrixAsync")
def copy_matrix(
    rows: int,
    columns: int,
    size: int,
    source: int,
    source_leading: int,
    target: int,
    target_leading: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    require(min(rows, columns) >= 0 and size > 0 and min(source_leading, target_leading) >= max(rows, 1))
    pitched = target, target_leading * size, source, source_leading * size
    copy_rows(*pitched, rows * size, columns, C.cudaMemcpyDefault, stream, call=call)


@api("cublasSetVector cublasSetVectorAsync cublasGetVector cublasGetVectorAsync")
def copy_vector(
    count: int, size: int, source: int, source_step: int, target: int, target_step: int, stream: Stream, *, call: Call
) -> None:
    copy_matrix(1, count, size, source, source_step, target, target_step, stream, call=call)
