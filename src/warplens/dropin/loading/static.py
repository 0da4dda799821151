"""What Python needs to know about statically linked CUDA runtimes. `binding` redirects them as they are loaded."""

import ctypes
import itertools
import mmap
from collections.abc import Mapping

from warplens.dropin import abi
from warplens.dropin.loading import objects
from warplens.dropin.loading.state import REDIRECT_SYMBOL
from warplens.dropin.loading.texts import IN_EVERY_RUNTIME, ONLY_BEFORE_13, ONLY_IN_12, SONAME_PREFIX
from warplens.errors import Error
from warplens.native import instruction_cache
from warplens.readers.binary.elf import SYMBOL_LAYOUT, Elf

_NEEDED = 1
_MARKS = (IN_EVERY_RUNTIME, ONLY_BEFORE_13, ONLY_IN_12)
_MARKS_OF_OLD_RUNTIMES = {IN_EVERY_RUNTIME, ONLY_BEFORE_13}
_Redirect = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)


def _has_shared_runtime(elf: Elf) -> bool:
    names, prefix = elf.named(".dynstr"), SONAME_PREFIX.encode()
    return any(tag == _NEEDED and names.startswith(prefix, name) for tag, name in elf.table(".dynamic", "<qQ"))


def _marks(path: str) -> set[str]:
    """Return the functions that a file defines, among those by which a runtime and its release are known."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            elf = Elf(data)
            table = elf.by_name.get(".symtab") or elf.by_name.get(".dynsym")
            if not table or _has_shared_runtime(elf):
                return set()
            names = elf.contents(elf.sections[table.link])
            if IN_EVERY_RUNTIME.encode() not in names:
                return set()
            defined = [name for name, _, _, section, *_ in elf.table(table.name, SYMBOL_LAYOUT) if section]
    except (Error, OSError, ValueError):
        return set()
    wanted = {f"{mark}\0".encode(): mark for mark in _MARKS}
    return {mark for text, mark in wanted.items() if any(names.startswith(text, start) for start in defined)}


def has_old_runtime(path: str) -> bool:
    """Whether a file's symbols show a runtime from before CUDA 12."""
    return _marks(path) == _MARKS_OF_OLD_RUNTIMES


def has_runtime(path: str) -> bool:
    """Whether a file is a shared object with a runtime of its own, of a release that warplens serves."""
    marks = _marks(path)
    return IN_EVERY_RUNTIME in marks and marks != _MARKS_OF_OLD_RUNTIMES


def redirect(targets: Mapping[int, int]) -> None:
    """Make the function at each address, all in one file, jump to its target."""
    jumps = (ctypes.c_uint64 * (2 * len(targets)))(*itertools.chain(*targets.items()))
    _Redirect(objects.address_of(abi.LIBRARIES, REDIRECT_SYMBOL))(jumps, len(targets))
    instruction_cache.synchronize_cores()
