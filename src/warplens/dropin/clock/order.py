"""Give each submitted command its place among the operations that it follows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from warplens.dropin.clock import flushes
from warplens.dropin.clock.operations import FREE, Activity, Cost, Kind, Operation, Submission
from warplens.dropin.clock.simulated import SimulatedClock


@dataclass
class TimeCursor:
    """Where the next operation of a stream, or of a path through a graph, goes: `after` some others."""

    clock: SimulatedClock
    device: int
    stream: int
    after: Sequence[Operation]
    is_abandoned: Callable[[], bool]
    on_placed: Callable[[Operation], None] | None
    submission: Submission = Submission.STREAM

    def add(self, cost: Cost | None, activity: Activity | None = None) -> Operation:
        """Append an operation. If its `cost` is not known yet, the command sets it once it has run."""
        place = self.device, self.stream, self.after
        operation = Operation(*place, cost, activity, self.submission, self.is_abandoned, self.on_placed)
        operation.is_flush = flushes.submitter.is_flushing
        self.after = (operation,)
        self.clock.add(operation)
        return operation

    def delay(self, microseconds: float) -> Operation:
        """Append a pause, which needs none of the GPU's resources."""
        return self.add(Cost(microseconds, microseconds))

    def wait_for(self, operation: Operation) -> None:
        """Make the next operation follow another too. News from another stream takes a moment to arrive."""
        own = self.after
        self.after = (operation,)
        self.delay(self.clock.parameters.gaps["handover"] if operation.stream != self.stream else 0)
        self.after = (*own, *self.after)

    def resolve(self, placeholder: Operation) -> None:
        """Make an operation that has no cost yet end here."""
        placeholder.after = self.after
        self.clock.set_cost(placeholder, FREE)

    def allow_programmatic_launch(self) -> None:
        """Let the next kernel be launched while the one before it still runs, if there is one."""
        if any(each.activity and each.activity.kind is Kind.KERNEL for each in self.after):
            self.submission = Submission.PROGRAMMATIC

    def enter_graph(self) -> None:
        """Start a graph. From a stream, its first node takes as long to launch as any kernel does."""
        gaps = self.clock.parameters.gaps
        self.delay(gaps["launch"] - gaps["graph_launch"] if self.submission is Submission.STREAM else 0)

    def for_node(self, dependencies: Sequence["TimeCursor"], is_programmatic: bool) -> "TimeCursor":
        """Return the cursor for a node of the graph that starts here, given the cursors of its dependencies."""
        node = replace(self, submission=Submission.PROGRAMMATIC if is_programmatic else Submission.GRAPH)
        node.join(dependencies)
        return node

    def join(self, others: Sequence["TimeCursor"]) -> None:
        """Move to the place after some cursors that started here, if there are any."""
        if others:
            self.after = tuple(dict.fromkeys(each for other in others for each in other.after))


class _Queue(Protocol):
    is_blocking: bool
    number: int


class StreamOrder:
    """The ends of the streams of one context, for as long as the host has not waited for them."""

    def __init__(self, clock: SimulatedClock, device: int, legacy: _Queue) -> None:
        self.clock = clock
        self._device = device
        self._legacy = legacy
        self._ends: dict[_Queue, Operation] = {}

    def _followed_by(self, queue: _Queue) -> list[Operation]:
        """Return the operations that a queue's next one follows. The legacy queue and the blocking ones take turns."""
        if queue is self._legacy:
            return [end for each, end in self._ends.items() if each.is_blocking]
        queues = (queue, self._legacy) if queue.is_blocking else (queue,)
        return [self._ends[each] for each in queues if each in self._ends]

    def cursor(self, queue: _Queue, is_abandoned: Callable[[], bool]) -> TimeCursor:
        after = self.clock.host, *self._followed_by(queue)
        return TimeCursor(self.clock, self._device, queue.number, after, is_abandoned, self.clock.caller.on_placed)

    def move_end(self, queue: _Queue, cursor: TimeCursor) -> None:
        """Make a cursor's place the end of its queue."""
        self._ends[queue] = cursor.after[0] if len(cursor.after) == 1 else cursor.delay(0)

    def ends(self, queue: _Queue | None = None) -> list[Operation]:
        """Return the operations that the host waits for when it synchronizes with a queue, or with all of them."""
        if queue is None:
            return list(self._ends.values())
        return self._followed_by(queue) if queue is self._legacy else [self._ends[queue]] if queue in self._ends else []

    def synchronize_host(self, operations: Iterable[Operation]) -> None:
        if waited := dict.fromkeys(operations):
            self._ends = {queue: end for queue, end in self._ends.items() if end not in waited}
            self.clock.synchronize_host(waited)
