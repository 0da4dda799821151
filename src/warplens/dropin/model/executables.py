"""Graphs that have been instantiated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from warplens.dropin.abi import C
from warplens.dropin.model.branches import Edges
from warplens.dropin.model.graphs import Condition, Conditional, Graph, Nested, Node
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.pools import Allocate
from warplens.dropin.model.queues import Command, End, Rest, Work
from warplens.dropin.model.referee import Referee
from warplens.dropin.model.signals import Series, Store
from warplens.dropin.model.status import Status, require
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


def frozen(work: Work, command: Command) -> Command:
    """The command as it is now, whatever happens later to the graphs in it."""
    if not isinstance(command, Nested):
        return command
    bodies = [_as_series(work, body) for body in command.bodies]
    return _Branch(work, command.condition, command.kind, bodies) if isinstance(command, Conditional) else bodies[0]


def _as_series(work: Work, graph: Graph) -> Series:
    nodes = graph.in_order()
    return Series(work, [frozen(work, node.command) for node in nodes], edges=_edges(nodes))


def _edges(nodes: list[Node]) -> Edges:
    positions = {node: position for position, node in enumerate(nodes)}
    return [[positions[each] for each in node.dependencies] for node in nodes]


def _with_nested(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes.values():
        if isinstance(node.command, Nested):
            for body in node.command.bodies:
                yield from _with_nested(body)


class Mismatch(NamedTuple):
    """Why an update was refused, and at which node."""

    result: int
    node: int = 0


class _Outline(NamedTuple):
    """What an update must leave as it is. `dependencies` are positions."""

    node_type: int
    dependencies: list[int]


def _outline(graph: Graph) -> list[_Outline]:
    positions = {node: position for position, node in enumerate(graph.nodes.values())}
    return [_Outline(node.command.node_type, [positions[each] for each in node.dependencies]) for node in positions]


class Executable(Handled):
    """It knows nodes by the handles that they had in the graph that it was made from."""

    if_unknown = Status.INVALID_VALUE

    def __init__(self, work: Work, graph: Graph, flags: int) -> None:
        self._work = work
        self._handles = list(graph.nodes)
        self._outline = _outline(graph)
        self._take(graph)
        super().__init__()
        self.flags = flags
        self.disabled: set[int] = set()
        self.last_launch: End | None = None

    def _take(self, graph: Graph) -> None:
        own = dict(zip(graph.nodes.values(), self._handles, strict=True))
        nodes = graph.in_order()
        self._commands = {own[node]: frozen(self._work, node.command) for node in nodes}
        self._edges = _edges(nodes)
        graphs = list(_with_nested(graph))
        self._references = [reference for each in graphs for reference in each.references]
        self._conditions = [condition for each in graphs for condition in each.conditions.values()]

    def update(self, graph: Graph) -> Mismatch | None:
        outline = _outline(graph)
        if len(outline) != len(self._outline):
            return Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED)
        for handle, new, old in zip(graph.nodes, outline, self._outline, strict=True):
            if new.dependencies != old.dependencies:
                return Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, handle)
            if new.node_type != old.node_type:
                return Mismatch(C.CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, handle)
        self._take(graph)
        return None

    def require_node(self, node: Node) -> None:
        require(node.handle in self._commands)

    def replace(self, node: Node, command: Command) -> None:
        self.require_node(node)
        require(command.node_type == node.command.node_type)
        self._commands[node.handle] = frozen(self._work, command)

    def as_command(self) -> Series:
        commands = [Command() if handle in self.disabled else command for handle, command in self._commands.items()]
        if not self.flags & C.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH:
            for command in commands:
                if isinstance(command, Allocate):
                    command.require_freed()
        defaults = [Store(each.word, each.default) for each in self._conditions if each.default is not None]
        return Series(
            self._work,
            [*defaults, Series(self._work, commands, edges=self._edges)],
            keeps=(self._references, self._conditions),
        )
