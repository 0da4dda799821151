"""Wait for the processes that a program leaves running, so that a check's verdict covers them too."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from warplens.dropin.session import Settings

_PATIENCE_SECONDS = 30
_STARTING_SECONDS = 5
_POLL_SECONDS = 0.05


def _in_session(settings: Settings) -> set[int]:
    """Return the other processes that were started with the session's libraries."""
    folder = os.fsencode(settings.folder)
    found = set()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if folder in environment.read_bytes():
                found.add(int(environment.parent.name))
    return found - {os.getpid()}


def wait_for_gpu_users(settings: Settings) -> None:
    """Wait a while for the other processes that have used the GPU, and log it if one is still running."""
    users = {entry["initialised"] for entry in settings.entries() if "initialised" in entry} - {os.getpid()}
    if not _wait_until(lambda: not any(map(is_running, users)), _PATIENCE_SECONDS):
        settings.append(not_run="a process that uses the GPU outlived the program")


def wait_for_all(settings: Settings) -> None:
    """Once the program has ended, also give its other processes a moment to end or to start using the GPU."""
    if not _wait_until(lambda: not _in_session(settings), _STARTING_SECONDS):
        wait_for_gpu_users(settings)
        if _in_session(settings):
            settings.append(blind_spot="some of the program's processes are still running, and are not checked further")


def is_running(process: int) -> bool:
    """Whether a process exists and is no zombie."""
    return os.path.exists(f"/proc/{process}/exe")


def _wait_until(is_over: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not is_over():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
