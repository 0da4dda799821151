"""What the checks need to know of an allocation. The model's `Allocation` has all of it."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from warplens.dropin.checking.stacks import HostStack
from warplens.launch.memory.address_space import Bytes
from warplens.launch.memory.definedness import Definedness
from warplens.program.module import KernelInfo


class UnwrittenSource(NamedTuple):
    """An allocation with bytes that nothing wrote. It shares its set of `reported` places with the allocation."""

    stack: HostStack
    last_writer: str
    reported: set[object]


@dataclass
class UndefinedState:
    """Which bits of an allocation are undefined, and what is needed to report them."""

    definedness: Definedness
    provenance: str = ""
    """A clause for a finding, which says how undefined values were stored here."""
    sources: dict[str, UnwrittenSource] = field(default_factory=dict)
    """If undefined values were stored here, the allocations that nothing wrote and that they may come from."""
    last_writer: str = ""
    """The latest kernel that wrote some of the allocation."""
    reported: set[object] = field(default_factory=set)
    """The places in the program at which a finding has been traced to this allocation."""
    structure_writers: set[KernelInfo] = field(default_factory=set)
    """The kernels that may have stored structures here. Without any, undefined bytes are no padding."""
    width: int = 0
    pitch: int = 0
    """In a pitched allocation, a row of `width` bytes starts at each multiple of this, and padding follows it."""


class TrackedAllocation(Protocol):
    number: int
    name: str
    address: int
    size: int
    backing: Bytes
    host_view: Bytes | None
    stack: HostStack
    undefined: UndefinedState | None

    @property
    def is_for_host(self) -> bool:
        """Whether the host can access the memory directly."""

    @property
    def needs_freeing(self) -> bool:
        """Whether the program allocated the memory, and has not yet freed it."""
