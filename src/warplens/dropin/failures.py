"""Save the launches behind a finding or a failed test, and make the commands that open them in the debugger."""

import contextlib
import functools
import itertools
import os
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from warplens.api import stored
from warplens.api.keeping import Keeper, TooLarge
from warplens.api.listeners import PendingLaunch
from warplens.api.loaded import LoadedKernel
from warplens.api.stored import StoredLaunch
from warplens.checks.finding import Finding, debug_flags
from warplens.dropin import session
from warplens.dropin.checking.reports import is_suppressed
from warplens.dropin.launch_selection import file_name
from warplens.dropin.logged_findings import identity
from warplens.errors import Error
from warplens.program.names import shortened

_REQUESTED_BYTES = 1 << 30
_UNREQUESTED_BYTES = 32 << 20
"""Unless the user has asked for saved launches, only those are kept whose copies cost next to nothing."""
_MOST_KERNELS = 16


class FailureKeeper:
    """Copies each launch before it runs, in case it turns out to fail. An empty `folder` stands for a temporary one."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_requested = bool(folder)
        self._limit = _REQUESTED_BYTES if folder else _UNREQUESTED_BYTES
        self._numbers = itertools.count()
        self._latest: dict[LoadedKernel, tuple[StoredLaunch, int]] = {}
        """The last launch of each kernel with its size, the oldest first."""
        self._hints: dict[tuple[object, ...], str] = {}
        self._lock = threading.Lock()

    def keep(self, pending: PendingLaunch) -> StoredLaunch | None:
        """Return a copy of a launch that is about to run, or None if it is too large."""
        keeper = Keeper(self._limit)
        launch = None
        with contextlib.suppress(TooLarge):
            launch = keeper.keep(pending)
        with self._lock:
            self._latest.pop(pending.kernel, None)
            if launch and self._is_requested:
                self._latest[pending.kernel] = launch, keeper.used
            while len(self._latest) > _MOST_KERNELS or sum(size for _, size in self._latest.values()) > self._limit:
                del self._latest[min(self._latest, key=_has_lines)]  # That is the oldest of a library's, if any.
        return launch

    def report(self, kernel: LoadedKernel, launch: StoredLaunch | None, findings: Iterable[Finding]) -> None:
        """Tell the session how to debug each of a launch's findings. Only the first launch with a finding is saved."""
        path = None
        for finding in (each for each in findings if each.debug and not is_suppressed(each, kernel.sources)):
            key = identity(finding)
            if key not in self._hints:
                subject = f"the {finding.kind} finding at {finding.own_line or hex(finding.address)}"
                try:
                    path = path or self._save(kernel, launch)
                    self._hints[key] = (
                        f"to debug {subject}:\n{_debug_command(path, finding.debug, *debug_flags(finding))}"
                    )
                except (Error, OSError) as error:
                    self._hints[key] = f"the launch with {subject} was not saved: {error}"
                session.say(self._hints[key])
            session.report(hint=self._hints[key])

    def forget_launches(self) -> None:
        with self._lock:
            self._latest.clear()

    def save_latest(self) -> Iterator[str]:
        """Save each kernel's last launch, and yield the commands that debug them.

        If some kernels have line information, the others are left out: those are a library's, such as the ones that
        compare a test's results.
        """
        with self._lock:
            latest, self._latest = self._latest, {}
        with_lines = [kernel for kernel in latest if _has_lines(kernel)]
        for kernel in with_lines or latest:
            subject = f"the last launch of {shortened(kernel.name)}"
            try:
                yield f"to debug {subject}:\n{_debug_command(self._save(kernel, latest[kernel][0]), ())}"
            except (Error, OSError) as error:
                yield f"{subject} was not saved: {error}"

    def _save(self, kernel: LoadedKernel, launch: StoredLaunch | None) -> Path:
        if not launch:
            advice = f"; `--warplens-save-failures DIR` raises that to {_REQUESTED_BYTES >> 20:,} MiB"
            raise Error(f"its memory is over {self._limit >> 20:,} MiB{'' if self._is_requested else advice}")
        self._folder = self._folder or tempfile.mkdtemp(prefix="warplens-failures-")
        path = Path(self._folder, file_name(next(self._numbers), kernel.name, os.getpid()))
        stored.write_file(launch, path)
        return path


@functools.lru_cache(maxsize=4 * _MOST_KERNELS)
def _has_lines(kernel: LoadedKernel) -> bool:
    return any(each.source for each in kernel.info.code.instructions)


def _debug_command(path: Path, commands: Iterable[str], *flags: str) -> str:
    """Make a command line that works as it is, also where this Python's environment is not active."""
    found = shutil.which("warplens")
    is_on_path = found and Path(found).parent == Path(sys.executable).parent
    program = ["warplens"] if is_on_path else [sys.executable, "-m", "warplens"]
    return "  " + shlex.join(
        [*program, "debug", str(path), *flags, *(word for each in commands for word in ("--ex", each))]
    )
