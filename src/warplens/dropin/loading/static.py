"""Bind the calls to a runtime that is linked into a file to ours, as relinking it would.

The first instruction of each documented function becomes a jump. That is done in memory, before any code of the file
has run. The functions are found by their symbols, so a stripped file is left as it is.
"""

import ctypes
import mmap
import struct
from typing import Any

import numpy as np

from warplens.dropin import abi
from warplens.dropin.loading import objects

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")]
)
_FUNCTION = 2
_JUMP = struct.Struct("<2sQ2s")
_ONLY_BEFORE_13 = "cudaThreadSynchronize"  # Earlier runtimes have other structures under the same names.
_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int]


def _has_shared_runtime(elf: Any) -> bool:
    dynamic = elf.get_section_by_name(".dynamic")
    return bool(dynamic) and any(tag.needed.startswith("libcudart.") for tag in dynamic.iter_tags("DT_NEEDED"))


def runtime_functions(path: str) -> dict[str, int]:
    """Where a file defines the functions of CUDA 13's runtime."""
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        elf: Any = ELFFile(file)
        table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
        if not table or _has_shared_runtime(elf):
            return {}
        symbols = np.frombuffer(table.data(), _SYMBOL)
        names = table.stringtable.data()
    defined = symbols[(symbols["info"] & 0xF == _FUNCTION) & (symbols["section"] != 0)]
    found = {
        names[start : names.index(0, start)].decode(errors="replace"): address
        for start, address in zip(defined["name"].tolist(), defined["at"].tolist(), strict=True)
        if names.startswith((b"cuda", b"__cuda"), start)
    }
    if "__cudaRegisterFatBinary" not in found or _ONLY_BEFORE_13 in found:
        return {}
    return {name: found[name] for name in abi.exports(abi.RUNTIME) if name in found}


def bind(path: str, base: int) -> None:
    """`base` is how far the file's code has been moved in loading."""
    functions = runtime_functions(path)
    if not functions:
        return
    start = base + min(functions.values()) & -mmap.PAGESIZE
    size = base + max(functions.values()) + _JUMP.size - start
    # Other threads may be running code in these pages, so they stay executable.
    if _LIBC.mprotect(start, size, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        return
    for name, address in functions.items():
        jump = _JUMP.pack(b"\x48\xb8", objects.address_of(abi.RUNTIME, name), b"\xff\xe0")  # mov rax; jmp rax
        ctypes.memmove(base + address, jump, len(jump))
    _LIBC.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC)
