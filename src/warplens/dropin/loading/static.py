"""Redirect the calls to a statically linked CUDA runtime to ours, as relinking the file would.

The first instruction of each documented function becomes a jump. That is done in memory, before any code of the file
has run. The functions are found by their symbols, so a stripped file is left as it is.
"""

import ctypes
import itertools
import mmap
from collections.abc import Mapping

import numpy as np

from warplens.dropin import abi
from warplens.dropin.loading import objects
from warplens.errors import Error
from warplens.native import instruction_cache
from warplens.native.processors import this_processor
from warplens.readers.binary.elf import Elf

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")]
)
_FUNCTION = 2
_NEEDED = 1
_ONLY_BEFORE_13 = "cudaThreadSynchronize"  # Earlier runtimes have other structures under the same names.
_ONLY_IN_12 = "cudaGetDeviceProperties_v2"
_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int]


def _has_shared_runtime(elf: Elf) -> bool:
    names = elf.named(".dynstr")
    return any(tag == _NEEDED and names.startswith(b"libcudart.", name) for tag, name in elf.table(".dynamic", "<qQ"))


def _functions(elf: Elf, table_name: str, prefixes: tuple[bytes, ...]) -> dict[str, int]:
    """Return the offset of each function that a symbol table defines, among those with one of the prefixes.

    A function that has no room for a jump is left out. On AArch64 the runtime has one, which only returns null.
    """
    table = elf.by_name[table_name]
    symbols = np.frombuffer(elf.contents(table), _SYMBOL)
    names = elf.contents(elf.sections[table.link])
    if not any(prefix in names for prefix in prefixes):
        return {}
    processor = this_processor()
    has_room = symbols["size"] + processor.function_alignment > len(processor.jump(0))
    defined = symbols[(symbols["info"] & 0xF == _FUNCTION) & (symbols["section"] != 0) & has_room]
    return {
        names[start : names.index(0, start)].decode(errors="replace"): address
        for start, address in zip(defined["name"].tolist(), defined["at"].tolist(), strict=True)
        if names.startswith(prefixes, start)
    }


def _own_runtime(path: str) -> dict[str, int]:
    """Return the offset of each function of a runtime of any release that a file defines."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        elf = Elf(data)
        table = elf.by_name.get(".symtab") or elf.by_name.get(".dynsym")
        if not table or _has_shared_runtime(elf):
            return {}
        found = _functions(elf, table.name, (b"cuda", b"__cuda"))
    return found if "__cudaRegisterFatBinary" in found else {}


def _is_too_old(found: Mapping[str, int]) -> bool:
    return _ONLY_BEFORE_13 in found and _ONLY_IN_12 not in found


def has_old_runtime(path: str) -> bool:
    """Whether a file's symbols show a runtime from before CUDA 12."""
    try:
        return _is_too_old(_own_runtime(path))
    except (Error, OSError, ValueError):
        return False


def runtime_functions(path: str) -> dict[tuple[str, str], int]:
    """Return the offset of each function of a runtime that a file defines, by our runtime's soname and its symbol."""
    found = _own_runtime(path)
    if _is_too_old(found):
        return {}
    soname = abi.RUNTIMES[12 if _ONLY_IN_12 in found else 13]
    return {(soname, name): found[name] for name in abi.exports(soname) if name in found}


def has_runtime(path: str) -> bool:
    """Whether a file is a shared object with a runtime of its own."""
    try:
        return bool(runtime_functions(path))
    except (Error, OSError, ValueError):
        return False


def redirect(targets: Mapping[int, int]) -> None:
    """Make the function at each address, all in one file, jump to its target.

    A jump may reach into the padding after a short function. If one would reach the next function, none is written.
    """
    jump_to = this_processor().jump
    length = len(jump_to(0))
    if not targets or any(second - first < length for first, second in itertools.pairwise(sorted(targets))):
        return
    start = min(targets) & -mmap.PAGESIZE
    size = max(targets) + length - start
    # Other threads may be running code in these pages, so they stay executable.
    if _LIBC.mprotect(start, size, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        return
    for address, target in targets.items():
        ctypes.memmove(address, jump_to(target), length)
    instruction_cache.flush(start, size)
    _LIBC.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC)


def bind(path: str, base: int) -> None:
    """Redirect the runtime in a loaded file. `base` is the address at which the file was loaded."""
    redirect({base + at: objects.address_of(*ours) for ours, at in runtime_functions(path).items()})
