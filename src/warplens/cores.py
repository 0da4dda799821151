"""Count the processor cores that this process can keep busy."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Count the cores that the process may run on, or fewer if a container's quota pays for no more."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, quota("/") or allowed)


@functools.cache
def quota(root: str) -> int | None:
    """Return the tightest CPU quota of the process's control groups and their ancestors, in whole cores."""
    limits = (_limit(folder) for folder in _group_folders(Path(root)))
    return min(filter(None, limits), default=None)


def _group_folders(root: Path) -> Iterator[Path]:
    """In a container, the group's own folder may be mounted in the place of the top one, which is among these."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            path = PurePosixPath(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (path, *path.parents))


def _limit(folder: Path) -> int | None:
    """Read a group's quota, in the files of cgroup v2 or v1. Without one, those have "max" or -1."""
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match text.split():
        case [time, period] if time.isdigit() and period.isdigit() and int(period):
            return math.ceil(int(time) / int(period))
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
