"""The operands of an instruction."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

ZERO = -1
"""The index of RZ and URZ, and of the true predicates PT and UPT."""

FILE_SIZES = {"R": 255, "UR": 255, "P": 7, "UP": 7, "B": 16, "CC": 5, "RPC": 2}
HIDDEN_COPIES = 4
SCRATCH = 3
"""The hidden copy that instruments use freely. It has nothing to do with the register whose number it has."""
_COPY_DISTANCE = 1024
PREDICATE_FILES = frozenset({"P", "UP", "CC"})


class Register(NamedTuple):
    """One register. `B` holds the convergence barriers, `CC` the condition flags, and `RPC` a return address."""

    file: str
    number: int

    def __str__(self) -> str:
        if self.file == "CC":
            return "CC"
        if self.number == ZERO:
            return self.file + ("T" if self.file in PREDICATE_FILES else "Z")
        return f"{self.file}{self.number}"

    @property
    def is_uniform(self) -> bool:
        """Whether the register holds one value for the whole warp."""
        return self.file in ("UR", "UP", "B")

    def hidden(self, copy: int) -> "Register":
        """Return one of the hidden copies that instrumented code may keep of this register. Copies count from 1."""
        return _register(self.file, self.number + copy * _COPY_DISTANCE)

    @property
    def copy(self) -> int:
        """The number of the hidden copy that this is, or 0 for an ordinary register."""
        return max(self.number, 0) // _COPY_DISTANCE

    @property
    def visible(self) -> "Register":
        """The ordinary register that this is a hidden copy of, or else this register itself."""
        return self.hidden(-self.copy)

    def following(self, distance: int) -> "Register":
        """Return the register that is `distance` further on in the same file. A zero register stays itself."""
        return self if self.number == ZERO or not distance else _register(self.file, self.number + distance)


_register = functools.cache(Register)
"""Shares equal registers, of which a kernel's instructions would otherwise hold thousands."""
STACK_POINTER = Register("R", 1)
CARRY, ZERO_FLAG, SIGN, OVERFLOW, SECOND_CARRY = (Register("CC", bit) for bit in range(5))


@dataclass(frozen=True, kw_only=True)
class Operand:
    """The marks that any operand can carry.

    `negated` is a leading `-`, `inverted` a `~` or `!`, and `absolute` a pair of bars. `suffixes` are those such as
    `.H1`, and never include `.reuse`.
    """

    negated: bool = False
    inverted: bool = False
    absolute: bool = False
    suffixes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RegisterOperand(Operand):
    register: Register


@dataclass(frozen=True)
class Immediate(Operand):
    """A literal. `bits` is its value if that was given in hexadecimal or is known from the encoding."""

    text: str
    bits: int | None = None


@dataclass(frozen=True)
class Label(Operand):
    """A place in the code, which a listing may give as a name or as an address."""

    address: int


@dataclass(frozen=True)
class Memory(Operand):
    """`[R2.64+UR4+0x10]`, or `c[0x3][R2+0x10]` when it has a constant `bank`."""

    terms: tuple[RegisterOperand, ...]
    offset: int
    bank: int | None = None
    descriptor: Register | None = None


@dataclass(frozen=True)
class Name(Operand):
    """Any other word: a special register, a scoreboard, `PR`, `CC.EQ`, or a symbol that nothing defines."""

    text: str
