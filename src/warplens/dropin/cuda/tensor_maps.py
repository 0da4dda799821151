"""The driver's functions that make tensor maps."""

from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, api
from warplens.dropin.marshalling import write_bytes, write_number
from warplens.dropin.model.system import System
from warplens.dropin.status import require, unsupported
from warplens.launch.arguments.tensor_maps import BITS, MapFields, Pixels, check_for, encode
from warplens.runtime.units.bulk import Element

# In the order of the driver's codes.
_TYPES = ["U8", "U16", "U32", "S32", "U64", "S64", "F16", "F32", "F64", "BF16", "F32_FTZ", "F32", "F32_FTZ"]
_TYPES += ["U4", "PADDED_U4", "PADDED_U6"]
_TF32 = (C.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, C.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ)
_SWIZZLES = {
    C.CU_TENSOR_MAP_SWIZZLE_NONE: (0, 16),
    C.CU_TENSOR_MAP_SWIZZLE_32B: (32, 16),
    C.CU_TENSOR_MAP_SWIZZLE_64B: (64, 16),
    C.CU_TENSOR_MAP_SWIZZLE_128B: (128, 16),
    C.CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B: (128, 32),
    C.CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B: (128, 64),
}
_ALIGNMENT = 16
_MAX_RANK = 5


def _fields(
    system: System, type: int, rank: int, sizes: Any, strides: Any, steps: Any, interleave: int, swizzle: int, fill: int
) -> MapFields:
    """Return all the fields of a map except its box."""
    if swizzle == C.CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B_FLIP_8B:
        require(system.arch.number >= 100)
        raise unsupported("the swizzle that flips 8 bytes")
    require(1 <= rank <= _MAX_RANK and sizes and steps and (strides or rank == 1))
    shape = sizes[:rank], [strides[axis] for axis in range(rank - 1)], (), steps[:rank]
    return MapFields(Element[_TYPES[type]], *shape, *_SWIZZLES[swizzle], 16 * interleave, bool(fill), type in _TF32)


def _write(system: System, result: int, address: int, fields: MapFields) -> None:
    """Encode a map at `result`.

    Despite its header, the driver wants rows of 16-byte multiples in interleaved boxes too.
    """
    require(fields.box[0] * BITS[fields.element] % 128 == 0 or not fields.interleave)
    words = encode(address, fields)
    check_for(system.arch, fields)
    write_bytes(result, words.tobytes())


@api("cuTensorMapEncodeTiled")
def encode_tiled(
    result: int,
    type: int,
    rank: int,
    address: int,
    sizes: Pointer,
    strides: Pointer,
    box: Pointer,
    steps: Pointer,
    interleave: int,
    swizzle: int,
    promotion: int,
    fill: int,
    *,
    system: System,
) -> None:
    """Encode a tiled map. `promotion` only steers the L2 cache, and is ignored."""
    fields = _fields(system, type, rank, sizes, strides, steps, interleave, swizzle, fill)
    require(box)
    _write(system, result, address, fields._replace(box=box[:rank]))


@api("cuTensorMapEncodeIm2col")
def encode_im2col(
    result: int,
    type: int,
    rank: int,
    address: int,
    sizes: Pointer,
    strides: Pointer,
    lower: Pointer,
    upper: Pointer,
    channels: int,
    pixels: int,
    steps: Pointer,
    interleave: int,
    swizzle: int,
    promotion: int,
    fill: int,
    *,
    system: System,
) -> None:
    fields = _fields(system, type, rank, sizes, strides, steps, interleave, swizzle, fill)
    require(lower and upper)
    corners = (corner[: max(rank - 2, 0)] for corner in (lower, upper))
    _write(system, result, address, fields._replace(box=[channels], pixels=Pixels(pixels, *corners)))


@api("cuTensorMapReplaceAddress")
def replace_address(tensor_map: int, address: int) -> None:
    require(address and not address % _ALIGNMENT)
    write_number(tensor_map, address, 8)
