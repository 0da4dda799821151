"""Write findings as SARIF 2.1.0, which code hosts show beside the source."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from warplens.checks.finding import KINDS, Finding
from warplens.program.source import SourceLine
from warplens.views.sources import Sources

_ROOT = "SRCROOT"


class _Log:
    """Converts the findings of one log.

    Every URI is relative: to the working folder, or for a file outside that, to a base of its own in `bases`.
    """

    def __init__(self, input: Path, sources: Sources) -> None:
        self._input = input
        self._sources = sources
        self._seen = Counter[str]()
        self.bases = {Path.cwd(): _ROOT}

    def _artifact(self, source: SourceLine | None) -> dict[str, str]:
        """Return a source file's location.

        The compiler may know it by name alone, so it is looked for beside the input.
        """
        path = Path(source.file) if source else self._input
        beside = self._input.parent / path.name
        path = Path(os.path.abspath(beside if not path.is_absolute() and os.path.isfile(beside) else path))
        base = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        name = self.bases.setdefault(base, f"OUTSIDE{len(self.bases)}")
        return {"uri": quote(os.fsencode(path.relative_to(base).as_posix())), "uriBaseId": name}

    def _place(self, source: SourceLine | None) -> dict[str, Any]:
        return {
            "artifactLocation": self._artifact(source),
            "region": {"startLine": max(source.line if source else 1, 1)},
        }

    def _fingerprints(self, finding: Finding) -> dict[str, str]:
        """Identify a finding without a line number or an address, so that it survives other edits and compilers."""
        code = "".join(self._sources.text(finding.source).split()) if finding.source else ""
        identity = f"{finding.kind} {finding.kernel} {code}"
        self._seen[identity] += 1
        return {"warplens/v2": _digest(f"{identity} {self._seen[identity]}")}

    def result(self, finding: Finding) -> dict[str, Any]:
        """Convert one finding to a SARIF result."""
        place = self._place(finding.source) | {"address": {"absoluteAddress": finding.address, "kind": "instruction"}}
        frames = [{"location": {"physicalLocation": self._place(frame)}} for frame in finding.frames]
        text = f"{finding.message}. To fix it: {finding.remedy}" if finding.remedy else finding.message
        function = {"name": finding.kernel, "kind": "function"}
        return {
            "ruleId": finding.kind,
            "level": "error",
            "message": {"text": text.replace("[", "\\[").replace("]", "\\]")},  # Brackets would start a link.
            "locations": [{"physicalLocation": place, "logicalLocations": [function]}],
            "partialFingerprints": self._fingerprints(finding),
            "occurrenceCount": finding.count,
            **({"stacks": [{"frames": frames}]} if len(frames) > 1 else {}),
        }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def log(findings: Sequence[Finding], input: Path, sources: Sources) -> dict[str, Any]:
    """Return the SARIF log for the findings in the file `input`."""
    kinds = sorted({finding.kind for finding in findings})
    rules = [{"id": kind, "shortDescription": {"text": KINDS[kind]}} for kind in kinds]
    tool = {"driver": {"name": "warplens", "version": version("warplens"), "rules": rules}}
    written = _Log(input, sources)
    results = [written.result(finding) for finding in findings]
    bases = {name: {"uri": folder.as_uri().removesuffix("/") + "/"} for folder, name in written.bases.items()}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": tool, "originalUriBaseIds": bases, "results": results}],
    }
