"""The report of coverage that ends a session."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from warplens.dropin.results import writable
from warplens.dropin.session import Settings
from warplens.errors import InputError
from warplens.program.arch import Arch


class CoverageSummary(NamedTuple):
    table: list[str]
    notes: list[str]


def folder_in(session_folder: str) -> str:
    """Make the folder in which a session's processes record their coverage."""
    os.mkdir(folder := os.path.join(session_folder, "coverage"))
    return folder


class CoverageFile:
    """The LCOV file that the user has named, for the sources that match `include` and not `exclude`."""

    def __init__(self, path: Path, include: Sequence[str], exclude: Sequence[str]) -> None:
        from warplens.coverage.selection import FileSelection

        self._path = writable(path)
        self._selection = FileSelection(include, exclude)

    @classmethod
    def asked(cls, path: Path | None, include: Sequence[str], exclude: Sequence[str]) -> "CoverageFile | None":
        if not path and (include or exclude):
            raise InputError("to include or exclude sources in coverage, name a file for the coverage too")
        return cls(path, include, exclude) if path else None

    def save(self, settings: Settings) -> CoverageSummary:
        """Write the file from what the session's processes have recorded."""
        from warplens.coverage import lcov
        from warplens.coverage.folder import Recording
        from warplens.coverage.report import Report
        from warplens.dropin.model.code import with_arch_specific_features
        from warplens.views import coverage

        assert settings.coverage
        arch = with_arch_specific_features(Arch.parse(settings.arch))
        report = Report(Recording(settings.coverage), self._selection, arch)
        self._path.write_bytes(os.fsencode(lcov.text(report.files)))
        return CoverageSummary(list(coverage.table(report)), list(coverage.notes(report)))
