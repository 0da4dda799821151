"""What a graph may hold and what an update may change, by the type of node. These tables follow what an H100 does."""

from collections.abc import Callable
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import Dependency
from warplens.dropin.model.transfers import Copy, Fill, MemoryRegion

_KERNEL = C.CU_GRAPH_NODE_TYPE_KERNEL
_COPY = C.CU_GRAPH_NODE_TYPE_MEMCPY
_FILL = C.CU_GRAPH_NODE_TYPE_MEMSET
_CONDITIONAL = C.CU_GRAPH_NODE_TYPE_CONDITIONAL

MEMORY_NODES = frozenset({C.CU_GRAPH_NODE_TYPE_MEM_ALLOC, C.CU_GRAPH_NODE_TYPE_MEM_FREE})
"""These can't be changed or added to an embedded graph, and their graph can't lose a node or an edge."""
UNIQUE_NODES = MEMORY_NODES | {_CONDITIONAL}
"""A graph with one of these can't be cloned, and has one instance at a time."""
CONDITIONAL_BODY_NODES = frozenset(
    {_KERNEL, _COPY, _FILL, _CONDITIONAL, C.CU_GRAPH_NODE_TYPE_EMPTY, C.CU_GRAPH_NODE_TYPE_GRAPH}
)
"""The body of a conditional node may have only these, and no copy of pageable memory or of an array."""
SWITCHABLE_NODES = frozenset({_KERNEL, _COPY, _FILL})
"""These can be disabled in an instance."""


def _edge(from_port: int, type: int = C.CU_GRAPH_DEPENDENCY_TYPE_DEFAULT) -> bytes:
    """Return the bytes of a `CUgraphEdgeData`."""
    return bytes([from_port, 0, type]).ljust(8, b"\0")


EDGE_DATA = {
    Dependency.AFTER_END: _edge(C.CU_GRAPH_KERNEL_NODE_PORT_DEFAULT),
    Dependency.AFTER_START: _edge(C.CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER),
    Dependency.PROGRAMMATIC: _edge(C.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, C.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC),
    Dependency.PROGRAMMATIC_AFTER_START: _edge(
        C.CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER, C.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    ),
}
DEPENDENCIES = {data: dependency for dependency, data in EDGE_DATA.items()}
NO_EDGE_DATA = EDGE_DATA[Dependency.AFTER_END]
EDGES = {
    NO_EDGE_DATA: (None, None),
    EDGE_DATA[Dependency.AFTER_START]: (_KERNEL, None),
    EDGE_DATA[Dependency.PROGRAMMATIC]: (_KERNEL, _KERNEL),
    EDGE_DATA[Dependency.PROGRAMMATIC_AFTER_START]: (_KERNEL, _KERNEL),
}
"""All valid data of an edge, with the types that its source and its target must have. None allows any type."""


def _changes_device(old: MemoryRegion, new: MemoryRegion) -> bool:
    if not old.allocation or not new.allocation or old.is_on_host or new.is_on_host:
        return False
    return old.allocation.device != new.allocation.device


def _is_flat(*commands: Copy | Fill) -> bool:
    return all(command.extent.height == command.extent.depth == 1 for command in commands)


def _copy_change(old: Copy, new: Copy) -> int:
    """Return the update error for a copy node, or 0. A copy of more than one dimension can't change at all."""
    before, after = ((each.extent, each.source.place[:3], each.target.place[:3]) for each in (old, new))
    moves = _changes_device(old.source, new.source) or _changes_device(old.target, new.target)
    return C.CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED * (moves or not _is_flat(old, new) and before != after)


def _fill_change(old: Fill, new: Fill) -> int:
    """Return the update error for a fill node, or 0. Beyond one dimension, only the address and value can change."""
    before, after = ((each.extent, each.target.place.pitch, each.element_bytes) for each in (old, new))
    moves = _changes_device(old.target, new.target)
    return C.CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED * (moves or not _is_flat(old, new) and before != after)


def _kernel_change(old: Any, new: Any) -> int:
    if not (hasattr(old, "config") and hasattr(new, "config")):  # A library's call is a kernel node too.
        return 0
    if old.context.device is not new.context.device:
        return C.CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE
    return C.CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED if old.config.cooperative != new.config.cooperative else 0


def _conditional_change(old: Any, new: Any) -> int:
    is_same = (old.kind, len(old.bodies)) == (new.kind, len(new.bodies))
    return 0 if is_same else C.CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED


UPDATE_RULES: dict[int, Callable[[Any, Any], int]] = {
    _KERNEL: _kernel_change,
    _COPY: _copy_change,
    _FILL: _fill_change,
    _CONDITIONAL: _conditional_change,
}
"""Each takes a node's old and new command, and returns why an instance can't take the new one, or 0 if it can."""
