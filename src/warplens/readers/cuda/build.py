"""The inputs and outputs of a compilation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from warplens.program.arch import Arch


@dataclass(frozen=True)
class Build:
    """How to compile a source. `templates` are kernels to instantiate, such as `sum<float>`.

    `compiler` is `auto`, `nvcc`, `nvrtc` or the path of an nvcc. `folder` is where the source lies, if it is a file.
    """

    includes: tuple[Path, ...] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    templates: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    compiler: str = "auto"
    folder: Path | None = None

    @property
    def folders(self) -> tuple[Path, ...]:
        """The folders that are searched for the user's headers, in order."""
        beside = (self.folder,) if self.folder else ()
        return tuple(folder.absolute() for folder in (*beside, *self.includes))

    @property
    def macro_flags(self) -> list[str]:
        return [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in self.defines.items()]

    def has_option(self, *names: str) -> bool:
        """Whether the user gave one of these options, which are named without their dashes."""
        return any(option.lstrip("-").partition("=")[0] in names for option in self.options)


@dataclass(frozen=True)
class Job:
    """One source to compile. With `for_types`, the only output needed is PTX with debug information."""

    name: str
    text: str
    arch: Arch
    build: Build
    for_types: bool = False

    @property
    def flags(self) -> list[str]:
        """The options that nvcc and NVRTC spell alike."""
        flags = [f"-arch={self.arch}", *self.build.options]
        if not self.build.has_option("std"):
            flags.append("-std=c++17")
        if not self.build.has_option("G", "device-debug"):
            flags.append("-G" if self.for_types else "-lineinfo")
        return flags

    @property
    def preamble(self) -> str:
        """Text to put before the source. It disables `__grid_constant__`, whose parameters debug information omits."""
        return "#undef __grid_constant__\n#define __grid_constant__\n" if self.for_types else ""


class Output(NamedTuple):
    """What a compiler produced. `symbols` has the mangled name of each template that was asked for.

    `headers` are the files that the result depends on, or None if they are unknown. `sources` has the text of the files
    that the line table names by a path other than their own. `log` has the compiler's messages.
    """

    cubin: bytes
    ptx: str
    symbols: dict[str, str]
    headers: list[Path] | None
    sources: dict[str, str]
    log: str = ""
