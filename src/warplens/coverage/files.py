"""The coverage of one source file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Function(NamedTuple):
    """A function's first line, and the number of threads that have entered it."""

    line: int
    threads: int


class Sides(NamedTuple):
    """The threads that went on into the code that a branch or a guard protects, and those that skipped it."""

    entered: int
    skipped: int


@dataclass
class FileCoverage:
    """The counts of a file's lines, functions and decisions, summed over all the code that was compiled from them."""

    lines: Counter[int] = field(default_factory=Counter)
    _functions: dict[tuple[str, int], Function] = field(default_factory=dict)
    _decisions: dict[int, dict[int, list[Sides]]] = field(default_factory=dict)

    def add_function(self, name: str, line: int, threads: int, is_kernel: bool) -> None:
        """Add an instance of a function. Only a kernel's line is exact, and can tell overloads apart."""
        key = name, line if is_kernel else 0
        old = self._functions.get(key, Function(line, 0))
        self._functions[key] = Function(min(old.line, line), old.threads + threads)

    def forget_functions(self, lines: range) -> None:
        self._functions = {key: each for key, each in self._functions.items() if each.line not in lines}

    def add_decisions(self, line: int, sides: list[Sides]) -> None:
        """Add the decisions of one copy of a line. Copies that have equally many are merged, one by one."""
        copies = self._decisions.setdefault(line, {})
        old = copies.get(len(sides), [Sides(0, 0)] * len(sides))
        copies[len(sides)] = [
            Sides(a.entered + b.entered, a.skipped + b.skipped) for a, b in zip(old, sides, strict=True)
        ]

    def functions(self) -> dict[str, Function]:
        """Return the functions in the order of their lines. Overloads get their lines added to their names."""
        names = Counter(name for name, _ in self._functions)
        ordered = sorted(self._functions.items(), key=lambda item: (item[1].line, item[0]))
        return {f"{name}:{line}" if line and names[name] > 1 else name: each for (name, line), each in ordered}

    def decisions(self) -> dict[int, list[Sides]]:
        """Return each line's decisions. Of copies that can't be merged, those that ran stand for those that did not."""
        found = {}
        for line, by_length in sorted(self._decisions.items()):
            copies = sorted(by_length.values(), key=len)
            chosen = [copy for copy in copies if any(map(any, copy))] or copies[:1]
            found[line] = [sides for copy in chosen for sides in copy]
        return found
