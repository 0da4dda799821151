"""Write what a kernel printed, byte for byte."""

import itertools
import sys
from collections.abc import Callable
from typing import TextIO


def as_bytes(text: str) -> bytes:
    """Recover the bytes that a kernel printed from their text."""
    return text.encode(errors="surrogateescape")


def write_unchanged(stream: TextIO, text: str) -> None:
    """Write a kernel's bytes past the stream's encoding, unless the stream takes only text, as a notebook's does."""
    if hasattr(stream, "buffer"):
        stream.flush()
        stream.buffer.write(as_bytes(text))
        stream.buffer.flush()
    else:
        stream.write(as_bytes(text).decode(errors="replace"))


class OutputOfReruns:
    """Passes on a launch's output once, however often the launch runs. `write` is standard output by default."""

    def __init__(self, write: Callable[[str], object] | None) -> None:
        self._write = write or (lambda text: write_unchanged(sys.stdout, text))
        self._written = 0

    def for_next_run(self) -> Callable[[str], None]:
        numbers = itertools.count(1)

        def write(text: str) -> None:
            if next(numbers) > self._written:
                self._written += 1
                self._write(text)

        return write
