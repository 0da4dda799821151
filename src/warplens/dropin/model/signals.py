"""Commands that deal with the host: its functions, and words of memory that are written and waited for."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from warplens.dropin.abi import C
from warplens.dropin.model.queues import Command, Rest, Work

_POLL_SECONDS = 0.0005
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_uint64)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)


class HostCall(Command):
    node_type = C.CU_GRAPH_NODE_TYPE_HOST

    def __init__(self, function: int, data: int) -> None:
        self.function = function
        self.data = data

    def start(self) -> Rest:
        return lambda: _HostFunction(self.function)(self.data)


class Callback(Command):
    """Unlike a host function, it is told of a fault."""

    runs_after_fault = True

    def __init__(self, work: Work, function: int, stream: int, data: int) -> None:
        self._call = lambda: _Callback(function)(stream, work.fault, data)

    def start(self) -> Rest:
        return self._call


class Poll(Command):
    """Waits for something that no command of this process need be the cause of."""

    def __init__(self, work: Work, is_over: Callable[[], bool]) -> None:
        self._work = work
        self._is_over = is_over

    def start(self) -> Rest | None:
        return None if self._is_over() else self._poll

    def _poll(self) -> None:
        while not (self._is_over() or self._work.fault):
            time.sleep(_POLL_SECONDS)


class Store(Command):
    def __init__(self, word: NDArray[Any], value: int) -> None:
        self._word = word
        self._value = value

    def start(self) -> None:
        self._word[0] = self._value


class Series(Command):
    def __init__(self, work: Work, commands: Sequence[Command], keeps: object = None) -> None:
        self._work = work
        self._commands = commands
        self._keeps = keeps

    def issued(self, work: Work) -> "Series":
        return type(self)(work, [command.issued(work) for command in self._commands], self._keeps)

    def start(self) -> Rest | None:
        for position, command in enumerate(self._commands):
            if rest := command.start():
                return functools.partial(self._finish, rest, position + 1)
        return None

    def _finish(self, rest: Rest, position: int) -> None:
        rest()
        for command in self._commands[position:]:
            if self._work.fault:
                return
            command.run()


class WordOperations(Series):
    node_type = C.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP
