"""The table of the lines that were missed, and the notes on what a report of coverage lacks."""

import itertools
import os
from collections.abc import Iterator, Sequence

from warplens.coverage.files import FileCoverage
from warplens.coverage.report import Report
from warplens.views.terminal import counted, safe

_MOST_FILES = 20
_MOST_RANGES = 8
_MOST_NAMES = 3
_HEADINGS = ("Device code", "Lines", "Functions", "Branches", "Missed lines (* ran, but only one way)")


def table(report: Report) -> Iterator[str]:
    """Yield a row for each file and one for the total. Of many files, only the first by `_rank` are shown."""
    files = report.files
    if not files:
        return
    shown = sorted(files, key=lambda path: (*_rank(files[path]), path))[:_MOST_FILES]
    rows = [_HEADINGS, *((_short(path), *_shares([files[path]]), _missed(files[path])) for path in sorted(shown))]
    if len(files) > 1:
        rows.append((f"all {counted(len(files), 'file')}", *_shares(list(files.values())), ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *shares, missed in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, shares, widths[1:]), missed]).rstrip()


def _rank(file: FileCoverage) -> tuple[bool, int]:
    """Order the files that ran in part, then those that never ran, then the complete ones, by their missed lines."""
    missed = list(file.lines.values()).count(0)
    return not 0 < missed < len(file.lines), -missed


def notes(report: Report) -> Iterator[str]:
    if names := list(report.without_lines):
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        yield safe(
            f"coverage leaves out {counted(len(names), 'kernel')} without line information: "
            f"{', '.join(names[:_MOST_NAMES])}{more}; compile with -lineinfo"
        )
    yield from (safe(f"coverage is not complete: {problem}") for problem in report.problems)
    if not report.files and not names:
        yield "coverage is empty: no device code came from the files that it includes"


def _short(path: str) -> str:
    return safe(path.removeprefix(os.path.join(os.getcwd(), "")))


def _shares(files: Sequence[FileCoverage]) -> Iterator[str]:
    lines = [count for file in files for count in file.lines.values()]
    functions = [function.threads for file in files for function in file.functions().values()]
    sides = [count for file in files for listed in file.decisions().values() for each in listed for count in each]
    return (f"{sum(map(bool, counts))}/{len(counts)}" for counts in (lines, functions, sides))


def _missed(file: FileCoverage) -> str:
    """List the runs of lines that no thread ran, and then the lines with a side that none took."""
    ranges = []
    for has_run, group in itertools.groupby(sorted(file.lines), lambda line: file.lines[line] > 0):
        if not has_run:
            first, *rest = group
            ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    ranges += (
        f"{line}*" for line, listed in file.decisions().items() if file.lines[line] and not all(map(all, listed))
    )
    more = f" and {len(ranges) - _MOST_RANGES} more" if len(ranges) > _MOST_RANGES else ""
    return ", ".join(ranges[:_MOST_RANGES]) + more
