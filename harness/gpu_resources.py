"""Make tensor maps, textures and surfaces on a real GPU, for the cases that take them as arguments."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

from harness.spec import split_levels

MAP_TYPES = ["uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]
MAP_TYPES += ["bfloat16", "float32_ftz", "tf32", "tf32_ftz"]
FORMATS = {"uint8": 1, "uint16": 2, "uint32": 3, "int8": 8, "int16": 9, "int32": 10, "float16": 16, "float32": 32}


def ok(result):
    """Return the value of a `cuda.bindings` call, or raise its error."""
    if result[0] != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(result[0].name)
    return result[1] if len(result) > 1 else None


def tensor_map(host, pointer, box, steps=None, swizzle=0, fill_nan=False, element=None, interleaved=False, im2col=None):
    group = host.strides[-2] if interleaved else 0
    host = host[..., 0] if interleaved else host
    tensor = (
        cu.CUtensorMapDataType(MAP_TYPES.index(element or host.dtype.name)),
        host.ndim,
        int(pointer),
        [cu.cuuint64_t(size) for size in host.shape[::-1]],
        [cu.cuuint64_t(stride) for stride in host.strides[-2::-1] or [0]],
    )
    options = (
        [cu.cuuint32_t(step) for step in (steps or [1] * host.ndim)[::-1]],
        cu.CUtensorMapInterleave(group // 16),
        cu.CUtensorMapSwizzle([0, 32, 64, 128].index(swizzle)),
        cu.CUtensorMapL2promotion(0),
        cu.CUtensorMapFloatOOBfill(int(fill_nan)),
    )
    if im2col:
        encoded = cu.cuTensorMapEncodeIm2col(*tensor, im2col[0][::-1], im2col[1][::-1], box[1], box[0], *options)
    else:
        encoded = cu.cuTensorMapEncodeTiled(*tensor, [cu.cuuint32_t(size) for size in box[::-1]], *options)
    return np.frombuffer(ctypes.string_at(ok(encoded).getPtr(), 128), np.uint8).copy()


def _shape(host, channels, layered=False, cube=False):
    """Return the descriptor of a CUDA array for `host`. Layers and faces count as depth."""
    sizes = list(host.shape[: host.ndim - (channels > 1)])
    planes = [int(np.prod(sizes[: layered + cube]))] if layered or cube else []
    inner = sizes[layered + cube :][::-1]
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth = [*inner, 0][:2] + planes if planes else [*inner, 0, 0][:3]
    shape.Flags = cu.CUDA_ARRAY3D_SURFACE_LDST | cu.CUDA_ARRAY3D_LAYERED * layered | cu.CUDA_ARRAY3D_CUBEMAP * cube
    shape.Format, shape.NumChannels = cu.CUarray_format(FORMATS[host.dtype.name]), channels
    return shape


def _copy(host, array, to_host):
    shape = ok(cu.cuArray3DGetDescriptor(array))
    copy = cu.CUDA_MEMCPY3D()
    copy.Height, copy.Depth = max(shape.Height, 1), max(shape.Depth, 1)
    copy.WidthInBytes = host.nbytes // copy.Height // copy.Depth
    for side, is_host in (("src", not to_host), ("dst", to_host)):
        setattr(copy, f"{side}MemoryType", cu.CUmemorytype(1 if is_host else 3))
        setattr(copy, f"{side}Host" if is_host else f"{side}Array", host.ctypes.data if is_host else array)
        setattr(copy, f"{side}Pitch", copy.WidthInBytes)
        setattr(copy, f"{side}Height", copy.Height)
    ok(cu.cuMemcpy3D(copy))


def _array(host, channels, **kind):
    array, resource = ok(cu.cuArray3DCreate(_shape(host, channels, **kind))), cu.CUDA_RESOURCE_DESC()
    _copy(host, array, to_host=False)
    resource.resType, resource.res.array.hArray = cu.CUresourcetype.CU_RESOURCE_TYPE_ARRAY, array
    return array, resource


def _mipmaps(levels, channels):
    array = ok(cu.cuMipmappedArrayCreate(_shape(levels[0], channels), len(levels)))
    for number, level in enumerate(levels):
        _copy(level, ok(cu.cuMipmappedArrayGetLevel(array, number)), to_host=False)
    resource = cu.CUDA_RESOURCE_DESC()
    resource.resType, resource.res.mipmap.hMipmappedArray = cu.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, array
    return resource


def _sampler(filter="point", address="clamp", normalized=False, as_fraction=False, mipmap_filter="point"):
    sampler = cu.CUDA_TEXTURE_DESC()
    sampler.addressMode = [cu.CUaddress_mode(["wrap", "clamp", "mirror", "border"].index(address))] * 3
    sampler.filterMode = cu.CUfilter_mode(int(filter == "linear"))
    sampler.mipmapFilterMode = cu.CUfilter_mode(int(mipmap_filter == "linear"))
    sampler.flags = cu.CU_TRSF_READ_AS_INTEGER * (not as_fraction) | cu.CU_TRSF_NORMALIZED_COORDINATES * normalized
    return sampler


def texture(host, pointer, linear_memory, channels=1, layered=False, cube=False, mipmap_shapes=None, **options):
    sampler = _sampler(**options)
    if linear_memory:
        resource = cu.CUDA_RESOURCE_DESC()
        resource.resType, linear = cu.CUresourcetype.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
        linear.devPtr, linear.sizeInBytes, linear.numChannels = pointer, host.nbytes, channels
        linear.format = cu.CUarray_format(FORMATS[host.dtype.name])
    elif mipmap_shapes:
        resource = _mipmaps(split_levels(host, mipmap_shapes), channels)
        sampler.maxMipmapLevelClamp = len(mipmap_shapes) - 1
    else:
        _, resource = _array(host, channels, layered=layered, cube=cube)
    return np.array(int(ok(cu.cuTexObjectCreate(resource, sampler, None))), np.uint64)


def argument(host, pointer, kind, **options):
    """Return the value to pass to the kernel, and a function (or None) that updates `host` after the launch."""
    if kind == "surface":
        array, resource = _array(host, 1, **options)
        return np.array(int(ok(cu.cuSurfObjectCreate(resource))), np.uint64), lambda: _copy(host, array, to_host=True)
    if kind == "scratch":
        return np.array(int(pointer), np.uint64), lambda: host.fill(0)
    return (tensor_map if kind == "tensor map" else texture)(host, pointer, **options), None
