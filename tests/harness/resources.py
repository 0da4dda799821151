"""Tensor maps, textures and surfaces on a GPU, for record.py. Each gives the argument and a way to read its memory."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

MAP_TYPES = ["uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]
FORMATS = {"uint8": 1, "uint16": 2, "uint32": 3, "int8": 8, "int16": 9, "int32": 10, "float16": 16, "float32": 32}


def ok(result):
    if result[0] != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(result[0].name)
    return result[1] if len(result) > 1 else None


def tensor_map(host, pointer, box, steps=None, swizzle=0, fill_nan=False):
    encoded = cu.cuTensorMapEncodeTiled(
        cu.CUtensorMapDataType(MAP_TYPES.index(host.dtype.name)),
        host.ndim,
        int(pointer),
        [cu.cuuint64_t(size) for size in host.shape[::-1]],
        [cu.cuuint64_t(stride) for stride in host.strides[-2::-1] or [0]],
        [cu.cuuint32_t(size) for size in box[::-1]],
        [cu.cuuint32_t(step) for step in (steps or [1] * host.ndim)[::-1]],
        cu.CUtensorMapInterleave(0),
        cu.CUtensorMapSwizzle([0, 32, 64, 128].index(swizzle)),
        cu.CUtensorMapL2promotion(0),
        cu.CUtensorMapFloatOOBfill(int(fill_nan)),
    )
    return np.frombuffer(ctypes.string_at(ok(encoded).getPtr(), 128), np.uint8).copy()


def _copy(host, array, channels, to_host):
    copy, rows = cu.CUDA_MEMCPY2D(), host.shape[0] if host.ndim - (channels > 1) == 2 else 1
    for side, is_host in (("src", not to_host), ("dst", to_host)):
        setattr(copy, f"{side}MemoryType", cu.CUmemorytype(1 if is_host else 3))
        setattr(copy, f"{side}Host" if is_host else f"{side}Array", host.ctypes.data if is_host else array)
        setattr(copy, f"{side}Pitch", host.nbytes // rows)
    copy.WidthInBytes, copy.Height = host.nbytes // rows, rows
    ok(cu.cuMemcpy2D(copy))


def _array(host, channels):
    shape, sizes = cu.CUDA_ARRAY3D_DESCRIPTOR(), host.shape[: host.ndim - (channels > 1)]
    shape.Width, shape.Height, shape.Flags = sizes[-1], sizes[0] * (len(sizes) == 2), cu.CUDA_ARRAY3D_SURFACE_LDST
    shape.Format, shape.NumChannels = cu.CUarray_format(FORMATS[host.dtype.name]), channels
    array, resource = ok(cu.cuArray3DCreate(shape)), cu.CUDA_RESOURCE_DESC()
    _copy(host, array, channels, to_host=False)
    resource.resType, resource.res.array.hArray = cu.CUresourcetype.CU_RESOURCE_TYPE_ARRAY, array
    return array, resource


def texture(
    host, pointer, linear_memory, channels=1, filter="point", address="clamp", normalized=False, as_fraction=False
):
    if linear_memory:
        resource = cu.CUDA_RESOURCE_DESC()
        resource.resType, linear = cu.CUresourcetype.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
        linear.devPtr, linear.sizeInBytes, linear.numChannels = pointer, host.nbytes, channels
        linear.format = cu.CUarray_format(FORMATS[host.dtype.name])
    else:
        _, resource = _array(host, channels)
    sampler = cu.CUDA_TEXTURE_DESC()
    sampler.addressMode = [cu.CUaddress_mode(["wrap", "clamp", "mirror", "border"].index(address))] * 3
    sampler.filterMode = cu.CUfilter_mode(int(filter == "linear"))
    sampler.flags = cu.CU_TRSF_READ_AS_INTEGER * (not as_fraction) | cu.CU_TRSF_NORMALIZED_COORDINATES * normalized
    return np.array(int(ok(cu.cuTexObjectCreate(resource, sampler, None))), np.uint64)


def argument(host, pointer, kind, **options):
    """The value to pass, and what reads a surface back afterwards."""
    if kind == "surface":
        array, resource = _array(host, 1)
        return np.array(int(ok(cu.cuSurfObjectCreate(resource))), np.uint64), lambda: _copy(
            host, array, 1, to_host=True
        )
    if kind == "scratch":
        return np.array(int(pointer), np.uint64), lambda: host.fill(0)
    return (tensor_map if kind == "tensor map" else texture)(host, pointer, **options), None
