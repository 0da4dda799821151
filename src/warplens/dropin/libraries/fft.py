"""cuFFT's plans for one device, and the functions that execute them."""

import contextlib
import math
import weakref
from collections.abc import Sequence
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.operands import compute
from warplens.dropin.libraries.statuses import require_or, require_supported, require_valid
from warplens.dropin.libraries.transforms import FORWARD, INVERSE, PART_TYPES, Transform, TransformSide
from warplens.dropin.libraries.versions import version_number, version_part
from warplens.dropin.marshalling import write_optional
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, LibraryFailure, Status, require

_KINDS = {
    C.CUFFT_C2C: (C.CUDA_C_32F, C.CUDA_C_32F),
    C.CUFFT_R2C: (C.CUDA_R_32F, C.CUDA_C_32F),
    C.CUFFT_C2R: (C.CUDA_C_32F, C.CUDA_R_32F),
    C.CUFFT_Z2Z: (C.CUDA_C_64F, C.CUDA_C_64F),
    C.CUFFT_D2Z: (C.CUDA_R_64F, C.CUDA_C_64F),
    C.CUFFT_Z2D: (C.CUDA_C_64F, C.CUDA_R_64F),
}
"""The types of the input and the output for each `cufftType`."""
_SMALL_PRIMES = math.factorial(127)
"""cuFFT has kernels for the primes up to 127, which are the prime factors of this number."""
_LONGEST_WITHOUT_WORK_AREA = 1 << 15
_contexts_with_plans: weakref.WeakSet[Context] = weakref.WeakSet()


class FftPlan(HandleObject):
    """A `cufftHandle` is a 32-bit integer, so the program knows a plan by its serial number."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.stream = stream
        self.allocates_work_area = True
        self.transform: Transform | None = None

    def made_transform(self) -> Transform:
        if self.transform is None:
            raise Failure(Status.INVALID_HANDLE)
        return self.transform


def _check(transform: Transform) -> None:
    source, target = sides = transform.source, transform.target
    fits = source.type in PART_TYPES and target.type in PART_TYPES and source.part_type == target.part_type
    require_or(C.CUFFT_INVALID_TYPE, fits and (source.is_complex or target.is_complex))
    require_or(C.CUFFT_INVALID_SIZE, min(transform.sizes) > 0)
    require_valid((source.embedding is None) == (target.embedding is None), "only one side has an embedding")
    for side in sides:
        if side.embedding is not None:
            require(side.stride > 0 and side.distance > 0)
            require_or(C.CUFFT_INVALID_SIZE, all(size >= 0 for size in side.embedding[1:]))
    require_or(C.CUFFT_INVALID_SIZE, transform.batch > 0)
    if source.part_type.itemsize == 2:
        are_powers = not any(size & (size - 1) for size in transform.sizes)
        require_supported(are_powers, "the sizes of a 16-bit transform must be powers of two")


def _refuse_during_capture(plan: FftPlan, transform: Transform, system: System) -> None:
    """Some plans allocate, which a capture forbids: a context's first, a long one, and one with a large prime."""
    has_large_prime = any(pow(_SMALL_PRIMES, size.bit_length(), size) for size in transform.sizes)
    is_long = plan.allocates_work_area and max(transform.sizes) > _LONGEST_WITHOUT_WORK_AREA
    if has_large_prime or is_long or plan.stream.context not in _contexts_with_plans:
        try:
            system.refuse_unsafe_call()
        except Failure:
            raise LibraryFailure(C.CUFFT_ALLOC_FAILED if has_large_prime else C.CUFFT_INTERNAL_ERROR) from None
    _contexts_with_plans.add(plan.stream.context)


def _make(serial: int, transform: Transform, workspace_bytes: Any, system: System) -> None:
    """Give a new plan its transform. A plan can be made only once."""
    plan = FftPlan.with_serial(serial)
    require(plan.transform is None, Status.INVALID_HANDLE)
    _check(transform)
    _refuse_during_capture(plan, transform, system)
    workspace_bytes[0] = 0
    plan.transform = transform


def _create_made(out: Pointer, transform: Transform, system: System, context: Context) -> None:
    create(out, system=system, context=context)
    _make(out[0], transform, [0], system)


def _types(kind: int) -> tuple[int, int]:
    require_or(C.CUFFT_INVALID_TYPE, kind in _KINDS)
    return _KINDS[kind]


def _packed(sizes: Sequence[int], kind: int, batch: int = 1) -> Transform:
    source, target = _types(kind)
    return Transform(sizes, batch, TransformSide(source), TransformSide(target))


def _many(rank: int, sizes: Pointer, source: tuple[Any, ...], target: tuple[Any, ...], batch: int) -> Transform:
    """Each side comes as its type, its embedding, its stride and its distance."""
    require(sizes and 1 <= rank <= 3)
    first, second = (
        TransformSide(type, embedding[:rank] if embedding else None, *steps)
        for type, embedding, *steps in (source, target)
    )
    return Transform(sizes[:rank], batch, first, second)


@api("cufftCreate")
def create(out: Pointer, *, system: System, context: Context) -> None:
    out[0] = FftPlan(system.default_stream(context, per_thread=False)).serial


@api("cufftDestroy")
def destroy(serial: int, *, system: System) -> None:
    """Freeing a plan's memory invalidates a capture, but the call still succeeds."""
    plan = FftPlan.with_serial(serial)
    plan.release()
    if plan.transform:
        with contextlib.suppress(Failure):
            system.refuse_unsafe_call()


@api("cufftMakePlan1d")
def make_plan_1d(serial: int, size: int, kind: int, batch: int, workspace_bytes: Pointer, *, system: System) -> None:
    _make(serial, _packed([size], kind, batch), workspace_bytes, system)


@api("cufftMakePlan2d")
def make_plan_2d(serial: int, x: int, y: int, kind: int, workspace_bytes: Pointer, *, system: System) -> None:
    _make(serial, _packed([x, y], kind), workspace_bytes, system)


@api("cufftMakePlan3d")
def make_plan_3d(serial: int, x: int, y: int, z: int, kind: int, workspace_bytes: Pointer, *, system: System) -> None:
    _make(serial, _packed([x, y, z], kind), workspace_bytes, system)


@api("cufftXtMakePlanMany")
def make_typed_plan(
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
    workspace_bytes: Pointer,
    working_type: int,
    *,
    system: System,
) -> None:
    require_or(
        C.CUFFT_INVALID_TYPE, working_type in PART_TYPES and PART_TYPES[working_type] is PART_TYPES.get(source_type)
    )
    source = source_type, source_embedding, source_stride, source_distance
    target = target_type, target_embedding, target_stride, target_distance
    _make(serial, _many(rank, sizes, source, target, batch), workspace_bytes, system)


@api("cufftMakePlanMany cufftMakePlanMany64")
def make_plan_many(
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
    workspace_bytes: Pointer,
    *,
    system: System,
) -> None:
    source_type, target_type = _types(kind)
    source = source_embedding, source_stride, source_distance, source_type
    target = target_embedding, target_stride, target_distance, target_type
    make_typed_plan(serial, rank, sizes, *source, *target, batch, workspace_bytes, source_type, system=system)


@api("cufftPlan1d cufftPlan2d cufftPlan3d")
def create_plan(out: Pointer, *arguments: int, system: System, context: Context, call: ApiCall) -> None:
    *leading, last = arguments
    transform = _packed(leading[:1], leading[1], batch=last) if call.name.endswith("1d") else _packed(leading, last)
    _create_made(out, transform, system, context)


@api("cufftPlanMany")
def create_plan_many(
    out: Pointer,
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
    source_type, target_type = _types(kind)
    source = source_type, source_embedding, source_stride, source_distance
    target = target_type, target_embedding, target_stride, target_distance
    _create_made(out, _many(rank, sizes, source, target, batch), system, context)


@api("cufftSetStream")
def set_stream(serial: int, stream: Stream) -> None:
    FftPlan.with_serial(serial).stream = stream


@api("cufftSetAutoAllocation")
def set_auto_allocation(serial: int, is_on: int) -> None:
    FftPlan.with_serial(serial).allocates_work_area = bool(is_on)


@api("cufftSetWorkArea")
def set_work_area(serial: int, address: int) -> None:
    """The stand-in needs no work area."""
    FftPlan.with_serial(serial)


@api("cufftGetSize")
def workspace_size(serial: int, out: Pointer) -> None:
    FftPlan.with_serial(serial).made_transform()
    out[0] = 0


@api("cufftGetVersion", before_init=True)
def version(out: Pointer) -> None:
    write_optional(out, version_number("CUFFT"))


@api("cufftGetProperty", before_init=True)
def get_property(which: int, out: Pointer) -> None:
    require_or(C.CUFFT_INVALID_TYPE, C.MAJOR_VERSION <= which <= C.PATCH_LEVEL)
    out[0] = version_part(which, "CUFFT")


@api("cufftExecR2C cufftExecD2Z cufftExecC2R cufftExecZ2D")
def execute_real(serial: int, source: int, target: int, *, call: ApiCall) -> None:
    execute(serial, source, target, INVERSE if call.name.endswith(("C2R", "Z2D")) else FORWARD, call=call)


@api("cufftXtExec cufftExecC2C cufftExecZ2Z")
def execute(serial: int, source: int, target: int, direction: int, *, call: ApiCall) -> None:
    """The plan decides the types, whichever function executes it."""
    plan = FftPlan.with_serial(serial)
    transform = plan.made_transform()
    allowed = [FORWARD] * transform.target.is_complex + [INVERSE] * transform.source.is_complex
    require_valid(direction in allowed, f"the plan can't be executed in the direction {direction}")
    alignment = 2 * transform.source.part_type.itemsize
    require_valid(not (source | target) % alignment, f"the input and the output must be aligned to {alignment} bytes")
    require_or(C.CUFFT_EXEC_FAILED, target or transform.source.type != transform.target.type)
    compute(plan.stream, call, transform.apply, *transform.operands(source, target), direction)
