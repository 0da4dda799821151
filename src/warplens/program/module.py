"""Kernels, and the modules that hold them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from warplens.program.arch import Arch
from warplens.program.instruction import Instruction


@dataclass(frozen=True)
class Parameter:
    """`offset` counts from the first parameter. `type` is `pointer`, a name like `f32`, or None if unknown."""

    offset: int
    size: int
    type: str | None = None


@dataclass(frozen=True)
class Variable:
    """A `__device__` or `__constant__` variable: a piece of the data in one window of the address space."""

    window: int
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Data:
    """The memory that the kernels of one cubin share, as it is before the first launch."""

    initial: bytes = b""
    zeroed_bytes: int = 0
    banks: Mapping[int, bytes] = field(default_factory=dict)
    variables: Mapping[str, Variable] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    """A kernel's instructions in order of address, followed by those of the functions that it may call.

    `has_entry` says that the first is where threads start. In a fragment it is not.
    """

    arch: Arch
    instructions: tuple[Instruction, ...]
    functions: Mapping[int, str] = field(default_factory=dict)
    has_entry: bool = True

    @functools.cached_property
    def index_at(self) -> dict[int, int]:
        """Where each address leads. That of a control word leads to the instruction after it."""
        indices = {instruction.address: index for index, instruction in enumerate(self.instructions)}
        if bundle := self.arch.bundle_bytes:
            indices = {address - 8: index for address, index in indices.items() if address % bundle == 8} | indices
        return indices

    def follows_on(self, index: int) -> bool:
        """Whether the next instruction in memory is the next one here. In a fragment, it may be missing."""
        return self.index_at.get(self.instructions[index].address + self.arch.instruction_bytes) == index + 1


@dataclass(frozen=True, eq=False)
class Kernel:
    """A field is None where the input does not say, as listings mostly don't. Code is read when first used.

    `image` is the cubin that it is in, and `virtual_arch` the number of the PTX target that it was compiled through.
    """

    name: str
    signature: str
    arch: Arch
    read_code: Callable[[], Code]
    parameter_base: int
    parameters: tuple[Parameter, ...] | None = None
    registers: int | None = None
    static_shared: int | None = None
    stack: int | None = None
    max_threads: int | None = None
    required_block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    banks: Mapping[int, bytes] = field(default_factory=dict)
    data: Data | None = None
    pointer_bytes: int = 8
    alias: str | None = None
    ptx: str | None = None
    image: bytes | None = field(default=None, repr=False)
    virtual_arch: int | None = None

    @functools.cached_property
    def code(self) -> Code:
        return self.read_code()


@dataclass(frozen=True, eq=False)
class Module:
    """`notes` tell the user what a reader chose or inferred. `sources` has the text of files that were compiled."""

    kernels: tuple[Kernel, ...]
    notes: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    is_source: bool = False
    other_archs: frozenset[Arch] = frozenset()
