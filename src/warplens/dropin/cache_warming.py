"""Fill an empty cache with the host code that nearly every kernel needs, while a program starts or nvcc runs."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from warplens import cache, sources
from warplens.cores import usable_cores

_KIND = "warmed"
_PARTS = {"common": ["common.sass"], "rarer": ["rarer.sass"], "watched": ["common.sass", "rarer.sass"]}
"""The kernels that each part of the cache is warmed with."""


def _key(part: str) -> str:
    return cache.digest(_KIND, part, sources.digest())


@contextlib.contextmanager
def in_background(check: bool = False) -> Iterator[None]:
    """Warm the cache in other processes, which can be killed at any moment because entries appear atomically.

    With `check`, the checker's code is compiled too: first as drafts, and then optimized if the program lasts.
    """
    parts = [part for part in ("common", "watched" if check else "rarer") if not cache.has(_KIND, _key(part))]
    processes = min(len(parts), 1 + check, usable_cores() - 1) if parts else 0
    quiet = subprocess.DEVNULL
    with contextlib.ExitStack() as stack:
        for number in range(processes):
            command = [sys.executable, "-Pm", __name__, *parts[number::processes]]
            process = stack.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
            stack.callback(process.kill)
        yield


def warm(part: str) -> None:
    """Run or check kernels that have the commonest instructions, unless another process is doing that."""

    def run_kernels() -> bytes:
        import numpy as np

        import warplens

        for name in _PARTS[part]:
            [kernel] = warplens.load(Path(__file__).with_name(name), "sm_90a").values()
            launch = kernel.check if part == "watched" else kernel
            launch(1, 32, [np.zeros(1024, np.uint32)], shared_mem=1024)
            for executable in kernel.internal.program.executables:
                executable.provide_all_code()
        if part == "rarer":
            from warplens.native.linking import address_of
            from warplens.runtime import pool

            address_of(pool.serve)
        return b"warm"

    if cache.reserve(_KIND, _key(part)):
        cache.fill(_KIND, _key(part), run_kernels)


if __name__ == "__main__":
    import gc
    import os

    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for each in sys.argv[1:]:
        warm(each)
    if "watched" in sys.argv:  # This comes last, since the program can use the drafts meanwhile.
        from warplens.codegen.background import drafts

        drafts.replace_now()
