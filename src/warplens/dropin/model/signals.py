"""Commands that deal with the host: its functions, and words of memory that are written and waited for."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from warplens.dropin.abi import C
from warplens.dropin.model.branches import BranchScheduler, Edges, is_chain
from warplens.dropin.model.queues import Command, Rest, Work
from warplens.dropin.model.referee import Referee
from warplens.dropin.watching.order import Cursor, Gate

_POLL_SECONDS = 0.0005
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_uint64)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)


class HostCall(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_HOST

    def __init__(self, function: int, data: int) -> None:
        self.function = function
        self.data = data

    def start(self) -> Rest:
        _hand_over(self)
        return lambda: _HostFunction(self.function)(self.data)


class Callback(Command):
    """Unlike a host function, it is told of a fault."""

    runs_after_fault = True

    def __init__(self, work: Work, function: int, stream: int, data: int) -> None:
        self._call = lambda: _Callback(function)(stream, work.fault, data)

    def start(self) -> Rest:
        _hand_over(self)
        return self._call


def _hand_over(command: Command) -> None:
    if command.standing:
        command.standing.referee.call_host(command.standing.turn.clock)


class Poll(Command):
    """Waits for something that no command of this process need be the cause of."""

    def __init__(self, work: Work, is_over: Callable[[], bool]) -> None:
        self._work = work
        self._is_over = is_over
        self._gate = Gate()

    def placed(self, cursor: Cursor, referee: Referee) -> Command:
        placed = Poll(self._work, self._is_over)
        cursor.follow({placed._gate: 1})
        return placed

    def start(self) -> Rest | None:
        if not self._is_over():
            return self._poll
        self._poll()
        return None

    def _poll(self) -> None:
        while not (self._is_over() or self._work.fault):
            time.sleep(_POLL_SECONDS)
        if referee := self._work.timeline.referee:
            self._gate.opened_at = next(referee.order.serials)


class Store(Command):
    def __init__(self, word: NDArray[Any], value: int, is_for_host: bool = False) -> None:
        self._word = word
        self._is_for_host = is_for_host
        self._value = value

    def start(self) -> None:
        if self.standing and self._is_for_host:
            self.standing.referee.inform_host(self.standing.turn.clock)
        self._word[0] = self._value


class Series(Command):
    """In a graph, `edges` has for each command the positions of those that it depends on."""

    def __init__(
        self, work: Work, commands: Sequence[Command], keeps: object = None, edges: Edges | None = None
    ) -> None:
        self._edges = edges
        self._work = work
        self._commands = commands
        self._keeps = keeps

    def issued(self, work: Work) -> "Series":
        return type(self)(work, [command.issued(work) for command in self._commands], self._keeps, self._edges)

    def placed(self, cursor: Cursor, referee: Referee) -> "Series":
        if self._edges is None:
            return Series(self._work, [command.placed(cursor, referee) for command in self._commands], self._keeps)
        ends: list[Cursor] = []
        continued: set[int] = set()
        commands = []
        for position, (command, earlier) in enumerate(zip(self._commands, self._edges, strict=True)):
            # A node carries on the line of one before it, if no other has. Successive launches share their lines.
            free = next((each for each in earlier if each not in continued), -1)
            continued.add(free)
            line = ends[free].line if free >= 0 else (cursor.line, position)
            ends.append(replace(cursor, line=line, where=f"node {position} of a graph"))
            ends[-1].follow(*(ends[each].clock for each in earlier))
            commands.append(command.placed(ends[-1], referee))
        cursor.follow(*(end.clock for end in ends))
        return Series(self._work, commands, self._keeps, self._edges)

    def start(self) -> Rest | None:
        for position, command in enumerate(self._commands):
            if rest := command.start():
                return functools.partial(self._finish, rest, position)
        return None

    def _finish(self, rest: Rest, position: int) -> None:
        if self._edges and not is_chain(self._edges, position):
            BranchScheduler(self._work, self._commands, self._edges, position, rest).run()
            return
        rest()
        for command in self._commands[position + 1 :]:
            if self._work.fault:
                return
            command.run()


class WordOperations(Series):
    node_type = C.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP
