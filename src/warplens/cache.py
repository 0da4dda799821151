"""A disposable disk cache, keyed by content.

An entry starts with the digest of its key and payload, and appears by an atomic rename. So a damaged, half-written or
misplaced entry reads as a miss, and a folder that can't be written only costs time.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def folder() -> Path:
    if chosen := os.environ.get("WARPLENS_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("warplens")


def digest(*parts: object) -> str:
    """A key for `parts`, which are bytes or have a stable `repr`."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode(errors="backslashreplace")
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


@functools.cache
def source_digest() -> str:
    """Changes whenever any of warplens's source does, or moves."""
    package = os.path.dirname(__file__)
    parts: list[str | bytes] = []
    for parent, folders, names in os.walk(package):  # `pathlib` would take twice as long, in every run.
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".json"))):
            path = os.path.join(parent, name)
            with open(path, "rb", buffering=0) as file:
                parts += [path.removeprefix(package), file.readall()]
    return digest(*parts)


def read(kind: str, key: str) -> bytes | None:
    try:
        entry = (folder() / kind / key).read_bytes()
    except OSError:
        return None
    payload = entry[_DIGEST_BYTES:]
    return payload if entry[:_DIGEST_BYTES] == _seal(key, payload) else None


def write(kind: str, key: str, payload: bytes) -> None:
    directory = folder() / kind
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        handle, scratch = tempfile.mkstemp(dir=directory, prefix=".")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_seal(key, payload) + payload)
            os.replace(scratch, directory / key)
        finally:
            Path(scratch).unlink(missing_ok=True)


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    payload = read(kind, key)
    if payload is None:
        payload = make()
        write(kind, key, payload)
    return payload


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
