"""The native side of a thread pool: helpers that run workers and never enter Python. See `launch.pool`.

The thread that owns the pool *offers* a worker to an idle helper. The helper runs it until it stops, and then marks it
as returned. An offer that its helper has not woken up to can be withdrawn, so the owner never waits for a thread that
has no core.
"""

from enum import IntEnum
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.intrinsics import C_INT_MASK, compare_and_swap, fence, invoke
from warplens.native.records import Array, Record
from warplens.runtime.state import Stop, WorkerState

_FOR_EVER = -1
_SPINS = 8000  # The helpers of a launch end close together, and waking a thread takes longer than this many tries.


class Activity(IntEnum):
    """What a helper is doing."""

    IDLE = 0
    OFFERED = 1
    RUNNING = 2
    RETURNED = 3
    DISMISSED = 4


class Event(Record):
    """An event that one thread waits for, and that the wait clears. `lock` is held while the event is clear."""

    is_set: int
    lock: int


class PoolState(Record):
    """A pool, whose `count` helpers have their addresses in `helpers`.

    `acquire`, `release` and `run` are the addresses of `PyThread_acquire_lock_timed`, `PyThread_release_lock` and
    `scheduler.run`. The first two need no interpreter lock. `leader` is the worker that the owner runs itself.
    """

    returned: Annotated[Array[Event], 1]
    acquire: int
    release: int
    run: int
    leader: WorkerState
    helpers: Array[int]
    count: int


class Helper(Record):
    """One thread of a pool. Its `activity` is the first field, so the record's address is the one to swap it at."""

    activity: int
    pool: PoolState
    worker: WorkerState
    outcome: int
    """The `Stop` with which the worker has returned."""
    thread: int
    """The `pthread_t`, or 0 if the thread has not been started."""
    called: Annotated[Array[Event], 1]


@native
def _set(pool: PoolState, event: Event) -> None:
    if compare_and_swap(event.address, 8, False, True):
        invoke(pool.release, event.lock)


@native
def _wait_for(pool: PoolState, event: Event, microseconds: int) -> int:
    """Return whether an event came in time."""
    if not invoke(pool.acquire, event.lock, microseconds, False) & C_INT_MASK:
        return False
    return compare_and_swap(event.address, 8, True, False)


@native
def _change(helper: Helper, old: int, new: int) -> int:
    """Change a helper's activity if it is `old`, and return whether it was. This also publishes the other fields."""
    return compare_and_swap(helper.address, 8, old, new)


@native
def serve(helper: Helper) -> int:
    """The function of a helper's thread."""
    pool = helper.pool
    while not _change(helper, Activity.DISMISSED, Activity.IDLE):
        _wait_for(pool, helper.called[0], _FOR_EVER)
        if _change(helper, Activity.OFFERED, Activity.RUNNING):
            helper.outcome = invoke(pool.run, helper.worker.address)
            if helper.outcome != Stop.NONE and helper.outcome != Stop.FINISHED:
                pool.leader.deadline = 0  # The owner must come and serve this stop.
            _change(helper, Activity.RUNNING, Activity.RETURNED)
            _set(pool, pool.returned[0])
    return 0


@native
def call(helper: Helper, activity: int, worker: WorkerState) -> None:
    """Wake an idle helper, either to offer it a worker or to dismiss it."""
    helper.worker = worker
    helper.outcome = Stop.NONE
    _change(helper, Activity.IDLE, activity)
    _set(helper.pool, helper.called[0])


@native
def _is_running(helper: Helper) -> int:
    """Withdraw an offer that has not been taken, and return whether the helper is running a worker."""
    is_running = not _change(helper, Activity.OFFERED, Activity.RETURNED) and helper.activity == Activity.RUNNING
    fence()  # The caller may go on to read what a returned worker has written.
    return is_running


@native
def wait(pool: PoolState, microseconds: int) -> int:
    """Wait until all workers have finished or any has returned for another reason. Return False after a time-out."""
    while True:
        is_any_running = False
        for number in range(pool.count):
            helper = Helper.at(pool.helpers[number])
            if _is_running(helper):
                is_any_running = True
            elif helper.activity == Activity.RETURNED and helper.outcome != Stop.FINISHED:
                return True
        if not is_any_running:
            return True
        spins = _SPINS
        while not _wait_for(pool, pool.returned[0], 0 if spins else microseconds):
            if not spins:
                return False
            spins -= 1


@native
def recall(pool: PoolState) -> None:
    """End the poll interval of each helper's worker, and wait until all have returned."""
    for number in range(pool.count):
        helper = Helper.at(pool.helpers[number])
        if _is_running(helper):
            helper.worker.deadline = 0
    for number in range(pool.count):
        while _is_running(Helper.at(pool.helpers[number])):
            _wait_for(pool, pool.returned[0], _FOR_EVER)
