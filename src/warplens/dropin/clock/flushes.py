"""Tell the flushes of L2 that a benchmark's loop submits from the work that it measures."""

import contextlib
import threading
from collections.abc import Iterator


class _Submitter(threading.local):
    is_flushing = False


submitter = _Submitter()


@contextlib.contextmanager
def flushing(is_flushing: bool) -> Iterator[None]:
    """Say whether the work that this thread submits in the body of the `with` statement only flushes L2."""
    before, submitter.is_flushing = submitter.is_flushing, is_flushing
    try:
        yield
    finally:
        submitter.is_flushing = before
