"""An instrument changes what a kernel's instructions do, to watch them or to disturb them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from warplens.analysis.flow import Flow, Meaning
from warplens.codegen.native import native, symbol
from warplens.ir import warp
from warplens.ir.effects import Call
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import U32
from warplens.ir.values import TRUE, Value, number


class Instrument(ABC):
    """Compiled code is shared among instruments with the same `key`."""

    key: object
    hides_registers = False

    @abstractmethod
    def apply(self, flow: Flow) -> list[Meaning]:
        """The new meaning of each instruction."""

    @abstractmethod
    def room(self, warps: int, shared_bytes: int, stack_bytes: int) -> tuple[int, int]:
        """The zeroed bytes that it wants at `Block.tool` and at each `Warp.tool`. `warps` is a cluster's."""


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
    leaves = (leaf("loaded", U32, ("instrument", tag, row), uniform=False) for row in range(results))
    nodes = tuple(value.node for value in values)
    return Call(
        symbol(routine), when.node, nodes, tuple(operands), tuple(leaves), shortcut=shortcut and symbol(shortcut)
    )


def rare_call(routine: Callable[..., Any], *scalars: int | Value, when: Value, operands: Sequence[Node] = ()) -> Call:
    """Tuned code assumes that no lane makes it."""
    return call(routine, *scalars, when=when, operands=operands, shortcut=declines)


@native
def declines(warp: int, pc: int, lanes: int) -> int:
    return False
