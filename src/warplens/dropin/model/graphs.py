"""Graphs of commands, as a program builds them."""

import ctypes
import heapq
import threading
import weakref
from collections.abc import Collection, Iterator

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.checking.escapes import EscapedCommand
from warplens.dropin.model.graph_rules import EDGES, MEMORY_NODES, UNIQUE_NODES
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import Allocation, AllocationKind, MemoryManager
from warplens.dropin.model.pools import Allocate, Free
from warplens.dropin.model.queues import Command
from warplens.dropin.status import Status, require
from warplens.launch import threads

Dependencies = dict["GraphNode", bytes]
"""The sources of the edges that lead to one node, each with its edge's data."""
_FREEING_GRAPHS = weakref.WeakKeyDictionary[Allocation, dict[int, bool]]()
"""For an allocation, the handles of the graphs that have a node which frees it, and whether they also allocate it."""


class UserObject(HandleObject):
    """A program's reference-counted object. Its destructor runs on another thread when the count reaches zero."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, destructor: int, data: int, references: int) -> None:
        super().__init__()
        self._destroy = lambda: ctypes.CFUNCTYPE(None, ctypes.c_uint64)(destructor)(data)
        self.references = references

    def drop(self, count: int = 1) -> None:
        self.references -= count
        if self.references <= 0:
            self.release()
            threads.start(self._destroy)


class UserObjectReference:
    """One reference to a user object. It is dropped with the last graph or launch that holds it."""

    def __init__(self, target: UserObject) -> None:
        self.target = target
        weakref.finalize(self, target.drop).atexit = False


class Condition:
    """The value of a conditional node: a word of device memory, whose address is the handle by which kernels set it."""

    def __init__(self, lock: threading.RLock, memory: MemoryManager, device: int, default: int | None) -> None:
        allocation = memory.allocate(4, AllocationKind.MANAGED, device, None)
        allocation.is_internal = True
        self.address = allocation.address
        self.word = allocation.backing[:4].view(np.uint32)
        self.default = default
        self.is_used = False
        """Whether a conditional node has it. Each condition needs exactly one."""
        weakref.finalize(self, _free, lock, memory, allocation).atexit = False


def _free(lock: threading.RLock, memory: MemoryManager, allocation: Allocation) -> None:
    with lock:
        memory.free(allocation)


class GraphNode(HandleObject):
    """`dependencies` has the data of each edge that leads here. `origin` is the node that this one is a clone of."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, graph: "Graph", command: Command) -> None:
        super().__init__()
        self.graph = graph
        self.command = command
        self.dependencies: Dependencies = {}
        self.origin = 0
        self.attributes: dict[int, bytes] = {}
        self.keep_alive: object = None
        """The buffers that a query has returned pointers to."""


class Graph(HandleObject):
    if_unknown = Status.INVALID_VALUE

    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[int, GraphNode] = {}
        self.references: list[UserObjectReference] = []
        self.conditions: dict[int, Condition] = {}
        self.parent: Graph | None = None
        self.is_being_captured = False
        self.instances = 0
        self.escaped: tuple[EscapedCommand, ...] = ()
        """Under `--check`, the commands that the capturing thread submitted to other streams during the capture."""

    def with_nested(self) -> Iterator["Graph"]:
        """Yield this graph, and every graph inside its nodes."""
        yield self
        for node in self.nodes.values():
            for body in _bodies(node.command):
                yield from body.with_nested()

    def has_any(self, node_types: Collection[int]) -> bool:
        return any(node.command.node_type in node_types for each in self.with_nested() for node in each.nodes.values())

    def require_removable(self) -> None:
        """Fail unless the graph may lose nodes and edges."""
        require(not self.is_being_captured, Status.ILLEGAL_STATE)
        require(not self.has_any(MEMORY_NODES), Status.NOT_SUPPORTED)

    def _is_child(self) -> bool:
        """Whether it is the graph of a child node, and not the body of a conditional one."""
        commands = (node.command for node in self.parent.nodes.values()) if self.parent else ()
        return any(self in _bodies(command) and not isinstance(command, Conditional) for command in commands)

    def _note_free(self, allocation: Allocation) -> None:
        """Refuse a node that frees an allocation twice.

        An allocation is freed either once in its own graph, or at most once in each of the other graphs.
        """
        commands = (node.command for node in self.nodes.values())
        is_own = any(isinstance(command, Allocate) and command.allocation is allocation for command in commands)
        freeing = _FREEING_GRAPHS.setdefault(allocation, {})
        require(self.handle not in freeing and not any(freeing.values()) and not (is_own and freeing))
        freeing[self.handle] = is_own

    def add(self, command: Command, dependencies: Dependencies) -> GraphNode:
        for earlier, data in dependencies.items():
            require_valid_edge(earlier.command, command, data)
        if command.node_type in MEMORY_NODES:
            require(not self._is_child(), Status.NOT_SUPPORTED)
        if isinstance(command, Free):
            self._note_free(command.allocation)
        node = GraphNode(self, command)
        node.dependencies = dict(dependencies)
        self.nodes[node.handle] = node
        for body in _bodies(command):
            body.parent = self
        return node

    def remove(self, node: GraphNode) -> None:
        self.require_removable()
        del self.nodes[node.handle]
        if isinstance(node.command, Conditional):
            node.command.condition.is_used = False
        for other in self.nodes.values():
            other.dependencies.pop(node, None)
        _discard(node)

    def edges(self) -> list[tuple[GraphNode, GraphNode]]:
        return [(earlier, node) for node in self.nodes.values() for earlier in node.dependencies]

    def condition(self, address: int) -> Condition:
        """Find a condition by its handle, in this graph or in one that encloses it."""
        if address in self.conditions:
            return self.conditions[address]
        require(self.parent)
        assert self.parent
        return self.parent.condition(address)

    def clone(self) -> "Graph":
        require(not self.has_any(UNIQUE_NODES), Status.NOT_SUPPORTED)
        require(not self.parent or self._is_child(), Status.NOT_SUPPORTED)
        copy = Graph()
        copy.references = list(self.references)
        copy.escaped = self.escaped
        copy.conditions = dict(self.conditions)
        copies = {node: copy.add(_cloned(node.command), {}) for node in self.nodes.values()}
        for node, counterpart in copies.items():
            counterpart.origin = node.handle
            counterpart.attributes = dict(node.attributes)
            counterpart.dependencies = {copies[earlier]: data for earlier, data in node.dependencies.items()}
        return copy

    def in_order(self) -> list[GraphNode]:
        """Return the nodes in topological order, and otherwise in the order in which they were added.

        A node that is in a cycle, or that comes after one, is left out.
        """
        missing = {node: len(node.dependencies) for node in self.nodes.values()}
        dependents: dict[GraphNode, list[GraphNode]] = {node: [] for node in missing}
        for earlier, later in self.edges():
            dependents[earlier].append(later)
        ready = [node.handle for node, count in missing.items() if not count]
        order = []
        while ready:
            order.append(self.nodes[heapq.heappop(ready)])
            for later in dependents[order[-1]]:
                missing[later] -= 1
                if not missing[later]:
                    heapq.heappush(ready, later.handle)
        return order

    def release(self) -> None:
        for node in self.nodes.values():
            _discard(node)
        self.nodes = {}
        self.references = []
        self.conditions = {}
        super().release()


class NestedGraphs(Command):
    """The command of a node that contains graphs. It never runs itself: instantiation replaces it."""

    node_type = C.CU_GRAPH_NODE_TYPE_GRAPH

    def __init__(self, *bodies: Graph) -> None:
        self.bodies = bodies


class Conditional(NestedGraphs):
    node_type = C.CU_GRAPH_NODE_TYPE_CONDITIONAL

    def __init__(self, condition: Condition, kind: int, *bodies: Graph) -> None:
        super().__init__(*bodies)
        self.condition = condition
        self.kind = kind
        self.handles = (ctypes.c_uint64 * len(bodies))(*(body.handle for body in bodies))


def require_valid_edge(source: Command, target: Command, data: bytes) -> None:
    require(data in EDGES)
    source_type, target_type = EDGES[data]
    require(source_type in (None, source.node_type) and target_type in (None, target.node_type))


def _bodies(command: Command) -> tuple[Graph, ...]:
    return command.bodies if isinstance(command, NestedGraphs) else ()


def _cloned(command: Command) -> Command:
    bodies = [body.clone() for body in _bodies(command)]
    return NestedGraphs(*bodies) if bodies else command


def _discard(node: GraphNode) -> None:
    """Release a node. Its command is dropped at once, even if the node is still referenced, as it may hold memory."""
    for body in _bodies(node.command):
        body.release()
    node.command = Command()
    node.dependencies = {}
    node.release()
