"""Bind the runtime library of the CuTe DSL to our CUDA runtime.

That library has a stripped copy of NVIDIA's runtime. For programs that bring their own, the wheel has the same
functions as a static library, which its manual tells them to link. So we link that with our runtime, in memory, and
redirect each function that the shared library exports to its twin.
"""

import ctypes
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from warplens.dropin import abi
from warplens.dropin.loading import imports, objects, static
from warplens.readers.binary.elf import MAGIC, Elf

_ARCHIVE = "libcuda_dialect_runtime_static.a"
_INTERFACE = ("_cu", "cuda_dialect", "CuteDSL")
_ARCHIVE_MAGIC = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60
_MEMBER_SIZE = slice(48, 58)
_linked: list[object] = []
"""The code that the program may call until it ends."""


def _object_files(archive: bytes) -> Iterator[bytes]:
    position = len(_ARCHIVE_MAGIC)
    while position < len(archive):
        start = position + _MEMBER_HEADER_BYTES
        end = start + int(archive[position:start][_MEMBER_SIZE])
        if archive.startswith(MAGIC, start):
            yield archive[start:end]
        position = end + end % 2


def _bind_library(path: Path) -> None:
    """Load and redirect a library, unless the static one is missing or needs functions that our runtime lacks."""
    from warplens.native import jit  # Most programs have no such library.

    archive = path.with_name(_ARCHIVE)
    if not archive.is_file():
        return
    members = list(_object_files(archive.read_bytes()))
    symbols = [symbol for member in members for symbol in Elf(member).symbols()]
    defined = {symbol.name for symbol in symbols if symbol.section and symbol.is_function}
    needed = {symbol.name for symbol in symbols if symbol.name.startswith("cuda")} - defined
    if not needed <= set(abi.exports(abi.RUNTIME)):
        return
    library = ctypes.CDLL(str(path))
    twins = sorted(name for name in defined if name.startswith(_INTERFACE) and hasattr(library, name))
    code = jit.link(members, {name: objects.address_of(abi.RUNTIME, name) for name in needed}, twins)
    _linked.append(code)
    static.redirect({objects.address_of(str(path), name): code.addresses[name] for name in twins})


def _bind(runtime: ModuleType) -> None:
    """Bind the DSL's runtime libraries. Versions before 4.3 have none, and use the driver."""
    if find := getattr(runtime, "find_runtime_libraries", None):
        for path in find(enable_tvm_ffi=False):
            _bind_library(Path(path).resolve())


def prepare() -> None:
    """Bind the DSL, now or when it is imported."""
    imports.after_import("cutlass.cute.runtime", _bind)
