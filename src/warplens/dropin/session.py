"""The session of `warplens exec`: the settings that it passes to programs, and the log in which they report back."""

import contextlib
import functools
import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, BinaryIO

from warplens.dropin.host import notebook_output
from warplens.dropin.loading import objects
from warplens.views.terminal import safe

VARIABLE = "WARPLENS_SESSION"
MAX_DEVICES = 16
UNFINISHED = "a process ended while its GPU work was still being checked"
_DRIVER = "libcuda.so.1"
_SETTINGS_FILE = "settings.json"
_said: set[str] = set()
_blind_spots: set[str] = set()
_shown: set[tuple[object, ...]] = set()
_finished_cells = 0


class Autotuning(StrEnum):
    """How Triton's autotuner chooses: by predicted times, the first valid configuration, or after running them all."""

    PREDICTED = "predicted"
    FIRST = "first"
    ALL = "all"


@dataclass(frozen=True)
class Settings:
    """The options of a session.

    `capture` is a folder, and `launches` has the rules that select launches to save there. `failures` is the folder
    for the launches that have findings; if it is empty, a temporary one is made when it is first needed.
    """

    folder: str
    arch: str = "sm_90a"
    check: bool = False
    stats: bool = False
    suppress: tuple[str, ...] = ()
    capture: str | None = None
    launches: tuple[str, ...] = ()
    failures: str | None = None
    threads: int | None = None
    devices: int = 1
    leaks: bool = False
    undefined_stores: bool = False
    floats: bool = False
    time: bool = False
    gpu: str | None = None
    """The name of the GPU that the devices stand in for, if the user has chosen one."""
    autotuning: Autotuning = Autotuning.FIRST
    coverage: str | None = None
    """The folder in which the processes record their coverage, if that is wanted."""

    @property
    def log(self) -> Path:
        return Path(self.folder, "log")

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    def write(self) -> None:
        """Create the session's files."""
        self.log.touch()
        Path(self.folder, _SETTINGS_FILE).write_text(self.environment()[VARIABLE])

    @classmethod
    def read(cls, folder: Path) -> "Settings":
        return cls(**json.loads((folder / _SETTINGS_FILE).read_text()))

    def append(self, **entry: object) -> None:
        """Append an entry to the log, if that still exists. One write keeps lines from different processes apart."""
        with contextlib.suppress(OSError), self.log.open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def entries(self) -> list[dict[str, Any]]:
        """Read the whole log."""
        with self.log.open("rb") as file:
            return new_entries(file)


def new_entries(log: BinaryIO) -> list[dict[str, Any]]:
    """Return the entries since the log was last read. A line that is still being written is left for later."""
    whole, newline, rest = log.read().rpartition(b"\n")
    log.seek(-len(rest), os.SEEK_CUR)
    return [json.loads(line) for line in (whole + newline).splitlines()]


def settings_in_environment() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))


@functools.cache
def settings() -> Settings:
    """Return this process's settings. One that was started with few variables finds them beside its libraries."""
    if VARIABLE in os.environ:
        return settings_in_environment()
    library, _ = objects.file_at(objects.address_of(_DRIVER, "cuInit"))
    return Settings.read(Path(library).parent)


def unfinished_processes(entries: Iterable[dict[str, Any]]) -> set[int]:
    """Return the IDs of the processes whose streams still had work, by their last entries in the log."""
    busy_queues = Counter[int]()
    for entry in entries:
        if "busy_queues" in entry:
            busy_queues[entry["process"]] += entry["busy_queues"]
    return set(+busy_queues)


def not_run(reason: str) -> None:
    """Log that warplens could not run some of the program's GPU code, which makes the session's results incomplete."""
    report(not_run=reason)


def blind_spot(text: str) -> None:
    """Log something that the check could not have found, for the session's summary."""
    if text not in _blind_spots:
        _blind_spots.add(text)
        report(blind_spot=text)


def announce(entry: dict[str, Any]) -> None:
    """Log the entry of a finding, and print the finding if this is its first occurrence."""
    report(**entry)
    if entry["finding"] not in _shown:
        _shown.add(entry["finding"])
        say(entry["text"])


def finish_cell() -> None:
    """Forget what a notebook's cell has shown, since running a cell again replaces its output."""
    global _finished_cells
    _finished_cells += 1
    _shown.clear()
    _blind_spots.clear()


def current_part() -> tuple[int, str | None]:
    """Identify the cell or the test that is running. Each gets its own findings, even if they repeat another's."""
    return _finished_cells, os.environ.get("PYTEST_CURRENT_TEST")


def report(**entry: object) -> None:
    """Append an entry to the log of this process's session."""
    settings().append(**entry)


def say(text: str, once: bool = False) -> None:
    """Print a message on standard error. With `once`, a repeat of it is not printed."""
    if text not in _said:
        _said.update([text] if once and len(_said) < 1000 else [])
        line = f"warplens: {safe(text)}\n"
        if not notebook_output.take("stderr", line):
            os.write(2, line.encode(errors="replace"))
