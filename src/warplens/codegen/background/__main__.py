"""A compiling process, which takes jobs from the socket whose descriptor is its argument.

It finishes its jobs even if their program has ended, so that the next run finds the code, but for two minutes at most.
It only fills entries that are reserved already, so the cache's folder can be removed at any time.
"""

import contextlib
import functools
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import time

from warplens import cache, sources
from warplens.codegen.background.jobs import FLOWS, MESSAGE_BYTES, Job, ModuleJob
from warplens.codegen.compiler import KernelCompiler
from warplens.native import jit, linking

_IDLE_SECONDS = 5
_SECONDS_AFTER_THE_LAST_JOB_CAME = 120
_LOWEST_PRIORITY = 19


@functools.lru_cache(maxsize=1)
def _compiler(kernel: str, keeps_all: bool) -> KernelCompiler | None:
    """Return a kernel's compiler, or None if its instructions are no longer in the cache."""
    if not (payload := cache.read(FLOWS, kernel)):
        return None
    flow = pickle.loads(payload)
    return KernelCompiler(lambda: flow, keeps_all)


def carry_out(job: Job | ModuleJob) -> None:
    """Compile code into its reserved entry, unless another process has begun to or this one has other source."""

    def make() -> bytes | None:
        if isinstance(job, ModuleJob):
            importlib.import_module(job.module)
            return jit.entry(linking.write_module(job.module), job.host, optimize=True)
        if not (compiler := _compiler(job.kernel, job.keeps_all)):
            return None
        return jit.entry([compiler.write(job.blocks, job.variant, job.is_whole, job.host)], job.host)

    if job.source == sources.digest():
        os.environ["WARPLENS_CACHE"] = job.folder
        cache.fill(jit.KIND, job.code, make)


def _receive(connection: socket.socket, seconds: float) -> Job | ModuleJob | None:
    """Return the next job, or None if none comes within `seconds`."""
    connection.settimeout(seconds)
    try:
        message = connection.recv(MESSAGE_BYTES)
    except (BlockingIOError, TimeoutError):
        return None
    return pickle.loads(message) if message else None


def serve(connection: socket.socket) -> None:
    """Do jobs until none comes for a while.

    Native modules go first, since all kernels share them, and then baseline code, which gains the most. So does the
    latest kernel, which is likely to be running still.
    """
    waiting: list[Job | ModuleJob] = []
    arrivals: dict[str, int] = {}

    def urgency(job: Job | ModuleJob) -> tuple[int, int]:
        return (2, 0) if isinstance(job, ModuleJob) else (job.variant is None, arrivals[job.kernel])

    while True:
        job = _receive(connection, 0 if waiting else _IDLE_SECONDS)
        if not (job or waiting):
            connection.shutdown(socket.SHUT_RD)  # From now on a sender gets an error, and starts another process.
            if not (job := _receive(connection, 0)):
                return
        if job:
            signal.alarm(_SECONDS_AFTER_THE_LAST_JOB_CAME)
            if isinstance(job, Job):
                arrivals[job.kernel] = time.monotonic_ns()
            waiting.append(job)
            continue
        waiting.remove(job := max(waiting, key=urgency))
        with contextlib.suppress(Exception):  # The program meets the same error if it compiles the code itself.
            carry_out(job)


if __name__ == "__main__":
    os.nice(_LOWEST_PRIORITY)
    gc.set_threshold(1 << 20)  # Few objects are garbage.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    serve(socket.socket(fileno=int(sys.argv[1])))
