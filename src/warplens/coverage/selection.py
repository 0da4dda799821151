"""Choose the source files that a report covers."""

import functools
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from warplens.program.source import is_generated, is_library

_INSTALLED = re.compile(r"/(?:site|dist)-packages/|^/(?:usr/)?(?:local/)?lib(?:64)?/")


def is_installed(path: str) -> bool:
    """Return whether a file belongs to an installed package, or is one of the system's libraries."""
    return bool(_INSTALLED.search(os.path.realpath(path)))


def _matches(path: str, patterns: Sequence[str]) -> bool:
    """Return whether a file, or a folder above it, is one of the patterns or matches one."""
    return any(
        f"{path}/".startswith(f"{pattern}/") or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
        for pattern in patterns
    )


def _absolute(pattern: str) -> str:
    return (pattern if pattern.startswith("*") else os.path.realpath(pattern)).rstrip("/")


class FileSelection:
    """The files that match `include` and not `exclude`. If `include` is empty, it stands for the user's own files."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include = list(map(_absolute, include))
        self._exclude = list(map(_absolute, exclude))
        self.path_of = functools.cache(self._path_of)

    def _path_of(self, file: str) -> str | None:
        """Return the real path of a file that a compiler has named, or None if the file is left out."""
        path = os.path.realpath(file)
        is_own = not (is_library(file) or is_library(path) or is_installed(path) or is_generated(path))
        is_included = _matches(path, self._include) if self._include else is_own
        return path if file and is_included and not _matches(path, self._exclude) else None
