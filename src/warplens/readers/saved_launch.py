"""Write the archive of a saved launch, and validate one that is untrusted.

docs/capturing.md has the format's main members. The manifest, `launch.json`, may also have the keys below.

From a GPU (since version 2, as are `parameters` and a buffer's `size`):

- `gpu` has the GPU's `name`, a `fault` and `has_result`.
- `constants` names the members `constants/N`.
- A buffer may be marked `is_variable`. Its `changed` lists pieces of 64 KiB, whose bytes follow each other in
  `results/N`.

From warplens:

- `module` has the address of each member `module/NAME`, which holds the module's variables.
- `heap` has the offset and size of each allocation in the member `heap`.
- `managed` has the address of each `__managed__` variable that lies in a buffer.
- A buffer may be marked `is_read_only`.

From warplens, since version 3:

- `left_out` has the address and size of each allocation that is not saved.
- `textures` has the descriptors, and `blind_spots` has notes for `check`.
- `sources` names the members `sources/N`, which have the text of the user's own source files.
- A parameter has a `name` if a framework has declared it, and `is_prebuilt` marks a framework's own code.
- A buffer's last `slack` bytes lie past its end.
- With `tracks_undefined`, a buffer that `has_written_bytes` has a member `written_bytes/N`, with a one for each byte
  that is wholly written, lowest bit first. If it also `has_written_bits`, `written_bits/N` has the written bits of each
  other byte.
"""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.errors import InputError
from warplens.files import replacing
from warplens.program.module import KernelInfo
from warplens.readers import limits
from warplens.readers.binary import elf

FORMAT = "warplens launch"
VERSION = 3
PIECE_BYTES = 1 << 16
"""The changes that a GPU made to a buffer are stored in pieces of this size."""
MANIFEST = "launch.json"
_LARGEST = {MANIFEST: 64 * limits.MIB, "code.cubin": limits.CUBIN_BYTES, "parameters": 1 << 16, "heap": 8 * limits.MIB}
_DAMAGE = (OSError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError)
_HIGHEST_ADDRESS = 1 << 50


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a zip archive, as that of a saved launch does."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(4) == b"PK\x03\x04"
    return False


@contextlib.contextmanager
def writing(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a new archive, which replaces `path` only once it is complete."""
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        yield archive


def manifest(kernel: KernelInfo) -> dict[str, Any]:
    """Return the part of a manifest that is the same for all launches of a kernel."""
    parameters = [
        {"offset": each.offset, "size": each.size, "type": str(each.type) if each.type else None}
        | ({"name": each.name} if each.name else {})
        for each in kernel.parameters or ()
    ]
    return {"format": FORMAT, "version": VERSION, "kernel": kernel.name, "parameters": parameters}


def write_manifest(archive: zipfile.ZipFile, contents: dict[str, Any]) -> None:
    archive.writestr(MANIFEST, json.dumps(contents, indent=1))


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    """Report any error in using an archive's contents as damage to the file."""
    try:
        yield
    except (*_DAMAGE, AttributeError, OverflowError) as error:
        raise InputError(f"this saved launch is damaged: {error}") from None


def read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Read and validate the manifest, and give every buffer's entry a `size`.

    Sizes are checked before anything is unpacked.
    """
    sizes = {member.filename: member.file_size for member in archive.filelist}
    before = sum(size for name, size in sizes.items() if not name.startswith("results/"))
    limits.enforce("the size of a launch", before, limits.LAUNCH_BYTES + limits.CUBIN_BYTES)
    for name, most in _LARGEST.items():
        limits.enforce(f"the size of a saved launch's {name}", sizes.get(name, 0), most)
    sources = sum(size for name, size in sizes.items() if name.startswith("sources/"))
    limits.enforce("the size of a saved launch's sources", sources, limits.TEXT_BYTES)
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.filelist):
        raise ValueError("it is compressed by another method than Deflate")
    if MANIFEST not in sizes:
        raise InputError("this zip archive is not a saved launch; unpack it, and give a file from it")
    found: dict[str, Any] = json.loads(archive.read(MANIFEST))
    if found["format"] != FORMAT:
        raise ValueError("it has another format")
    if found["version"] not in range(1, VERSION + 1):
        raise InputError(f"this launch was saved in version {found['version']} of the format; update warplens")
    for number, entry in enumerate(found["buffers"]):
        size = entry.setdefault("size", sizes[f"buffers/{number}"])
        address = entry["address"]
        if size != sizes[f"buffers/{number}"] or type(address) is not int or not 0 < address < _HIGHEST_ADDRESS - size:
            raise ValueError(f"buffer {number} has a wrong size or address")
        if type(slack := entry.get("slack", 0)) is not int or not 0 <= slack <= size:
            raise ValueError(f"buffer {number} has a wrong slack")
        starts = [PIECE_BYTES * int(piece) for piece in entry.get("changed", ())]
        is_in_order = starts == sorted(set(starts)) and all(0 <= start < size for start in starts)
        has_result = found.get("gpu", {}).get("has_result")
        changed = sum(min(size - start, PIECE_BYTES) for start in starts)
        if not is_in_order or has_result and changed != sizes[f"results/{number}"]:
            raise ValueError(f"the result of buffer {number} does not fit it")
    return found


def read_cubin(archive: zipfile.ZipFile) -> bytes:
    """Read the launch's code, which must be a cubin: any other kind of input would be passed to a compiler."""
    code = archive.read("code.cubin")
    if not elf.is_cubin(code):
        raise ValueError("its code is not a cubin")
    return code
