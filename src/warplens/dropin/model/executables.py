"""Graphs that have been instantiated."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import ChainCursor
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model.branches import Edges
from warplens.dropin.model.graph_rules import (
    CONDITIONAL_BODY_NODES,
    DEPENDENCIES,
    MEMORY_NODES,
    UNIQUE_NODES,
    UPDATE_RULES,
)
from warplens.dropin.model.graphs import Condition, Conditional, Graph, GraphNode, NestedGraphs
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.host_commands import WriteValue
from warplens.dropin.model.memory import AllocationKind
from warplens.dropin.model.pools import Allocate
from warplens.dropin.model.queues import Command, ContextWork, Continuation, QueuePosition
from warplens.dropin.model.sequences import CommandSequence
from warplens.dropin.model.transfers import Copy, MisplacedFill
from warplens.dropin.status import Failure, Status, require

if TYPE_CHECKING:
    from warplens.dropin.clock.operations import Operation
    from warplens.dropin.clock.order import TimeCursor


class _Branch(Command):
    """A conditional node of an instantiated graph: an `if`, a `switch` or a loop."""

    def __init__(self, work: ContextWork, condition: Condition, kind: int, bodies: list[CommandSequence]) -> None:
        self._work = work
        self._condition = condition
        self._kind = kind
        self._bodies = bodies

    def submitted(self, work: ContextWork) -> "_Branch":
        return _Branch(work, self._condition, self._kind, [body.submitted(work) for body in self._bodies])

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "_Branch":
        """A loop's commands come both before and after each other, so they all share one timestamp."""
        inner = replace(cursor)
        if self._kind == C.CU_GRAPH_COND_TYPE_WHILE:
            inner.shared_timestamp = inner.next_timestamp()
        bodies = [body.timestamped(inner, detector) for body in self._bodies]
        cursor.join(inner.clock)
        return _Branch(self._work, self._condition, self._kind, bodies)

    def timed(self, cursor: "TimeCursor") -> Command:
        """Which bodies run is known only later, so one operation stands for them until they have."""
        return _TimedBranch(self._work, self._chosen, replace(cursor), cursor.add(None))

    def _chosen(self) -> Iterator[CommandSequence]:
        """Yield the bodies to run. The condition of a loop is read again after each."""
        if self._kind == C.CU_GRAPH_COND_TYPE_WHILE:
            while self._condition.word[0] and not self._work.fault:
                yield self._bodies[0]
            return
        value = int(self._condition.word[0])
        chosen = value if self._kind == C.CU_GRAPH_COND_TYPE_SWITCH else int(not value)
        yield from self._bodies[chosen : chosen + 1]

    def start(self) -> Continuation | None:
        if self._kind == C.CU_GRAPH_COND_TYPE_WHILE:
            return self._repeat
        return next((body.start() for body in self._chosen()), None)

    def _repeat(self) -> None:
        for body in self._chosen():
            body.run()


class _TimedBranch(Command):
    """Runs the bodies that a conditional node chooses, at the `cursor`, and then makes its `operation` follow them."""

    def __init__(
        self,
        work: ContextWork,
        chosen: Callable[[], Iterator[CommandSequence]],
        cursor: "TimeCursor",
        operation: "Operation",
    ) -> None:
        self._lock = work.timeline.lock
        self._chosen = chosen
        self._cursor = cursor
        self._operation = operation

    def start(self) -> Continuation:
        return self._run_bodies

    def _run_bodies(self) -> None:
        for body in self._chosen():
            with self._lock:
                timed = body.timed(self._cursor)
            timed.run()
        with self._lock:
            self._cursor.resolve(self._operation)


class InstanceNode:
    """An instance's copy of a node. It keeps the handle of the node that it was first made from."""

    def __init__(self, node: GraphNode, command: Command) -> None:
        if isinstance(command, MisplacedFill):
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_ERROR, command.cause)
        self.handle = node.handle
        self.command = command
        self.priority = node.attributes.get(C.CU_LAUNCH_ATTRIBUTE_PRIORITY, bytes(4))[:4]
        self.bodies = [_Snapshot(body) for body in command.bodies] if isinstance(command, NestedGraphs) else []
        self.dependencies: dict[InstanceNode, bytes] = {}
        self.is_enabled = True

    def as_command(self, work: ContextWork) -> Command:
        command = self.command
        if not isinstance(command, NestedGraphs):
            return command if self.is_enabled else Command()
        bodies = [body.as_sequence(work) for body in self.bodies]
        return _Branch(work, command.condition, command.kind, bodies) if isinstance(command, Conditional) else bodies[0]


class _Snapshot:
    """A copy of a graph that later changes do not affect. Its `nodes` are in topological order."""

    def __init__(self, graph: Graph) -> None:
        copies = {node: InstanceNode(node, node.command) for node in graph.nodes.values()}
        for node, counterpart in copies.items():
            counterpart.dependencies = {copies[earlier]: data for earlier, data in node.dependencies.items()}
        self.nodes = [copies[node] for node in graph.in_order()]
        if len(self.nodes) < len(copies):
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, "the graph has a cycle")
        self.escaped = graph.escaped
        inner = {earlier for node in copies for earlier in node.dependencies}
        self.exits = [counterpart for node, counterpart in copies.items() if node not in inner]

    def all_nodes(self) -> Iterator[InstanceNode]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def as_sequence(self, work: ContextWork) -> CommandSequence:
        positions = {node: position for position, node in enumerate(self.nodes)}
        edges: Edges = [
            {positions[each]: DEPENDENCIES[data] for each, data in node.dependencies.items()} for node in self.nodes
        ]
        return CommandSequence(work, [node.as_command(work) for node in self.nodes], edges=edges, escaped=self.escaped)


class UpdateRefused(Failure):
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
        raise UpdateRefused(changed)
    if len(old.exits) != len(new.exits):
        raise UpdateRefused(changed, new.exits[-1].handle)
    pairs = dict(zip(new.exits, old.exits, strict=True))
    for node in reversed(new.nodes):
        counterpart = pairs[node]
        if list(node.dependencies.values()) != list(counterpart.dependencies.values()):
            raise UpdateRefused(changed, node.handle)
        for earlier, earlier_counterpart in zip(node.dependencies, counterpart.dependencies, strict=True):
            if pairs.setdefault(earlier, earlier_counterpart) is not earlier_counterpart:
                raise UpdateRefused(changed, node.handle)
    if len(set(pairs.values())) != len(pairs):
        raise UpdateRefused(changed)
    return pairs


def _is_plain(copy: Copy) -> bool:
    """Whether neither side is pageable memory or an array."""
    return all(
        side.allocation and side.allocation.kind is not AllocationKind.ARRAY for side in (copy.source, copy.target)
    )


def _require_instantiable(graph: Graph) -> _Snapshot:
    """Return a snapshot of a graph, or raise `InvalidGraph` if a GPU would not instantiate it."""
    snapshot = _Snapshot(graph)
    if not all(condition.is_used for each in graph.with_nested() for condition in each.conditions.values()):
        raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, "a conditional handle has no node")
    bodies = (body for node in snapshot.all_nodes() if isinstance(node.command, Conditional) for body in node.bodies)
    for command in (node.command for body in bodies for node in body.all_nodes()):
        if command.node_type not in CONDITIONAL_BODY_NODES or isinstance(command, Copy) and not _is_plain(command):
            cause = "the body of a conditional node has a node that only the host can run"
            raise InvalidGraph(C.CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, cause)
    return snapshot


class GraphExec(HandleObject):
    """An instantiated graph. It identifies nodes by the handles that they had in the original graph."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, work: ContextWork, graph: Graph, flags: int) -> None:
        require(not graph.parent and not (graph.instances and graph.has_any(UNIQUE_NODES)), Status.NOT_SUPPORTED)
        self._snapshot = _require_instantiable(graph)
        super().__init__()
        self.flags = flags
        self.last_launch: QueuePosition | None = None
        self._work = work
        self._nodes = {node.handle: node for node in self._snapshot.all_nodes()}
        self._sequence: CommandSequence | None = None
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
        """Yield the two nodes, and each pair of nodes inside them. Raise `UpdateRefused` if a pair can't be updated."""
        node_type = old.command.node_type
        if new.command.node_type != node_type:
            raise UpdateRefused(C.CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, new.handle)
        if node_type in UPDATE_RULES and (result := UPDATE_RULES[node_type](old.command, new.command)):
            raise UpdateRefused(result, new.handle)
        if self.flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY and old.priority != new.priority:
            raise UpdateRefused(C.CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED, new.handle)
        yield old, new
        for bodies in zip(old.bodies, new.bodies, strict=True):
            yield from self._changes_within(*bodies)

    def _changes_within(self, old: _Snapshot, new: _Snapshot) -> Iterator[tuple[InstanceNode, InstanceNode]]:
        pairs = _paired(old, new)
        for node in new.nodes:
            yield from self._changes(pairs[node], node)

    def _apply(self, changes: Iterator[tuple[InstanceNode, InstanceNode]]) -> None:
        """Apply all the changes, or none if any of them is refused."""
        for old, new in list(changes):
            old.command = new.command
        self._sequence = None

    def update(self, graph: Graph) -> None:
        """Take the parameters of a graph with the same topology, and become that graph's instance."""
        try:
            snapshot = _Snapshot(graph)
        except InvalidGraph as invalid:
            has_cycle = invalid.result == C.CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE
            raise UpdateRefused(C.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED) if has_cycle else invalid from None
        self._apply(self._changes_within(self._snapshot, snapshot))
        self._snapshot.escaped = snapshot.escaped
        self._graph.instances -= 1
        self._belong_to(graph)

    def node(self, node: GraphNode) -> InstanceNode:
        require(node.handle in self._nodes)
        return self._nodes[node.handle]

    def replace(self, node: GraphNode, command: Command) -> None:
        old = self.node(node)
        require(command.node_type == old.command.node_type)
        require(command.node_type not in MEMORY_NODES, Status.NOT_SUPPORTED)
        try:
            self._apply(self._changes(old, InstanceNode(node, command)))
        except UpdateRefused as mismatch:
            raise mismatch if old.bodies else Failure(Status.INVALID_VALUE) from None

    def enable(self, node: GraphNode, is_enabled: bool) -> None:
        self.node(node).is_enabled = is_enabled
        self._sequence = None

    def as_command(self) -> CommandSequence:
        """Return the command for one launch, which first gives the conditions their default values."""
        if not self.flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH:
            for command in self._allocations:
                command.require_freed()
        self._sequence = self._sequence or self._snapshot.as_sequence(self._work)
        defaults = [WriteValue(each.word, each.default) for each in self._conditions if each.default is not None]
        return CommandSequence(self._work, [*defaults, self._sequence], keep_alive=(self._references, self._conditions))
