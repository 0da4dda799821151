"""Commands that interact with the host: its functions, and words of memory that are written or waited for."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import ChainCursor
from warplens.dropin.checking.order import OpaqueWait
from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.model.queues import Command, ContextWork, Continuation
from warplens.dropin.model.sequences import CommandSequence
from warplens.native.intrinsics import fence

_POLL_SECONDS = 0.0005
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_uint64)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)


class HostCall(Command):
    """Calls a function of the host in stream order."""

    node_type = C.CU_GRAPH_NODE_TYPE_HOST

    def __init__(self, function: int, data: int) -> None:
        self.function = function
        self.data = data

    def start(self) -> Continuation:
        _note_host_call(self)
        return lambda: _HostFunction(self.function)(self.data)


class Callback(Command):
    """Calls a stream callback. Unlike a host function, that also runs after a fault, and is told the status."""

    runs_after_fault = True

    def __init__(self, work: ContextWork, function: int, stream: int, data: int) -> None:
        self._call = lambda: _Callback(function)(stream, work.fault, data)

    def start(self) -> Continuation:
        _note_host_call(self)
        return self._call


def _note_host_call(command: Command) -> None:
    if command.check_context:
        command.check_context.detector.call_host(command.check_context.timestamp.clock)


class PollingWait(Command):
    """Holds up a stream until a condition holds, which the host or another process may bring about."""

    def __init__(self, work: ContextWork, is_over: Callable[[], bool]) -> None:
        self._work = work
        self._is_over = is_over
        self._opaque_wait = OpaqueWait()

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        timestamped = PollingWait(self._work, self._is_over)
        cursor.join({timestamped._opaque_wait: 1})
        return timestamped

    def start(self) -> Continuation | None:
        if not self._is_over():
            return self._poll
        self._poll()
        return None

    def _poll(self) -> None:
        while not (self._is_over() or self._work.fault):
            time.sleep(_POLL_SECONDS)
        fence()
        if detector := self._work.timeline.detector:
            self._opaque_wait.opened_at = next(detector.order.serials)


class WriteValue(Command):
    """Writes a word of memory. If the word `is_for_host`, the host may poll it to learn of earlier commands."""

    def __init__(self, word: NDArray[Any], value: int, is_for_host: bool = False) -> None:
        self._word = word
        self._is_for_host = is_for_host
        self._value = value

    def start(self) -> None:
        if self.check_context and self._is_for_host:
            self.check_context.detector.inform_host(self.check_context.timestamp.clock)
        fence()
        self._word[0] = self._value


class BatchMemOp(CommandSequence):
    node_type = C.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP
