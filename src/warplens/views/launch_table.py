"""The table of a recording's launches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from warplens.program.names import shortened, split_signature
from warplens.readers.names import demangle
from warplens.views.terminal import safe, wrapped

_MOST_ROWS = 60
_HEADINGS = ("#", "grid", "block", "shared", "memory", "kernel")


def _sizes(sizes: Sequence[int]) -> str:
    """Format a grid or a block, without its trailing sizes of 1."""
    x, y, z = sizes
    return ",".join(map(str, (x, y, z) if z > 1 else (x, y) if y > 1 else (x,)))


def _row(number: int, manifest: Mapping[str, Any]) -> tuple[str, ...]:
    memory = decimal(sum(entry["size"] - entry.get("slack", 0) for entry in manifest["buffers"]))
    name = safe(shortened(split_signature(demangle(manifest["kernel"]))[0]))
    return str(number), _sizes(manifest["grid"]), _sizes(manifest["block"]), f"{manifest['shared_mem']:,}", memory, name


def lines(manifests: Sequence[Mapping[str, Any]], notes: Sequence[str]) -> Iterator[Text]:
    """Yield a row for each launch, given its manifest, and then the notes. The middle of a long table is left out."""
    count = len(manifests)
    half = _MOST_ROWS // 2
    numbers = range(count) if count <= _MOST_ROWS else [*range(half), *range(count - half, count)]
    rows = [_HEADINGS, *(_row(number, manifests[number]) for number in numbers)]
    if count > _MOST_ROWS:
        rows.insert(1 + half, ("…", "", "", "", "", f"{count - _MOST_ROWS:,} more launches"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, name in rows if count else ():
        text = "  ".join([*(cell.rjust(width) for cell, width in zip(cells, widths, strict=False)), name])
        yield Text(text, "bold" if cells[0] == _HEADINGS[0] else "")
    if not count:
        yield Text("no launches")
    for note in notes:
        yield from wrapped(note, style="dim")
