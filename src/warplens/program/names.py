"""The parts of a C++ signature, and short forms of long names."""

import re
import zlib

_SHORT_CHARACTERS = 120
_BRACKET_OR_COMMA = re.compile(r"[<(\[{>)\]},]")
_OPENING = "<([{"
_CLOSING = ">)]}"
# Numba gives a function two ABI tags: a serial number, and its options in about 100 characters.
_NUMBA_TAGS = re.compile(r"B\d+v\d+B\d+c")
_NUMBA_OPTIONS = re.compile(r"(\[abi:v\d+\])\[abi:c\w+\]")


def is_from_numba(symbol: str) -> bool:
    return "cudapy" in symbol or bool(_NUMBA_TAGS.search(symbol))


def _split_outside_brackets(text: str) -> list[str]:
    """Split a list at the commas that are outside all brackets."""
    parts = []
    start = 0
    depth = 0
    for mark in _BRACKET_OR_COMMA.finditer(text):
        depth += (mark[0] in _OPENING) - (mark[0] in _CLOSING)
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def split_signature(signature: str) -> tuple[str, list[str] | None]:
    """Split a signature into its name, with any template arguments, and its parameters' types.

    The types are None if the signature has no parameter list.
    """
    if not signature.endswith(")"):
        return signature, None
    depth = 0
    for mark in reversed(list(re.finditer(r"[()]", signature))):
        depth += 1 if mark[0] == ")" else -1
        if not depth and mark.start():
            inside = signature[mark.end() : -1].strip()
            return signature[: mark.start()], [] if inside in ("", "void") else _split_outside_brackets(inside)
    return signature, None


def shortened(name: str) -> str:
    """Shorten a long name by dropping namespaces and inner template arguments.

    A checksum at the end distinguishes names that would otherwise look alike.
    """
    name = _NUMBA_OPTIONS.sub(r"\1", name)
    if len(name) <= _SHORT_CHARACTERS:
        return name
    checksum = f" #{zlib.crc32(name.encode(errors='replace')) & 0xFFFFFF:06x}"
    available = _SHORT_CHARACTERS - len(checksum)
    head, bracket, arguments = name.partition("<")
    arguments = re.sub(r"\b\w+::|\(anonymous namespace\)::", "", arguments).replace(" >", ">")
    arguments = re.sub(r"\bC<(-?\d+)\w*>", r"\1", arguments)  # CuTe spells an integer constant as `C<n>`.
    text = head + bracket + arguments
    depth = 1
    while depth < _SHORT_CHARACTERS and len(_to_depth(text, depth)) <= available and _to_depth(text, depth) != text:
        depth += 1
    # The first level that does not fit has the most informative arguments at its start, so keep that start.
    text = _to_depth(text, depth)
    return (text if len(text) <= available else text[: available - 1] + "…") + checksum


def short_signature(signature: str) -> str:
    """Return a signature that fits in a message. A long name loses its parameters, which mostly repeat it."""
    name = split_signature(signature)[0]
    short = shortened(name)
    return signature if short == name and len(signature) <= 3 * _SHORT_CHARACTERS else short


def _to_depth(text: str, most: int) -> str:
    """Replace the template arguments that are nested more than `most` deep by an ellipsis."""
    kept = []
    depth = 0
    for piece in re.split(r"([<>])", text):
        depth -= piece == ">"
        if depth <= most:
            kept.append("<…" if piece == "<" and depth == most else piece)
        depth += piece == "<"
    return "".join(kept)
