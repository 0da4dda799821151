"""The effects of an instruction. Every value in them is computed from the registers as they were before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import Any, TypeVar

from warplens.ir.nodes import Node
from warplens.ir.routines import Routine
from warplens.program.operands import Register


class Space(IntEnum):
    """The address spaces."""

    GENERIC = 0
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4


@dataclass(frozen=True)
class Write:
    """Set a register in the lanes where `when` holds."""

    register: Register
    value: Node
    when: Node


@dataclass(frozen=True)
class ShadowWrite(Write):
    """Set a register's undefined bits, to a value that is zero if all the hidden registers that it uses are zero.

    Only writes to hidden registers may use the register's old value.
    """


@dataclass(frozen=True)
class Access:
    """An access to `size` bytes, in the lanes where `when` holds.

    `low` and `high` are the words of the address; in constant space, `high` is the bank. In a `partial` load, the
    address modulo `size` is the number of bytes at the end that are not read and give zeros.

    A `volatile` access is meant to communicate with other threads while the kernel runs, and with `within_block` only
    with the threads of its own block. It is `system_wide` if the source said `volatile`. An access that `synchronizes`
    is to an mbarrier, and also orders the thread's other accesses. A `read_only` load assumes that the launch never
    writes its bytes.
    """

    space: Space
    low: Node
    high: Node
    size: int
    when: Node
    partial: bool = False
    volatile: bool = False
    synchronizes: bool = False
    within_block: bool = False
    system_wide: bool = False
    read_only: bool = False

    @property
    def is_uniform(self) -> bool:
        """Whether every lane accesses the same bytes. Local memory is private to each lane, so it never is uniform."""
        same = self.low.uniform and self.high.uniform and not self.partial
        return same and self.space not in (Space.LOCAL, Space.GENERIC)


@dataclass(frozen=True)
class Load:
    """Read memory. `results` are the leaves that stand for the words read."""

    access: Access
    results: tuple[Node, ...]


@dataclass(frozen=True)
class Store:
    """Write `words` to memory. An `asynchronous` store belongs to a copy that completes later."""

    access: Access
    words: tuple[Node, ...]
    asynchronous: bool = False


@dataclass(frozen=True)
class Atomic:
    """One lane at a time, replace a value in memory by `update`, and give the old one to `results`.

    `update` is written in terms of `formals`: the old value, then one leaf for each of `operands`.
    """

    access: Access
    operands: tuple[Node, ...]
    formals: tuple[Node, ...]
    update: Node
    results: tuple[Node, ...]


@dataclass(frozen=True)
class Fence:
    """Order this thread's memory accesses as its own block sees them, or, if `wide`, as every block does."""

    wide: bool


@dataclass(frozen=True)
class Acquire:
    """Make this thread's later loads see what other blocks published before the flags that it has read."""


@dataclass(frozen=True)
class ProxyFence:
    """Make the earlier ordinary stores visible to the copy and matrix units."""


@dataclass(frozen=True)
class Call:
    """If `when` holds in any active lane, call `routine(warp, pc, lanes, *scalars)`, which returns true after a fault.

    `routine` is a `Routine` or a native function. It reads `operands` from the worker's state and leaves `results`
    there, which start as zeros. Each operand and result is a row with a word for every lane. `moves` means that the
    routine only rearranges its operands' bits, and `accumulates` that it adds to its last operands. `in_place` has the
    registers that the routine writes directly.

    `shortcut` is a function with the same arguments, which is tried first. If it returns true, it has done the
    routine's work and the results are zeros. An extra call of it must be harmless.
    """

    routine: Routine | Callable[..., Any]
    when: Node
    scalars: tuple[Node, ...] = ()
    operands: tuple[Node, ...] = ()
    results: tuple[Node, ...] = ()
    moves: bool = False
    accumulates: bool = False
    in_place: tuple[Register, ...] = ()
    shortcut: Callable[..., Any] | None = None


@dataclass(frozen=True)
class RareCall(Call):
    """A call that optimized code assumes no lane makes. If a lane does, the basic block runs in baseline code."""


@dataclass(frozen=True)
class CheckAccess(Call):
    """Check the access that follows. The checks of several loads can be merged into one.

    The first operand has each lane's offset, and the results are the undefined bits of the words that are read. The
    check is carried out as a `Call`. It changes no memory of the kernel's, and never faults.
    """


@dataclass(frozen=True)
class Wait:
    """Stall until a scoreboard counts at most `pending` operations."""

    scoreboard: int
    pending: int


@dataclass(frozen=True)
class Commit:
    """Close a group of asynchronous copies, which the instruction's scoreboard then counts."""


@dataclass(frozen=True)
class MatrixFence:
    """Order a warp's earlier uses of registers before those of its warpgroup's later matrix instructions."""


@dataclass(frozen=True)
class CommitMatrices:
    """Close a group of a warpgroup's matrix instructions."""


@dataclass(frozen=True)
class AfterCopies:
    """Delay the accesses that follow until this thread's asynchronous copies have completed."""


@dataclass(frozen=True)
class AfterMatrices:
    """Delay the accesses that follow until this thread's products and copies in tensor memory have completed."""


@dataclass(frozen=True)
class AfterTensorStores:
    """Wait until this thread's stores to tensor memory have completed."""


@dataclass(frozen=True)
class Branch:
    """Jump to the address `target` in the lanes where `when` holds."""

    target: int
    when: Node
    is_call: bool = False


class Action(Enum):
    """A change of control that the runtime carries out."""

    JUMP = auto()
    CALL = auto()
    RETURN = auto()
    EXIT = auto()
    TRAP = auto()
    YIELD = auto()
    SLEEP = auto()
    PREEMPT = auto()
    BLOCK_BARRIER = auto()
    RUNTIME_CALL = auto()
    CLUSTER_ARRIVAL = auto()
    CLUSTER_WAIT = auto()
    MATRIX_WAIT = auto()
    # Convergence barriers, from Volta on.
    CONVERGE = auto()
    LEAVE_BARRIER = auto()
    SYNC_WARP = auto()
    SYNC_GROUP = auto()
    BEGIN_COLLECTIVE = auto()
    END_COLLECTIVE = auto()
    # The reconvergence stack, before Volta.
    PUSH = auto()
    POP = auto()
    # End the warp's time slice. No instruction asks for this: warplens inserts it.
    PAUSE = auto()


BY_MEMBER_MASK = frozenset({Action.SYNC_WARP, Action.SYNC_GROUP, Action.BEGIN_COLLECTIVE})
"""The actions whose `per_lane` value is the mask of the lanes that each lane waits for."""


class Token(IntEnum):
    """The kinds of entry on the reconvergence stack."""

    DIVERGED = 0
    SYNC = 1
    BREAK = 2
    CONTINUE = 3
    RETURN = 4


class BarrierMode(IntEnum):
    """What a thread does at a block barrier: wait, only arrive, or wait and reduce a predicate."""

    SYNC = 0
    ARRIVE = 1
    COUNT = 2
    ALL = 3
    ANY = 4


@dataclass(frozen=True)
class Control:
    """Carry out an `Action` in the lanes where `when` holds.

    `scalars` are its uniform arguments, `per_lane` is an argument that may differ by lane, and `target` is a code
    address.
    """

    action: Action
    when: Node
    scalars: tuple[Node, ...] = ()
    per_lane: Node | None = None
    target: int | None = None


Accessing = Load | Store | Atomic
Ordering = (
    Fence
    | Acquire
    | ProxyFence
    | MatrixFence
    | Wait
    | Commit
    | CommitMatrices
    | AfterCopies
    | AfterMatrices
    | AfterTensorStores
)
Effect = Write | Accessing | Call | Ordering | Branch | Control
_E = TypeVar("_E", bound=Effect | Access)
_NOT_INPUTS = ("results", "formals", "update")


@dataclass(frozen=True)
class Semantics:
    """An instruction's effects, in order, and the registers that its definition read and wrote.

    `constants` has the bank and offset of each constant word that it reads. `tuples` has the first register and the
    length of each multi-word operand. `wide_operands` counts the immediates and constants that stand where a register
    could.
    """

    guard: Node
    effects: tuple[Effect, ...]
    reads: tuple[Register, ...]
    writes: tuple[Register, ...]
    constants: tuple[tuple[int, int], ...] = ()
    carries_in: tuple[Register, ...] = ()
    carries_out: tuple[Register, ...] = ()
    tuples: tuple[tuple[Register, int], ...] = ()
    wide_operands: int = 0

    @property
    def accesses(self) -> list[Accessing]:
        return [effect for effect in self.effects if isinstance(effect, Accessing)]


def rewritten(effect: _E, change: Callable[[Node], Node]) -> _E:
    """Return a copy of an effect with `change` applied to each of its input values."""

    def visit(value: object) -> object:
        if isinstance(value, Access):
            return rewritten(value, change)
        if isinstance(value, Node):
            return change(value)
        return tuple(map(visit, value)) if type(value) is tuple else value

    parts: dict[str, Any] = {name: visit(value) for name, value in vars(effect).items() if name not in _NOT_INPUTS}
    return replace(effect, **parts)


def inputs(effect: Effect) -> list[Node]:
    """Return an effect's input values."""
    found: list[Node] = []

    def note(node: Node) -> Node:
        found.append(node)
        return node

    rewritten(effect, note)
    return found
