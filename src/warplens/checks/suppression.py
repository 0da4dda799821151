"""Suppress known findings, by `--suppress` patterns and by comments in the source."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

from warplens.checks.finding import KINDS, Finding
from warplens.errors import InputError
from warplens.program.source import SourceLine

_COMMENT = re.compile(r"warplens:\s*ignore\s+([\w, -]+)")


def parse(patterns: str | Iterable[str]) -> list[tuple[str, list[str]]]:
    """Split each pattern into its kind and its places.

    A pattern is a kind or `*`, then any number of places. A place is `@` and a kernel's name (a glob), an address, or
    `file:line`.
    """
    rules = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        kind, *places = str(pattern).split("@")
        if kind not in ("*", *KINDS):
            raise InputError(f"can't suppress {pattern!r}; expected * or one of {', '.join(KINDS)}, then any @PLACE")
        rules.append((kind, places))
    return rules


def _lines(finding: Finding) -> list[SourceLine]:
    return [*finding.frames, *filter(None, [finding.source]), *finding.host_calls]


def _is_at(finding: Finding, place: str) -> bool:
    """Whether a finding matches one place of a pattern."""
    if re.fullmatch(r"0x[0-9a-fA-F]+", place):
        return int(place, 16) in (finding.address, *finding.related)
    if found := re.fullmatch(r"(.+):(\d{1,9})", place):
        return str(SourceLine(found[1], int(found[2]))) in map(str, _lines(finding))
    return fnmatch.fnmatchcase(finding.kernel, place)


def remaining(
    findings: Iterable[Finding], rules: Sequence[tuple[str, list[str]]], text_of: Callable[[SourceLine], str]
) -> list[Finding]:
    """Return the findings that no rule suppresses. `text_of` gives the text of a source line.

    A comment such as `// warplens: ignore race` on any of a finding's source lines, or of the host's calls that led to
    it, suppresses it too.
    """

    def is_known(finding: Finding) -> bool:
        comments = (_COMMENT.search(text_of(line)) for line in _lines(finding))
        return any(comment and finding.kind in re.split(r"[, ]+", comment[1]) for comment in comments) or any(
            kind in ("*", finding.kind) and all(_is_at(finding, place) for place in places) for kind, places in rules
        )

    return [finding for finding in findings if not is_known(finding)]
