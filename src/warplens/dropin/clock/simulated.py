"""The clock itself, which turns submitted operations into times.

The host is taken to be infinitely fast: it holds an operation back only by waiting for others first. Times therefore
depend on the order of a program's calls alone, and not on how the host's threads happen to run its commands.
"""

import collections
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from warplens.dropin.clock.operations import FREE, Cost, Kind, Operation
from warplens.dropin.clock.parameters import ClockParameters
from warplens.dropin.clock.profile import cudnn_remark
from warplens.dropin.clock.schedule import DeviceSchedule
from warplens.dropin.session import blind_spot, report

_T = TypeVar("_T")


class Tracer(Protocol):
    """Follows the program's calls for a profiler."""

    def call(self, symbol: str) -> contextlib.AbstractContextManager[Callable[[Operation], None]]:
        """Enclose a call that submits work, and give the function that wants its operations once they are placed."""


class _Caller(threading.local):
    on_placed: Callable[[Operation], None] | None = None


class SimulatedClock:
    """The operations of all devices of a process. `lock` is the system's, which guards them all."""

    def __init__(
        self, parameters: ClockParameters, devices: int, lock: contextlib.AbstractContextManager[object]
    ) -> None:
        self._lock = lock
        self.parameters = parameters
        self.tracer: Tracer | None = None
        self.caller = _Caller()
        self.host = Operation(0, 0, (), FREE, end=0)
        """The host's latest wait, which every later operation follows."""
        self.finishing = 0
        """The number of kernels that are running or being predicted, and that will end without anyone's help."""
        self.last_change = 0.0
        """The host's time when an operation was last added or got its cost."""
        self._schedules = [DeviceSchedule(parameters) for _ in range(devices)]
        self._unplaced = collections.deque[Operation]()

    def add(self, operation: Operation) -> None:
        self._unplaced.append(operation)
        self.last_change = time.monotonic()
        self._advance()

    def set_cost(self, operation: Operation, cost: Cost) -> None:
        with self._lock:
            operation.cost = cost
            self.last_change = time.monotonic()
            self._advance()

    def _advance(self) -> None:
        """Place operations in the order of their submission, up to the first one whose cost is not known yet."""
        while self._unplaced and _is_settled(self._unplaced[0]):
            self.time_of(self._unplaced.popleft())
        if not self._unplaced and self.host.end:
            for schedule in self._schedules:
                schedule.forget_before(self.host.end)

    @property
    def is_up_to_date(self) -> bool:
        self._advance()
        return not self._unplaced

    def synchronize_host(self, operations: Iterable[Operation]) -> None:
        """Note that the host has waited for some operations."""
        self.host = Operation(0, 0, (self.host, *operations), FREE)
        self.add(self.host)

    def time_of(self, operation: Operation) -> float:
        """Return when an operation ends. If it has no place yet, it gets one now, after those that it follows."""
        stack = [operation]
        while stack:
            if earlier := [each for each in stack[-1].after if each.end is None]:
                stack += earlier
            elif (next_operation := stack.pop()).end is None:
                self._place(next_operation)
        assert operation.end is not None
        return operation.end

    def _ready_time(self, operation: Operation) -> float:
        return max(map(self.time_of, operation.after), default=0)

    def start_time(self, operation: Operation) -> float:
        """Return when the blocks of a kernel that has no cost yet start, unless other streams hold it up."""
        with self._lock:
            return self._ready_time(operation) + self.parameters.gaps[operation.submission.value]

    @contextlib.contextmanager
    def busy(self, change: int) -> Iterator[None]:
        """Add `change` to the number of `finishing` kernels for a while."""
        with self._lock:
            self.finishing += change
        try:
            yield
        finally:
            with self._lock:
                self.finishing -= change

    def _place(self, operation: Operation) -> None:
        ready = self._ready_time(operation)
        cost, activity = operation.cost, operation.activity
        operation.after, operation.cost = (), FREE
        if not (cost and activity):
            operation.start = operation.end = ready + (cost.cold if cost else 0)
            return
        self._schedules[operation.device].place(operation, cost, ready)
        assert operation.end is not None
        where = {"process": os.getpid(), "device": operation.device, "stream": operation.stream}
        when = {"start": round(operation.start, 4), "microseconds": round(operation.end - operation.start, 4)}
        why = {"limiter": cost.limiter, "unmeasured": cost.unmeasured, "is_new_prediction": cost.is_new_prediction}
        report(
            timed={"kind": activity.kind, "name": activity.name, "is_flush": operation.is_flush} | where | when | why
        )
        if activity.kind is Kind.KERNEL and (remark := cudnn_remark(activity.details["symbol"])):
            blind_spot(remark)
        if operation.on_placed:
            operation.on_placed(operation)

    def place_finished(self) -> None:
        """Place every operation that has run, even if an earlier one of another stream has not."""
        held: set[Operation] = set()
        for operation in self._unplaced:
            if _is_settled(operation) and held.isdisjoint(operation.after):
                self.time_of(operation)
            else:
                held.add(operation)

    def traced(self, symbol: str, function: Callable[[_T], int]) -> Callable[[_T], int]:
        """Wrap the function behind a call that submits work, so that a `tracer` sees the call."""

        def traced_function(arguments: _T) -> int:
            if not self.tracer:
                return function(arguments)
            with self._lock, self.tracer.call(symbol) as self.caller.on_placed:
                try:
                    return function(arguments)
                finally:
                    self.caller.on_placed = None

        return traced_function


def _is_settled(operation: Operation) -> bool:
    return operation.cost is not None or operation.is_abandoned()
