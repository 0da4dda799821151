"""The files that commands write. Each is written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError


@contextmanager
def replacing(path: Path, input: str = "") -> Iterator[BinaryIO]:
    if input and path.exists() and Path(input).exists() and path.samefile(input):
        raise InputError(f"{path} is the input; choose another file")
    is_special = path.exists() and not path.is_file()
    scratch = path if is_special else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            yield file
        if not is_special:
            os.replace(scratch, path)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    finally:
        if not is_special and scratch.exists():
            scratch.unlink()


takes_save = click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write buffer i to DIR/arg<i>.npy."
)


def buffers_of(keywords: dict[str, Any]) -> dict[str, NDArray[Any]]:
    given = {f"arg{i}": value for i, value in enumerate(keywords["args"])} | (keywords["registers"] or {})
    return {name: value for name, value in given.items() if isinstance(value, np.ndarray) and value.ndim}


def save_buffers(folder: Path | None, buffers: dict[str, NDArray[Any]]) -> None:
    for name, buffer in buffers.items() if folder else ():
        with replacing(Path(folder or "", f"{name}.npy")) as file:
            np.save(file, buffer)
