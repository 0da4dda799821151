"""Commands, and the queues that run them in order.

A command that is submitted to an idle queue starts at once, inside the program's call. Any slow part is left to the
queue's own thread, along with all later commands. A small launch thus needs no switch of threads, and a long one does
not block the program.
"""

import collections
import contextlib
import copy
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from warplens.dropin import jax
from warplens.dropin.abi import C
from warplens.dropin.checking.cursor import AccessListener, ChainCursor
from warplens.dropin.checking.dependent_launches import KernelRun, Primary
from warplens.dropin.checking.order import VectorClock
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.stream_races import CheckContext, StreamRaceDetector
from warplens.dropin.host import garbage, signal_handlers
from warplens.dropin.model import repeats
from warplens.dropin.model.memory import Allocation
from warplens.dropin.model.timeline import PATIENCE_SECONDS, Timeline
from warplens.dropin.session import report, say
from warplens.dropin.status import Failure, internal_error
from warplens.launch import threads

if TYPE_CHECKING:
    from warplens.dropin.clock.operations import Operation
    from warplens.dropin.clock.order import StreamOrder, TimeCursor

Continuation = Callable[[], None]
"""The slow part of a command, which runs on a queue's thread."""
_DEPTH = 1024  # As on a GPU, a call blocks once this many commands are queued.
_BACKLOG = 16
_CATCH_UP_SECONDS = 0.002
_INTERRUPTIBLE_SECONDS = 0.1


class Command:
    """One operation of a stream, or one node of a graph. This base class does nothing."""

    node_type: ClassVar[int] = C.CU_GRAPH_NODE_TYPE_EMPTY
    runs_after_fault: ClassVar[bool] = False
    check_context: CheckContext | None = None
    """Under `--check`, `timestamped` sets this on the copy of the command that will run."""

    @property
    def name(self) -> str:
        """How findings call a command that computes, copies or fills. Any other command has no name."""
        return ""

    def pointed_to(self) -> set[Allocation]:
        """Return the allocations that a kernel's parameters lead to."""
        return set()

    def submitted(self, work: "ContextWork") -> "Command":
        """Return the command to run, bound to the state at this submission. A graph submits one command many times."""
        return self

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> "Command":
        """Under `--check`, return a copy of the command that has its place in the happens-before order."""
        timestamped = copy.copy(self)
        timestamped.check_context = CheckContext(detector, cursor.next_timestamp(), cursor.listener)
        timestamped.watch_host()
        return timestamped

    def timed(self, cursor: "TimeCursor") -> "Command":
        """Under `--time`, add the command's operations at the cursor, and return the command to run."""
        return self

    def watch_host(self) -> None:
        """Tell the race detector which memory the host must leave alone until it has synchronized."""

    def start(self) -> Continuation | None:
        """Do the quick part, and return the rest if there is any. Only the quick part may run under the lock."""
        return None

    def run(self) -> None:
        if rest := self.start():
            rest()


class SyncPoint(Protocol):
    """A point in some queue's work that can be waited for."""

    @property
    def is_reached(self) -> bool: ...

    @property
    def clock(self) -> VectorClock: ...


class StreamWait(Command):
    """Holds up a queue until some points in other queues are reached."""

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


class UnorderedWait(StreamWait):
    """A wait that only warplens makes. A GPU would go on, so for the checker it orders nothing."""

    def timestamped(self, cursor: ChainCursor, detector: StreamRaceDetector) -> Command:
        return self


class ContextWork:
    """The work of one context. A fault ends all of it, but calls fail only after a wait has reported the fault."""

    def __init__(self, timeline: Timeline, device: int) -> None:
        self.timeline = timeline
        self.busy: set[Queue] = set()
        self.clock: VectorClock = {}
        """Under `--check`, the vector clock of all submitted commands."""
        self.blocking_clock: VectorClock = {}
        """Under `--check`, the vector clock of the commands that were submitted to blocking queues."""
        self.barrier_clock: VectorClock = {}
        """Under `--check`, the vector clock that every later command comes after, whichever queue it is in."""
        self.latest_blocking: Queue | None = None
        """Under `--check`, the blocking queue that was last given a command."""
        self.queue_numbers = itertools.count()
        self.legacy = Queue(self, is_blocking=True)
        self.fault = 0
        self.fault_message = ""
        self.is_fault_known = False
        """Whether a wait has reported the fault to the program."""
        self.hidden_faults: list[str] = []
        """The causes of the faults that have ended only their own commands, and that no call reports."""
        self.recoveries = 0
        self.stream_order: StreamOrder | None = None
        """Under `--time`, the last operation of each queue."""
        if timeline.simulated_clock:
            from warplens.dropin.clock import order

            self.stream_order = order.StreamOrder(timeline.simulated_clock, device, self.legacy)

    def has_failed_since(self, recoveries: int) -> bool:
        """Whether there has been a fault since the context had made the given number of recoveries."""
        return bool(self.fault) or self.recoveries != recoveries

    def last_operations(self, queue: "Queue | None" = None) -> Sequence["Operation"]:
        """Under `--time`, return the operations that the host waits for with a queue's work, or with all work."""
        return self.stream_order.ends(queue) if self.stream_order else ()

    def note_idle(self) -> None:
        """Tell the checker and the simulated clock that the host has waited for all work."""
        self.inform_host(self.clock)
        if self.stream_order:
            self.stream_order.synchronize_host(self.stream_order.ends())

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
            if jax.must_not_see_faults() and not self.fault:
                self.hidden_faults.append(str(failure))
            else:
                self.fail(failure.status, str(failure))
        except Exception as error:
            self.fail(internal_error("a stream's command", error))
        return None

    def fail(self, status: int, message: str = "") -> None:
        with self.timeline.lock:
            repeats.forget()
            if not self.fault:
                self.fault = status
                self.fault_message = message
            self.timeline.changed.notify_all()

    def recover(self) -> None:
        """Clear the fault, so that the context can run commands again."""
        self.hidden_faults.clear()
        if self.fault:
            self.fault = 0
            self.is_fault_known = False
            self.recoveries += 1

    def raise_fault(self) -> None:
        """Report the context's fault to the program, if there is one."""
        if self.fault and not self.timeline.thread.ignores_faults:
            self.is_fault_known = True
            raise Failure(self.fault)

    def ends(self) -> list["QueuePosition"]:
        """Return the current end of each queue that has work."""
        return [queue.end for queue in self.busy]

    def inform_host(self, *clocks: VectorClock) -> None:
        """Under `--check`, note that the host has synchronized with everything in these clocks."""
        if detector := self.timeline.detector:
            detector.inform_host(detector.order.joined(*clocks))

    def order_after(self, *clocks: VectorClock) -> None:
        """Under `--check`, make all later commands happen after these clocks, without the host knowing of them."""
        if detector := self.timeline.detector:
            self.barrier_clock = detector.order.joined(self.barrier_clock, *clocks)
            self.clock = detector.order.joined(self.clock, *clocks)

    def wait(
        self, points: Sequence[SyncPoint], learned: Sequence[VectorClock], operations: Sequence["Operation"] = ()
    ) -> None:
        """Block the program's call until the points are reached, and then report any fault.

        `learned` has the clocks of the work that the same call would wait for on a GPU. The checker counts only that
        as synchronized, which may be less than the call waits for here. `operations` is the same for `--time`.
        """
        self.timeline.wait(lambda: all(point.is_reached for point in points))
        self.inform_host(*learned)
        if self.stream_order:
            self.stream_order.synchronize_host(operations)
        self.raise_fault()

    def wait_until_idle(self) -> None:
        """Wait for all work, and leave any fault for a later call to report."""
        self.timeline.wait(lambda: not self.busy)
        self.note_idle()

    def wait_unnoticed(self) -> None:
        """Wait for all work from Python code outside any call. For the checker, that synchronizes nothing."""
        with self.timeline.lock:
            while self.busy:
                self.timeline.changed.wait(_INTERRUPTIBLE_SECONDS)


class QueuePosition(NamedTuple):
    """The point after all the commands that had been submitted to a queue at some time."""

    queue: "Queue"
    submitted_count: int
    clock: VectorClock

    @property
    def is_reached(self) -> bool:
        return self.queue.finished >= self.submitted_count


@dataclass(eq=False, slots=True)
class _QueuedCommand:
    """A command in a queue. `call_site` is the place in a Python program that submitted it."""

    run: Callable[[], Continuation | None]
    runs_after_fault: bool
    is_copy: bool
    call_site: object


def _call_site() -> object:
    frame = signal_handlers.program_frame()
    return (id(frame.f_code), frame.f_lasti) if frame else None


class Queue:
    """Runs one stream's commands in order. A blocking queue and its context's legacy queue wait for each other.

    Findings call the queue by its `name`, or else by its number.
    """

    def __init__(self, work: ContextWork, is_blocking: bool, name: str = "") -> None:
        self.work = work
        self.is_blocking = is_blocking
        self.finished = 0
        self.clock: VectorClock = {}
        self.number = 0 if name else next(work.queue_numbers)
        self._name = name or (f"stream {self.number}" if self.number else "the default stream")
        self._last_kernel: KernelRun | None = None
        self._primaries: tuple[Primary, ...] = ()
        self._steps = collections.deque[_QueuedCommand]()

    @property
    def end(self) -> QueuePosition:
        return QueuePosition(self, self.finished + len(self._steps), self.clock)

    def implied_clock(self) -> VectorClock:
        """Return the clock of the other queues' commands that the next one follows, including finished ones."""
        if self is self.work.legacy:
            return self.work.blocking_clock
        return self.work.legacy.clock if self.is_blocking else {}

    def implied(self) -> list[QueuePosition]:
        """Return the points in other queues that the next command must wait for."""
        legacy = self.work.legacy
        if self is legacy:
            return [queue.end for queue in self.work.busy if queue.is_blocking and queue is not self]
        return [legacy.end] if self.is_blocking and legacy in self.work.busy else []

    def submit(self, command: Command, listener: AccessListener | None = None) -> None:
        """Run a command after the earlier ones. Under `--check`, the `listener` is then given its accesses."""
        work = self.work
        if work.busy:
            self._let_catch_up()
            if implied := self.implied():
                self._start_or_enqueue(StreamWait(work.timeline, implied))
        command = command.submitted(work)
        if detector := work.timeline.detector:
            command = self._timestamped(command, detector, listener)
        if order := work.stream_order:
            cursor = order.cursor(self, functools.partial(work.has_failed_since, work.recoveries))
            command = command.timed(cursor)
            order.move_end(self, cursor)
        self._start_or_enqueue(command)

    def _timestamped(self, command: Command, detector: StreamRaceDetector, listener: AccessListener | None) -> Command:
        """Give a command its place after this queue's earlier commands and the host, and advance the clocks."""
        work = self.work
        order = detector.order
        clock = order.joined(self.clock, self.implied_clock(), work.barrier_clock, order.host)
        cursor = ChainCursor(order, self, clock, self._name, HostStack.current(), listener=listener)
        cursor.previous_kernel = self._previous_kernel()
        cursor.primaries = self._primaries
        command = command.timestamped(cursor, detector)
        self.clock, self._last_kernel, self._primaries = cursor.clock, cursor.kernel, cursor.primaries
        work.clock = order.joined(work.clock, self.clock)
        if self.is_blocking:
            work.blocking_clock = order.joined(work.blocking_clock, self.clock)
            work.latest_blocking = self
        return command

    def _previous_kernel(self) -> KernelRun | None:
        """Return the last command if it is a kernel, unless the legacy queue's implicit waits have come between."""
        kernel = self._last_kernel
        if self is self.work.legacy:
            return kernel if self.work.latest_blocking is self else None
        return kernel if kernel and not kernel.timestamp.is_before(self.implied_clock()) else None

    def _let_catch_up(self) -> None:
        """Wait for a full queue, and briefly for a short backlog.

        Two threads that take turns with the GIL are slower than one.
        """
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
            repeats.forget()
            self._log_activity(+1)
            # A finalizer that ran on the queue's thread before `_serve` does could wait for this very command.
            garbage.suspend(id(self))
            garbage.collect_in_background()
            if not threads.try_to_start(self._serve):
                with work.timeline.unlocked():
                    self._serve()

    def _enqueue(self, command: Command, run: Callable[[], Continuation | None], runs_after_fault: bool) -> None:
        step = _QueuedCommand(run, runs_after_fault, command.node_type == C.CU_GRAPH_NODE_TYPE_MEMCPY, _call_site())
        self._steps.append(step)
        self.work.timeline.thread.last_queued = id(step)

    def withdraw_last_command(self, is_own_command: bool) -> None:
        """After an interrupted wait, keep the awaited command from touching host memory that may now be gone.

        That command is the interrupted call's own, or a copy that the same operation submitted just before it waited.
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
        """Under `--check`, log that the queue became busy or idle, so that work left unchecked at exit is noticed."""
        if self.work.timeline.detector:
            report(busy_queues=change, process=os.getpid())

    def _serve(self) -> None:
        """Run commands on the queue's thread until none is left."""
        work = self.work
        timeline = work.timeline
        garbage.suspend()
        garbage.resume(id(self))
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
                timeline.command_ends()
                if not has_more:  # From here on a finalizer may run, and this thread is no longer the stream's.
                    garbage.resume()
