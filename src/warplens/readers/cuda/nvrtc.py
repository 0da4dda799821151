"""Compile with NVRTC, which needs no other compiler but takes only device code."""

import ctypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from warplens.errors import InputError
from warplens.readers import limits
from warplens.readers.cuda import host_code
from warplens.readers.cuda.build import Job, Output
from warplens.readers.cuda.host_headers import HEADERS
from warplens.readers.text import decode, plain_source
from warplens.readers.toolchain import tools

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+)[">]|\w)', re.MULTILINE)
_ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error", re.MULTILINE)
_NAME_MAP = "__nv_name_map"
_MAX_ATTEMPTS = 12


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
    sources = {os.path.abspath(name): text for name, text in (files | {job.name: job.text}).items()}
    files[job.name] = job.preamble + job.text
    attempt = _without_host_code(library, job, files, options)
    headers = None if paths is None else list(paths.values())
    return Output(attempt.cubin, attempt.ptx, attempt.lowered, headers, sources, attempt.log)


def _without_host_code(library: Path, job: Job, files: Mapping[str, str], options: list[str]) -> _Attempt:
    """Compile without the code that is clearly the host's, then retry without any other host code that is rejected."""
    name = job.name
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
        logs.append(attempt.log.strip())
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
    raise InputError(f"{name} does not compile:\n{logs[0]}")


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


def _strings(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = [text.encode(errors="replace") for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)


def _call(
    path: Path, name: str, text: str, headers: Mapping[str, str], options: Sequence[str], expressions: Sequence[str]
) -> _Attempt:
    """Run NVRTC once."""
    library = tools.open_library(path)
    program = ctypes.c_void_p()
    main = _strings([text, name])
    library.nvrtcCreateProgram(
        ctypes.byref(program), main[0], main[1], len(headers), _strings(headers.values()), _strings(headers)
    )

    def fetch(product: str) -> bytes:
        size = ctypes.c_size_t()
        library[f"nvrtcGet{product}Size"](program, ctypes.byref(size))
        output = ctypes.create_string_buffer(size.value + 1)
        library[f"nvrtcGet{product}"](program, output)
        return output.raw[: size.value]

    def text_of(product: str) -> str:
        return fetch(product).rstrip(b"\0").decode(errors="replace")

    def lowered(expression: bytes | None) -> str:
        mangled = ctypes.c_char_p()
        library.nvrtcGetLoweredName(program, expression, ctypes.byref(mangled))
        return (mangled.value or b"").decode()

    try:
        for expression in _strings(expressions):
            library.nvrtcAddNameExpression(program, expression)
        if library.nvrtcCompileProgram(program, len(options), _strings(options)):
            return _Attempt(b"", "", text_of("ProgramLog"), {})
        names = dict(zip(expressions, map(lowered, _strings(expressions)), strict=True))
        return _Attempt(fetch("CUBIN"), text_of("PTX"), text_of("ProgramLog"), names)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
