"""Send messages and kernels' output through Python's streams, which a notebook shows, and not to descriptors.

A notebook puts what a thread writes under the cell that started that thread. So only the main thread writes, and what
the streams' threads have to say waits for it.
"""

import collections
import sys
import threading

_waiting = collections.deque[tuple[str, str]]()
_is_redirected = False


def redirect() -> None:
    global _is_redirected
    _is_redirected = True


def take(stream: str, text: str) -> bool:
    """Take text for `stdout` or `stderr`. Return False, and leave it to the caller, unless output is redirected."""
    if _is_redirected:
        _waiting.append((stream, text))
        if threading.current_thread() is threading.main_thread():
            flush()
    return _is_redirected


def flush() -> None:
    while _waiting:
        stream, text = _waiting.popleft()
        getattr(sys, stream).write(text)
