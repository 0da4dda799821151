"""A command that is made of other commands: a launched graph, or a batch of memory operations."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from warplens.dropin.checking.order import ChainCursor
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model.branches import BranchScheduler, Edges, is_chain
from warplens.dropin.model.queues import Command, ContextWork, Continuation


class CommandSequence(Command):
    """Runs commands in order. For a graph, `edges` has the positions of each command's dependencies.

    `keep_alive` is any object that must live as long as the sequence does.
    """

    def __init__(
        self, work: ContextWork, commands: Sequence[Command], keep_alive: object = None, edges: Edges | None = None
    ) -> None:
        self._edges = edges
        self._work = work
        self._commands = commands
        self._keep_alive = keep_alive

    def submitted(self, work: ContextWork) -> "CommandSequence":
        return type(self)(work, [command.submitted(work) for command in self._commands], self._keep_alive, self._edges)

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "CommandSequence":
        if self._edges is None:
            return CommandSequence(
                self._work, [command.timestamped(cursor, detector) for command in self._commands], self._keep_alive
            )
        ends: list[ChainCursor] = []
        continued: set[int] = set()
        commands = []
        for position, (command, earlier) in enumerate(zip(self._commands, self._edges, strict=True)):
            # A node continues the chain of a dependency that no other node has continued. Relaunches reuse the chains.
            free = next((each for each in earlier if each not in continued), -1)
            continued.add(free)
            chain = ends[free].chain if free >= 0 else (cursor.chain, position)
            ends.append(replace(cursor, chain=chain, where=f"node {position} of a graph"))
            ends[-1].join(*(ends[each].clock for each in earlier))
            commands.append(command.timestamped(ends[-1], detector))
        cursor.join(*(end.clock for end in ends))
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
