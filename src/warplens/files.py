"""Write a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from warplens.errors import InputError


@contextmanager
def replacing(path: Path, input: str = "") -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block succeeds. Refuse to overwrite the command's `input`."""
    if input and path.exists() and Path(input).exists() and path.samefile(input):
        raise InputError(f"{path} is the input; choose another file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _appending(path) if _is_stream(path) else _renaming(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """Whether a path is a device, a pipe or a descriptor. `/dev/stdout` counts even if it is redirected to a file."""
    is_descriptor = path.parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())
    return path.exists() and (is_descriptor or not path.is_file())


@contextmanager
def _appending(path: Path) -> Iterator[BinaryIO]:
    with path.open("ab") as stream, tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, stream)


@contextmanager
def _renaming(path: Path) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))  # A symbolic link is kept, and its target is replaced.
    scratch = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with scratch.open("wb") as file:
            yield file
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
