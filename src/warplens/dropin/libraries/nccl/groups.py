"""The calls between `ncclGroupStart` and `ncclGroupEnd`. A call outside any group makes a group of its own."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from warplens.dropin.abi import C
from warplens.dropin.libraries.nccl.batches import Launch
from warplens.dropin.libraries.nccl.communicators import Communicator, Job
from warplens.dropin.libraries.nccl.operations import COLLECTIVES, Operation
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.libraries.statuses import require_valid
from warplens.dropin.model.events import Event
from warplens.dropin.model.streams import Stream
from warplens.dropin.status import Failure, LibraryFailure


def require_usage(condition: object, rule: str) -> None:
    if not condition:
        raise LibraryFailure(C.ncclInvalidUsage, rule)


@dataclass
class Group:
    depth: int = 0
    failure: Failure | None = None
    operations: dict[Rank, list[tuple[Stream, Operation]]] = field(default_factory=dict)
    jobs: list[tuple[Communicator, Job]] = field(default_factory=list)
    is_blocking: bool = True

    def add_operation(self, rank: Rank, stream: Stream, operation: Operation) -> None:
        earlier = self.operations.setdefault(rank, [])
        rule = "a communicator's streams in one group must all be in the same capture, or in none"
        require_usage(not earlier or earlier[0][0].capture is stream.capture, rule)
        earlier.append((stream, operation))

    def add_job(self, job: Job, *communicators: Communicator, is_blocking: bool) -> None:
        """The communicators are in progress until the job has ended."""
        rule = "one group can't have both blocking communicators and others"
        require_valid(not self.jobs or is_blocking == self.is_blocking, rule)
        self.is_blocking = is_blocking
        self.jobs += ((communicator, job) for communicator in communicators)

    def run(self) -> int:
        """Submit the operations, and start the jobs. Return NCCL's status."""
        if self.failure:
            raise self.failure
        captured = {bool(calls[0][0].capture) for calls in self.operations.values()}
        require_usage(len(captured) < 2, "either all of a group's communicators are captured, or none is")
        for calls in self.operations.values():
            own = [each.role for _, each in calls if each.channel != COLLECTIVES and len(set(each.parties)) == 1]
            require_usage(2 * sum(own) == len(own), "a rank's send to itself needs its receive in the same group")
        for rank, calls in self.operations.items():
            _submit(rank, list(dict.fromkeys(stream for stream, _ in calls)), [operation for _, operation in calls])
        return self._run_jobs() if self.jobs else C.ncclSuccess

    def _run_jobs(self) -> int:
        for communicator, job in self.jobs:
            communicator.jobs.append(job)
        errors = {communicator: communicator.error for communicator, _ in self.jobs}

        def advance() -> bool:
            ended = [communicator.advance() for communicator in errors]
            return all(ended)

        advance()
        if not self.is_blocking:
            return C.ncclInProgress
        self.jobs[0][0].rank.context.work.timeline.wait(advance)
        return next((each.error for each, earlier in errors.items() if each.error != earlier), C.ncclSuccess)


def _submit(rank: Rank, streams: Sequence[Stream], operations: Sequence[Operation]) -> None:
    """Operations in several streams run after the work of all, and hold up all."""
    first, *others = streams
    event = Event(C.CU_EVENT_DISABLE_TIMING, rank.context)
    event.release()
    for other in others:
        other.record(event)
        first.wait_for(event)
    first.submit(Launch(rank, operations))
    for other in others:
        first.record(event)
        other.wait_for(event)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.group = Group()


_thread = _Thread()


def start() -> Group:
    _thread.group.depth += 1
    return _thread.group


def end(is_discarded: bool = False) -> int:
    group = _thread.group
    require_usage(group.depth, "no group has been started")
    group.depth -= 1
    if group.depth:
        return C.ncclSuccess
    _thread.group = Group()
    return C.ncclSuccess if is_discarded else group.run()


@contextlib.contextmanager
def member() -> Iterator[Group]:
    """Add a call to the thread's group. If the call is refused, the whole group is. Otherwise `end` must follow."""
    group = start()
    try:
        yield group
    except Exception as error:
        group.failure = error if isinstance(error, Failure) else group.failure
        end(is_discarded=True)
        raise
