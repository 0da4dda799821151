"""The public `Module`, and the functions that read one from a path, from bytes or from text."""

import difflib
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplens import readers
from warplens.api.kernel import Kernel
from warplens.api.loaded import LoadedKernel, LoadedModule
from warplens.checks.finding import Finding
from warplens.errors import InputError
from warplens.launch.memory.module_memory import ModuleMemory
from warplens.program import module as program
from warplens.program.arch import Arch
from warplens.views.sources import Sources

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Read = Callable[[readers.Build], program.ModuleInfo]
_NewMemory = Callable[[program.ModuleData], ModuleMemory]
_LISTED_NAMES = 12


def read_module(source: str | os.PathLike[str] | bytes, arch: str | None, build: readers.Build) -> "Module":
    """Read GPU code from a path, or from the bytes of any supported form."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Module(functools.partial(readers.read_bytes, bytes(source), _arch(arch)), build)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or bytes, not {type(source).__name__}")
    if "\n" in str(source):
        raise InputError("load() takes a path or bytes; give text to loads()")
    return Module(functools.partial(readers.read_path, Path(source), _arch(arch)), build)


def loads(
    text: str,
    arch: str | None = None,
    *,
    includes: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    templates: Sequence[str] = (),
    options: Sequence[str] = (),
    compiler: str | os.PathLike[str] = "auto",
) -> "Module":
    """Read CUDA C++, PTX or a listing from a string. The other arguments are those of `load`."""
    if not isinstance(text, str):
        raise InputError(f"expected text, not {type(text).__name__}; give bytes to load()")
    build = build_options(includes, defines, templates, options, compiler)
    return Module(functools.partial(readers.read_text, text, _arch(arch)), build)


def _arch(name: str | None) -> Arch | None:
    return None if name is None else Arch.parse(name)


def build_options(includes: Any, defines: Any, templates: Any, options: Any, compiler: Any) -> readers.Build:
    """Gather the keywords of `load`. Where a sequence is expected, a single string does too."""

    def several(value: Any) -> tuple[Any, ...]:
        return (value,) if isinstance(value, str | os.PathLike) else tuple(value)

    macros = dict(defines) if isinstance(defines, Mapping) else dict.fromkeys(several(defines or ()))
    folders = tuple(map(Path, several(includes)))
    return readers.Build(folders, macros, several(templates), several(options), str(compiler))


def _without_spaces(name: str) -> str:
    return "".join(name.split())


class Module:
    """The kernels of one input, by name. Its `__device__` variables keep their values between launches."""

    def __init__(self, read: _Read, build: readers.Build, new_memory: _NewMemory = ModuleMemory) -> None:
        self.internal = LoadedModule(read(build), new_memory)
        self._read = read
        self._build = build
        self._made: dict[str, Kernel] = {}

    @functools.cached_property
    def _kernels(self) -> dict[str, Kernel]:
        return {info.name: self._kernel_for(info) for info in self.internal.info.kernels}

    def _kernel_for(self, info: program.KernelInfo) -> Kernel:
        """Make a kernel's object on first use, so that finding one by its symbol does not make all the others."""
        if info.name not in self._made:
            last = self.internal.info.kernel(info.name) or info
            self._made.setdefault(info.name, Kernel(LoadedKernel(last, self.internal)))
        return self._made[info.name]

    @property
    def kernels(self) -> list[str]:
        """The kernels' names. Overloaded kernels have their parameters too."""
        plain = [kernel.name for kernel in self._kernels.values()]
        repeated = {name for name, count in Counter(plain).items() if count > 1}
        return [kernel.signature if kernel.name in repeated else kernel.name for kernel in self._kernels.values()]

    @property
    def archs(self) -> list[str]:
        """Every architecture that the input has code for. The module holds the kernels of only one."""
        present = self.internal.info.other_archs | {kernel.arch for kernel in self.internal.info.kernels}
        return [str(arch) for arch in sorted(present, key=lambda arch: (arch.number, arch.suffix))]

    def values(self) -> list[Kernel]:
        return list(self._kernels.values())

    @property
    def notes(self) -> list[str]:
        """Notes on what the reader chose or inferred, such as the architecture."""
        return list(self.internal.info.notes)

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def __getitem__(self, name: str) -> Kernel:
        """A kernel by its plain, qualified, short or mangled name. A source's template is instantiated if need be."""
        if not isinstance(name, str):
            raise InputError(f"expected a kernel's name, not {name!r}")
        found = self._matches(name)
        if not found and "<" in name and self.internal.info.is_source and name not in self._build.templates:
            instance = Module(self._read, replace(self._build, templates=(*self._build.templates, name)))[name]
            return self._kernels.setdefault(instance.symbol, instance)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{name!r} could be any of {_abridged_list([kernel.internal.info.title for kernel in found])}"
            )
        names = [kernel.short_name for kernel in self.values()]
        close = difflib.get_close_matches(name[:200], names, _LISTED_NAMES, 0)
        raise InputError(
            f"there is no kernel {name!r}; "
            + (f"this input has {_abridged_list(close, len(names))}" if names else "this input has none")
        )

    def check(self, executor: "Executor | None" = None, suppress: Iterable[str] = ()) -> list[Finding]:
        """The static findings of every kernel. An executor spreads the work over processes or machines."""
        from warplens.checks.static import library
        from warplens.checks.suppression import Suppressions

        rules = Suppressions(suppress)
        results = library.check([(k.internal.info, k.name) for k in self.values()], executor)
        found = (finding for result in results for finding in result.findings)
        return rules.remaining(found, Sources(self.internal.info.sources).text)

    def variable(self, name: str, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """A `__device__` or `__constant__` variable, as an array that reads and writes it."""
        data = self.internal.owner_of(name).variable(name)
        if data.size % np.dtype(dtype).itemsize:
            raise InputError(f"{name} has {data.size} bytes, which is not a whole number of {np.dtype(dtype)}")
        return data.view(dtype)

    def __repr__(self) -> str:
        return f"<warplens.Module: {_abridged_list(self.kernels)}>"

    def _matches(self, name: str) -> list[Kernel]:
        """Match a symbol, else a full name or a checksum, else a name without its namespaces or template arguments."""
        if info := self.internal.info.kernel(name):
            return [self._kernel_for(info)]
        if name in self._kernels:
            return [self._kernels[name]]
        wanted = _without_spaces(name)
        kernels = self._kernels.values()
        exact = [
            k for k in kernels if wanted in map(_without_spaces, (k.signature, k.name, k.internal.info.alias or k.name))
        ]
        if not exact and (checksum := re.search(r"#[0-9a-f]{6}$", wanted)):
            exact = [k for k in kernels if k.short_name.endswith(checksum[0])]
        bare = {k: _without_spaces(k.name) for k in kernels} if not exact else {}
        return exact or [
            k
            for k, full in bare.items()
            if any(f"::{n}".endswith(f"::{wanted}") for n in (full, full.partition("<")[0]))
        ]


def _abridged_list(names: list[str], total: int | None = None) -> str:
    more = (total or len(names)) - len(names[:_LISTED_NAMES])
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {more} more" if more else "")
