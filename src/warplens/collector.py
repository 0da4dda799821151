"""Keep Python's garbage collector out of work that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator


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
