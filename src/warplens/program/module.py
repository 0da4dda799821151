"""Kernels, and the modules that hold them."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warplens import collector
from warplens.program.arch import Arch
from warplens.program.debug import DebugInfo
from warplens.program.instruction import Instruction
from warplens.program.names import short_signature
from warplens.program.source import SourceLine
from warplens.program.types import Opaque, Pointer, Scalar, Type


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter. `offset` is relative to the first parameter, and `type` is None if it is unknown.

    It has a `name` only if a framework has declared it. `KernelInfo.parameter_name` also reads debug information.
    """

    offset: int
    size: int
    type: Type | None = None
    name: str | None = None


class DeclaredParameter(NamedTuple):
    """A parameter's name and type, as debug information declares them."""

    name: str
    type: Type


@dataclass(frozen=True)
class Variable:
    """A `__device__` or `__constant__` variable, at `offset` in one of the `MODULE_WINDOWS`."""

    window: int
    offset: int
    size: int


class Segment(NamedTuple):
    """Initial data.

    `pointers` are the offsets of the addresses in it, which are relocated when the module is placed.
    """

    data: bytes = b""
    pointers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class ModuleData:
    """The memory that the kernels of one cubin share, as it is before the first launch.

    `kernels` has the kernels' symbols, in the order of their handles.
    """

    initial: Segment = field(default_factory=Segment)
    zeroed_bytes: int = 0
    banks: Mapping[int, Segment] = field(default_factory=dict)
    variables: Mapping[str, Variable] = field(default_factory=dict)
    kernels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Code:
    """A kernel's instructions in address order, followed by those of the functions that it may call.

    `functions` names those functions by address. `has_entry` says that threads start at the first instruction, which is
    false for a fragment.
    """

    arch: Arch
    instructions: tuple[Instruction, ...]
    functions: Mapping[int, str] = field(default_factory=dict)
    has_entry: bool = True

    def __post_init__(self) -> None:
        collector.exempt((self.instructions,))

    @functools.cached_property
    def index_at(self) -> dict[int, int]:
        """The index of the instruction at each address. A control word's address maps to the instruction after it."""
        indices = {instruction.address: index for index, instruction in enumerate(self.instructions)}
        if bundle := self.arch.bundle_bytes:
            indices = {address - 8: index for address, index in indices.items() if address % bundle == 8} | indices
        return indices

    @functools.cached_property
    def before_gaps(self) -> list[int]:
        """The indices of the instructions that the next one does not follow in memory. The last is among them."""
        index_at, size = self.index_at, self.arch.instruction_bytes
        return [index for index, each in enumerate(self.instructions) if index_at.get(each.address + size) != index + 1]

    def follows_on(self, index: int) -> bool:
        """Whether the instruction after `index` is also the next in memory. A fragment may have left that one out."""
        return self.index_at.get(self.instructions[index].address + self.arch.instruction_bytes) == index + 1


class PtxLines(NamedTuple):
    """The PTX that a build with line information keeps.

    `starts` maps an address to the PTX line that the code from there on was compiled from.
    """

    text: str
    starts: dict[int, int]


class KeyedReader(NamedTuple):
    """A function that reads a kernel's code, with a cache `key` for that code which is known without reading it."""

    read: Callable[[], Code]
    key: Callable[[], str]

    def __call__(self) -> Code:
        return self.read()


@dataclass(frozen=True, eq=False)
class KernelInfo:
    """Everything that the input says about a kernel. Its code is read on first use.

    A field is None if the input does not give it, as listings mostly don't.

    `image` is the kernel's cubin, and `virtual_arch` the number of the PTX target that it was compiled through.
    `marks_spills` says whether its compiler marks the instructions that spill registers, as CUDA 13's does.
    `references` are the handles of its texture and surface references, which the driver puts after the parameters.
    `grid_counts_clusters` is true for a kernel with `__block_size__`, whose launches give the grid in clusters.
    `has_hidden_parameters` is true for a tile kernel whose tensor maps the driver makes, after the parameters.
    """

    name: str
    signature: str
    arch: Arch
    read_code: Callable[[], Code] | KeyedReader
    parameter_base: int
    parameters: tuple[Parameter, ...] | None = None
    registers: int | None = None
    static_shared: int | None = None
    stack: int | None = None
    max_threads: int | None = None
    required_block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    needs_cluster: bool = False
    max_cluster_blocks: int | None = None
    grid_counts_clusters: bool = False
    has_hidden_parameters: bool = False
    barriers: int = 0
    banks: Mapping[int, Segment] = field(default_factory=dict)
    data: ModuleData | None = None
    pointer_bytes: int = 8
    alias: str | None = None
    ptx: str | None = None
    image: bytes | None = field(default=None, repr=False)
    virtual_arch: int | None = None
    marks_spills: bool = False
    read_volatile_ptx: Callable[[], str] = str
    """Returns the PTX of the source, if there is one, compiled again with every `asm` statement volatile."""
    read_declared: Callable[[], list[DeclaredParameter]] = list
    read_debug: Callable[[], DebugInfo] = DebugInfo
    read_ptx_lines: Callable[[], PtxLines | None] = lambda: None
    read_inlined: Callable[[], Mapping[SourceLine, str]] = dict
    """Returns the symbols of the functions that were inlined into the kernel, by their source lines."""
    references: tuple[Parameter, ...] = ()
    is_arch_inferred: bool = False

    @functools.cached_property
    def debug(self) -> DebugInfo:
        return self.read_debug()

    @functools.cached_property
    def code(self) -> Code:
        return self.read_code()

    def forget_code(self) -> None:
        """Free the memory of the kernel's code. The code is read again if it is needed."""
        vars(self).pop("code", None)

    @functools.cached_property
    def title(self) -> str:
        """The kernel's signature, shortened for messages."""
        return short_signature(self.signature)

    @property
    def parameter_bytes(self) -> int:
        return max((each.offset + each.size for each in self.parameters or ()), default=0)

    def parameter_type(self, index: int) -> Type | None:
        """Return the best-known type of a parameter.

        Debug information can be slow to get, so it is read only if the kernel's signature leaves the type open.
        """
        assert self.parameters
        type = self.parameters[index].type
        is_spelled_out = self.signature != self.name and isinstance(type, Scalar | Pointer)
        if is_spelled_out or isinstance(type, Scalar) and type.is_float:
            return type
        if isinstance(type, Opaque) and not type.size:
            type = Opaque(type.name, self.parameters[index].size)
        declared = self.declared_type(index)
        return type if declared is None or type and isinstance(declared, Opaque) else declared

    def declared_type(self, index: int) -> Type | None:
        """Return a parameter's type as debug information gives it, with the fields of any type that it points to."""
        return self._declared[index].type if index in self._declared else None

    def parameter_name(self, index: int) -> str | None:
        if self.parameters and index < len(self.parameters) and (name := self.parameters[index].name):
            return name
        return self._declared[index].name or None if index in self._declared else None

    @functools.cached_property
    def _declared(self) -> dict[int, DeclaredParameter]:
        """The declared parameters, by position.

        Debug information may leave parameters out, so a declaration is used only if the sizes allow it just one
        position.
        """
        declared = self.read_declared()
        types = [parameter.type for parameter in declared]
        sizes = list(enumerate(parameter.size for parameter in self.parameters or ()))
        earliest = _positions(types, sizes)
        latest = _positions(types[::-1], sizes[::-1])[::-1]
        if len(earliest) < len(types):
            return {}
        return {first: each for each, first, last in zip(declared, earliest, latest, strict=True) if first == last}


def _positions(types: list[Type], sizes: list[tuple[int, int]]) -> list[int]:
    """Match each type in turn with the next position that has its size."""
    remaining = iter(sizes)
    found = (next((position for position, size in remaining if size == type.size), None) for type in types)
    return [position for position in found if position is not None]


class Kernels(Sequence[KernelInfo]):
    """A lazy sequence of kernels, since a program uses few of the thousands that a library has.

    `lone_data` has the variables of the cubins that have no kernel.
    """

    def __init__(
        self, symbols: list[str], make: Callable[[int], KernelInfo], lone_data: Sequence[ModuleData] = ()
    ) -> None:
        self.symbols = symbols
        self.lone_data = lone_data
        self._make = make
        self._positions = {name: position for position, name in enumerate(symbols)}
        self._made: dict[int, KernelInfo] = {}

    @staticmethod
    def joined(parts: Iterable[Sequence[KernelInfo]]) -> "Kernels":
        """Concatenate sequences of kernels, without building any kernel."""
        listed = list(parts)
        starts = [0, *itertools.accumulate(map(len, listed))]

        def make(position: int) -> KernelInfo:
            number = bisect.bisect_right(starts, position) - 1
            return listed[number][position - starts[number]]

        names = (part.symbols if isinstance(part, Kernels) else [each.name for each in part] for part in listed)
        lone_data = [data for part in listed if isinstance(part, Kernels) for data in part.lone_data]
        return Kernels([*itertools.chain.from_iterable(names)], make, lone_data)

    def named(self, symbol: str) -> KernelInfo | None:
        return self[self._positions[symbol]] if symbol in self._positions else None

    def __len__(self) -> int:
        return len(self.symbols)

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self._made.get(chosen) or self._made.setdefault(chosen, self._make(chosen))


@dataclass(frozen=True, eq=False)
class ModuleInfo:
    """The kernels of one input.

    `notes` tell the user what a reader chose or inferred. `sources` has the text of the files that were compiled.
    A module `is_prebuilt` if it is a framework's own code, which the user can't build with other options.
    """

    kernels: Sequence[KernelInfo]
    notes: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    is_source: bool = False
    other_archs: frozenset[Arch] = frozenset()
    is_prebuilt: bool = False

    def kernel(self, symbol: str) -> KernelInfo | None:
        """Find a kernel by its symbol. If several have that symbol, return the last."""
        return self._table.named(symbol)

    def data(self) -> Iterator[ModuleData]:
        """Yield the data of each cubin, perhaps more than once."""
        yield from self._table.lone_data
        yield from (kernel.data for kernel in self.kernels if kernel.data)

    @functools.cached_property
    def _table(self) -> Kernels:
        return self.kernels if isinstance(self.kernels, Kernels) else Kernels.joined([self.kernels])
