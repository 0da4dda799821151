"""Tell whether a rank that has not joined its communicator never will.

Nothing says which process that rank would be. So the evidence is that a process of the same launcher has used NCCL and
has ended, and that no other is left which could take its place.
"""

import contextlib
import functools
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from warplens.dropin.descendants import is_running
from warplens.dropin.session import report, settings

_PARENT_FIELD = 1
_START_FIELD = 19
_BYSTANDER = b"multiprocessing.resource_tracker"


@functools.cache
def note_user(process: int) -> None:
    """Log that this process uses NCCL. A forked child logs that again."""
    report(nccl_user=process, parent=os.getppid(), at=time.clock_gettime(time.CLOCK_BOOTTIME))


def _statistics(folder: Path) -> list[str]:
    """Return the fields that come after a process's name."""
    return (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()


def _children(parent: int) -> Iterator[int]:
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if (
                int(_statistics(folder)[_PARENT_FIELD]) == parent
                and _BYSTANDER not in (folder / "cmdline").read_bytes()
            ):
                yield int(folder.name)


def _launchers() -> Iterator[int]:
    """Yield this process's parent, and that one's parent, and so on."""
    process = os.getppid()
    with contextlib.suppress(OSError):
        while process:
            yield process
            process = int(_statistics(Path("/proc", str(process)))[_PARENT_FIELD])


def ended_instead(joined: Collection[int]) -> int | None:
    """Return a process that has ended in place of joining those in `joined`, if no other can be expected."""
    users = [entry for entry in settings().entries() if "nccl_user" in entry and entry["nccl_user"] not in joined]
    if any(map(is_running, {user["nccl_user"] for user in users} - set(_launchers()))):
        return None
    own_start = int(_statistics(Path("/proc/self"))[_START_FIELD]) / os.sysconf("SC_CLK_TCK")
    for user in reversed(users):
        is_relative = user["parent"] in (os.getpid(), os.getppid()) and user["at"] > own_start
        if is_relative and not any(each not in joined and is_running(each) for each in _children(user["parent"])):
            return int(user["nccl_user"])
    return None
