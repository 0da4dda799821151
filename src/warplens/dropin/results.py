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


def _first_findings(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the first entry of each finding."""
    first: dict[tuple[object, ...], dict[str, Any]] = {}
    for entry in entries:
        if "finding" in entry:
            first.setdefault(tuple(entry["finding"]), entry)
    return list(first.values())


def _as_sarif(entries: list[dict[str, Any]], program: Path) -> dict[str, Any]:
    from warplens.dropin.logged_findings import from_entry
    from warplens.views import sarif
    from warplens.views.sources import Sources

    return sarif.log(list(map(from_entry, _first_findings(entries))), program, Sources({}))


def as_dict(settings: Settings, entries: list[dict[str, Any]], status: int) -> dict[str, Any]:
    """Return the results, whose keys docs/benchmarks.md describes."""
    findings = [
        dict(zip(("kind", "place", "address"), each["finding"], strict=False), text=each["text"], **each["details"])
        for each in _first_findings(entries)
    ]
    return {
        "exit_status": status,
        "findings": findings,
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
    """The files for the results as JSON, for the timeline and for the findings as SARIF, where the user wants them."""

    results: Path | None
    timeline: Path | None
    sarif: Path | None

    @classmethod
    def checked(cls, results: Path | None, timeline: Path | None, sarif: Path | None, time: bool) -> "ResultFiles":
        """Fail before a long run, and not after it, if a file can't be saved."""
        if timeline and not time:
            raise InputError("a timeline for Perfetto needs predicted time, so ask for that too")
        return cls(results and writable(results), timeline and writable(timeline), sarif and writable(sarif))

    def save(self, settings: Settings, entries: list[dict[str, Any]], status: int, program: Path) -> None:
        """Write the files. In SARIF, a finding without a source line is placed in the file `program`."""
        if self.sarif:
            self.sarif.write_text(json.dumps(_as_sarif(entries, program), indent=1) + "\n")
        if self.results:
            self.results.write_text(json.dumps(as_dict(settings, entries, status)) + "\n")
        if self.timeline:
            self.timeline.write_text(json.dumps(profile.perfetto(entries)) + "\n")
