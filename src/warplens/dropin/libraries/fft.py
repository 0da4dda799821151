"""cuFFT: plans for one device, and their transforms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.answers import give
from warplens.dropin.calls import Call, Pointer, api
from warplens.dropin.libraries.operands import Array, Operand, compute
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.status import Failure, Status, require, unsupported
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System

_REAL: dict[int, DTypeLike] = {C.CUDA_R_16F: np.float16, C.CUDA_R_16BF: ml_dtypes.bfloat16}
_REAL |= {C.CUDA_R_32F: np.float32, C.CUDA_R_64F: np.float64}
_COMPLEX: dict[int, DTypeLike] = {C.CUDA_C_16F: np.float16, C.CUDA_C_16BF: ml_dtypes.bfloat16}
_COMPLEX |= {C.CUDA_C_32F: np.float32, C.CUDA_C_64F: np.float64}
_KINDS = {
    C.CUFFT_C2C: (C.CUDA_C_32F, C.CUDA_C_32F),
    C.CUFFT_R2C: (C.CUDA_R_32F, C.CUDA_C_32F),
    C.CUFFT_C2R: (C.CUDA_C_32F, C.CUDA_R_32F),
    C.CUFFT_Z2Z: (C.CUDA_C_64F, C.CUDA_C_64F),
    C.CUFFT_D2Z: (C.CUDA_R_64F, C.CUDA_C_64F),
    C.CUFFT_Z2D: (C.CUDA_C_64F, C.CUDA_R_64F),
}
_FORWARD = -1
_INVERSE = 1


class _Side(NamedTuple):
    """The input or the output. Without an `embedding` it lies in order, and `stride` and `distance` play no part."""

    type: int
    embedding: Sequence[int] | None = None
    stride: int = 1
    distance: int = 0

    @property
    def is_complex(self) -> bool:
        return self.type in _COMPLEX


class _Transform(NamedTuple):
    sizes: Sequence[int]
    batch: int
    source: _Side
    target: _Side

    def operand(self, name: str, side: _Side, address: int, in_place: bool) -> Operand:
        """Its last axis has a real part, and any imaginary one."""
        *outer, last = self.sizes
        half = last // 2 + 1
        is_halved = side.is_complex and not (self.source.is_complex and self.target.is_complex)
        shape = [*outer, half if is_halved else last]
        if side.embedding is None:
            embedding = [*outer, 2 * half] if in_place and not side.is_complex else shape
            side = side._replace(embedding=embedding, stride=1, distance=math.prod(embedding))
        assert side.embedding is not None
        strides = [side.distance, *(side.stride * math.prod(side.embedding[axis + 1 :]) for axis in range(len(shape)))]
        parts = 2 if side.is_complex else 1
        dtype = np.dtype((_REAL | _COMPLEX)[side.type])
        return Operand(name, address, dtype, (self.batch, *shape, parts), (*(parts * step for step in strides), 1))

    def apply(self, source: Array, target: Array, direction: int) -> None:
        """As in cuFFT, neither direction divides by the size."""
        axes = range(1, len(self.sizes) + 1)
        result: Array
        values: Array = source.astype(np.float64, order="C")
        values = (values.view(np.complex128) if self.source.is_complex else values)[..., 0]
        if not self.source.is_complex:
            result = np.fft.rfftn(values, axes=axes)
        elif not self.target.is_complex:
            result = np.fft.irfftn(values, self.sizes, axes, norm="forward")
        elif direction == _FORWARD:
            result = np.fft.fftn(values, axes=axes)
        else:
            result = np.fft.ifftn(values, axes=axes, norm="forward")
        target[...] = np.ascontiguousarray(result)[..., None].view(np.float64)


class Plan(Handled):
    """Its handle in C is too small for any but its serial number."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.stream = stream
        self.transform: _Transform | None = None


def _make(serial: int, transform: _Transform, workspace: Any) -> None:
    require(1 <= len(transform.sizes) <= 3 and min(*transform.sizes, transform.batch) > 0)
    for side in (transform.source, transform.target):
        if side.type not in _REAL | _COMPLEX:
            raise unsupported(f"a transform of the data type {side.type}")
    require(transform.source.is_complex or transform.target.is_complex)
    Plan.with_serial(serial).transform = transform
    give(workspace, 0)


def _types(kind: int) -> tuple[int, int]:
    require(kind in _KINDS)
    return _KINDS[kind]


def _plain(sizes: Sequence[int], kind: int, batch: int = 1) -> _Transform:
    source, target = _types(kind)
    return _Transform(sizes, batch, _Side(source), _Side(target))


def _side(type: int, rank: int, embedding: Any, stride: int, distance: int) -> _Side:
    return _Side(type, embedding[:rank] if embedding else None, stride, distance)


@api("cufftCreate")
def create(answer: Pointer, *, system: System, context: Context) -> None:
    answer[0] = Plan(system.default_stream(context, per_thread=False)).serial


@api("cufftDestroy")
def destroy(serial: int) -> None:
    Plan.with_serial(serial).release()


@api("cufftMakePlan1d")
def make_for_line(serial: int, size: int, kind: int, batch: int, workspace: Pointer) -> None:
    _make(serial, _plain([size], kind, batch), workspace)


@api("cufftMakePlan2d")
def make_for_plane(serial: int, x: int, y: int, kind: int, workspace: Pointer) -> None:
    _make(serial, _plain([x, y], kind), workspace)


@api("cufftMakePlan3d")
def make_for_volume(serial: int, x: int, y: int, z: int, kind: int, workspace: Pointer) -> None:
    _make(serial, _plain([x, y, z], kind), workspace)


@api("cufftXtMakePlanMany")
def make_for_types(
    serial: int,
    rank: int,
    sizes: Pointer,
    source_embedding: Pointer,
    source_stride: int,
    source_distance: int,
    source_type: int,
    target_embedding: Pointer,
    target_stride: int,
    target_distance: int,
    target_type: int,
    batch: int,
    workspace: Pointer,
    working_type: int = 0,
) -> None:
    require(sizes and 1 <= rank <= 3)
    source = _side(source_type, rank, source_embedding, source_stride, source_distance)
    target = _side(target_type, rank, target_embedding, target_stride, target_distance)
    _make(serial, _Transform(sizes[:rank], batch, source, target), workspace)


@api("cufftMakePlanMany cufftMakePlanMany64")
def make_for_many(
    serial: int,
    rank: int,
    sizes: Pointer,
    source_embedding: Pointer,
    source_stride: int,
    source_distance: int,
    target_embedding: Pointer,
    target_stride: int,
    target_distance: int,
    kind: int,
    batch: int,
    workspace: Pointer,
) -> None:
    source_type, target_type = _types(kind)
    source = source_embedding, source_stride, source_distance, source_type
    target = target_embedding, target_stride, target_distance, target_type
    make_for_types(serial, rank, sizes, *source, *target, batch, workspace)


@api("cufftPlan1d cufftPlan2d cufftPlan3d")
def create_and_make(answer: Pointer, *arguments: int, system: System, context: Context, call: Call) -> None:
    *leading, last = arguments
    transform = _plain(leading[:1], leading[1], batch=last) if call.name.endswith("1d") else _plain(leading, last)
    create(answer, system=system, context=context)
    _make(answer[0], transform, None)


@api("cufftPlanMany")
def create_and_make_for_many(
    answer: Pointer,
    rank: int,
    sizes: Pointer,
    source_embedding: Pointer,
    source_stride: int,
    source_distance: int,
    target_embedding: Pointer,
    target_stride: int,
    target_distance: int,
    kind: int,
    batch: int,
    *,
    system: System,
    context: Context,
) -> None:
    source = source_embedding, source_stride, source_distance
    target = target_embedding, target_stride, target_distance
    create(answer, system=system, context=context)
    make_for_many(answer[0], rank, sizes, *source, *target, kind, batch, None)


@api("cufftSetStream")
def set_stream(serial: int, stream: Stream) -> None:
    Plan.with_serial(serial).stream = stream


@api("cufftSetAutoAllocation cufftSetWorkArea")
def arrange_workspace(serial: int, setting: int) -> None:
    """None is needed."""
    Plan.with_serial(serial)


@api("cufftGetSize")
def workspace_size(serial: int, answer: Pointer) -> None:
    Plan.with_serial(serial)
    answer[0] = 0


@api("cufftGetVersion", before_init=True)
def version(answer: Pointer) -> None:
    answer[0] = 1000 * C.CUFFT_VER_MAJOR + 100 * C.CUFFT_VER_MINOR + C.CUFFT_VER_PATCH


@api("cufftGetProperty", before_init=True)
def get_property(which: int, answer: Pointer) -> None:
    require(C.MAJOR_VERSION <= which <= C.PATCH_LEVEL)
    answer[0] = (C.CUFFT_VER_MAJOR, C.CUFFT_VER_MINOR, C.CUFFT_VER_PATCH)[which]


@api("cufftXtExec cufftExecC2C cufftExecZ2Z cufftExecR2C cufftExecD2Z cufftExecC2R cufftExecZ2D")
def execute(serial: int, source: int, target: int, direction: int = _FORWARD, *, call: Call) -> None:
    plan = Plan.with_serial(serial)
    transform = plan.transform
    if transform is None:
        raise Failure(Status.INVALID_HANDLE)
    types = transform.source.type, transform.target.type
    require(call.name == "cufftXtExec" or types == _KINDS[abi.CONSTANTS[f"CUFFT_{call.name[-3:]}"]])
    require(source and target and (direction in (_FORWARD, _INVERSE) or types[0] != types[1]))
    read = transform.operand("the input", transform.source, source, source == target)
    written = transform.operand("the output", transform.target, target, source == target).written()
    compute(plan.stream, call, transform.apply, read, written, direction)
