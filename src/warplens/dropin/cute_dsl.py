"""Bind the runtime library of the CuTe DSL to our CUDA runtime.

That library has a stripped copy of NVIDIA's runtime. For programs that bring their own, the wheel has the same
functions as a static library, which its manual tells them to link. So we link that with our runtime, in memory, and
redirect each function that the shared library exports to its twin.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path

from warplens.dropin import abi
from warplens.dropin.loading import objects, static
from warplens.native import jit
from warplens.readers.binary.elf import MAGIC, Elf

_ARCHIVE = "libcuda_dialect_runtime_static.a"
_ARCHIVE_MAGIC = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60
_MEMBER_SIZE = slice(48, 58)
_linked: list[jit.LinkedCode] = []
"""The code that the program may call until it ends."""


def _object_files(archive: bytes) -> Iterator[bytes]:
    position = len(_ARCHIVE_MAGIC)
    while position < len(archive):
        start = position + _MEMBER_HEADER_BYTES
        end = start + int(archive[position:start][_MEMBER_SIZE])
        if archive.startswith(MAGIC, start):
            yield archive[start:end]
        position = end + end % 2


def bind(path: str, base: int) -> None:
    """Redirect the library that was loaded at `base`. It is left as it is if the static one is not beside it."""
    archive = Path(path).resolve().with_name(_ARCHIVE)
    if not archive.is_file():
        return
    members = list(_object_files(archive.read_bytes()))
    symbols = [symbol for member in members for symbol in Elf(member).symbols()]
    defined = {symbol.name for symbol in symbols if symbol.section}
    needed = {symbol.name for symbol in symbols if symbol.name.startswith("cuda")} - defined
    if not needed <= abi.FUNCTIONS.keys():
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        exported = static.functions(Elf(data), ".dynsym", (b"_cu", b"cuda_dialect", b"CuteDSL"))
    twins = sorted(defined & exported.keys())
    code = jit.link(members, {name: objects.address_of(abi.RUNTIME, name) for name in needed}, twins)
    _linked.append(code)
    static.redirect({base + exported[name]: code.addresses[name] for name in twins})
