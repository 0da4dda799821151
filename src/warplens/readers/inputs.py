"""Recognise an input's kind by its content, never by its name, and hand it to the reader of that kind."""

import mmap
import re
import stat
from dataclasses import replace
from pathlib import Path

from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.program.module import Kernels, ModuleInfo
from warplens.readers import cuda, limits
from warplens.readers.binary import cubin, elf, fatbin, images, ptx
from warplens.readers.choice import DEFAULT_ARCH, choose_arch
from warplens.readers.cuda.build import Build
from warplens.readers.listing import profiles, rows
from warplens.readers.text import decode, plain, plain_source, unformatted
from warplens.readers.toolchain import linker

_HOST_FILES = (elf.MAGIC, fatbin.MAGIC[:4], b"!<arch>\n", b"MZ\x90\x00", b"\xcf\xfa\xed\xfe")
_LTO_IR = (b"BC\xc0\xde", b"\xed\x43\x4e\x7f")
_DIRECTIVE = re.compile(r"^[ \t]*#\s*(?:include|define)\b", re.MULTILINE)
_SAMPLE_CHARACTERS = 4 * limits.MIB


def read_path(path: Path, arch: Arch | None, build: Build) -> ModuleInfo:
    """Read a file of any supported kind, or a folder of cubins."""
    try:
        if path.is_dir():
            return _read_folder(path, arch)
        with path.open("rb") as file:
            status = path.stat()
            if stat.S_ISREG(status.st_mode) and status.st_size:
                limits.enforce("the size of the file", status.st_size, limits.BINARY_BYTES)
                if not file.read(8).startswith(_HOST_FILES):
                    limits.enforce("the size of a text file", status.st_size, limits.TEXT_BYTES)
                data: elf.Buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                data = file.read(limits.TEXT_BYTES + 1)
                limits.enforce("the size of piped input", len(data), limits.TEXT_BYTES)
        return read_bytes(data, arch, replace(build, folder=path.parent), path.name)
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_bytes(data: elf.Buffer, arch: Arch | None, build: Build, name: str = "input") -> ModuleInfo:
    """Read the contents of a file: a cubin, a host file that holds fatbins, LTO-IR or text."""
    if elf.is_cubin(data):
        limits.enforce("the size of a cubin", len(data), limits.CUBIN_BYTES)
        return _read_cubins([data[:]], arch)
    if data[:8].startswith(_HOST_FILES):
        return images.read(data, arch)
    if data[:4] in _LTO_IR:
        return _read_lto(data[:], arch)
    limits.enforce("the size of a text file", len(data), limits.TEXT_BYTES)
    return read_text(decode(data[:]), arch, build, name)


def read_text(text: str, arch: Arch | None, build: Build, name: str = "input") -> ModuleInfo:
    """Read a listing, PTX or CUDA source."""
    limits.enforce("the size of the text", len(text), limits.TEXT_BYTES)
    original = text
    text = plain(text)
    if not text or text.isspace():
        raise InputError("the input is empty")
    sample = text[:_SAMPLE_CHARACTERS]
    is_source = _is_source(sample)
    is_ptx = ptx.is_ptx(sample)
    if not (is_source or is_ptx) or _holds_listing(sample):
        from warplens.readers.listing import reader

        return reader.read(text, arch)
    text = _unfenced(plain_source(original))
    if is_ptx and not re.search(r"^[^/\n]*__global__", sample, re.MULTILINE):
        return ptx.read(text, arch, name)
    return cuda.read(text, arch or DEFAULT_ARCH, name, build)


def _is_source(text: str) -> bool:
    """Whether a text looks like CUDA C++."""
    return "__global__" in text or "#" in text and bool(_DIRECTIVE.search(text))


def _holds_listing(text: str) -> bool:
    """Whether a text has a listing outside its comments.

    A forum post may show a source together with its listing, but a source quotes a listing only in a comment.
    """
    if profiles.has_header(text):
        return True
    uncommented = re.sub(r"/\*(?![ 0-9a-fx]+\*/).*?(?:\*/|\Z)", "", unformatted(text), flags=re.DOTALL)
    lines = (line[:300] for line in uncommented.split("\n") if re.search(r"\bU?R\d", line))
    return sum(map(rows.looks_like_instruction, lines)) > 2


def _unfenced(text: str) -> str:
    """Extract the source or PTX from a Markdown text's fenced blocks. Return other text unchanged."""
    fenced = re.findall(r"^```.*\n((?:(?!```).*\n)*)```", text, re.MULTILINE)
    return "".join(block for block in fenced if _is_source(block) or ptx.is_ptx(block)) or text


def _read_cubins(cubins: list[bytes], arch: Arch | None) -> ModuleInfo:
    """Read the cubins that are for the chosen architecture, or for the newest one whose code runs on it."""
    notes: list[str] = []
    present = frozenset(map(cubin.arch_of, cubins))
    earlier = [other for other in present if arch and other.runs_on(arch)]
    if arch and earlier and all(other.number != arch.number for other in present):
        chosen = max(earlier, key=lambda other: other.number)
        notes.append(f"using code for {chosen}, which runs on {arch}")
    else:
        chosen = choose_arch(present, arch, notes)
    kernels = Kernels.joined(cubin.kernels(image) for image in cubins if cubin.arch_of(image) == chosen)
    return ModuleInfo(kernels, tuple(notes), other_archs=present)


def _read_folder(folder: Path, arch: Arch | None) -> ModuleInfo:
    """Read the cubins in a folder and in its direct subfolders, such as Triton's cache."""
    cubins = []
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if path.is_file() and path.stat().st_size <= limits.CUBIN_BYTES:
            with path.open("rb") as file:
                if elf.is_cubin(file.read(20)):
                    cubins.append(path.read_bytes())
    if not cubins:
        raise InputError(f"there is no cubin in the folder {folder}, or in those directly inside it")
    return _read_cubins(cubins, arch)


def _read_lto(data: bytes, arch: Arch | None) -> ModuleInfo:
    notes: list[str] = []
    kernels = images.link_lto([(linker.LTO_IR, data)], arch or DEFAULT_ARCH, notes)
    return ModuleInfo(kernels, tuple(notes))
