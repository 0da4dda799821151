"""Convert text to HTML. Everything that comes from an input is escaped here."""

import html

from warplens.views.terminal import counted, safe


def text(plain: str) -> str:
    """Escape plain text."""
    return html.escape(safe(plain))


def prose(plain: str) -> str:
    """Escape a sentence, and mark the text between backquotes as code."""
    pieces = text(plain).split("`")
    return "".join(f"<code>{piece}</code>" if number % 2 else piece for number, piece in enumerate(pieces))


def facts(named: dict[str, str]) -> str:
    """Return a definition list of labelled facts."""
    return (
        "<dl>" + "".join(f"<div><dt>{name}</dt><dd>{text(fact)}</dd></div>" for name, fact in named.items()) + "</dl>"
    )


def left_out(shown: int, total: int, noun: str) -> str:
    """Return a note that only the first `shown` of `total` items are on the page, or "" if all are."""
    return f'<p class="cut">This shows the first {shown:,} of {counted(total, noun)}.</p>' if shown < total else ""


def place(address: int) -> str:
    """Return the URL fragment that selects the instruction at an address."""
    return f"#at={address:x}"
