"""Texture and surface objects."""

from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.cuda.arrays import driver_format, runtime_format
from warplens.dropin.marshalling import write_struct
from warplens.dropin.model.attributes import IMAGE_SIZES, PITCH_ALIGNMENT, TEXTURE_ALIGNMENT
from warplens.dropin.model.devices import Context
from warplens.dropin.model.textures import ArrayShape, CudaArray, MipmappedArray, TextureResource, texture_descriptor
from warplens.dropin.status import Status, require, unsupported
from warplens.dropin.validation import check_structure
from warplens.launch.arguments.textures import Sampling, TexelFormat
from warplens.runtime.units.texture_layout import Addressing, TextureLayout


def _first_field(record: Any) -> int:
    """Return an array's handle from a resource, where the driver and the runtime name it differently."""
    return int(getattr(record, next(iter(record.declared))))


def _format_of(record: Any) -> TexelFormat:
    check_structure(record)
    return runtime_format(record.desc) if hasattr(record, "desc") else driver_format(record.format, record.numChannels)


def _resource(record: Any) -> TextureResource:
    if record.resType == C.CU_RESOURCE_TYPE_ARRAY:
        array = CudaArray.of(_first_field(record.res.array))
        return TextureResource(array.address, array.shape)
    if record.resType == C.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY:
        levels = MipmappedArray.of(_first_field(record.res.mipmap)).levels
        return TextureResource(levels[0].address, levels[0].shape, levels=len(levels))
    if record.resType == C.CU_RESOURCE_TYPE_LINEAR:
        linear = record.res.linear
        format = _format_of(linear)
        require(linear.devPtr and not linear.devPtr % TEXTURE_ALIGNMENT)
        shape = ArrayShape(format, linear.sizeInBytes // format.texel_bytes)
        require(shape.fits(IMAGE_SIZES["TEXTURE1D_LINEAR"]))
        return TextureResource(linear.devPtr, shape)
    rows = record.res.pitch2D
    shape = ArrayShape(_format_of(rows), rows.width, rows.height)
    require(rows.devPtr and not rows.devPtr % TEXTURE_ALIGNMENT)
    require(not rows.pitchInBytes % PITCH_ALIGNMENT)
    limits = IMAGE_SIZES["TEXTURE2D_LINEAR"]
    require(shape.fits(limits) and rows.pitchInBytes <= limits["PITCH"])
    return TextureResource(rows.devPtr, shape, rows.pitchInBytes)


def _switches(record: Any, format: TexelFormat) -> tuple[bool, bool, bool, bool]:
    """Whether coordinates are normalized, integers are read as fractions, texels are sRGB, and cubes are seamless."""
    can_be_fraction = format.kind != "f" and format.size <= 2
    if hasattr(record, "readMode"):
        as_fraction = record.readMode == C.cudaReadModeNormalizedFloat
        require(can_be_fraction or not as_fraction, Status.INVALID_NORMALIZATION)
        switches = (record.normalizedCoords, as_fraction, record.sRGB, record.seamlessCubemap)
    else:
        flags = record.flags
        as_fraction = not flags & C.CU_TRSF_READ_AS_INTEGER
        normalized = flags & C.CU_TRSF_NORMALIZED_COORDINATES
        switches = (normalized, as_fraction, flags & C.CU_TRSF_SRGB, flags & C.CU_TRSF_SEAMLESS_CUBEMAP)
    return bool(switches[0]), bool(switches[1]) and can_be_fraction, bool(switches[2]), bool(switches[3])


def _address_modes(record: Any, shape: ArrayShape) -> tuple[int, ...]:
    """Return the address mode of each axis. The program may give any number for an axis that the texture lacks."""
    axes = 3 if shape.layout == TextureLayout.VOLUME else 2 if shape.height else 1
    known = tuple(Addressing)
    require(all(mode in known for mode in record.addressMode[:axes]))
    return tuple(mode if mode in known else Addressing.CLAMP for mode in record.addressMode)


def _sampling(record: Any, resource: TextureResource, is_buffer: bool) -> Sampling:
    format = resource.shape.format
    normalized, as_fraction, is_srgb, is_seamless = _switches(record, format)
    if is_srgb:
        raise unsupported("a texture in sRGB")
    is_linear = record.filterMode == C.CU_TR_FILTER_MODE_LINEAR
    filters_integers = is_linear and not as_fraction and format.kind != "f"
    require(not (filters_integers and hasattr(record, "readMode")), Status.INVALID_FILTER)
    if is_buffer:
        return Sampling((Addressing.BORDER,) * 3, as_fraction=as_fraction)
    if filters_integers:
        raise unsupported("a texture that filters integers")
    modes = _address_modes(record, resource.shape)
    if Addressing.BORDER in modes and any(record.borderColor):
        raise unsupported("a texture's border that is not zero")
    if is_seamless and is_linear and resource.shape.layout & TextureLayout.CUBE:
        raise unsupported("a seamless cube")
    blends_levels = record.mipmapFilterMode == C.CU_TR_FILTER_MODE_LINEAR
    return Sampling(modes, is_linear, blends_levels, as_fraction, normalized or resource.levels > 1)


def _with_usable_levels(record: Any, resource: TextureResource) -> TextureResource:
    """Limit a resource to the mipmap levels that the texture's clamp allows."""
    if resource.levels == 1:
        return resource
    last = min(record.maxMipmapLevelClamp, resource.levels - 1)
    if record.mipmapLevelBias or record.minMipmapLevelClamp or last % 1 or record.maxAnisotropy > 1:
        raise unsupported("a texture with anisotropy, or with a bias or a clamp between its levels of detail")
    return resource._replace(levels=max(int(last), 0) + 1)


@api("cuTexObjectCreate cudaCreateTextureObject")
def create_texture(out: Pointer, source: Record, settings: Record, view: int, *, context: Context) -> None:
    if view:
        raise unsupported("a view of a texture's resource")
    resource = _resource(source)
    sampling = _sampling(settings, resource, is_buffer=source.resType == C.CU_RESOURCE_TYPE_LINEAR)
    words = texture_descriptor(_with_usable_levels(settings, resource), sampling)
    origin = {type(record).__name__: bytes(record) for record in (source, settings)}
    out[0] = context.device.textures.add(words, origin)


@api("cuSurfObjectCreate cudaCreateSurfaceObject")
def create_surface(out: Pointer, source: Record, *, context: Context) -> None:
    require(source.resType == C.CU_RESOURCE_TYPE_ARRAY)
    words = texture_descriptor(_resource(source), Sampling())
    out[0] = context.device.textures.add(words, {type(source).__name__: bytes(source)})


@api("cuTexObjectDestroy cudaDestroyTextureObject cuSurfObjectDestroy cudaDestroySurfaceObject")
def destroy(handle: int, *, context: Context) -> None:
    if handle:
        context.device.textures.remove(handle)


@api("cuTexObjectGetResourceDesc cudaGetTextureObjectResourceDesc cuTexObjectGetTextureDesc")
@api("cudaGetTextureObjectTextureDesc cuSurfObjectGetResourceDesc cudaGetSurfaceObjectResourceDesc")
def describe(out: Record, handle: int, *, context: Context, call: ApiCall) -> None:
    origin = context.device.textures.origin(handle)
    if type(out).__name__ not in origin:
        raise unsupported(f"{call.name} of an object that the other interface made")
    write_struct(out, origin[type(out).__name__])
