"""Python threads for background jobs. Each stays for a moment after its job, since waking one is quicker than
starting one.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable

NAME = "warplens"
_LINGER_SECONDS = 0.5
_JOINING_SECONDS = 0.001

objections: list[Callable[[], bool]] = [sys.is_finalizing]
"""Functions that return whether the calling thread must do its jobs itself just now."""
preparations: list[Callable[[], object]] = []
"""Functions that a thread calls before each job."""


class _Inbox:
    """Hands one job at a time to a thread. Waiting for a job allocates nothing, so it never starts a collection."""

    def __init__(self) -> None:
        self.jobs: list[tuple[Callable[[], None], threading.Event]] = []
        self.has_job = threading.Lock()
        self.has_job.acquire()


_idle: dict[int, list[_Inbox]] = {}
"""By process, because threads do not survive a fork."""
_while_open = threading.Lock()
"""This is held until `close`."""
_while_open.acquire()


def start(job: Callable[[], None]) -> threading.Event:
    """Run `job` on a thread of its own, or on this one if none can be started. The event is set when it has ended."""
    ended = try_to_start(job)
    if not ended:
        job()
        ended = threading.Event()
        ended.set()
    return ended


def try_to_start(job: Callable[[], None]) -> threading.Event | None:
    """Like `start`, but return None if there is no thread to be had, as happens while Python shuts down."""
    if any(objection() for objection in objections):
        return None
    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = _Inbox()
        try:
            threading.Thread(target=_serve, args=(inbox, idle), name=NAME, daemon=True).start()
        except RuntimeError:
            return None
    ended = threading.Event()
    inbox.jobs.append((job, ended))
    inbox.has_job.release()
    return ended


def sleep(seconds: float) -> bool:
    """Pause a job. Return False, without waiting any longer, once the job is to end because of `close`."""
    is_closed = _while_open.acquire(True, seconds)
    if is_closed:
        _while_open.release()
    return not is_closed


def close(deadline: float) -> None:
    """Start no more threads, and wait until all have ended or `time.monotonic` has reached the deadline.

    Python ends a thread that outlasts it by unwinding the thread's stack. Any of these threads may be collecting the
    program's garbage, and to unwind a C++ destructor, such as a tensor's, aborts the process.
    """
    objections.append(lambda: True)
    with contextlib.suppress(RuntimeError):  # A forked child may have inherited the lock released.
        _while_open.release()
    idle = _idle.get(os.getpid(), [])
    for thread in threading.enumerate():
        while thread.name == NAME and thread.is_alive() and time.monotonic() < deadline:
            with contextlib.suppress(IndexError):
                while True:
                    idle.pop().has_job.release()
            thread.join(_JOINING_SECONDS)


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    """Run jobs until none comes for a while.

    A finalizer that ran here while the thread was listed as idle could wait for the very job that it was then given.
    So the thread lists itself last, and allocates nothing until it has a job or has left the list.
    """
    while True:
        if not inbox.has_job.acquire(True, _LINGER_SECONDS):
            try:
                idle.remove(inbox)
            except ValueError:  # `start` has just taken this thread.
                continue
            return
        if not inbox.jobs:  # `close` has woken this thread.
            return
        job, ended = inbox.jobs.pop()
        try:
            for prepare in preparations:
                prepare()
            job()
        finally:
            del job  # It holds the launch's buffers.
            ended.set()
        del ended
        idle.append(inbox)
