"""Host threads that stay for a moment after a job, because waking one is several times quicker than starting one."""

import os
import queue
import sys
import threading
from collections.abc import Callable

NAME = "warplens"
_LINGER_SECONDS = 0.5
_Inbox = queue.SimpleQueue[tuple[Callable[[], None], threading.Event]]
_idle: dict[int, list[_Inbox]] = {}
"""By process, because threads do not survive a fork."""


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
    if sys.is_finalizing():
        return None
    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox, idle), name=NAME, daemon=True).start()
        except RuntimeError:
            return None
    ended = threading.Event()
    inbox.put((job, ended))
    return ended


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        try:
            job, ended = inbox.get(timeout=_LINGER_SECONDS)
        except queue.Empty:
            try:
                idle.remove(inbox)
            except ValueError:  # `start` has just taken this thread.
                continue
            return
        try:
            job()
            del job  # It holds the launch's buffers.
            idle.append(inbox)
        finally:
            ended.set()
