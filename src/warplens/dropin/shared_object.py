"""Write a small ELF shared library for x86-64, so that users need no compiler or linker."""

import struct
from collections.abc import Mapping, Sequence

_PAGE = 0x1000
_NEEDED, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _RELAENT, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 7, 8, 9, 10, 11, 14
_VERSYM, _VERDEF, _VERDEFNUM = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFD
_GLOBAL_FUNCTION, _GLOB_DAT, _LOAD, _DYNAMIC, _GNU_STACK = 0x12, 6, 1, 2, 0x6474E551
DATA_OFFSET = 0x100000
"""The data is this far after the code, and begins with the addresses of the imports."""


def _hash(name: str) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def _hash_table(names: Sequence[str]) -> bytes:
    buckets, chains = [0] * len(names), [0] * len(names)
    for index, name in list(enumerate(names))[1:]:
        bucket = _hash(name) % len(buckets)
        buckets[bucket], chains[index] = index, buckets[bucket]
    return struct.pack(f"<{2 + 2 * len(names)}I", len(buckets), len(chains), *buckets, *chains)


def _padded(data: bytes, unit: int) -> bytes:
    return data + bytes(-len(data) % unit)


def write(soname: str, code: bytes, data: bytes, exports: Mapping[str, int], imports: Mapping[str, str]) -> bytes:
    """`exports` are offsets in the code, and their version is the soname. `imports` come with their libraries."""
    names, libraries = ["", *imports, *exports], list(dict.fromkeys(imports.values()))
    strings, places = b"", dict[str, int]()
    for name in (*names, soname, *libraries):
        places[name], strings = len(strings), strings + name.encode() + b"\0"
    code_at, data_at = _PAGE, _PAGE + DATA_OFFSET
    symbols = bytes(24) + b"".join(
        struct.pack(
            "<IBBHQQ", places[name], _GLOBAL_FUNCTION, 0, name in exports, code_at + exports.get(name, -code_at), 0
        )
        for name in names[1:]
    )
    tables = {
        _SYMTAB: symbols,
        _STRTAB: strings,
        _HASH: _hash_table(names),
        _RELA: b"".join(struct.pack("<QIIq", data_at + 8 * i, _GLOB_DAT, i + 1, 0) for i in range(len(imports))),
        _VERSYM: struct.pack(f"<{len(names)}H", 0, *[1] * len(imports), *[2] * len(exports)),
        _VERDEF: b"".join(
            struct.pack("<HHHHIIIII", 1, base, 2 - base, 1, _hash(soname), 20, 28 * base, places[soname], 0)
            for base in (1, 0)
        ),
    }
    text, tags = _padded(code, 8), [(_NEEDED, places[library]) for library in libraries]
    for tag, table in tables.items():
        tags.append((tag, code_at + len(text)))
        text += _padded(table, 8)
    tags += [(_SONAME, places[soname]), (_STRSZ, len(strings)), (_SYMENT, 24), (_RELASZ, 24 * len(imports))]
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in [*tags, (_RELAENT, 24), (_VERDEFNUM, 2), (0, 0)])
    text, data = _padded(text, _PAGE), _padded(data, 8)
    end = code_at + len(text)
    segments = [
        (_LOAD, 5, 0, 0, end, _PAGE),
        (_LOAD, 6, end, data_at, len(data) + len(dynamic), _PAGE),
        (_DYNAMIC, 6, end + len(data), data_at + len(data), len(dynamic), 8),
        (_GNU_STACK, 6, 0, 0, 0, 16),
    ]
    header = b"\x7fELF\x02\x01\x01" + struct.pack(
        "<9xHHIQQQIHHHHHH", 3, 62, 1, 0, 64, 0, 0, 64, 56, len(segments), 64, 0, 0
    )
    header += b"".join(struct.pack("<IIQQQQQQ", t, f, o, at, at, n, n, align) for t, f, o, at, n, align in segments)
    return _padded(header, _PAGE) + text + data + dynamic
