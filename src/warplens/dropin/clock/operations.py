"""What the clock knows of a command. All times are in microseconds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple


class Kind(StrEnum):
    """The kinds of work that a profile shows."""

    KERNEL = "kernel"
    LIBRARY = "library"
    COPY = "copy"
    FILL = "fill"


class Resource(Enum):
    """What the operations of different streams compete for."""

    FRONT_END = auto()
    """The unit that starts operations, one at a time."""
    BLOCK_SLOTS = auto()
    ARITHMETIC = auto()
    MEMORY = auto()
    UPLOAD = auto()
    DOWNLOAD = auto()


class Submission(Enum):
    """How an operation reaches the GPU, which decides the cost of its launch."""

    STREAM = "launch"
    GRAPH = "graph_launch"
    PROGRAMMATIC = "programmatic_launch"


class Span(NamedTuple):
    """A range of device addresses. `density` is the share of it that is accessed."""

    address: int
    size: int
    density: float = 1


class Cost(NamedTuple):
    """The time that an operation adds to a stream when it has the GPU to itself, its launch included.

    That time is `cold` if L2 holds only other, clean data, and `warm` if L2 holds all that the operation accesses.
    `demands` has the share of each resource that it uses. `unmeasured` says why the time is not validated.
    """

    cold: float
    warm: float
    demands: Mapping[Resource, float] = {}
    reads: Sequence[Span] = ()
    writes: Sequence[Span] = ()
    limiter: str = ""
    unmeasured: tuple[str, ...] = ()
    is_new_prediction: bool = False


FREE = Cost(0, 0)


class Activity(NamedTuple):
    """How a profile shows an operation. `details` has what else a profiler wants to know of its kind."""

    kind: Kind
    name: str
    details: Mapping[str, Any] = {}


@dataclass(eq=False, slots=True)
class Operation:
    """One run of a command. Without an `activity`, it only orders other operations or delays them by its cost.

    The `cost` of a kernel is known only once the kernel has run. `end` is None until the operation has been placed.
    """

    device: int
    stream: int
    after: Sequence["Operation"]
    cost: Cost | None
    activity: Activity | None = None
    submission: Submission = Submission.STREAM
    is_abandoned: Callable[[], bool] = field(default=bool)
    """Whether a fault keeps the command from running, so that it will never get a cost."""
    on_placed: Callable[["Operation"], None] | None = None
    is_flush: bool = False
    """Whether a benchmark's loop has submitted it, only to flush L2."""
    start: float = 0
    end: float | None = None
