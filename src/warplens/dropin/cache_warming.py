"""Fill an empty cache with the host code that nearly every kernel needs, while the program is still starting."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from warplens import cache, sources

_KIND = "warmed"


def _key() -> str:
    return cache.digest(_KIND, sources.digest())


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    """Warm the cache in another process, which can be killed at any moment because entries appear atomically."""
    if cache.has(_KIND, _key()) or os.cpu_count() == 1:
        yield
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-Pm", __name__], stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.kill()


def warm() -> None:
    """Run a kernel that has the commonest instructions, and mark the cache as warm."""
    import numpy as np

    import warplens

    [kernel] = warplens.load(Path(__file__).with_name("common.sass"), "sm_90a").values()
    kernel(1, 32, [np.zeros(1024, np.uint32)], shared_mem=1024)
    cache.write(_KIND, _key(), b"done")


if __name__ == "__main__":
    warm()
