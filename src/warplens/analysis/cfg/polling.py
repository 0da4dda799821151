"""Find the loops in which a thread may wait for another block."""

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.ir.effects import Accessing, Atomic, Semantics, Space, Store


def may_communicate(effect: Accessing) -> bool:
    """Return whether an access is of a kind by which running blocks can signal to each other."""
    return effect.access.volatile or isinstance(effect, Atomic) and effect.access.space is not Space.SHARED


def polling_instructions(flow: Flow) -> set[int]:
    """Return the instructions of each loop that keeps reading a value which another block may change."""
    graph = ControlFlowGraph(flow)
    looping: set[int] = set()
    for node, block in enumerate(graph.blocks):
        meanings = (each for each in flow.meanings[block.start : block.end] if isinstance(each, Semantics))
        reads = (
            access for each in meanings if each.writes for access in each.accesses if not isinstance(access, Store)
        )
        if node not in looping and any(map(may_communicate, reads)):
            looping |= graph.loop_of(node)
    return {index for node in looping for index in graph.blocks[node].indices}
