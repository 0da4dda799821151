"""A communicator's handle, and the jobs that make and end it."""

import inspect
import itertools
import time
from collections.abc import Generator, Sequence

from warplens.dropin.abi import C
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.descendants import is_running
from warplens.dropin.libraries.nccl import absentees, reductions
from warplens.dropin.libraries.nccl.board import Departure, Offer
from warplens.dropin.libraries.nccl.meetings import Attendance
from warplens.dropin.libraries.nccl.problems import PeerGone, Problem
from warplens.dropin.libraries.nccl.processes import this_process
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.libraries.nccl.reductions import DataType, Reduction
from warplens.dropin.libraries.nccl.waits import Wait
from warplens.dropin.libraries.statuses import require_valid
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.session import settings
from warplens.dropin.status import LibraryFailure

Job = Generator[None, None, None]
"""Work of the host that needs other ranks or the GPU. It yields whenever it has to wait."""
NO_COLOR = -1
_SEARCH_SECONDS = 3


class _Aborted(Exception):
    pass


def current_stack() -> HostStack:
    return HostStack.current() if settings().check else HostStack()


class Communicator(HandleObject):
    """An `ncclComm_t`. If it is not blocking, its `jobs` advance whenever the program asks about it."""

    _reduction_codes = itertools.count(C.ncclNumOps)

    def __init__(self, rank: Rank, is_blocking: bool) -> None:
        super().__init__()
        self.rank = rank
        self.is_blocking = is_blocking
        self.is_finalized = False
        self.jobs: list[Job] = []
        self.error = 0
        """The status of a job that has failed, or of a refused call if the communicator is not blocking."""
        self.registrations: set[int] = set()
        self.reductions: dict[int, tuple[DataType, Reduction]] = {}

    def advance(self) -> bool:
        """Advance the jobs, and return whether all have ended."""
        for job in list(self.jobs):
            try:
                # Another thread may be in the job, which releases the lock.
                if inspect.getgeneratorstate(job) == inspect.GEN_RUNNING or next(job, True) is None:
                    continue
            except Problem as problem:
                problem.report()
                self.error = problem.status
                self.rank.fail(problem)
            except _Aborted:
                self.error = C.ncclInternalError
            self.jobs = [each for each in self.jobs if each is not job]
        return not self.jobs

    @property
    def status(self) -> int:
        """The status that `ncclCommGetAsyncError` returns."""
        if not self.advance():
            return C.ncclInProgress
        return self.error or (self.rank.problem.status if self.rank.problem else C.ncclSuccess)

    def require_idle(self) -> None:
        require_valid(self.advance(), "the communicator's previous call is still in progress")

    def require_ready(self) -> None:
        self.require_idle()
        if self.error:
            raise LibraryFailure(self.error)
        require_valid(self.rank.processes, "the communicator's ranks have not met")

    def add_reduction(self, type: DataType, reduction: Reduction) -> int:
        code = next(self._reduction_codes)
        self.reductions[code] = type, reduction
        return code

    def reduction(self, code: int, type: DataType) -> Reduction:
        if code not in self.reductions:
            return reductions.built_in(code, type.dtype, self.rank.size)
        made_for, reduction = self.reductions[code]
        require_valid(made_for == type, f"the reduction was made for {made_for.name}, and not for {type.name}")
        return reduction


def join(rank: Rank, size: int, function: str, stack: HostStack) -> Job:
    """Meet the other ranks that have been given the same id. Each session has GPUs of its own."""
    card = settings().folder, rank.context.device.card.number
    process = this_process(rank.context.work.timeline).handle
    offer = Offer(f"{function}({size} ranks)", str(size), [process, card])
    attendance = Attendance(rank, rank.communicator, range(size), rank.number, offer, stack)
    searched_at = time.monotonic()
    with Wait(rank, [attendance], in_stream=False) as wait:
        while not wait.is_over():
            _require_open(rank)
            if time.monotonic() - searched_at > _SEARCH_SECONDS:
                _look_for_absentees(rank, attendance, wait)
                searched_at = time.monotonic()
            yield
    cards = [offer.data[1] for offer in attendance.offers]
    for number, other in enumerate(cards):
        if (first := cards.index(other)) != number:
            problem = attendance.mismatch(f"in {function}, ranks {first} and {number} both use GPU {other[1]}")
            problem.remedy = "give each rank a device of its own; `--devices` sets how many there are"
            raise problem
    rank.join(rank.number, [IpcHandle(*offer.data[0]) for offer in attendance.offers])


def _look_for_absentees(rank: Rank, attendance: Attendance, wait: Wait) -> None:
    joined = {offer.data[0][0] for offer in list(attendance.meeting.offers.values())}
    maker = rank.board.handle.process
    ended = absentees.ended_instead(joined) if is_running(maker) else maker
    offers = len(attendance.meeting.offers)
    if ended and not wait.is_over() and len(attendance.meeting.offers) == offers:  # Nobody has joined meanwhile.
        waiting = f"rank {rank.number} waits in {attendance.call} for rank {wait.awaited[0]}"
        cause = f"process {ended}, which {'made the id' if ended == maker else 'never joined'}, has ended"
        raise PeerGone(f"{waiting}, but {cause}", attendance.function, attendance.stack)


def _meet(
    parent: Rank, child: Rank, key: str, parties: Sequence[int], offer: Offer, stack: HostStack
) -> Generator[None, None, list[Offer]]:
    attendance = Attendance(parent, key, parties, parties.index(parent.number), offer, stack)
    try:
        with Wait(parent, [attendance], in_stream=False) as wait:
            while not wait.is_over():
                _require_open(parent)
                yield
    except Problem as problem:
        child.problem = problem
        raise
    return attendance.offers


def _require_open(rank: Rank) -> None:
    """An abort also ends the calls that wait on the host."""
    if rank.departure and rank.departure.is_closed:
        raise _Aborted


def split(parent: Rank, child: Rank, key: str, choice: tuple[int, int], stack: HostStack) -> Job:
    """Join the ranks of one color. `choice` has this rank's color, and the key by which those ranks are ordered."""
    offers = yield from _meet(parent, child, key, range(parent.size), Offer("ncclCommSplit", "", choice), stack)
    members = sorted((offer.data[1], number) for number, offer in enumerate(offers) if offer.data[0] == choice[0])
    _adopt(parent, child, [number for _, number in members])


def shrink(parent: Rank, child: Rank, key: str, members: list[int], stack: HostStack) -> Job:
    yield from _meet(parent, child, key, members, Offer("ncclCommShrink", ""), stack)
    _adopt(parent, child, members)


def _adopt(parent: Rank, child: Rank, members: list[int]) -> None:
    child.join(members.index(parent.number), [parent.processes[number] for number in members])


def leave(rank: Rank, departure: Departure | None = None) -> Job:
    """Wait for the rank's operations, which synchronizes the host with them, and then announce any departure."""
    last = rank.last_batch.latest
    while last and not last.is_reached:
        yield
    if last:
        rank.context.work.inform_host(last.clock)
    if departure:
        rank.depart(departure)
