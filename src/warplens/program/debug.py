"""The source-level functions and variables that a debug build describes."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from warplens.program.operands import Register
from warplens.program.source import SourceLine
from warplens.program.types import Type


class Storage(Enum):
    """The kinds of place in which a variable can be kept."""

    REGISTER = auto()
    SPILL = auto()
    """Local memory, at an offset from the address in a register."""
    FRAME = auto()
    """Local memory, at an offset from the stack pointer that the function was called with."""
    PARAMETER = auto()
    SHARED = auto()
    MODULE = auto()
    """A `__device__` or `__constant__` variable, which is found by its name."""


class VariableLocation(NamedTuple):
    """Where a part of a variable is kept during a range of code.

    While the warp is at one of `addresses`, the variable's bytes in `part` are `offset` bytes into `storage`.
    """

    addresses: range
    part: range
    storage: Storage
    offset: int
    register: Register | None = None


@dataclass(frozen=True)
class SourceVariable:
    """A variable of the source, with all the locations that it has as the code runs."""

    name: str
    type: Type
    locations: tuple[VariableLocation, ...]

    def locations_at(self, address: int) -> list[VariableLocation]:
        return [location for location in self.locations if address in location.addresses]


@dataclass(frozen=True)
class Scope:
    """A lexical scope: a function, or a pair of braces if `function` is empty.

    For an inlined function, `call` is the line that calls it.
    """

    addresses: range
    function: str
    call: SourceLine | None
    variables: tuple[SourceVariable, ...]
    inner: tuple["Scope", ...]

    def around(self, address: int) -> Iterator["Scope"]:
        """Yield this scope and the scopes inside it that contain `address`, outermost first."""
        if address in self.addresses:
            yield self
            holder = next((scope for scope in self.inner if address in scope.addresses), None)
            yield from holder.around(address) if holder else ()


@dataclass(frozen=True)
class DebugInfo:
    """The scopes of a kernel's functions, and its module's variables."""

    functions: tuple[Scope, ...] = ()
    variables: tuple[SourceVariable, ...] = ()

    def scopes(self, address: int) -> list[Scope]:
        """Return the scopes that contain `address`, outermost first."""
        return [scope for function in self.functions for scope in function.around(address)]

    def held_by(self, register: Register, address: int) -> list[str]:
        """Name the variables that a register holds, in whole or in part, just before the instruction at `address`."""
        variables = (variable for scope in self.scopes(address) for variable in scope.variables)
        return [
            variable.name
            for variable in variables
            if any(
                location.storage is Storage.REGISTER and location.register == register
                for location in variable.locations_at(address)
            )
        ]
