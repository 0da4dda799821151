"""One call of NVRTC, NVIDIA's compiler as a library."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from warplens.readers import tools


class Output(NamedTuple):
    """`cubin` is empty if the source did not compile. `lowered` gives each name expression's mangled name."""

    cubin: bytes
    ptx: str
    log: str
    lowered: dict[str, str]


def _strings(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = [text.encode(errors="replace") for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)


def compile_source(
    path: Path, name: str, text: str, headers: Mapping[str, str], options: Sequence[str], expressions: Sequence[str]
) -> Output:
    library, program = tools.open_library(path), ctypes.c_void_p()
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
            return Output(b"", "", text_of("ProgramLog"), {})
        names = dict(zip(expressions, map(lowered, _strings(expressions)), strict=True))
        return Output(fetch("CUBIN"), text_of("PTX"), text_of("ProgramLog"), names)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
