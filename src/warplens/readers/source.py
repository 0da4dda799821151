"""CUDA C++, as in an ordinary `.cu` file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from warplens import cache
from warplens.program.arch import Arch
from warplens.program.module import Module
from warplens.readers import cubin, limits, ptx, tools
from warplens.readers.text import decode, plain

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+)[">]|\w)', re.MULTILINE)


@dataclass(frozen=True)
class Build:
    """How to compile a source. `templates` are kernels to instantiate, such as `sum<float>`."""

    includes: tuple[Path, ...] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    templates: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


def read(text: str, arch: Arch, name: str, build: Build) -> Module:
    compiler = tools.library("nvrtc", arch)
    options = [f"-arch={arch}", "-default-device", *build.options]
    options += [] if any(option.lstrip("-").startswith("std") for option in build.options) else ["-std=c++17"]
    options += [] if {"-G", "--device-debug"} & set(build.options) else ["-lineinfo"]
    options += [f"-I{folder}" for folder in (*build.includes, *tools.include_folders(compiler))]
    options += [f"-D{key}" + ("" if value is None else f"={value}") for key, value in build.defines.items()]
    headers, all_found = _own_headers(text, build.includes)
    files = {name: text} | headers

    def run() -> bytes:
        from warplens.readers.device_code import compile_device_code

        output = compile_device_code(compiler, name, files, options, build.templates)
        return json.dumps([output.ptx, output.lowered]).encode() + b"\n" + output.cubin

    key = cache.digest(files, options, build.templates, tools.identity(compiler), cache.source_digest("readers"))
    description, _, image = (cache.cached("cubins", key, run) if all_found else run()).partition(b"\n")
    ptx_text, lowered = json.loads(description)
    kernels = ptx.with_ptx(cubin.kernels(image), ptx_text)
    spelled = {mangled: expression for expression, mangled in lowered.items()}
    return Module(
        tuple(replace(kernel, alias=spelled.get(kernel.name)) for kernel in kernels), sources=files, is_source=True
    )


def _own_headers(text: str, folders: tuple[Path, ...]) -> tuple[dict[str, str], bool]:
    """The user's headers by the names that include them, and whether those are certain to be all."""
    paths: dict[str, Path] = {}
    headers, complete, waiting = {}, True, [(text, folders)]
    while waiting:
        including, nearby = waiting.pop()
        for name in _INCLUDE.findall(including):
            path = next((folder / name for folder in nearby if _is_file(folder / name)), None)
            complete &= bool(name) and (path is None or paths.get(name, path).resolve() == path.resolve())
            if path and name not in paths:
                limits.enforce(f"the size of {path}", path.stat().st_size, limits.TEXT_BYTES)
                paths[name], headers[name] = path, plain(decode(path.read_bytes()))
                waiting.append((headers[name], (path.parent, *folders)))
    # A header that goes by two names must come from the disk, where `#pragma once` sees that it is one file.
    unique = len({path.resolve() for path in paths.values()}) == len(paths)
    return (headers, True) if complete and unique else ({}, False)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
