"""Match a process's module handles to its cubins. CUPTI reports each cubin that is loaded, but not its handle."""

import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path

from warplens.errors import UnsupportedError
from warplens.readers.binary.elf import Elf


@dataclass
class _Cubin:
    context: int
    file: Path
    kernels: frozenset[str]
    handle: int | None = None


class LoadedCubins:
    """The loaded cubins, by CUPTI's module number. They are kept on disk, since a program may load gigabytes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[int, _Cubin] = {}
        self._lock = threading.Lock()

    def add(self, context: int, number: int, cubin: bytes) -> None:
        file = self._folder / f"{hashlib.sha256(cubin).hexdigest()}.cubin"
        kernels = frozenset(symbol.name for symbol in Elf(cubin).symbols() if symbol.is_entry)
        with self._lock:
            if not file.exists():
                file.write_bytes(cubin)
            self._loaded[number] = _Cubin(context, file, kernels)

    def remove(self, number: int) -> None:
        with self._lock:
            self._loaded.pop(number, None)

    def numbers(self) -> set[int]:
        with self._lock:
            return set(self._loaded)

    def bind(self, handle: int, earlier: set[int]) -> None:
        """Give a new module handle to its cubin, if exactly one was loaded since the modules in `earlier`."""
        with self._lock:
            new = [each for number, each in self._loaded.items() if number not in earlier and each.handle is None]
            if len(new) == 1:
                new[0].handle = handle

    def cubin(self, context: int, handle: int, symbol: str) -> bytes:
        """Find the cubin of a module that has a kernel. Refuse if several different cubins could be the one."""
        with self._lock:
            having = [each for each in self._loaded.values() if each.context == context and symbol in each.kernels]
            bound = [each for each in having if each.handle == handle]
            candidates = bound or [each for each in having if each.handle is None]
            if len(candidates) == 1:
                candidates[0].handle = handle
        files = {each.file for each in candidates}
        if not files:
            raise UnsupportedError("CUPTI did not give its code")
        if len(files) > 1:
            raise UnsupportedError("several libraries have a kernel of this name, and CUPTI does not say whose this is")
        return files.pop().read_bytes()
