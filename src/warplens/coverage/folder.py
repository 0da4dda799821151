"""The folder in which any number of processes leave their device code and its counts.

Counters lie in shared mappings of files, and compiled code adds to them in place. So a launch costs no bookkeeping, and
a process that crashes or is killed loses no count. An index has a line of JSON for each thing that is in the folder.
"""

import contextlib
import hashlib
import json
import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from warplens.launch.counters import Counters
from warplens.program.module import KernelInfo
from warplens.program.source import Frames, SourceLine

_INDEX = "index"
_FILE_COUNTERS = 1 << 15
_ALIGNMENT = 16  # Workers' counters share no cache line, and no pair of lines that are fetched together.

KernelKey = tuple[str, str]
"""What identifies a kernel in all processes: the digest of its cubin, and its symbol."""
PtxFrames = list[tuple[int, Frames]]
"""Numbers of lines of PTX in ascending order, each with the frames of the code from there on."""


def digest_of(image: bytes) -> str:
    return hashlib.sha256(image).hexdigest()


def has_lines(kernel: KernelInfo) -> bool:
    """Return whether a kernel's cubin has a table of source lines."""
    return b".debug_line\0" in (kernel.image or b"")


class Recorder:
    """One process's writer, which is also the `CounterStore` of its launches.

    A process may outlive the folder. Nothing would read its counts then, so they are dropped.
    """

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._lock = threading.Lock()
        self._noted: set[str] = set()
        self._keys = weakref.WeakKeyDictionary[KernelInfo, KernelKey | None]()
        self._latest_image = b"", ""
        self._free = defaultdict[KernelKey, list[Counters]](list)
        self._file = ""
        self._mapped: Counters = np.zeros(0, np.int64)
        self._used = 0

    def add_image(self, image: bytes) -> str:
        """Keep a copy of a cubin, a fatbin or PTX, whose kernels may never be launched. Return its digest."""
        latest, digest = self._latest_image
        if image is not latest:
            self._latest_image = image, (digest := digest_of(image))
            if not (path := self._folder / digest).exists():
                with contextlib.suppress(FileNotFoundError):
                    handle, scratch = tempfile.mkstemp(dir=self._folder)
                    with os.fdopen(handle, "wb") as file:
                        file.write(image)
                    os.replace(scratch, path)
                    self._note(code=str(path))
        return digest

    def add_library(self, path: str) -> None:
        """Note a file with device code that will outlast the program."""
        self._note(code=path)

    def add_python_function(self, file: str, line: int) -> None:
        """Note that the function whose first decorator or `def` is at a line is device code."""
        self._note(python=file, line=line)

    def add_compiled_lines(self, lines: set[SourceLine]) -> None:
        """Note the lines of Python from which a compiler has made code, before it optimized any away."""
        self._note(compiled=sorted(lines))

    def add_ptx_frames(self, digest: str, frames: PtxFrames) -> None:
        """Note the inlined calls of a cubin whose table of lines may lack them."""
        self._note(cubin=digest, frames=frames)

    def counts(self, kernel: KernelInfo) -> bool:
        if kernel not in self._keys:
            self._keys[kernel] = self._key_of(kernel)
        return self._keys[kernel] is not None

    def _key_of(self, kernel: KernelInfo) -> KernelKey | None:
        return (self.add_image(kernel.image or b""), kernel.name) if has_lines(kernel) else None

    def lend(self, kernel: KernelInfo, size: int, borrower: object) -> Counters:
        key = self._keys[kernel]
        assert key
        with self._lock:
            free = self._free[key]
            counters = free.pop() if free else self._allocate(key, size)
        weakref.finalize(borrower, free.append, counters).atexit = False
        return counters

    def _allocate(self, key: KernelKey, size: int) -> Counters:
        if self._used + size > len(self._mapped):
            self._map_file(max(size, _FILE_COUNTERS))
        start = self._used
        self._used += size + -size % _ALIGNMENT
        self._note(kernel=key, counters=(self._file, start, size))
        return self._mapped[start : start + size]

    def _map_file(self, size: int) -> None:
        try:
            handle, path = tempfile.mkstemp(dir=self._folder)
        except FileNotFoundError:
            self._mapped = np.zeros(size, np.int64)
        else:
            with os.fdopen(handle, "r+b"):
                os.posix_fallocate(handle, 0, 8 * size)  # A full disk is then an error here, and no signal later.
                self._mapped = np.frombuffer(mmap.mmap(handle, 8 * size), np.int64)
            self._file = path
        self._used = 0

    def _note(self, **entry: object) -> None:
        """Add a line to the index. One write keeps the lines of different processes apart."""
        if (line := json.dumps(entry)) not in self._noted:
            self._noted.add(line)
            with contextlib.suppress(FileNotFoundError), (self._folder / _INDEX).open("ab", buffering=0) as file:
                file.write(f"{line}\n".encode())


class Recording:
    """What all the processes have left in a folder.

    `code` has the files with device code, and `counts` the totals of each kernel that was launched. `python_functions`
    and `compiled_lines` have, for each Python file, the lines that `Recorder` was told of. `ptx_frames` is indexed
    by cubins' digests.
    """

    def __init__(self, folder: str) -> None:
        index = Path(folder, _INDEX)
        lines = index.read_bytes().split(b"\n")[:-1] if index.exists() else []
        self.code: dict[Path, None] = {}
        self.counts: dict[KernelKey, Counters] = {}
        self.python_functions = defaultdict[str, set[int]](set)
        self.compiled_lines = defaultdict[str, set[int]](set)
        self.ptx_frames: dict[str, PtxFrames] = {}
        for line in lines:
            self._add(json.loads(line))

    def _add(self, entry: dict[str, Any]) -> None:
        match entry:
            case {"code": path}:
                self.code[Path(path)] = None
            case {"kernel": [digest, symbol], "counters": [path, start, size]}:
                counts = np.fromfile(path, np.int64, size, offset=8 * start)
                self.counts[digest, symbol] = counts + self.counts.get((digest, symbol), 0)
            case {"python": file, "line": line}:
                self.python_functions[os.path.realpath(file)].add(line)
            case {"cubin": digest, "frames": rows}:
                self.ptx_frames[digest] = [(line, tuple(map(SourceLine._make, frames))) for line, frames in rows]
            case {"compiled": places}:
                for file, line in places:
                    self.compiled_lines[os.path.realpath(file)].add(line)
