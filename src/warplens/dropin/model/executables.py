"""Graphs that have been instantiated."""

from collections.abc import Iterator
from dataclasses import replace

from warplens.dropin.abi import C
from warplens.dropin.model.branches import Edges
from warplens.dropin.model.graph_rules import CONDITIONAL_BODY_NODES, MEMORY_NODES, UNIQUE_NODES, UPDATE_RULES
from warplens.dropin.model.graphs import Condition, Conditional, Graph, Nested, Node
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.memory import Kind
from warplens.dropin.model.pools import Allocate
from warplens.dropin.model.queues import Command, End, Rest, Work
from warplens.dropin.model.referee import Referee
from warplens.dropin.model.signals import Series, Store
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.transfers import Copy, MisplacedFill
from warplens.dropin.watching.order import Cursor


class _Branch(Command):
    def __init__(self, work: Work, condition: Condition, kind: int, bodies: list[Series]) -> None:
        self._work = work
        self._condition = condition
        self._kind = kind
        self._bodies = bodies

    def issued(self, work: Work) -> "_Branch":
        return _Branch(work, self._condition, self._kind, [body.issued(work) for body in self._bodies])

    def placed(self, cursor: Cursor, referee: Referee) -> "_Branch":
        """The commands of a loop come both before and after each other, so they share one turn."""
        inner = replace(cursor)
        if self._kind == C.CU_GRAPH_COND_TYPE_WHILE:
            inner.held = inner.take_turn()
        bodies = [body.placed(inner, referee) for body in self._bodies]
        cursor.follow(inner.clock)
        return _Branch(self._work, self._condition, self._kind, bodies)

    def start(self) -> Rest | None:
        if self._kind == C.CU_GRAPH_COND_TYPE_WHILE:
            return self._repeat
        value = int(self._condition.word[0])
        chosen = value if self._kind == C.CU_GRAPH_COND_TYPE_SWITCH else int(not value)
        return self._bodies[chosen].start() if chosen < len(self._bodies) else None

    def _repeat(self) -> None:
        while self._condition.word[0] and not self._work.fault:
            self._bodies[0].run()


class InstanceNode:
    """An instance's copy of a node. It keeps the handle of the node that it was first made from."""

    def __init__(self, node: Node, command: Command) -> None:
        if isinstance(command, MisplacedFill):
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_ERROR, command.cause)
        self.handle = node.handle
        self.command = command
        self.priority = node.attributes.get(C.CU_LAUNCH_ATTRIBUTE_PRIORITY, bytes(4))[:4]
        self.bodies = [_Snapshot(body) for body in command.bodies] if isinstance(command, Nested) else []
        self.dependencies: dict[InstanceNode, bytes] = {}
        self.is_enabled = True

    def as_command(self, work: Work) -> Command:
        command = self.command
        if not isinstance(command, Nested):
            return command if self.is_enabled else Command()
        bodies = [body.as_series(work) for body in self.bodies]
        return _Branch(work, command.condition, command.kind, bodies) if isinstance(command, Conditional) else bodies[0]


class _Snapshot:
    """A graph as it is now, whatever happens to it later. `nodes` are in an order that keeps every edge."""

    def __init__(self, graph: Graph) -> None:
        twins = {node: InstanceNode(node, node.command) for node in graph.nodes.values()}
        for node, twin in twins.items():
            twin.dependencies = {twins[earlier]: data for earlier, data in node.dependencies.items()}
        self.nodes = [twins[node] for node in graph.in_order()]
        if len(self.nodes) < len(twins):
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, "the graph has a cycle")
        inner = {earlier for node in twins for earlier in node.dependencies}
        self.exits = [twin for node, twin in twins.items() if node not in inner]

    def all_nodes(self) -> Iterator[InstanceNode]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def as_series(self, work: Work) -> Series:
        positions = {node: position for position, node in enumerate(self.nodes)}
        edges: Edges = [[positions[each] for each in node.dependencies] for node in self.nodes]
        return Series(work, [node.as_command(work) for node in self.nodes], edges=edges)


class Mismatch(Failure):
    """An update is refused. `result` says why, and `node` is the handle of the new graph's node that is the cause."""

    def __init__(self, result: int, node: int = 0) -> None:
        super().__init__(Status.GRAPH_UPDATE_FAILURE)
        self.result = result
        self.node = node


class InvalidGraph(Failure):
    """An instantiation is refused, and `result` says why."""

    def __init__(self, result: int, message: str) -> None:
        super().__init__(Status.INVALID_VALUE, message)
        self.result = result


def _paired(old: _Snapshot, new: _Snapshot) -> dict[InstanceNode, InstanceNode]:
    """Return the old node for each new one. Exits pair in the order they were added, and the rest by their edges."""
    changed = C.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED
    if len(old.nodes) != len(new.nodes):
        raise Mismatch(changed)
    if len(old.exits) != len(new.exits):
        raise Mismatch(changed, new.exits[-1].handle)
    pairs = dict(zip(new.exits, old.exits, strict=True))
    for node in reversed(new.nodes):
        twin = pairs[node]
        if list(node.dependencies.values()) != list(twin.dependencies.values()):
            raise Mismatch(changed, node.handle)
        for earlier, earlier_twin in zip(node.dependencies, twin.dependencies, strict=True):
            if pairs.setdefault(earlier, earlier_twin) is not earlier_twin:
                raise Mismatch(changed, node.handle)
    if len(set(pairs.values())) != len(pairs):
        raise Mismatch(changed)
    return pairs


def _is_plain(copy: Copy) -> bool:
    """Whether neither side is pageable memory or an array."""
    return all(side.allocation and side.allocation.kind is not Kind.ARRAY for side in (copy.source, copy.target))


def _require_instantiable(graph: Graph) -> _Snapshot:
    snapshot = _Snapshot(graph)
    if not all(condition.is_used for each in graph.with_nested() for condition in each.conditions.values()):
        raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, "a conditional handle has no node")
    bodies = (body for node in snapshot.all_nodes() if isinstance(node.command, Conditional) for body in node.bodies)
    for command in (node.command for body in bodies for node in body.all_nodes()):
        if command.node_type not in CONDITIONAL_BODY_NODES or isinstance(command, Copy) and not _is_plain(command):
            cause = "the body of a conditional node has a node that only the host can run"
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, cause)
    return snapshot


class Executable(Handled):
    """It knows nodes by the handles that they had in the graph that it was made from."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, work: Work, graph: Graph, flags: int) -> None:
        require(not graph.parent and not (graph.instances and graph.has_any(UNIQUE_NODES)), Status.NOT_SUPPORTED)
        self._snapshot = _require_instantiable(graph)
        super().__init__()
        self.flags = flags
        self.last_launch: End | None = None
        self._work = work
        self._nodes = {node.handle: node for node in self._snapshot.all_nodes()}
        self._series: Series | None = None
        self._belong_to(graph)

    def _belong_to(self, graph: Graph) -> None:
        """Count as an instance of the graph, and keep its user objects and conditions alive."""
        self._graph = graph
        graph.instances += 1
        graphs = list(graph.with_nested())
        self._references = [reference for each in graphs for reference in each.references]
        self._conditions = [condition for each in graphs for condition in each.conditions.values()]
        self._allocations = [node.command for node in self._nodes.values() if isinstance(node.command, Allocate)]

    def release(self) -> None:
        self._graph.instances -= 1
        super().release()

    def _changes(self, old: InstanceNode, new: InstanceNode) -> Iterator[tuple[InstanceNode, InstanceNode]]:
        """Yield the two nodes, and each pair of nodes inside them. Raise a `Mismatch` if an update can't go there."""
        node_type = old.command.node_type
        if new.command.node_type != node_type:
            raise Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, new.handle)
        if node_type in UPDATE_RULES and (result := UPDATE_RULES[node_type](old.command, new.command)):
            raise Mismatch(result, new.handle)
        if self.flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY and old.priority != new.priority:
            raise Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED, new.handle)
        yield old, new
        for bodies in zip(old.bodies, new.bodies, strict=True):
            yield from self._changes_within(*bodies)

    def _changes_within(self, old: _Snapshot, new: _Snapshot) -> Iterator[tuple[InstanceNode, InstanceNode]]:
        pairs = _paired(old, new)
        for node in new.nodes:
            yield from self._changes(pairs[node], node)

    def _apply(self, changes: Iterator[tuple[InstanceNode, InstanceNode]]) -> None:
        """Nothing changes unless all can."""
        for old, new in list(changes):
            old.command = new.command
        self._series = None

    def update(self, graph: Graph) -> None:
        """Take the parameters of a graph with the same topology, and become that graph's instance."""
        try:
            snapshot = _Snapshot(graph)
        except InvalidGraph as invalid:
            has_cycle = invalid.result == C.CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE
            raise Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED) if has_cycle else invalid from None
        self._apply(self._changes_within(self._snapshot, snapshot))
        self._graph.instances -= 1
        self._belong_to(graph)

    def node(self, node: Node) -> InstanceNode:
        require(node.handle in self._nodes)
        return self._nodes[node.handle]

    def replace(self, node: Node, command: Command) -> None:
        old = self.node(node)
        require(command.node_type == old.command.node_type)
        require(command.node_type not in MEMORY_NODES, Status.NOT_SUPPORTED)
        try:
            self._apply(self._changes(old, InstanceNode(node, command)))
        except Mismatch as mismatch:
            raise mismatch if old.bodies else Failure(Status.INVALID_VALUE) from None

    def enable(self, node: Node, is_enabled: bool) -> None:
        self.node(node).is_enabled = is_enabled
        self._series = None

    def as_command(self) -> Series:
        if not self.flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH:
            for command in self._allocations:
                command.require_freed()
        self._series = self._series or self._snapshot.as_series(self._work)
        defaults = [Store(each.word, each.default) for each in self._conditions if each.default is not None]
        return Series(self._work, [*defaults, self._series], keeps=(self._references, self._conditions))
