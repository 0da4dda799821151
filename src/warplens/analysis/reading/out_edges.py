"""The edges out of a basic block, within one function. A call is a step in its caller, and not an edge."""

from enum import Enum, auto
from typing import NamedTuple

from warplens.analysis.cfg.flow import may_go_on, transfers
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.ir.effects import Action, Branch, Control, Token
from warplens.ir.nodes import is_constant


class FunctionExit(Enum):
    """The ways in which control can leave a function."""

    EXIT = auto()
    TRAP = auto()
    RETURN = auto()
    OUTSIDE = auto()
    """Control goes to code that is missing from the input."""


class OutEdge(NamedTuple):
    """An edge to a node of the graph, or out of the function.

    `transfer` is the position of the edge's cause among the last instruction's transfers, or None for the lanes that
    fall through. For a jump through a table, `address` is the target that the table must give.
    """

    target: int | FunctionExit
    transfer: int | None = None
    address: int | None = None


class OutEdges(NamedTuple):
    """All the edges out of a block.

    `call` is the position of a transfer that calls a function, and `callee` is that function's entry node, if known.
    `gap` means that the input leaves out some instructions after the block.
    """

    out: list[OutEdge]
    call: int | None = None
    callee: int | None = None
    gap: bool = False

    @property
    def successors(self) -> list[int]:
        return [edge.target for edge in self.out if isinstance(edge.target, int)]


def out_edges(graph: ControlFlowGraph, node: int, depth: int) -> OutEdges:
    """Return the edges out of a node. `depth` is the number of calls that are open when its function starts."""
    meaning = graph.flow.meanings[graph.blocks[node].end - 1]
    edges = graph.edges[node]
    taken = [edge for edge in edges if edge.taken]
    onward = next((edge for edge in edges if not edge.taken), None)
    out: list[OutEdge] = []
    for position, change in enumerate(transfers(meaning)):
        action = change.action if isinstance(change, Control) else None
        if is_constant(change.when, 0):
            continue
        if any(edge.opaque for edge in taken) and action in (None, Action.CALL, Action.JUMP):
            return OutEdges([OutEdge(taken[0].node)], position)
        if isinstance(change, Branch) and graph.enters_function(change) or action is Action.CALL:
            after = graph.after_call(node)
            return OutEdges(
                [OutEdge(FunctionExit.TRAP if after is None else after)], position, taken[0].node if taken else None
            )
        if action in (Action.EXIT, Action.TRAP):
            out.append(OutEdge(FunctionExit[action.name], position))
        elif action is Action.JUMP:
            starts = ((edge.node, graph.blocks[edge.node].start) for edge in taken)
            out += [OutEdge(target, position, graph.flow.code.instructions[start].address) for target, start in starts]
            out += [] if taken else [OutEdge(FunctionExit.OUTSIDE, position)]
        elif action in (None, Action.POP, Action.RETURN):
            is_inside = taken and graph.call_depth(taken[0].node) >= depth and action is not Action.RETURN
            out.append(
                OutEdge(
                    taken[0].node if is_inside else FunctionExit.RETURN if _returns(change) else FunctionExit.OUTSIDE,
                    position,
                )
            )
    if onward:
        return OutEdges([*out, OutEdge(onward.node)], gap=onward.opaque)
    is_open = not out or may_go_on(meaning)
    return OutEdges([*out, OutEdge(FunctionExit.OUTSIDE)] if is_open else out)


def _returns(change: Branch | Control) -> bool:
    if isinstance(change, Branch):
        return False
    return change.action is Action.RETURN or change.action is Action.POP and change.scalars[0].detail == Token.RETURN
