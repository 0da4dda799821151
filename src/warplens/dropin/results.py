"""Write what a session has found and timed to the files that the user has named."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from warplens.dropin.clock import profile
from warplens.dropin.gpu_choice import timed_model
from warplens.dropin.session import Settings
from warplens.errors import InputError
from warplens.timing import gpu as gpus

_KEYS = frozenset(("finding", "watched", "not_run", "blind_spot", "timed"))


def needs(entry: dict[str, Any]) -> bool:
    """Whether the results need an entry of the log."""
    return not _KEYS.isdisjoint(entry)


def as_dict(settings: Settings, entries: list[dict[str, Any]], status: int) -> dict[str, Any]:
    """Return the results, whose keys docs/benchmarks.md describes."""
    findings: dict[tuple[object, ...], dict[str, Any]] = {}
    for entry in entries:
        if "finding" in entry:
            kind, place, address = key = tuple(entry["finding"])
            findings.setdefault(key, {"kind": kind, "place": place, "address": address, "text": entry.get("text", "")})
    return {
        "exit_status": status,
        "findings": list(findings.values()),
        "watched_launches": sum("watched" in entry for entry in entries),
        "not_run": list(dict.fromkeys(entry["not_run"] for entry in entries if "not_run" in entry)),
        "notes": list(dict.fromkeys(entry["blind_spot"] for entry in entries if "blind_spot" in entry)),
        "gpu": gpus.named(timed_model(settings)).title if settings.time else None,
        "times": profile.totals(entries),
        "timeline": profile.timeline(entries),
    }


def writable(path: Path) -> Path:
    """Return a file's absolute path, or raise an `InputError` if it can't be written."""
    try:
        path.open("a").close()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    return path.absolute()


class ResultFiles(NamedTuple):
    """The files for the results as JSON and for the timeline, where the user has asked for them."""

    results: Path | None
    timeline: Path | None

    @classmethod
    def checked(cls, results: Path | None, timeline: Path | None, time: bool) -> "ResultFiles":
        """Fail before a long run, and not after it, if a file can't be saved."""
        if timeline and not time:
            raise InputError("a timeline for Perfetto needs predicted time, so ask for that too")
        return cls(results and writable(results), timeline and writable(timeline))

    def save(self, settings: Settings, entries: list[dict[str, Any]], status: int) -> None:
        if self.results:
            self.results.write_text(json.dumps(as_dict(settings, entries, status)) + "\n")
        if self.timeline:
            self.timeline.write_text(json.dumps(profile.perfetto(entries)) + "\n")
