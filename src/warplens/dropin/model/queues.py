"""Commands, and the order in which they run.

A command that is given to an idle queue starts at once, in the program's call. What is not quick is left to the
queue's own thread, and so is all that comes after it. A small launch thus costs no change of thread, and a long one
does not hold up the program.
"""

import collections
import contextlib
import copy
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from warplens.dropin.abi import C
from warplens.dropin.checking.order import ChainCursor, VectorClock
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.stream_races import CheckContext, StreamRaceDetector
from warplens.dropin.host import garbage, signal_handlers
from warplens.dropin.model.timeline import PATIENCE_SECONDS, Timeline
from warplens.dropin.session import report, say
from warplens.dropin.status import Failure, internal_error
from warplens.launch import threads

Continuation = Callable[[], None]
_DEPTH = 1024  # As on a GPU, a call blocks once this many commands are queued.
_BACKLOG = 16
_CATCH_UP_SECONDS = 0.002


class Command:
    node_type: ClassVar[int] = C.CU_GRAPH_NODE_TYPE_EMPTY
    runs_after_fault: ClassVar[bool] = False
    check_context: CheckContext | None = None

    def submitted(self, work: "ContextWork") -> "Command":
        """What is to run, as things are now that it is given. A graph gives the same command many times."""
        return self

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "Command":
        """Under `--check`, what has been issued takes its place in the order."""
        timestamped = copy.copy(self)
        timestamped.check_context = CheckContext(detector, cursor.next_timestamp())
        timestamped.watch_host()
        return timestamped

    def watch_host(self) -> None:
        """Have the referee watch the memory that the host must now leave alone."""

    def start(self) -> Continuation | None:
        """Do what is quick, and return the rest. This may hold the lock; the rest never does."""
        return None

    def run(self) -> None:
        if rest := self.start():
            rest()


class SyncPoint(Protocol):
    """A place in the work of some queue."""

    @property
    def is_reached(self) -> bool: ...

    @property
    def clock(self) -> VectorClock: ...


class StreamWait(Command):
    def __init__(self, timeline: Timeline, points: Sequence[SyncPoint]) -> None:
        self._timeline = timeline
        self._points = points

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        cursor.join(*(point.clock for point in self._points))
        return self

    def _is_over(self) -> bool:
        return all(point.is_reached for point in self._points)

    def start(self) -> Continuation | None:
        return None if self._is_over() else functools.partial(self._timeline.wait_in_stream, self._is_over)


class ContextWork:
    """What a context has been given. A fault ends all of it, but calls fail only once a wait has met the fault."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.busy: set[Queue] = set()
        self.clock: VectorClock = {}
        self.blocking_clock: VectorClock = {}
        """Under `--check`, all that it has been given, and all that its blocking queues have."""
        self.queue_numbers = itertools.count()
        self.legacy = Queue(self, is_blocking=True)
        self.fault = 0
        self.fault_message = ""
        self.is_fault_known = False
        """Whether a wait has reported the fault to the program."""
        self.recoveries = 0

    @property
    def known_fault(self) -> int:
        """The status with which every call now fails, or zero."""
        return self.fault if self.is_fault_known and not self.timeline.thread.ignores_faults else 0

    def attempt(self, run: Callable[[], Continuation | None], runs_after_fault: bool) -> Continuation | None:
        """Run a command or its first part, and turn its failure into the context's fault."""
        if self.fault and not runs_after_fault:
            return None
        try:
            return run()
        except Failure as failure:
            if str(failure):
                say(str(failure))
            self.fail(failure.status, str(failure))
        except Exception as error:
            self.fail(internal_error("a stream's command", error))
        return None

    def fail(self, status: int, message: str = "") -> None:
        with self.timeline.lock:
            if not self.fault:
                self.fault = status
                self.fault_message = message
            self.timeline.changed.notify_all()

    def recover(self) -> None:
        if self.fault:
            self.fault = 0
            self.is_fault_known = False
            self.recoveries += 1

    def raise_fault(self) -> None:
        if self.fault and not self.timeline.thread.ignores_faults:
            self.is_fault_known = True
            raise Failure(self.fault)

    def ends(self) -> list["QueuePosition"]:
        return [queue.end for queue in self.busy]

    def inform_host(self, *clocks: VectorClock) -> None:
        if detector := self.timeline.detector:
            detector.inform_host(detector.order.joined(*clocks))

    def wait(self, points: Sequence[SyncPoint], finished: VectorClock | None = None) -> None:
        """`finished` has work that the wait is for too, and that has no point because it is over."""
        self.timeline.wait(lambda: all(point.is_reached for point in points))
        self.inform_host(finished or {}, *(point.clock for point in points))
        self.raise_fault()

    def wait_until_idle(self) -> None:
        """A fault is left for another call to find."""
        self.timeline.wait(lambda: not self.busy)
        self.inform_host(self.clock)


class QueuePosition(NamedTuple):
    """The end of what a queue had been given at some time."""

    queue: "Queue"
    submitted_count: int
    clock: VectorClock

    @property
    def is_reached(self) -> bool:
        return self.queue.finished >= self.submitted_count


@dataclass(eq=False, slots=True)
class _QueuedCommand:
    """A command in a queue. `call_site` is the place in a Python program that gave it."""

    run: Callable[[], Continuation | None]
    runs_after_fault: bool
    is_copy: bool
    call_site: object


def _call_site() -> object:
    frame = signal_handlers.program_frame()
    return (id(frame.f_code), frame.f_lasti) if frame else None


class Queue:
    """A blocking queue and its context's legacy queue each wait for what the other has been given."""

    def __init__(self, work: ContextWork, is_blocking: bool) -> None:
        self.work = work
        self.is_blocking = is_blocking
        self.finished = 0
        self.clock: VectorClock = {}
        self._number = next(work.queue_numbers)
        self._steps = collections.deque[_QueuedCommand]()

    @property
    def end(self) -> QueuePosition:
        return QueuePosition(self, self.finished + len(self._steps), self.clock)

    def implied_clock(self) -> VectorClock:
        """What the next command comes after in other queues, whether or not that is over."""
        if self is self.work.legacy:
            return self.work.blocking_clock
        return self.work.legacy.clock if self.is_blocking else {}

    def implied(self) -> list[QueuePosition]:
        """What the next command must wait for in other queues."""
        legacy = self.work.legacy
        if self is legacy:
            return [queue.end for queue in self.work.busy if queue.is_blocking and queue is not self]
        return [legacy.end] if self.is_blocking and legacy in self.work.busy else []

    def submit(self, command: Command) -> None:
        work = self.work
        if work.busy:
            self._let_catch_up()
            if implied := self.implied():
                self._start_or_enqueue(StreamWait(work.timeline, implied))
        command = command.submitted(work)
        if detector := work.timeline.detector:
            command = self._timestamped(command, detector)
        self._start_or_enqueue(command)

    def _timestamped(self, command: Command, detector: StreamRaceDetector) -> Command:
        work = self.work
        order = detector.order
        where = f"stream {self._number}" if self._number else "the default stream"
        cursor = ChainCursor(
            order, self, order.joined(self.clock, self.implied_clock(), order.host), where, HostStack.current()
        )
        command = command.timestamped(cursor, detector)
        self.clock = cursor.clock
        work.clock = order.joined(work.clock, self.clock)
        if self.is_blocking:
            work.blocking_clock = order.joined(work.blocking_clock, self.clock)
        return command

    def _let_catch_up(self) -> None:
        """Two threads that take turns with the interpreter are slower than one, so a short backlog is waited out."""
        timeline = self.work.timeline
        if len(self._steps) >= _DEPTH:
            with contextlib.suppress(signal_handlers.WaitInterrupted):  # The queue then grows past its depth.
                timeline.wait(lambda: len(self._steps) < _DEPTH // 2)
        elif self._steps and len(self._steps) % _BACKLOG == 0:
            timeline.changed.wait_for(lambda: not self._steps, _CATCH_UP_SECONDS)

    def _start_or_enqueue(self, command: Command) -> None:
        work = self.work
        if self._steps:
            self._enqueue(command, command.run, command.runs_after_fault)
        elif rest := work.attempt(command.start, command.runs_after_fault):
            # A command that has started always finishes, because it may hold a launch context.
            self._enqueue(command, rest, runs_after_fault=True)
            work.busy.add(self)
            self._log_activity(+1)
            garbage.collect_in_background()
            if not threads.try_to_start(self._serve):
                with work.timeline.unlocked():
                    self._serve()

    def _enqueue(self, command: Command, run: Callable[[], Continuation | None], runs_after_fault: bool) -> None:
        step = _QueuedCommand(run, runs_after_fault, command.node_type == C.CU_GRAPH_NODE_TYPE_MEMCPY, _call_site())
        self._steps.append(step)
        self.work.timeline.thread.last_queued = id(step)

    def withdraw_last_command(self, is_own_command: bool) -> None:
        """After an interrupted wait, keep the command that it was for from touching host memory that is now gone.

        That command is the interrupted call's own, or a copy that the same operation gave just before it waited.
        """
        timeline = self.work.timeline
        for position, step in enumerate(self._steps):
            is_last = id(step) == timeline.thread.last_queued and step.call_site == _call_site()
            if is_last and (is_own_command or step.is_copy):
                if position:
                    step.run = lambda: None
                else:  # The command is already running, and waits for no other.
                    timeline.changed.wait_for(functools.partial(self._has_finished, step), PATIENCE_SECONDS)
                return

    def _has_finished(self, step: _QueuedCommand) -> bool:
        return step not in self._steps

    def _log_activity(self, change: int) -> None:
        """Under `--check`, the log shows whether a process ended while some of its work had not been checked."""
        if self.work.timeline.detector:
            report(busy_queues=change, process=os.getpid())

    def _serve(self) -> None:
        work = self.work
        timeline = work.timeline
        garbage.suspend()
        has_more = True
        while has_more:
            with timeline.lock:
                timeline.command_starts()
                step = self._steps[0]
            work.attempt(step.run, step.runs_after_fault)
            with timeline.lock:
                self._steps.popleft()
                self.finished += 1
                has_more = bool(self._steps)
                if not has_more:
                    work.busy.discard(self)
                    self._log_activity(-1)
                    garbage.resume()
                timeline.command_ends()
