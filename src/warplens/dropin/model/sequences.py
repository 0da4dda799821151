"""A command that is made of other commands: a launched graph, or a batch of memory operations."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from warplens.dropin.checking import escapes
from warplens.dropin.checking.cursor import ChainCursor, Dependency
from warplens.dropin.checking.escapes import EscapedCommand
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model.branches import BranchScheduler, Edges, is_chain
from warplens.dropin.model.queues import Command, ContextWork, Continuation

if TYPE_CHECKING:
    from warplens.dropin.clock.order import TimeCursor

_PROGRAMMATIC = {Dependency.PROGRAMMATIC, Dependency.PROGRAMMATIC_AFTER_START}


class CommandSequence(Command):
    """Runs commands in order. For a graph, `edges` has the positions of each command's dependencies.

    `keep_alive` is any object that must live as long as the sequence does. `escaped` has the commands that were left
    out of the graph while it was captured.
    """

    def __init__(
        self,
        work: ContextWork,
        commands: Sequence[Command],
        keep_alive: object = None,
        edges: Edges | None = None,
        escaped: Sequence[EscapedCommand] = (),
    ) -> None:
        self._edges = edges
        self._escaped = escaped
        self._work = work
        self._commands = commands
        self._keep_alive = keep_alive

    def submitted(self, work: ContextWork) -> "CommandSequence":
        commands = [command.submitted(work) for command in self._commands]
        return type(self)(work, commands, self._keep_alive, self._edges, self._escaped)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "CommandSequence":
        if self._edges is None:
            commands = [command.timestamped(cursor, detector) for command in self._commands]
            return CommandSequence(self._work, commands, self._keep_alive)
        ends: list[ChainCursor] = []
        continued: set[int] = set()
        commands = []
        cursor.previous_kernel = None
        cursor.primaries = ()
        for position, (command, earlier) in enumerate(zip(self._commands, self._edges, strict=True)):
            # A node continues the chain of a dependency that no other node has continued. Relaunches reuse the chains.
            ended = (each for each, dependency in earlier.items() if dependency is not Dependency.AFTER_START)
            free = next((each for each in ended if each not in continued), -1)
            continued.add(free)
            chain = ends[free].chain if free >= 0 else (cursor.chain, position)
            node = replace(cursor, chain=chain, where=f"node {position} of a graph")
            if self._escaped:
                node.listener = functools.partial(escapes.check_node, self._escaped, position)
            # The ordinary edges come last, since each cancels an overlap with any kernel that it comes after.
            for each in sorted(earlier, key=lambda each: earlier[each] is Dependency.AFTER_END):
                node.depend_on(ends[each].clock, ends[each].kernel, earlier[each])
            commands.append(command.timestamped(node, detector))
            ends.append(node)
        cursor.join(*(end.clock for end in ends))
        return CommandSequence(self._work, commands, self._keep_alive, self._edges)

    def timed(self, cursor: "TimeCursor") -> "CommandSequence":
        if self._edges is None:
            return CommandSequence(self._work, [command.timed(cursor) for command in self._commands], self._keep_alive)
        cursor.enter_graph()
        nodes: list[TimeCursor] = []
        commands = []
        for command, earlier in zip(self._commands, self._edges, strict=True):
            is_programmatic = bool(earlier) and _PROGRAMMATIC.issuperset(earlier.values())
            nodes.append(cursor.for_node([nodes[each] for each in earlier], is_programmatic))
            commands.append(command.timed(nodes[-1]))
        cursor.join(nodes)
        return CommandSequence(self._work, commands, self._keep_alive, self._edges)

    def start(self) -> Continuation | None:
        for position, command in enumerate(self._commands):
            if rest := command.start():
                return functools.partial(self._finish, rest, position)
        return None

    def _finish(self, rest: Continuation, position: int) -> None:
        """Finish the command at `position` with `rest`, and then run all later commands."""
        if self._edges and not is_chain(self._edges, position):
            BranchScheduler(self._work, self._commands, self._edges, position, rest).run()
            return
        rest()
        for command in self._commands[position + 1 :]:
            if self._work.fault:
                return
            command.run()
