"""Instrumentation: rewriting the effects of a kernel's instructions, to watch them or to disturb them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from warplens.analysis.cfg.flow import Flow, Meaning
from warplens.ir import ops, warp
from warplens.ir.effects import Call
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import U32
from warplens.ir.values import TRUE, Value, number
from warplens.native.marks import native
from warplens.runtime.state import Room


class RoomBytes(NamedTuple):
    """How much zeroed memory an instrument wants beside each block, and beside each warp."""

    block: int
    warp: int


class Instrument(ABC):
    """Compiled code is shared among instruments with the same `key`. One that `hides_registers` keeps copies of them.

    Several apply in turn, each to what the one before has left. So none may add, drop or move whole instructions.
    """

    key: Hashable
    room: Room
    hides_registers = False

    @abstractmethod
    def apply(self, flow: Flow) -> list[Meaning]:
        """The new meaning of each instruction."""

    @abstractmethod
    def room_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> RoomBytes: ...


def call(
    routine: Callable[..., Any],
    *scalars: int | Value,
    when: Value = TRUE,
    operands: Sequence[Node] = (),
    results: int = 0,
    tag: object = None,
    shortcut: Callable[..., Any] | None = None,
) -> Call:
    """`tag` tells the results of one instruction's calls apart."""
    values = (warp.first(v, warp.ACTIVE & when) if isinstance(v, Value) else number(U32, v) for v in scalars)
    leaves = (leaf(ops.LOADED, U32, ("instrument", tag, row), uniform=False) for row in range(results))
    nodes = tuple(value.node for value in values)
    return Call(routine, when.node, nodes, tuple(operands), tuple(leaves), shortcut=shortcut)


def rare_call(routine: Callable[..., Any], *scalars: int | Value, when: Value, operands: Sequence[Node] = ()) -> Call:
    """Tuned code assumes that no lane makes it."""
    return call(routine, *scalars, when=when, operands=operands, shortcut=reject_shortcut)


@native
def reject_shortcut(warp: int, pc: int, lanes: int) -> int:
    return False
