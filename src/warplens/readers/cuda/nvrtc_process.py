"""A program that runs NVRTC once. It reads the arguments of `compile_once` from a file, and writes its result.

NVRTC keeps some options from one compilation to the next. After a build with `-G` for sm_120, release 13.5 reads large
parameters from the wrong place in optimized builds. So each compilation has a process of its own, which imports
nothing of warplens, to start quickly.
"""

import ctypes
import marshal
import sys


def _strings(texts: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*(text.encode(errors="replace") for text in texts))


def compile_once(
    libraries: list[str], name: str, text: str, headers: dict[str, str], options: list[str], expressions: list[str]
) -> tuple[bytes, str, str, dict[str, str]]:
    """Return the cubin, the PTX, the log and the mangled name of each expression. NVRTC is the last of `libraries`."""
    *_, library = map(ctypes.CDLL, libraries)
    program = ctypes.c_void_p()
    main = _strings([text, name])
    library.nvrtcCreateProgram(
        ctypes.byref(program), main[0], main[1], len(headers), _strings([*headers.values()]), _strings([*headers])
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

    for expression in _strings(expressions):
        library.nvrtcAddNameExpression(program, expression)
    if library.nvrtcCompileProgram(program, len(options), _strings(options)):
        return b"", "", text_of("ProgramLog"), {}
    names = dict(zip(expressions, map(lowered, _strings(expressions)), strict=True))
    return fetch("CUBIN"), text_of("PTX"), text_of("ProgramLog"), names


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as request, open(sys.argv[2], "wb") as result:
        marshal.dump(compile_once(*marshal.load(request)), result)
