"""Suppress known findings, by `--suppress` patterns and by comments in the source."""

import fnmatch
import re
from collections.abc import Callable, Container, Iterable

from warplens.checks.finding import KINDS, Finding
from warplens.errors import InputError
from warplens.program.source import SourceLine

HIDDEN_FAULT = "a suppressed fault stopped a launch, so the rest of that launch was not checked"
_COMMENT = re.compile(r"warplens:\s*ignore\s+([\w, -]+)")


def _parse(pattern: str) -> tuple[str, list[str]]:
    """Split a pattern into its kind and its places.

    A pattern is a kind or `*`, then any number of places. A place is `@` and a kernel's name (a glob), an address, or
    `file:line`.
    """
    kind, *places = pattern.split("@")
    if kind not in ("*", *KINDS):
        raise InputError(f"can't suppress {pattern!r}; expected * or one of {', '.join(KINDS)}, then any @PLACE")
    return kind, places


def _lines(finding: Finding) -> list[SourceLine]:
    return [*finding.frames, *filter(None, [finding.source]), *finding.host_calls]


def _is_at(finding: Finding, place: str) -> bool:
    """Whether a finding matches one place of a pattern."""
    if re.fullmatch(r"0x[0-9a-fA-F]+", place):
        return int(place, 16) in (finding.address, *finding.related)
    if found := re.fullmatch(r"(.+):(\d{1,9})", place):
        return str(SourceLine(found[1], int(found[2]))) in map(str, _lines(finding))
    return fnmatch.fnmatchcase(finding.kernel, place)


def _has_comment(finding: Finding, text_of: Callable[[SourceLine], str]) -> bool:
    comments = (_COMMENT.search(text_of(line)) for line in _lines(finding))
    return any(comment and finding.kind in re.split(r"[, ]+", comment[1]) for comment in comments)


class Suppressions:
    """Applies some patterns, and remembers which of them are `used` and whether a fault was hidden."""

    def __init__(self, patterns: str | Iterable[str] = ()) -> None:
        self._rules = {each: _parse(each) for each in ([patterns] if isinstance(patterns, str) else map(str, patterns))}
        self.used: set[str] = set()
        self.has_hidden_fault = False

    def remaining(self, findings: Iterable[Finding], text_of: Callable[[SourceLine], str]) -> list[Finding]:
        """Return the findings that no pattern suppresses. `text_of` gives the text of a source line.

        A comment such as `// warplens: ignore race` on any of a finding's source lines, or of the host's calls that led
        to it, suppresses it too.
        """
        kept = []
        for finding in findings:
            if _has_comment(finding, text_of) or self._use_rules(finding):
                self.has_hidden_fault |= any(side.is_fault for side in finding.sides)
            else:
                kept.append(finding)
        return kept

    def _use_rules(self, finding: Finding) -> bool:
        """Mark the patterns that match a finding as used, and return whether there are any."""
        matching = [
            pattern
            for pattern, (kind, places) in self._rules.items()
            if kind in ("*", finding.kind) and all(_is_at(finding, place) for place in places)
        ]
        self.used.update(matching)
        return bool(matching)

    def notes(self) -> list[str]:
        """Return what the user should know about the suppressions, once all findings have been seen."""
        return [HIDDEN_FAULT] * self.has_hidden_fault + unused_notes(self._rules, self.used)


def unused_notes(patterns: Iterable[str], used: Container[str]) -> list[str]:
    """Return one note that names the patterns which hid nothing, or no note if all were used."""
    unused = [repr(pattern) for pattern in dict.fromkeys(patterns) if pattern not in used]
    subject = "these suppressions" if len(unused) > 1 else "this suppression"
    return [f"{subject} hid no finding in this run: {', '.join(unused)}"] if unused else []
