"""Keep the garbage collector from running the program's finalizers in the middle of warplens's own code.

A finalizer may call CUDA. Inside another call it would find the model half updated, and on a stream's thread it could
wait for that very stream. So automatic collection is suspended while any thread runs warplens's code. While streams
stay busy, a thread of its own collects instead, and its calls are like those of any other thread of the program.
"""

import gc
import os
import threading
import time

from warplens.launch import threads

_INTERVAL_SECONDS = 0.25
_FULL_COLLECTION_SHARE = 0.02
"""The most of the time that full collections may take. Beside PyTorch's objects, each of them is slow."""

_lock = threading.RLock()
_suspensions: dict[int, int] = {}
"""By thread, how many times collection has been suspended and not yet resumed."""
_threshold = 0
_is_collecting = False


def suspend() -> None:
    global _threshold
    thread = threading.get_ident()
    with _lock:
        if not _suspensions:
            _threshold = gc.get_threshold()[0]
            gc.set_threshold(0)
        _suspensions[thread] = _suspensions.get(thread, 0) + 1


def resume() -> None:
    thread = threading.get_ident()
    with _lock:
        if (count := _suspensions.pop(thread)) > 1:
            _suspensions[thread] = count - 1
        else:
            _restore_threshold()


def _restore_threshold() -> None:
    """A threshold that the program has set in the meantime stays."""
    if not _suspensions and not gc.get_threshold()[0]:
        gc.set_threshold(_threshold)


def collect_in_background() -> None:
    """Start the collecting thread, unless it is running. It ends once automatic collection has been resumed."""
    global _is_collecting
    with _lock:
        _is_collecting = _is_collecting or threads.try_to_start(_collect_while_suspended) is not None


def _collect_while_suspended() -> None:
    global _is_collecting
    next_full_collection = time.monotonic()
    while True:
        time.sleep(_INTERVAL_SECONDS)
        with _lock:
            if not _suspensions:
                _is_collecting = False
                return
        young, _, old = gc.get_count()
        if not (gc.isenabled() and 0 < _threshold < young):
            continue
        start = time.monotonic()
        if old > gc.get_threshold()[2] and start > next_full_collection:
            gc.collect()
            next_full_collection = start + (time.monotonic() - start) / _FULL_COLLECTION_SHARE
        else:
            gc.collect(1)


def _after_fork() -> None:
    """The child has only the thread that forked."""
    global _lock, _is_collecting
    _lock = threading.RLock()
    _is_collecting = False
    for thread in set(_suspensions) - {threading.get_ident()}:
        del _suspensions[thread]
        _restore_threshold()


os.register_at_fork(after_in_child=_after_fork)
