"""What `warplens exec` tells the programs under it, and what they tell it, through a folder."""

import contextlib
import functools
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from warplens.views.terminal import safe

VARIABLE = "WARPLENS_SESSION"
_said: set[str] = set()


@dataclass(frozen=True)
class Settings:
    """`capture` is a folder. `launches` are globs of kernels' names, and launches' numbers."""

    folder: str
    arch: str = "sm_90a"
    check: bool = False
    stats: bool = False
    suppress: tuple[str, ...] = ()
    capture: str | None = None
    launches: tuple[str, ...] = ()
    threads: int | None = None

    @property
    def log(self) -> Path:
        return Path(self.folder, "log")

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    def entries(self, start: int = 0) -> list[dict[str, Any]]:
        """What has been reported, from a position in the log on."""
        with self.log.open("rb") as file:
            file.seek(start)
            return [json.loads(line) for line in file if line.endswith(b"\n")]


@functools.cache
def settings() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))


def report(**entry: object) -> None:
    """One write appends a line whole, whichever processes share the log. The session may be over."""
    with contextlib.suppress(OSError), settings().log.open("ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def say(text: str, once: bool = False) -> None:
    if text not in _said:
        _said.update([text] if once and len(_said) < 1000 else [])
        os.write(2, f"warplens: {safe(text)}\n".encode(errors="replace"))
