"""A finding as an entry of a session's log, from which the summary and the result files are made."""

from collections.abc import Iterable
from typing import Any

from warplens.checks.finding import Finding
from warplens.program.source import SourceLine

_DETAILS = ("message", "remedy", "block", "thread", "count")
_NO_ADDRESS = -1


def identity(finding: Finding) -> tuple[str, str, int, str]:
    """Return what the repeats of a finding have in common.

    A library's kernel gives a NaN because of its input, so each line that calls it has a finding of its own.
    """
    is_callers = finding.kind in ("nan", "overflow") and finding.own_line != finding.source
    return finding.kind, finding.kernel, finding.address, str(finding.own_line) if is_callers else ""


def log_entry(finding: Finding, lines: Iterable[str]) -> dict[str, Any]:
    """Return the entry for a finding with its rendered `lines`."""
    details = {name: getattr(finding, name) for name in _DETAILS}
    details["source"] = finding.own_line and finding.own_line._asdict()
    details["frames"] = [each._asdict() for each in (*finding.frames, *finding.host_calls)]
    return {"finding": identity(finding), "text": "\n".join(lines), "details": details}


def from_entry(entry: dict[str, Any]) -> Finding:
    """Rebuild a finding. One that no thread has met belongs to the host's calls, and has no instruction's address."""
    kind, kernel, address, *_ = entry["finding"]
    details = entry["details"]
    return Finding(
        kind,
        kernel,
        address if details["thread"] else _NO_ADDRESS,
        source=details["source"] and SourceLine(**details["source"]),
        frames=tuple(SourceLine(**each) for each in details["frames"]),
        **{name: details[name] for name in _DETAILS},
    )
