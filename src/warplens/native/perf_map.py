"""Name the generated code for Linux's `perf`, which looks for the names in /tmp/perf-PID.map.

Each line of that file is `START SIZE NAME`, with both numbers in hexadecimal and without `0x`
(tools/perf/Documentation/jit-interface.txt in Linux). This module is imported only under `WARPLENS_DEBUG=perf`.
"""

import os
import struct
from collections.abc import Iterator, Mapping

from warplens import settings
from warplens.errors import InputError

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")  # Type, offset, size and linked section.
_SYMBOL = struct.Struct("<IB3xQQ")  # Name, type and binding, offset in the section, and size.
_SYMBOL_TABLE = 2
_FUNCTION = 2

_lines: list[str] = []


def add(code: bytes, addresses: Mapping[str, int], label: str = "") -> None:
    """Add the functions of a linked object file to the map, each under `label` or else under its own symbol.

    `addresses` has only the exported functions. The private ones are found from those, since they share one section.
    """
    functions = list(_functions(code))
    section = next((addresses[name] - offset for name, offset, _ in functions if name in addresses), None)
    if section is not None:
        lines = [f"{section + offset:x} {size:x} {label or name}\n" for name, offset, size in functions]
        _lines.extend(lines)
        _append(lines)


def _functions(code: bytes) -> Iterator[tuple[str, int, int]]:
    """Yield the name, the offset in its section and the size of each function in an ELF object file."""
    if not code.startswith(_ELF64_LITTLE_ENDIAN):
        raise InputError("WARPLENS_DEBUG has 'perf', which needs Linux on a little-endian 64-bit processor")
    table, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
    _, start, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    strings = sections[link][1]
    for name, info, offset, length in _SYMBOL.iter_unpack(code[start : start + size]):
        if info & 15 == _FUNCTION and length:
            yield code[strings + name : code.index(0, strings + name)].decode(), offset, length


def _append(lines: list[str]) -> None:
    """Append to the map, which another compiler in this process may use too. A symbolic link is never followed."""
    path = f"/tmp/perf-{os.getpid()}.map"
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "wb") as file:
            file.write("".join(lines).encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"WARPLENS_DEBUG has 'perf', but {path} can't be written: {error.strerror}") from None


def _copy_for_child() -> None:
    """Give a forked child a map of its own, since it runs its parent's code under another process id."""
    if settings.debugs("perf"):
        _append(_lines)


os.register_at_fork(after_in_child=_copy_for_child)
