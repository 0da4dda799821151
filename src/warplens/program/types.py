"""The C types of a kernel's parameters, as far as the input says."""

from dataclasses import dataclass
from typing import NamedTuple

_FLOAT_BYTES = {"e4m3": 1, "e5m2": 1, "f16": 2, "bf16": 2, "f32": 4, "f64": 8}


@dataclass(frozen=True)
class Scalar:
    """A number type, with a `name` such as `f32` or `u8`.

    A name such as `b64` stands for bits of unknown type: an integer of either sign, or a pointer.
    """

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
    """A pointer type. `target` is None if the type that it points to is unknown."""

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
    """A member of a structure."""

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
    """A class, union or enumeration whose members are unknown. A `size` or `alignment` of 0 is unknown too."""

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
    """Spell a type as CUDA C++ does."""
    if isinstance(type, Pointer):
        return f"{c_name(type.target)}*"
    return "void" if type is None else _C_NAMES.get(str(type), str(type))
