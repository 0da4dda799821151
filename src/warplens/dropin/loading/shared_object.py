"""Write a small ELF shared library, so that users need no compiler or linker."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from warplens.native.processors import Processor

DATA_OFFSET = 0x100000
"""The data is this far after the code, and begins with the addresses of the imports."""
_PAGE = 0x10000  # Linux on AArch64 may have pages of 4, 16 or 64 KiB.
_CODE_AT = _PAGE
_DATA_AT = _PAGE + DATA_OFFSET
_GLOBAL_FUNCTION = 0x12
_ENTRY_BYTES = 24
_LOAD, _DYNAMIC, _GNU_EH_FRAME, _GNU_STACK = 1, 2, 0x6474E550, 0x6474E551
_UNWIND_HEADER = struct.Struct("<4Bi")
_RELATIVE_SIGNED_WORD, _OMITTED = 0x1B, 0xFF


class _Tag(IntEnum):
    NEEDED = 1
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    RELAENT = 9
    STRSZ = 10
    SYMENT = 11
    SONAME = 14
    VERSYM = 0x6FFFFFF0
    VERDEF = 0x6FFFFFFC
    VERDEFNUM = 0x6FFFFFFD


class _Section(NamedTuple):
    """A section's header. The loader finds tables by their dynamic tags, and only a linker reads these headers."""

    name: str
    type: int
    link: int = 0
    info: int = 0
    entry_bytes: int = 0


_SYMBOLS, _STRINGS = 2, 3
_TEXT = _Section(".text", 1)
_DYNAMIC_SECTION = _Section(".dynamic", 6, _STRINGS, entry_bytes=16)
_TABLES = {
    _Tag.SYMTAB: _Section(".dynsym", 11, _STRINGS, 1, _ENTRY_BYTES),
    _Tag.STRTAB: _Section(".dynstr", 3),
    _Tag.HASH: _Section(".hash", 5, _SYMBOLS, entry_bytes=4),
    _Tag.RELA: _Section(".rela.dyn", 4, _SYMBOLS, entry_bytes=_ENTRY_BYTES),
    _Tag.VERSYM: _Section(".gnu.version", 0x6FFFFFFF, _SYMBOLS, entry_bytes=2),
    _Tag.VERDEF: _Section(".gnu.version_d", 0x6FFFFFFD, _STRINGS, 2),
}


def _hash(name: str) -> int:
    """Return the System V hash of a symbol's name."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def _hash_table(names: Sequence[str]) -> bytes:
    buckets = [0] * len(names)
    chains = [0] * len(names)
    for index, name in list(enumerate(names))[1:]:
        bucket = _hash(name) % len(buckets)
        chains[index] = buckets[bucket]
        buckets[bucket] = index
    return struct.pack(f"<{2 + 2 * len(names)}I", len(buckets), len(chains), *buckets, *chains)


def _padded(data: bytes, unit: int) -> bytes:
    return data + bytes(-len(data) % unit)


def _string_table(names: Iterable[str]) -> tuple[bytes, dict[str, int]]:
    strings = bytearray()
    places = {}
    for name in names:
        places[name] = len(strings)
        strings += name.encode() + b"\0"
    return bytes(strings), places


def _symbol(name: int, offset: int | None) -> bytes:
    """Encode an entry of the symbol table. A symbol without an offset in the code is an import."""
    section, address = (0, 0) if offset is None else (1, _CODE_AT + offset)
    return struct.pack("<IBBHQQ", name, _GLOBAL_FUNCTION, 0, section, address, 0)


def _versions(soname: str, place: int) -> bytes:
    """Encode the version definitions: the file's own entry, and one version that has the same name."""
    layout = struct.Struct("<HHHHIIIII")
    own = layout.pack(1, 1, 1, 1, _hash(soname), 20, layout.size, place, 0)
    return own + layout.pack(1, 0, 2, 1, _hash(soname), 20, 0, place, 0)


def _section_header(section: _Section, name: int, address: int, offset: int, size: int) -> bytes:
    flags = 6 if section is _TEXT else 2
    rest = (section.link, section.info, 8, section.entry_bytes)
    return struct.pack("<IIQQQQIIQQ", name, section.type, flags, address, offset, size, *rest)


def _file_header(machine: int, segments: Sequence[tuple[int, ...]], sections_at: int, sections: int) -> bytes:
    counts = (64, 56, len(segments), 64, sections, _STRINGS)
    header = b"\x7fELF\x02\x01\x01" + struct.pack("<9xHHIQQQIHHHHHH", 3, machine, 1, 0, 64, sections_at, 0, *counts)
    for type, flags, offset, address, size, alignment in segments:
        header += struct.pack("<IIQQQQQQ", type, flags, offset, address, address, size, size, alignment)
    return _padded(header, _PAGE)


def write(
    processor: Processor,
    soname: str,
    code: bytes,
    data: bytes,
    exports: Mapping[str, int],
    imports: Mapping[str, str],
    versioned: bool,
    eh_frame: int | None = None,
) -> bytes:
    """Return a shared library. `exports` maps symbols to offsets in the code, and `imports` maps symbols to libraries.

    If the library is `versioned`, its exports have the soname as their version. Otherwise they satisfy any version.
    `eh_frame` is the offset of the unwind tables in the code, if there are any.
    """
    names = ["", *imports, *exports]
    libraries = list(dict.fromkeys(imports.values()))
    section_names = [section.name for section in (_TEXT, _DYNAMIC_SECTION, *_TABLES.values())]
    strings, places = _string_table([*names, soname, *libraries, *section_names])
    relocations = (
        struct.pack("<QIIq", _DATA_AT + 8 * i, processor.import_relocation, i + 1, 0) for i in range(len(imports))
    )
    tables = {
        _Tag.SYMTAB: bytes(_ENTRY_BYTES) + b"".join(_symbol(places[name], exports.get(name)) for name in names[1:]),
        _Tag.STRTAB: strings,
        _Tag.HASH: _hash_table(names),
        _Tag.RELA: b"".join(relocations),
        _Tag.VERSYM: struct.pack(f"<{len(names)}H", 0, *[1] * len(imports), *[2 if versioned else 1] * len(exports)),
        _Tag.VERDEF: _versions(soname, places[soname]),
    }

    text = _padded(code, 8)
    tags = [(_Tag.NEEDED, places[library]) for library in libraries]
    headers = [bytes(64), _section_header(_TEXT, places[_TEXT.name], _CODE_AT, _CODE_AT, len(code))]
    for tag, table in tables.items():
        address = _CODE_AT + len(text)
        tags.append((tag, address))
        headers.append(_section_header(_TABLES[tag], places[_TABLES[tag].name], address, address, len(table)))
        text += _padded(table, 8)
    tags += [(_Tag.SONAME, places[soname]), (_Tag.STRSZ, len(strings)), (_Tag.SYMENT, _ENTRY_BYTES)]
    tags += [(_Tag.RELASZ, len(tables[_Tag.RELA])), (_Tag.RELAENT, _ENTRY_BYTES), (_Tag.VERDEFNUM, 2)]
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in [*tags, (0, 0)])

    unwinding = []
    if eh_frame is not None:
        # The header points to the tables and has no index, so an unwinder searches them from their start.
        address = _CODE_AT + len(text)
        unwinding.append((_GNU_EH_FRAME, 4, address, address, _UNWIND_HEADER.size, 4))
        text += _UNWIND_HEADER.pack(1, _RELATIVE_SIGNED_WORD, _OMITTED, _OMITTED, eh_frame - len(text) - 4)
    text = _padded(text, _PAGE)
    assert len(text) <= DATA_OFFSET
    data = _padded(data, 8)
    data_offset = _CODE_AT + len(text)
    dynamic_offset = data_offset + len(data)
    dynamic_at = _DATA_AT + len(data)
    headers.append(_section_header(_DYNAMIC_SECTION, places[".dynamic"], dynamic_at, dynamic_offset, len(dynamic)))
    segments = [
        (_LOAD, 5, 0, 0, data_offset, _PAGE),
        (_LOAD, 6, data_offset, _DATA_AT, len(data) + len(dynamic), _PAGE),
        (_DYNAMIC, 6, dynamic_offset, dynamic_at, len(dynamic), 8),
        (_GNU_STACK, 6, 0, 0, 0, 16),
        *unwinding,
    ]
    header = _file_header(processor.elf_machine, segments, dynamic_offset + len(dynamic), len(headers))
    return header + text + data + dynamic + b"".join(headers)
