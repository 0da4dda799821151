"""The types that are known by name alone: those of C, of CUDA's headers, and the number types of common libraries."""

import re

from warplens.program.types import Field, Opaque, Pointer, Scalar, Struct, Type

_SPELLINGS = {
    "i8": ("char", "signed char"),
    "u8": ("unsigned char", "bool"),
    "i16": ("short",),
    "u16": ("unsigned short", "char16_t"),
    "i32": ("int", "wchar_t"),
    "u32": ("unsigned int", "char32_t"),
    "i64": ("long", "long long"),
    "u64": ("unsigned long", "unsigned long long"),
    "i128": ("__int128",),
    "u128": ("unsigned __int128",),
    "f32": ("float",),
    "f64": ("double",),
    "f16": ("__half", "__nv_half", "_Float16", "c10::Half", "cutlass::half_t"),
    "bf16": ("__nv_bfloat16", "c10::BFloat16", "cutlass::bfloat16_t"),
    "e4m3": ("__nv_fp8_e4m3", "c10::Float8_e4m3fn", "cutlass::float_e4m3_t"),
    "e5m2": ("__nv_fp8_e5m2", "c10::Float8_e5m2", "cutlass::float_e5m2_t"),
}
_SCALARS = {spelling: Scalar(name) for name, spellings in _SPELLINGS.items() for spelling in spellings}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_\d\da)?")
_OTHER_VECTORS = {"dim3": ("u32", 3), "__half2": ("f16", 2), "__nv_bfloat162": ("bf16", 2)}
_OTHER_VECTORS |= {f"__nv_fp8x{count}_{kind}": (kind, count) for count in (2, 4) for kind in ("e4m3", "e5m2")}
_TRAILING_QUALIFIERS = re.compile(r"(?: (?:const|volatile|restrict))+$")


def known(name: str) -> Scalar | Struct | None:
    """Return the scalar or vector type that has this name, or None if there is none."""
    if name in _OTHER_VECTORS:
        element, count = _OTHER_VECTORS[name]
        return _vector(name, Scalar(element), count)
    if found := _VECTOR.fullmatch(name):
        spelling = ("unsigned " if found[1] else "") + found[2].replace("longlong", "long")
        return _vector(name, _SCALARS[spelling], int(found[3])) if spelling in _SCALARS else None
    return _SCALARS.get(name)


def parse(spelling: str) -> Type:
    """Parse a type as a demangled signature spells it. A reference is passed as a pointer."""
    bare = _TRAILING_QUALIFIERS.sub("", spelling)
    if bare.endswith(("*", "&")):
        target = _TRAILING_QUALIFIERS.sub("", bare[:-1].removesuffix("&"))
        return Pointer(None if target == "void" else parse(target))
    if re.search(r"\([*&][ a-z]*\) ?[(\[][^<>]*$", bare):  # This is a pointer to a function or to an array.
        return Pointer()
    return known(bare) or Opaque(bare)


def _vector(name: str, element: Scalar, count: int) -> Struct:
    fields = tuple(Field(axis, position * element.size, element) for position, axis in enumerate("xyzw"[:count]))
    return Struct(name, count * element.size, fields)
