"""A disposable disk cache, keyed by content.

An entry starts with the digest of its key and payload, and appears by an atomic rename or is written into a
reserved, empty file. So a damaged, half-written or
misplaced entry reads as a miss, and a folder that can't be written only costs time. For the same reason any process may
remove any entry, so the cache keeps to its size with no index and no lock on the whole.
"""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from warplens import sources
from warplens.errors import InputError

_DIGEST_BYTES = 32
_DEFAULT_MEGABYTES = 2048
_BLOCK_BYTES = 4096
_RESERVED_BYTES = 1 << 17  # About what a reserved entry will hold.
_TRIMS_PER_CACHE_FULL = 16
_STALE_SECONDS = 3600
_PATIENCE_SECONDS = 3
_ENTRY = re.compile(r"[0-9a-f]{64}")
_SCRATCH_PREFIX = ".entry-"


def folder() -> Path:
    if chosen := os.environ.get("WARPLENS_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("warplens")


def digest(*parts: object) -> str:
    """Make a key from `parts`, which are bytes or have a stable `repr`."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode(errors="backslashreplace")
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def has(kind: str, key: str) -> bool:
    """Whether an entry exists and has a payload. It is not verified, so `read` may still miss."""
    try:
        return os.path.getsize(os.path.join(folder(), kind, key)) > _DIGEST_BYTES
    except OSError:
        return False


def read(kind: str, key: str) -> bytes | None:
    path = os.path.join(folder(), kind, key)
    try:
        with io.FileIO(path) as file:  # Programs' tests often put a mock in the place of `open`.
            entry = file.readall()
            is_stale = time.time() - os.fstat(file.fileno()).st_mtime > _STALE_SECONDS
    except OSError:
        return None
    if is_stale:  # An entry's modification time records its last use, to within an hour.
        with contextlib.suppress(OSError):
            os.utime(path)
    payload = entry[_DIGEST_BYTES:]
    return payload if entry[:_DIGEST_BYTES] == _seal(key, payload) else None


def write(kind: str, key: str, payload: bytes) -> None:
    directory = folder() / kind
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        handle, scratch = tempfile.mkstemp(dir=directory, prefix=_SCRATCH_PREFIX)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_seal(key, payload) + payload)
            os.replace(scratch, directory / key)
        finally:
            Path(scratch).unlink(missing_ok=True)
    _trim_sometimes(key, len(payload))


def reserve(kind: str, key: str) -> bool:
    """Make an empty file for another process to `fill`, unless the entry exists. Return whether it does afterwards."""
    directory = folder() / kind
    try:
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        os.close(os.open(directory / key, os.O_WRONLY | os.O_CREAT, 0o600))
    except OSError:
        return False
    _trim_sometimes(key, _RESERVED_BYTES)
    return True


def fill(kind: str, key: str, make: Callable[[], bytes | None]) -> None:
    """Write a reserved entry, unless it has gone, is written already, or is being made by another process.

    This neither adds nor removes a file, so it never gets in the way of a program that is removing the cache.
    """
    with contextlib.suppress(OSError), open(folder() / kind / key, "r+b") as file:
        if _try_to_lock(file) and not file.read(1) and (payload := make()):
            file.write(_seal(key, payload) + payload)


def _trim_sometimes(key: str, size: int) -> None:
    """Trimming scans every entry, so only a sample of the writes do it. The key serves as the random number."""
    most = size_limit()
    if zlib.crc32(key.encode()) / 2**32 * most < _TRIMS_PER_CACHE_FULL * _on_disk(size):
        trim(most)


def size_limit() -> int:
    setting = os.environ.get("WARPLENS_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise InputError(f"WARPLENS_CACHE_MB is {setting!r}; expected a whole number of megabytes")
    return int(setting) << 20


def trim(most: int) -> None:
    """Remove the least recently used entries, down to three quarters of `most` bytes. Other files are left alone."""
    entries = []
    for path in folder().glob("*/*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                entries.append((status.st_mtime, _on_disk(status.st_size), path))
            elif path.name.startswith(_SCRATCH_PREFIX) and time.time() - status.st_mtime > _STALE_SECONDS:
                path.unlink()
    excess = sum(size for _, size, _ in entries) - most * 3 // 4
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        with contextlib.suppress(OSError):
            path.unlink()


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """Read an entry, or else make it and store it."""
    payload = read(kind, key)
    if payload is None:
        payload = make()
        write(kind, key, payload)
    return payload


@contextlib.contextmanager
def turn_to_make(kind: str, key: str) -> Iterator[None]:
    """Wait a while if another process is making a slow entry. Others then wait for the body of the `with` statement."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if not has(kind, key) and reserve(kind, key):
                file = stack.enter_context(io.FileIO(folder() / kind / key, "r+"))
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while not _try_to_lock(file) and time.monotonic() < deadline:
                    time.sleep(0.01)
        yield


def _try_to_lock(file: IO[bytes]) -> bool:
    """Mark an entry as being made until the file is closed. Return False if another process has marked it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remembered(kind: str, key: str, make: Callable[[], Sequence[object]]) -> list[Any]:
    """Cache a list as JSON, so tuples come back as lists. The entry lasts until the source behind `make` changes."""
    return list(
        json.loads(cached(kind, digest(key, sources.digest(make.__module__)), lambda: json.dumps(make()).encode()))
    )


def _seal(key: str, payload: bytes) -> bytes:
    """The digest that an entry starts with."""
    return hashlib.sha256(key.encode() + payload).digest()
