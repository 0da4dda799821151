"""Tell whether the headers behind a cached compilation have changed."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from warplens import cache

# File systems store coarse times, so a file that changed this recently could change again and keep its time.
_SETTLING_NANOSECONDS = 2_000_000_000


class _Header(NamedTuple):
    """A header as it was compiled. `status` is its size and times, or None if they are too recent to rely on."""

    path: str
    status: tuple[int, int, int] | None
    digest: str


class HeaderSnapshot(NamedTuple):
    """The state of a compilation's headers. `names` has every component of their paths.

    `findable` lists which of `names` each of the user's folders holds, because a new file there could hide a header.
    """

    headers: list[_Header]
    names: frozenset[str]
    findable: dict[str, frozenset[str]]

    def is_current(self) -> bool:
        try:
            unchanged = all(_status(h.path) == h.status or _digest(h.path) == h.digest for h in self.headers)
        except OSError:
            return False
        return unchanged and all(_entries(folder) & self.names == found for folder, found in self.findable.items())


def take(headers: Iterable[Path], folders: Sequence[Path], started_ns: int) -> HeaderSnapshot | None:
    """Record the state of some headers.

    Return None if one changed after the compiler started, since the compiler may have read either version.
    """
    recorded = []
    names = set[str]()
    for path in headers:
        try:
            digest = _digest(str(path))
            status = _status(str(path))
        except OSError:
            return None
        changed_ns = status[-1]
        if changed_ns > started_ns:
            return None
        recorded.append(_Header(str(path), status if changed_ns < started_ns - _SETTLING_NANOSECONDS else None, digest))
        names.update(path.parts)
    findable = {str(folder): _entries(str(folder)) & names for folder in folders}
    return HeaderSnapshot(recorded, frozenset(names), findable)


def _status(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(path: str) -> str:
    return cache.digest(Path(path).read_bytes())


def _entries(folder: str) -> frozenset[str]:
    with contextlib.suppress(OSError):
        return frozenset(os.listdir(folder))
    return frozenset()
