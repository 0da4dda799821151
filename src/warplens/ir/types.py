"""The types of values."""

import functools
import struct
from dataclasses import dataclass
from enum import Enum

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """An integer, floating-point or boolean type. Each exists once, so types are compared by identity."""

    name: str
    bits: int
    signed: bool = False
    floating: bool = False

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return self.mask >> self.signed

    def encode(self, number: float) -> int:
        """Return the bits of the float of this type that is nearest to `number`."""
        return int.from_bytes(struct.pack(_FLOAT_CODES[self.bits], number), "little")

    def decode(self, bits: int) -> float:
        return float(struct.unpack(_FLOAT_CODES[self.bits], bits.to_bytes(self.bits // 8, "little"))[0])

    @functools.cached_property
    def raw(self) -> "Type":
        """The unsigned integer type of the same size."""
        return integer(self.bits)


BOOL = Type("BOOL", 1)
U8, U16, U32, U64 = (Type(f"U{bits}", bits) for bits in (8, 16, 32, 64))
S8, S16, S32, S64 = (Type(f"S{bits}", bits, signed=True) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type(f"F{bits}", bits, floating=True) for bits in (16, 32, 64))

INTEGERS = {kind.name: kind for kind in (U8, U16, U32, U64, S8, S16, S32, S64)}
_BY_SHAPE = {(kind.bits, kind.signed): kind for kind in (BOOL, *INTEGERS.values())}


def integer(bits: int, signed: bool = False) -> Type:
    return _BY_SHAPE[bits, signed]


class Rounding(Enum):
    """The IEEE 754 rounding modes. The values are their modifiers in SASS."""

    NEAREST = "RN"
    DOWN = "RM"
    UP = "RP"
    ZERO = "RZ"

    @property
    def suffix(self) -> str:
        """The suffix that marks this rounding in a function's name, such as `_rz`."""
        return "" if self is Rounding.NEAREST else f"_{self.value.lower()}"


def signed(bits: int, value: int) -> int:
    """Interpret a value that is `bits` wide as a two's-complement number."""
    return value - (value >> bits - 1 << bits)
