"""Fatbins, and the host files that carry them: objects, archives, shared libraries and executables."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers import limits
from warplens.readers.binary.elf import Buffer

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_HEADER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<HxxIQI8xI8xQ8xQ")
_LZ4 = 0x2000
_ZSTD = 0x8000
_SPECIFIC = 0x100000
_FAMILY = 0x200000


class ImageKind(IntEnum):
    PTX = 1
    CUBIN = 2
    LTO_IR = 8


@dataclass(frozen=True)
class FatbinImage:
    """One cubin, PTX file or piece of LTO-IR in a fatbin. It stays compressed until it is read."""

    kind: ImageKind
    arch: Arch
    file: Buffer
    start: int
    stored_bytes: int
    flags: int
    full_bytes: int

    def stored(self) -> bytes:
        """Return the image's bytes as the file has them, perhaps compressed."""
        return self.file[self.start : self.start + self.stored_bytes]

    def read(self) -> bytes:
        """Return the image's contents, decompressed."""
        compressed = self.flags & (_LZ4 | _ZSTD)
        size = self.full_bytes if compressed else self.stored_bytes
        limits.enforce("the size of an image in a fatbin", size, limits.CUBIN_BYTES)
        stored = self.stored()
        if not compressed:
            return stored
        import lz4.block
        import zstandard

        try:
            if self.flags & _LZ4:
                return bytes(lz4.block.decompress(stored, uncompressed_size=size))
            return zstandard.ZstdDecompressor().stream_reader(stored).read(size)
        except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
            raise InputError(f"this fatbin is damaged: {error}") from None


@dataclass(frozen=True)
class Fatbin:
    """The code of one source file, for several architectures."""

    file: Buffer
    start: int
    end: int
    images: tuple[FatbinImage, ...]

    def read(self) -> bytes:
        return self.file[self.start : self.end]


def fatbins(file: Buffer) -> Iterator[Fatbin]:
    """Find the fatbins in a host file. Every host format stores them verbatim, so a search for their header does it."""
    position = file.find(MAGIC)
    while 0 <= position <= len(file) - _HEADER.size:
        start = position + _HEADER.size
        end = start + _HEADER.unpack_from(file, position)[0]
        # Host code that handles fatbins has the magic number among its constants, so check the first entry too.
        is_real = position == 0 or file[start + 2 : start + 4] == b"\x01\x01"
        if is_real and end > len(file):
            raise InputError("this fatbin is cut short")
        if is_real:
            yield Fatbin(file, position, end, tuple(_entries(file, start, end)))
        position = file.find(MAGIC, end if is_real else start)


def _entries(file: Buffer, position: int, end: int) -> Iterator[FatbinImage]:
    while position + _ENTRY.size <= end:
        kind, header, padded, compressed, number, flags, full = _ENTRY.unpack_from(file, position)
        if header < _ENTRY.size or position + header + padded > end or compressed > padded:
            raise InputError("this fatbin is damaged: an image does not fit in it")
        if kind in tuple(ImageKind):
            arch = Arch(number, "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else "")
            yield FatbinImage(ImageKind(kind), arch, file, position + header, compressed or padded, flags, full)
        position += header + padded
