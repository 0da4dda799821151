"""Compile with NVRTC, which needs no other compiler but takes only device code."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from warplens.errors import InputError
from warplens.readers import limits
from warplens.readers.binary import ptx
from warplens.readers.cuda import host_code, nvrtc_process
from warplens.readers.cuda.build import Job, Output
from warplens.readers.cuda.host_headers import HEADERS
from warplens.readers.text import decode, plain_source
from warplens.readers.toolchain import tools

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+)[">]|\w)', re.MULTILINE)
_ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error", re.MULTILINE)
_NAME_MAP = "__nv_name_map"
_MAX_ATTEMPTS = 12
_IMPLICIT_HEADERS = "--pre-include=cuda_runtime.h"
"""nvcc includes this in every file, which gives it `INFINITY`, `INT_MAX` and `uint32_t`."""


class _Attempt(NamedTuple):
    """The result of one run of NVRTC.

    `cubin` is empty if it failed. `lowered` has each name expression's mangled name.
    """

    cubin: bytes
    ptx: str
    log: str
    lowered: dict[str, str]


def compile_source(library: Path, job: Job) -> Output:
    folders = (*job.build.folders, *tools.include_folders(library))
    options = [*job.flags, "-default-device", *(f"-I{folder}" for folder in folders), *job.build.macro_flags]
    paths = _own_headers(job.text, job.build.folders)
    files = {name: plain_source(decode(path.read_bytes())) for name, path in (paths or {}).items()}
    # NVRTC takes a bare name to be in the working directory.
    main = ptx.writable(os.path.abspath(job.build.folder / job.name)) if job.build.folder else job.name
    sources = {os.path.abspath(name): text for name, text in (files | {main: job.text}).items()}
    files[main] = job.preamble + job.text
    attempt = _without_host_code(library, job, main, files, options)
    headers = None if paths is None else list(paths.values())
    return Output(attempt.cubin, attempt.ptx, attempt.lowered, headers, sources, attempt.log)


def _without_host_code(library: Path, job: Job, name: str, files: Mapping[str, str], options: list[str]) -> _Attempt:
    """Compile without the code that is clearly the host's, then retry without any other host code that is rejected.

    `name` is the main one of the `files`.
    """
    templates = job.build.templates
    guesses = [guess for guess in host_code.launched_templates(files[name]) if guess not in templates]
    files = {file: host_code.without_host_functions(text) for file, text in files.items()}
    logs: list[str] = []
    for _ in range(_MAX_ATTEMPTS):
        headers = HEADERS | {file: text for file, text in files.items() if file != name}
        attempt = _call(library, name, files[name], headers, options, [*templates, *guesses])
        if attempt.cubin:
            if ".entry" in attempt.ptx or not logs:
                return attempt
            break
        if " is undefined" in attempt.log and _IMPLICIT_HEADERS not in options:
            options = [*options, _IMPLICIT_HEADERS]
            continue
        logs.append(attempt.log.strip().replace(name, job.name))
        errors = _ERROR.findall(attempt.log)
        trimmed = {
            file: host_code.without_lines(text, [int(line) for at, line in errors if at == file])
            for file, text in files.items()
        }
        usable = [guess for guess in guesses if _NAME_MAP not in attempt.log or guess not in attempt.log]
        if trimmed != files:
            files = trimmed
        elif usable != guesses:
            guesses = usable
        else:
            break
    raise InputError(f"{job.name} does not compile:\n{logs[0]}")


def _own_headers(text: str, folders: tuple[Path, ...]) -> dict[str, Path] | None:
    """Map the names in `#include` directives to the user's headers. Return None if a search can't be sure of them."""
    paths: dict[str, Path] = {}
    worklist = [(text, folders)]
    while worklist:
        including, nearby = worklist.pop()
        for name in _INCLUDE.findall(including):
            if not name:  # A macro gives the name.
                return None
            path = next((folder / name for folder in nearby if os.path.isfile(folder / name)), None)
            if path and name in paths and paths[name].resolve() != path.resolve():
                return None
            if path and name not in paths:
                limits.enforce(f"the size of {path}", path.stat().st_size, limits.TEXT_BYTES)
                paths[name] = path
                worklist.append((decode(path.read_bytes()), (path.parent, *folders)))
    # A header that goes by two names must come from the disk, where `#pragma once` sees that it is one file.
    return paths if len({path.resolve() for path in paths.values()}) == len(paths) else None


def _call(
    path: Path, name: str, text: str, headers: Mapping[str, str], options: Sequence[str], expressions: Sequence[str]
) -> _Attempt:
    """Run NVRTC once, in a process of its own."""
    libraries = [str(each) for each in (*path.parent.glob("libnvrtc-builtins.so.*"), path)]
    arguments = libraries, name, text, dict(headers), list(options), list(expressions)
    return _Attempt(*tools.call_in_process(nvrtc_process.__file__, arguments, f"NVRTC failed on {name}"))
