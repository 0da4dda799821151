"""Name the arrays among a launch's arguments, and save them for `--save`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from warplens.files import replacing
from warplens.launch.arguments.packing import buffers_in
from warplens.launch.memory.address_space import argument_values

takes_save = click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write buffer i to DIR/arg<i>.npy."
)


def buffers_of(keywords: dict[str, Any]) -> dict[str, NDArray[Any]]:
    values = argument_values(keywords["args"])
    given = {f"arg{i}": value for i, value in enumerate(values)} | (keywords["registers"] or {})
    return {name: array for key, value in given.items() for name, array in buffers_in(key, value)}


def save_buffers(folder: Path | None, buffers: dict[str, NDArray[Any]]) -> None:
    if folder:
        for name, buffer in buffers.items():
            with replacing(Path(folder, f"{name}.npy")) as file:
                np.save(file, buffer)
