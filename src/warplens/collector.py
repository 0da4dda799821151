"""Keep Python's garbage collector out of work that makes many objects and no garbage."""

import contextlib
import ctypes
import gc
from collections.abc import Iterable, Iterator

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def exempt(objects: Iterable[object]) -> None:
    """Make the collector ignore containers that are never part of a cycle. Their reference counts still free them.

    A lifted instruction is a dozen objects, or thirty in a watched run. To visit those again and again, and several
    times more at exit, takes longer than to make them.
    """
    for item in filter(gc.is_tracked, objects):
        _untrack(item)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Disable collection for a while. In a process that holds PyTorch's many objects, each collection is slow."""
    was_enabled = gc.isenabled() and gc.get_threshold()[0]  # With a threshold of zero it is paused already.
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
