"""Print text on a terminal. Text from a user's file is never interpreted as markup or as control codes."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

WIDTH = 100
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class StyledLine(Protocol):
    """A line that Rich can print, such as a `Text`."""

    @property
    def plain(self) -> str: ...


def safe(text: str, keep_bytes: bool = False) -> str:
    """Escape the characters that could control a terminal or reorder its text.

    With `keep_bytes`, the surrogates that stand for printable bytes are kept, for a stream that accepts them.
    """

    def escape(found: re.Match[str]) -> str:
        is_kept = keep_bytes and "\udca0" <= found[0] <= "\udcff"
        return found[0] if is_kept else found[0].encode("unicode_escape").decode()

    return _CONTROL.sub(escape, text)


def console(stderr: bool = False) -> "Console":
    """Return a Rich console with markup and highlighting turned off."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(lines: Iterable[StyledLine]) -> None:
    """Print lines. If the output is not a terminal they are written as plain text, which is many times faster."""
    out = console()
    if out.is_terminal:
        for line in lines:
            out.print(line)
    else:
        out.file.writelines(line.plain.rstrip() + "\n" for line in lines)


def clipped(text: str, width: int = WIDTH) -> str:
    """Shorten a text to `width` characters, ending it with an ellipsis if it was longer."""
    return text if len(text) <= width else text[: width - 1] + "…"


def wrapped(text: str, label: str = "", style: str = "") -> Iterator["Text"]:
    """Wrap a paragraph, with a label that hangs to the left of it."""
    from rich.text import Text

    for number, line in enumerate(textwrap.wrap(safe(text), WIDTH - len(label), break_on_hyphens=False)):
        yield Text.assemble((" " * len(label) if number else label, "dim"), (line, style))


def counted(count: int, noun: str) -> str:
    """Return a number with its noun in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def heading(title: str) -> Iterator["Text"]:
    from rich.text import Text

    yield Text()
    yield Text(title, "bold")


def columns() -> int:
    """Return the terminal's width if that is more than `WIDTH`, and otherwise `WIDTH`."""
    return max(shutil.get_terminal_size().columns, WIDTH) if sys.stdout.isatty() else WIDTH
