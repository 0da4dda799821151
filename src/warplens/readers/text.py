"""Turn the bytes of a text file, as people save and paste them, into clean text."""

import codecs
import html
import re

from warplens.errors import InputError

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF16_LE: "utf-16"}
_MARKS |= {codecs.BOM_UTF16_BE: "utf-16"}
_LINE_ENDS = dict.fromkeys(("\r\r\n", "\r\n", "\r"), "\n")
_SPACES = dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " ") | dict.fromkeys("\ufeff\u200b\u2060\x1a", "")
_TYPOGRAPHY = dict.fromkeys("\u2212\u2013", "-") | dict.fromkeys("\u201c\u201d", '"') | {"\u00d7": "x", "\u2014": "--"}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-9A-Z]")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"?|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_MARKUP = re.compile(r"</?(?:pre|code|span|div|p|b|i|br)\b[^<>\n]{0,200}>")


def decode(data: bytes) -> str:
    """Decode a file as UTF-8, UTF-16, UTF-32 or Windows-1252, whichever it appears to be."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8", "replace" if encoding else "strict")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if "\0" in text.rstrip("\0"):
        raise InputError("this is neither text nor a cubin, fatbin, object file, archive or executable")
    return text


def plain(text: str) -> str:
    """Normalise spaces and line ends, and remove a terminal's colour codes."""
    return _replace(_TERMINAL_CODES.sub("", text.rstrip("\0")), _LINE_ENDS | _SPACES)


def plain_source(text: str) -> str:
    """Clean a source file as `plain` does, but keep terminal codes if all of them are in strings or comments."""
    if "\x1b" in text and "\x1b" not in _STRING_OR_COMMENT.sub("", text):
        return _replace(text.rstrip("\0"), _LINE_ENDS | _SPACES)
    return plain(text)


def unformatted(text: str) -> str:
    """Remove the markup and typography that a web page or a word processor added to a listing."""
    return _replace(html.unescape(html.unescape(_MARKUP.sub("", text))), _SPACES | _TYPOGRAPHY)


def _replace(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
