"""Host threads that stay for a moment after a job, because waking one is several times quicker than starting one."""

import os
import queue
import threading
from collections.abc import Callable

_LINGER_SECONDS = 0.5
_Inbox = queue.SimpleQueue[tuple[Callable[[], None], threading.Event]]
_idle: dict[int, list[_Inbox]] = {}
"""By process, because threads do not survive a fork."""


def start(job: Callable[[], None]) -> threading.Event:
    """Run `job` on a thread of its own at once. The event is set when it has ended."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox, idle), name="warplens", daemon=True).start()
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
