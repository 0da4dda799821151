"""Print what a launch has left in its buffers and registers."""

import shutil
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from warplens.launch.arguments.dtypes import is_float, type_name
from warplens.views.terminal import safe

_WHOLE_BELOW = 513


def fingerprint(buffer: NDArray[Any]) -> int:
    """Return a checksum of a buffer, by which a change to it can be noticed."""
    return zlib.crc32(buffer.reshape(-1).view(np.uint8).data)


def _values(array: NDArray[Any], indent: int) -> str:
    """Format an array for the terminal's width, abbreviating a large one."""
    width = shutil.get_terminal_size((100, 24)).columns
    if is_float(array.dtype) and array.dtype.char not in "efdg":
        array = array.astype(np.float32)
    return np.array2string(array, width, separator=", ", prefix=" " * indent, threshold=_WHOLE_BELOW, edgeitems=4)


def show(changed: Mapping[str, NDArray[Any]], unchanged: Sequence[str], registers: Mapping[str, NDArray[Any]]) -> None:
    """Print the buffers that changed, the names of those that did not, and the registers."""
    for name, buffer in changed.items():
        kind = safe(f" {type_name(buffer.dtype)}[{','.join(map(str, buffer.shape))}] = ")
        click.echo(click.style(name, bold=True) + click.style(kind, dim=True) + safe(_values(buffer, len(name + kind))))
    if unchanged:
        click.secho(f"unchanged: {', '.join(unchanged)}", dim=True)
    for name, lanes in registers.items():
        texts = [str(bool(value)).lower() if lanes.dtype == bool else f"{value:#010x}" for value in lanes.tolist()]
        click.echo(f"{click.style(f'{name:<4}', bold=True)} = {texts[0] if len(set(texts)) == 1 else ' '.join(texts)}")
