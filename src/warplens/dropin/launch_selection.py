"""Select the launches of a program that are saved, and name their files."""

import fnmatch
import re
from collections.abc import Hashable, Sequence
from pathlib import Path


class LaunchSelector:
    """Applies the `--launch` rules.

    A rule is a launch's number, or a glob that selects the first launch of each matching kernel. With no rules, every
    kernel matches.
    """

    def __init__(self, folder: Path, rules: Sequence[str]) -> None:
        self.numbers = {int(rule) for rule in rules if rule.isdecimal() and len(rule) < 19}
        self.patterns = [rule for rule in rules or ("*",) if not rule.isdecimal()]
        self._folder = folder
        self._seen: set[Hashable] = set()

    def file_for(self, number: int, name: str, kernel: Hashable, pid: int) -> Path | None:
        """Return the file for launch `number`, or None if it is not selected. `kernel` tells namesakes apart."""
        is_named = kernel not in self._seen and any(fnmatch.fnmatchcase(name, rule) for rule in self.patterns)
        if is_named:
            self._seen.add(kernel)
        if not is_named and number not in self.numbers:
            return None
        return self._folder / file_name(number, name, pid)


def file_name(number: int, kernel: str, pid: int) -> str:
    stem = re.sub(r"\W+", "_", kernel)[:60]
    return f"{number:04}-{stem}-{pid}.launch"
