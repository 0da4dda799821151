"""The C types of a kernel's parameters, as far as the input says."""

from dataclasses import dataclass
from typing import NamedTuple

_FLOAT_BYTES = {"e4m3": 1, "e5m2": 1, "f16": 2, "bf16": 2, "f32": 4, "f64": 8}


@dataclass(frozen=True)
class Scalar:
    """`name` is one like `f32` or `u8`. With `b` for its letter, it is an integer of either sign, or a pointer."""

    name: str

    @property
    def is_float(self) -> bool:
        return self.name in _FLOAT_BYTES

    @property
    def size(self) -> int:
        return _FLOAT_BYTES.get(self.name) or int(self.name[1:]) // 8

    def __str__(self) -> str:
        return f"{self.size} bytes" if self.name[0] == "b" and not self.is_float else self.name


@dataclass(frozen=True)
class Pointer:
    """`target` is None if it could be anything."""

    target: "Type | None" = None
    size: int = 8

    def __str__(self) -> str:
        return f"{self.target}*" if self.target else "pointer"


@dataclass(frozen=True)
class ArrayType:
    element: "Type"
    count: int

    @property
    def size(self) -> int:
        return self.element.size * self.count

    def __str__(self) -> str:
        return f"{self.element}[{self.count}]"


class Field(NamedTuple):
    name: str
    offset: int
    type: "Type"


@dataclass(frozen=True)
class Struct:
    name: str
    size: int
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Opaque:
    """A class, a union or an enumeration whose inside is not known. A size or an alignment of 0 is not known either."""

    name: str
    size: int = 0
    alignment: int = 0

    def __str__(self) -> str:
        return self.name


Type = Scalar | Pointer | ArrayType | Struct | Opaque

_C_NAMES = {"f16": "__half", "bf16": "__nv_bfloat16", "e4m3": "__nv_fp8_e4m3", "e5m2": "__nv_fp8_e5m2"}
_C_NAMES |= {"f32": "float", "f64": "double", "i32": "int", "u32": "unsigned"}
_C_NAMES |= {
    f"{sign}{bits}": f"{prefix}int{bits}_t" for sign, prefix in (("i", ""), ("u", "u")) for bits in (8, 16, 64)
}


def c_name(type: Type | None) -> str:
    if isinstance(type, Pointer):
        return f"{c_name(type.target)}*"
    return "void" if type is None else _C_NAMES.get(str(type), str(type))
