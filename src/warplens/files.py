"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from warplens.errors import InputError


@contextmanager
def replacing(path: Path, input: str = "") -> Iterator[BinaryIO]:
    if input and path.exists() and Path(input).exists() and path.samefile(input):
        raise InputError(f"{path} is the input; choose another file")
    is_special = path.exists() and not path.is_file()
    target = Path(os.path.realpath(path))  # A link stays one: it may be /dev/stdout.
    scratch = path if is_special else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            yield file
        if not is_special:
            os.replace(scratch, target)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    finally:
        if not is_special and scratch.exists():
            scratch.unlink()
