"""Keep the garbage collector from running the program's finalizers in the middle of warplens's own code.

A finalizer may call CUDA. Inside another call it would find the model half updated, and on a stream's thread it could
wait for that very stream. So `loading.dispatch` disables the collector during each call, and this module suspends
automatic collection while a stream's thread runs. While streams stay busy, a thread of its own collects instead, and
its calls are like those of any other thread of the program.
"""

import gc
import os
import sys
import threading
import time

from warplens.dropin.loading import state
from warplens.launch import threads

_INTERVAL_SECONDS = 0.25
_FULL_COLLECTION_SHARE = 0.02
"""The most of the time that full collections may take. Beside PyTorch's objects, each of them is slow."""
_SECONDS_PER_OBJECT = 1e-7

_suspensions: dict[int, int] = {}
"""By thread or other holder, how many times collection has been suspended and not yet resumed."""
_threshold = 0
"""The program's threshold for the youngest generation, while zero takes its place."""
_collector = threading.Lock()
"""The collecting thread holds this for as long as it runs."""


def suspend(holder: int = 0) -> None:
    """Suspend collection for this thread, or for the object whose `id` is `holder`."""
    holder = holder or threading.get_ident()
    _suspensions[holder] = _suspensions.get(holder, 0) + 1
    _update_threshold()


def resume(holder: int = 0) -> None:
    holder = holder or threading.get_ident()
    if (count := _suspensions[holder]) > 1:
        _suspensions[holder] = count - 1
    else:
        del _suspensions[holder]
        _update_threshold()


def _update_threshold() -> None:
    """Turn automatic collection off or on. A threshold that the program has set in the meantime stays.

    A finalizer can run in here and make calls of its own, so this takes no lock. It repeats if the answer has changed.
    """
    global _threshold
    while True:
        is_suspended = bool(_suspensions)
        current = gc.get_threshold()[0]
        if is_suspended and current:
            _threshold = current
            gc.set_threshold(0)
        elif not is_suspended and not current and _threshold:
            saved, _threshold = _threshold, 0
            gc.set_threshold(saved)
        if is_suspended == bool(_suspensions):
            return


def collect_in_background() -> None:
    """Start the collecting thread, unless it is running. It ends once automatic collection has been resumed."""
    if _collector.acquire(blocking=False) and not threads.try_to_start(_collect_while_suspended):
        _collector.release()


def _collect_while_suspended() -> None:
    expected = sys.getallocatedblocks() * _SECONDS_PER_OBJECT
    next_full_collection = time.monotonic() + expected / _FULL_COLLECTION_SHARE
    while True:
        if not (threads.sleep(_INTERVAL_SECONDS) and _suspensions):
            _collector.release()
            return
        young, _, old = gc.get_count()
        if not ((gc.isenabled() or _is_disabled_for_calls()) and 0 < _threshold < young):
            continue
        start = time.monotonic()
        if old > gc.get_threshold()[2] and start > next_full_collection:
            gc.collect()
            next_full_collection = start + (time.monotonic() - start) / _FULL_COLLECTION_SHARE
        else:
            gc.collect(1)


def _is_disabled_for_calls() -> bool:
    """Whether the collector is off only because some thread is inside a CUDA call."""
    return any(library.calls_without_collection and library.was_collecting for library in state.attached)


def _after_fork() -> None:
    """Reset the state in a forked child, which has only the thread that forked."""
    global _collector
    _collector = threading.Lock()
    if _is_disabled_for_calls():
        gc.enable()
    for library in state.attached:
        library.calls_without_collection = 0
    for thread in set(_suspensions) - {threading.get_ident()}:
        del _suspensions[thread]
    _update_threshold()


os.register_at_fork(after_in_child=_after_fork)
