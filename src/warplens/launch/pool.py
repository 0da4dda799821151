"""Pools of helper threads, which stay for the life of the process and sleep between launches.

The threads are unknown to Python, so they need no interpreter lock, run no finalizers and do not hold up its exit. A
launch has a pool to itself, and there are as many pools as launches have wanted helpers at once.
"""

import ctypes
import os
import signal
from typing import Any, TypeVar

from warplens.launch.request import MOST_THREADS
from warplens.launch.worker import Worker
from warplens.native.intrinsics import fence
from warplens.native.linking import address_of, callable_of, quick_callable_of
from warplens.native.records import Record, offset_of, size_of
from warplens.runtime import pool, scheduler
from warplens.runtime.pool import Activity, Event, Helper, PoolState
from warplens.runtime.state import Stop

_R = TypeVar("_R", bound=Record)
_SIGNAL_SET_BYTES = 128
_LIBC = ctypes.PyDLL(None)
_LIBC.calloc.restype = _LIBC.PyThread_allocate_lock.restype = ctypes.c_void_p

_idle: list["ThreadPool"] = []
_in_use: set["ThreadPool"] = set()
"""This keeps the memory of running workers alive, even if a second Ctrl-C cuts their launch's clean-up short."""


def _permanent(record: type[_R]) -> _R:
    """Allocate a record that is never freed, since a helper may wake while Python shuts down."""
    return record.at(_LIBC.calloc(1, size_of(record)))


def _clear(event: Event) -> None:
    event.lock = _LIBC.PyThread_allocate_lock()
    _LIBC.PyThread_acquire_lock(ctypes.c_void_p(event.lock), False)


def _c_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _start_thread(helper: Helper) -> bool:
    """Start a helper's thread, with the signals blocked that are meant for the program's own threads."""
    blocked, before = (ctypes.create_string_buffer(_SIGNAL_SET_BYTES) for _ in range(2))
    _LIBC.sigfillset(blocked)
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        _LIBC.sigdelset(blocked, number)
    arguments = helper.address + offset_of(Helper, "thread"), None, address_of(pool.serve), helper.address
    _LIBC.pthread_sigmask(signal.SIG_BLOCK, None, before)
    try:
        _LIBC.pthread_sigmask(signal.SIG_BLOCK, blocked, None)
        if _LIBC.pthread_create(*map(ctypes.c_void_p, arguments)):
            helper.thread = 0
    finally:
        _LIBC.pthread_sigmask(signal.SIG_SETMASK, before, None)
    return bool(helper.thread)


class ThreadPool:
    """Helper threads, to which one thread lends workers. `lent` has each busy helper with its worker."""

    def __init__(self) -> None:
        self._state = state = _permanent(PoolState)
        _clear(state.returned[0])
        state.acquire = _c_address(_LIBC.PyThread_acquire_lock_timed)
        state.release = _c_address(_LIBC.PyThread_release_lock)
        state.run = address_of(scheduler.run)
        state.helpers = _LIBC.calloc(MOST_THREADS, 8)
        self._call = quick_callable_of(pool.call)
        self._process = os.getpid()
        self._free: list[Helper] = []
        self.lent: dict[Helper, Worker] = {}

    @staticmethod
    def acquire() -> "ThreadPool":
        """Take an idle pool, or make one. This takes no lock, so a finalizer may launch a kernel at any point."""
        try:
            taken = _idle.pop()
        except IndexError:
            taken = ThreadPool()
        _in_use.add(taken)
        return taken

    def release(self) -> None:
        """Stop all workers, and leave the pool to the next launch."""
        if self._process == os.getpid():  # A forked child has none of the threads.
            if self.lent:
                self.recall()
                self.take_returned()
            _idle.append(self)
        _in_use.discard(self)

    def set_leader(self, worker: Worker) -> None:
        """Name the worker that this thread runs. Its poll interval ends early when a helper's worker stops."""
        self._state.leader = worker.record

    def lend(self, worker: Worker) -> bool:
        """Lend a worker to a helper, to run until its deadline. Return False if the system gives no more threads."""
        if not self._free:
            self._add_helper()
        if not (self._free[-1].thread or _start_thread(self._free[-1])):
            return False
        helper = self._free.pop()
        self.lent[helper] = worker
        self._call(helper.address, Activity.OFFERED, worker.record.address)
        return True

    def _add_helper(self) -> None:
        helper = _permanent(Helper)
        helper.pool = state = self._state
        _clear(helper.called[0])
        state.helpers[state.count] = helper.address
        state.count += 1
        self._free.append(helper)

    def take_returned(self) -> list[tuple[Worker, Stop]]:
        """Take back the workers that have stopped, each with its reason."""
        returned = [helper for helper in self.lent if helper.activity == Activity.RETURNED]
        fence()
        for helper in returned:
            helper.activity = Activity.IDLE
        self._free += returned
        return [(self.lent.pop(helper), Stop(helper.outcome)) for helper in returned]

    def wait(self, seconds: float) -> bool:
        """Wait until all workers have finished or any has stopped for another reason. Return False after a time-out."""
        return bool(callable_of(pool.wait)(self._state.address, round(seconds * 1e6)))

    def recall(self) -> None:
        """Make all workers stop, and wait until they have."""
        callable_of(pool.recall)(self._state.address)

    def end_threads(self) -> None:
        """End an idle pool's threads. They are started again when they are needed."""
        for helper in (helper for helper in self._free if helper.thread):
            self._call(helper.address, Activity.DISMISSED, 0)
            _LIBC.pthread_join(ctypes.c_void_p(helper.thread), None)
            helper.thread = 0


def _end_idle_threads() -> None:
    """Leave a program that forks as single-threaded as it was, since Python warns about a fork with threads."""
    pools = [ThreadPool.acquire() for _ in range(len(_idle))]
    for each in pools:
        each.end_threads()
        each.release()


os.register_at_fork(before=_end_idle_threads, after_in_child=_idle.clear)
