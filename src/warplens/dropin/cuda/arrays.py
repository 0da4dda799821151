"""CUDA arrays, and the formats of their texels."""

import ctypes
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.cuda.allocation import free_after_work, new_allocation
from warplens.dropin.model.devices import Context
from warplens.dropin.model.memory import AllocationKind
from warplens.dropin.model.system import System
from warplens.dropin.model.textures import ArrayShape, CudaArray, MipmappedArray
from warplens.dropin.status import Status, require, unsupported
from warplens.launch.arguments.textures import TexelFormat

_KINDS = {C.cudaChannelFormatKindSigned: "i", C.cudaChannelFormatKindUnsigned: "u", C.cudaChannelFormatKindFloat: "f"}
_DRIVER_FORMATS = {
    C.CU_AD_FORMAT_UNSIGNED_INT8: ("u", 1),
    C.CU_AD_FORMAT_UNSIGNED_INT16: ("u", 2),
    C.CU_AD_FORMAT_UNSIGNED_INT32: ("u", 4),
    C.CU_AD_FORMAT_SIGNED_INT8: ("i", 1),
    C.CU_AD_FORMAT_SIGNED_INT16: ("i", 2),
    C.CU_AD_FORMAT_SIGNED_INT32: ("i", 4),
    C.CU_AD_FORMAT_HALF: ("f", 2),
    C.CU_AD_FORMAT_FLOAT: ("f", 4),
}
_FLAGS = C.CUDA_ARRAY3D_LAYERED | C.CUDA_ARRAY3D_SURFACE_LDST | C.CUDA_ARRAY3D_CUBEMAP | C.CUDA_ARRAY3D_TEXTURE_GATHER


def driver_format(code: int, channels: int) -> TexelFormat:
    """Convert a `CUarray_format` and a number of channels."""
    if code not in _DRIVER_FORMATS:
        raise unsupported(f"the texel format {code:#x}")
    require(channels in (1, 2, 4))
    return TexelFormat(*_DRIVER_FORMATS[code], channels)


def runtime_format(record: Any) -> TexelFormat:
    """Convert a `cudaChannelFormatDesc`."""
    require(record.f != C.cudaChannelFormatKindNone, Status.INVALID_CHANNELS)
    if record.f not in _KINDS:
        raise unsupported(f"the kind of channel {record.f}")
    bits = [record.x, record.y, record.z, record.w]
    found = TexelFormat(_KINDS[record.f], record.x // 8, 4 - bits.count(0))
    is_even = found.channels in (1, 2, 4) and set(bits[: found.channels]) == {8 * found.size}
    require(is_even and found[:2] in _DRIVER_FORMATS.values(), Status.INVALID_CHANNELS)
    return found


@api("cudaCreateChannelDesc", before_init=True)
def describe_channels(out: Record, x: int, y: int, z: int, w: int, kind: int) -> int:
    out.x, out.y, out.z, out.w, out.f = x, y, z, w, kind
    return ctypes.addressof(out)


def _checked(shape: ArrayShape) -> ArrayShape:
    if shape.flags & ~_FLAGS:
        raise unsupported(f"an array with the flags {shape.flags:#x}")
    shape.check()
    return shape


def _runtime_shape(channels: Any, extent: Any, flags: int) -> ArrayShape:
    return _checked(ArrayShape(runtime_format(channels), extent.width, extent.height, extent.depth, flags))


def _driver_shape(record: Any) -> ArrayShape:
    format = driver_format(record.Format, record.NumChannels)
    depth, flags = (record.Depth, record.Flags) if hasattr(record, "Depth") else (0, 0)
    return _checked(ArrayShape(format, record.Width, record.Height, depth, flags))


def _new_array(system: System, context: Context, shape: ArrayShape) -> int:
    return CudaArray(shape, new_allocation(system, context, shape.bytes, AllocationKind.ARRAY)).handle


def _new_levels(system: System, context: Context, shape: ArrayShape, count: int) -> int:
    shape.check(is_mipmapped=True)
    shapes = shape.levels(count)
    return MipmappedArray(
        shapes, new_allocation(system, context, sum(level.bytes for level in shapes), AllocationKind.ARRAY)
    ).handle


@api("cudaMallocArray")
def allocate(
    out: Pointer, channels: Record, width: int, height: int, flags: int, *, system: System, context: Context
) -> None:
    out[0] = _new_array(system, context, _checked(ArrayShape(runtime_format(channels), width, height, 0, flags)))


@api("cudaMalloc3DArray")
def allocate_volume(
    out: Pointer, channels: Record, extent: Record, flags: int, *, system: System, context: Context
) -> None:
    out[0] = _new_array(system, context, _runtime_shape(channels, extent, flags))


@api("cuArrayCreate cuArray3DCreate")
def create(out: Pointer, record: Record, *, system: System, context: Context) -> None:
    out[0] = _new_array(system, context, _driver_shape(record))


@api("cudaMallocMipmappedArray")
def allocate_levels(
    out: Pointer, channels: Record, extent: Record, levels: int, flags: int, *, system: System, context: Context
) -> None:
    out[0] = _new_levels(system, context, _runtime_shape(channels, extent, flags), levels)


@api("cuMipmappedArrayCreate")
def create_levels(out: Pointer, record: Record, levels: int, *, system: System, context: Context) -> None:
    out[0] = _new_levels(system, context, _driver_shape(record), levels)


@api("cuMipmappedArrayGetLevel cudaGetMipmappedArrayLevel")
def get_level(out: Pointer, array: MipmappedArray, level: int) -> None:
    require(level < len(array.levels))
    out[0] = array.levels[level].handle


@api("cuArrayDestroy cudaFreeArray cuMipmappedArrayDestroy cudaFreeMipmappedArray")
def free(handle: int, *, system: System, context: Context, call: ApiCall) -> None:
    if handle or not call.is_runtime:
        array = MipmappedArray.of(handle) if "Mipmapped" in call.name else CudaArray.of(handle)
        free_after_work(system, context, array.allocation)
        array.release()


@api("cudaGetChannelDesc")
def get_channels(out: Record, array: CudaArray) -> None:
    format = array.shape.format
    x, y, z, w = (8 * format.size if channel < format.channels else 0 for channel in range(4))
    describe_channels(out, x, y, z, w, next(code for code, kind in _KINDS.items() if kind == format.kind))


@api("cudaArrayGetInfo")
def describe(channels: Pointer, extent: Pointer, flags: Pointer, array: CudaArray) -> None:
    shape = array.shape
    if channels:
        get_channels(channels.contents, array)
    if extent:
        extent[0] = (shape.width, shape.height, shape.depth)
    if flags:
        flags[0] = shape.flags


@api("cuArrayGetDescriptor cuArray3DGetDescriptor")
def get_descriptor(out: Record, array: CudaArray) -> None:
    shape = array.shape
    out.Width = shape.width
    out.Height = shape.height
    out.Format = next(code for code, format in _DRIVER_FORMATS.items() if format == shape.format[:2])
    out.NumChannels = shape.format.channels
    if hasattr(out, "Depth"):
        out.Depth = shape.depth
        out.Flags = shape.flags
