"""A launch as data, in memory or in a `.launch` file. docs/capturing.md describes its manifest and members."""

import functools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from warplens import readers
from warplens.errors import InputError
from warplens.program.declarations import with_declarations
from warplens.program.module import ModuleInfo
from warplens.program.source import is_library
from warplens.readers import saved_launch
from warplens.views.sources import Sources

_READ_BYTES = 1 << 20


class StoredLaunch(NamedTuple):
    """A launch's manifest, the pieces of each of its members, and a function that returns its code.

    `path` is empty unless the launch was read from a file.
    """

    manifest: dict[str, Any]
    members: Mapping[str, Iterable[bytes]]
    module: Callable[[], ModuleInfo]
    path: str = ""

    @property
    def has_gpu_result(self) -> bool:
        """Whether a GPU ran the launch to its end, with no fault."""
        gpu = self.manifest.get("gpu", {})
        return bool(gpu.get("has_result")) and not gpu.get("fault")

    def read(self, name: str) -> bytes:
        return b"".join(self.members[name])


class _ArchiveMembers(Mapping[str, Iterable[bytes]]):
    """Unpacks an archive's members as they are read. The file stays open, so it may be replaced meanwhile."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = [name for name in archive.namelist() if name != saved_launch.MANIFEST]

    def __getitem__(self, name: str) -> Iterator[bytes]:
        with saved_launch.reporting_damage(), self._archive.open(name) as member:
            yield from iter(functools.partial(member.read, _READ_BYTES), b"")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def open_file(path: str) -> StoredLaunch:
    """Open a `.launch` file, and check its manifest."""
    with saved_launch.reporting_damage():
        archive = zipfile.ZipFile(path)
        manifest = saved_launch.read_manifest(archive)

    @functools.cache
    def module() -> ModuleInfo:
        files = enumerate(manifest.get("sources", ()))
        sources = {str(file): archive.read(f"sources/{number}").decode(errors="replace") for number, file in files}
        info = readers.read_bytes(saved_launch.read_cubin(archive), None, readers.Build())
        named = [(str(each["name"]), str(each["type"])) for each in manifest.get("parameters", ()) if "name" in each]
        info = with_declarations(info, manifest["kernel"], named)
        return replace(info, sources=sources, is_prebuilt=bool(manifest.get("is_prebuilt")))

    return StoredLaunch(manifest, _ArchiveMembers(archive), module, path)


def write_file(stored: StoredLaunch, path: Path) -> None:
    """Write a launch to a file, which appears whole or not at all."""
    stored = stored if stored.path else _with_code(stored)
    with saved_launch.writing(path) as archive:
        saved_launch.write_manifest(archive, stored.manifest)
        for name, pieces in stored.members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(pieces)


def _with_code(stored: StoredLaunch) -> StoredLaunch:
    """Add the cubin to a launch that is in memory, and the text of the user's source files that its lines name."""
    module = stored.module()
    kernel = module.kernel(stored.manifest["kernel"])
    if not kernel or not kernel.image or stored.manifest.get("banks"):
        raise InputError("only the launch of a compiled kernel can be saved, and this one comes from a listing")
    files = {frame.file for instruction in kernel.code.instructions for frame in instruction.frames}
    sources = Sources(module.sources)
    texts = {file: "\n".join(sources.lines(file)) for file in sorted(files) if not is_library(file)}
    texts = {file: text for file, text in texts.items() if text}
    members = {"code.cubin": [kernel.image], **stored.members}
    members |= {f"sources/{number}": [text.encode(errors="replace")] for number, text in enumerate(texts.values())}
    manifest = stored.manifest | {"sources": list(texts), "is_prebuilt": module.is_prebuilt}
    return stored._replace(manifest=manifest, members=members)
