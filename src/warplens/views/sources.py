"""Look up the text of source lines."""

import linecache
from collections.abc import Mapping
from pathlib import Path

from warplens.program.instruction import Instruction
from warplens.program.source import Frames, SourceLine, beneath, callers, own_line

_MOST_FRAMES = 4
_MAX_BYTES = 8 << 20
_SOURCE_SUFFIXES = frozenset({".cu", ".cuh", ".h", ".hpp", ".hxx", ".inl", ".c", ".cc", ".cpp", ".cxx", ".ptx", ".py"})


class Sources:
    """Gives the text of the files that were compiled, and of those that a cubin names.

    A cubin could name any file, so only files with the suffix of a source are opened.
    """

    def __init__(self, compiled: Mapping[str, str]) -> None:
        self._compiled = compiled
        self._lines: dict[str, list[str]] = {}

    def lines(self, file: str) -> list[str]:
        if file not in self._lines:
            self._lines[file] = (self._compiled.get(file) or _read(Path(file))).split("\n")
        return self._lines[file]

    def stack(self, frames: Frames) -> list[str]:
        """Format inlined frames: the user's line with its text, the calls that it is inlined at, then the library's
        frames.
        """
        own = own_line(frames)
        if own is None:
            return []
        outer = ", ".join(map(str, callers(frames)[:_MOST_FRAMES]))
        inner = beneath(frames)
        kept = inner if len(inner) <= _MOST_FRAMES else inner[:1] + inner[1 - _MOST_FRAMES :]
        rows = [f"{own}  {self.text(own)}".strip(), *([f"  inlined at {outer}"] if outer else [])]
        return rows + [f"  in {frame}  {self.text(frame)}".rstrip() for frame in kept]

    def text(self, place: SourceLine) -> str:
        """Return the text of a source line, or "" if it cannot be read."""
        return "".join(self.lines(place.file)[place.line - 1 : place.line]).strip()


class Headings:
    """Chooses the source lines to print before each of a sequence of instructions, without repeating the last ones."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._last: list[str] = []

    def before(self, instruction: Instruction) -> list[str]:
        """Return the rows to print before the next instruction."""
        rows = self._sources.stack(instruction.frames)
        rows = rows[:1] + [row for row in rows[1:] if row.startswith("  inlined") or row is rows[-1]]
        if not rows or rows == self._last:
            return []
        is_same_line = rows[:1] == self._last[:1] and len(rows) > 1
        self._last = rows
        return rows[is_same_line:]


def _read(path: Path) -> str:
    """Read a source file. The "file" of a kernel from a notebook's cell exists only in Python's cache of lines."""
    try:
        if str(path) in linecache.cache and not path.exists():
            return "".join(linecache.getlines(str(path)))
        readable = path.suffix in _SOURCE_SUFFIXES and path.is_file() and path.stat().st_size < _MAX_BYTES
        return path.read_text(errors="replace") if readable else ""
    except (OSError, ValueError):
        return ""
