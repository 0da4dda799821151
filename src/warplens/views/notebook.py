"""Show results in a notebook, through the methods that IPython looks for. This module does not import IPython."""

import html
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.text import Text

_FONT = "font-family:var(--jp-code-font-family,monospace);line-height:1.3;white-space:pre;overflow-x:auto"


def as_html(lines: Iterable["Text"]) -> str:
    """Convert styled lines of a terminal to a block of HTML."""
    from rich.console import Console

    console = Console(file=io.StringIO(), record=True, force_jupyter=False, soft_wrap=True)
    for line in lines:
        console.print(line)
    return console.export_html(inline_styles=True, code_format=f'<pre style="{_FONT}">{{code}}</pre>')


def framed(document: str) -> str:
    """Wrap a page in a sandboxed frame, so that its styles and scripts stay apart from a notebook's."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


class ShownAsLines:
    """A base for a result that `print`, IPython and a notebook all show as the lines that the command prints."""

    def _lines(self) -> Iterable["Text"]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in self._lines())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return as_html(self._lines())


class Page(str):
    """The text of an HTML page. A notebook shows the page itself."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(f"<an HTML page of {len(self):,} characters>")

    def _repr_html_(self) -> str:
        return framed(self)
