"""The interface of instruments, which rewrite the effects of a kernel's instructions to watch or to perturb them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from warplens.analysis.cfg.flow import Flow, Meaning
from warplens.ir import ops, warp
from warplens.ir.effects import Call, RareCall
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import U32
from warplens.ir.values import TRUE, Value, number
from warplens.runtime.state import ScratchOwner


class ScratchBytes(NamedTuple):
    """How many bytes of zeroed scratch space an instrument needs for each block, and for each warp."""

    block: int
    warp: int


class Instrument(ABC):
    """A rewriting of a kernel's effects. Instruments with the same `key` share compiled code.

    `scratch_owner` is the index of its scratch space. An instrument that `hides_registers` keeps hidden copies of the
    registers. Several instruments apply in turn, each to the result of the one before, so none may add, drop or move
    whole instructions. One that `keeps_blocks` adds no transfer of control and no call that works in place, so the
    kernel can be divided into basic blocks before any instruction is rewritten.
    """

    key: Hashable
    scratch_owner: ScratchOwner
    hides_registers = False
    keeps_blocks = False

    @abstractmethod
    def apply(self, flow: Flow) -> Sequence[Meaning]:
        """Return the new meaning of each instruction, perhaps in a `LazyList`."""

    @abstractmethod
    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        """Return how much scratch space the instrument needs, for a launch with these sizes."""


def call(
    routine: Callable[..., Any],
    *scalars: int | Value,
    when: Value = TRUE,
    operands: Sequence[Node] = (),
    results: int = 0,
    tag: object = None,
    shortcut: Callable[..., Any] | None = None,
) -> Call:
    """Make an effect that calls the native function `routine` in the lanes where `when` holds.

    A `Value` among the `scalars` is taken from the first such lane. `results` is the number of rows that the function
    returns, and `tag` tells apart the results of several calls in one instruction.
    """
    values = (warp.first(v, warp.ACTIVE & when) if isinstance(v, Value) else number(U32, v) for v in scalars)
    leaves = (leaf(ops.LOADED, U32, ("instrument", tag, row), uniform=False) for row in range(results))
    nodes = tuple(value.node for value in values)
    return Call(routine, when.node, nodes, tuple(operands), tuple(leaves), shortcut=shortcut)


def rare_call(routine: Callable[..., Any], *scalars: int | Value, when: Value, **details: Any) -> Call:
    """Make a `RareCall`, as `call` makes a call."""
    return RareCall(**vars(call(routine, *scalars, when=when, **details)))
