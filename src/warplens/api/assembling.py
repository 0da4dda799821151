"""Assembling an edited listing into a cubin."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path

from warplens.api.module import read_module
from warplens.assembler import source
from warplens.assembler.assembly import Assembler
from warplens.checks.finding import Finding
from warplens.errors import HazardError, InputError
from warplens.files import replacing
from warplens.readers import Build, limits
from warplens.readers.binary import elf
from warplens.readers.listing.rows import ListedFunction
from warplens.readers.text import decode

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Assembled:
    """The result of `assemble`. `findings` are the hazards that `force` let through, at the listing's lines."""

    cubin: bytes
    findings: list[Finding]
    notes: list[str]


def assemble(
    listing: _Path, into: _Path | bytes, output: _Path | None = None, *, schedule: bool = False, force: bool = False
) -> Assembled:
    """Replace a cubin's kernels with those of a listing, which is a path or a text of several lines.

    `schedule` works out the control words that are missing, and adds the waits and stalls that the edits need. A
    hazard raises `HazardError`, unless `force` is set. The result is also written to `output`, if that is given.
    """
    is_text = isinstance(listing, str) and "\n" in listing
    text = str(listing) if is_text else decode(read_file(listing, limits.TEXT_BYTES))
    file = "listing" if is_text else str(listing)
    assembler, cubin = run(text, file, into, schedule)
    findings = assembler.findings
    if findings and not force:
        more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
        raise HazardError(f"{findings[0].source}: {findings[0].kind}: {findings[0].message}{more}", findings)
    if output is not None:
        write(cubin, Path(output), file)
    return Assembled(cubin, findings, assembler.notes)


def run(text: str, file: str, into: _Path | bytes, schedule: bool) -> tuple[Assembler, bytes]:
    """Assemble a listing's text. Return the assembler, which has the findings and notes, and the new cubin."""
    limits.enforce("the size of the listing", len(text), limits.TEXT_BYTES)
    functions = source.functions_of(text)
    assembler = Assembler(_original(into, functions), file, schedule)
    try:
        return assembler, assembler.assemble(functions)
    except (struct.error, IndexError, OverflowError) as error:
        raise InputError(f"the cubin is damaged, in a table that has to be rewritten: {error}") from None


def _original(into: _Path | bytes, functions: list[ListedFunction]) -> bytes:
    """Find the cubin that has the listed functions, in any input that contains one or compiles to one."""
    if isinstance(into, bytes) and elf.is_cubin(into):
        return into
    if not isinstance(into, bytes | bytearray) and os.path.isfile(into):
        with open(into, "rb") as file:
            if elf.is_cubin(file.read(20)):
                return read_file(into, limits.CUBIN_BYTES)
    kernels = read_module(into, functions[0].arch, Build()).internal.info.kernels
    listed = {function.name for function in functions}
    images = {kernel.image for kernel in kernels if kernel.name in listed} or {kernel.image for kernel in kernels}
    if len(images) != 1 or (image := images.pop()) is None:
        raise InputError("the original must be a cubin, or an input in which one cubin has the listed kernels")
    return image


def write(cubin: bytes, path: Path, listing: str) -> None:
    with replacing(path, listing) as file:
        file.write(cubin)


def read_file(path: _Path, most: int) -> bytes:
    try:
        limits.enforce(f"the size of {path}", os.stat(path).st_size, most)
        with open(path, "rb") as file:
            data = file.read(most + 1)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None
    limits.enforce(f"the size of {path}", len(data), most)
    return data
