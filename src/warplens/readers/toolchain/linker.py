"""Call nvJitLink, which compiles PTX and links device code."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

CUBIN = 1
PTX = 2
LTO_IR = 3
FATBIN = 4
OBJECT = 5
LIBRARY = 6


class Linked(NamedTuple):
    """A cubin, with the warnings and remarks of its compilation."""

    cubin: bytes
    log: str


def link(inputs: Sequence[tuple[int, bytes]], arch: Arch, options: Sequence[str] = ()) -> Linked:
    """Link inputs into a cubin. Each input is a pair of its kind, such as `PTX`, and its bytes."""
    path = tools.library("nvJitLink", arch)

    def run() -> bytes:
        library = tools.open_library(path)
        handle = ctypes.c_void_p()
        words = [word.encode() for word in (f"-arch={arch}", *options)]
        if library.nvJitLinkCreate(ctypes.byref(handle), len(words), (ctypes.c_char_p * len(words))(*words)):
            raise InputError(f"nvJitLink can't compile for {arch}")

        def product(name: str) -> bytes:
            size = ctypes.c_size_t()
            library[f"nvJitLinkGet{name}Size"](handle, ctypes.byref(size))
            output = ctypes.create_string_buffer(size.value + 1)
            library[f"nvJitLinkGet{name}"](handle, output)
            return output.raw[: size.value]

        try:
            ended = [(kind, data + b"\0" if kind == PTX else data) for kind, data in inputs]
            failed = any(library.nvJitLinkAddData(handle, k, d, ctypes.c_size_t(len(d)), b"input") for k, d in ended)
            failed = failed or library.nvJitLinkComplete(handle)
            log = b"".join(product(name).rstrip(b"\0") for name in ("ErrorLog", "InfoLog"))
            cubin = b"" if failed else product("LinkedCubin")
        finally:
            library.nvJitLinkDestroy(ctypes.byref(handle))
        if failed:
            what = "this PTX does not compile" if [kind for kind, _ in inputs] == [PTX] else "this code does not link"
            raise InputError(f"{what} for {arch}:\n{log.decode(errors='replace').strip()}")
        return log + b"\0" + cubin

    parts = (part for given in inputs for part in given)
    key = cache.digest(*parts, str(arch), tuple(options), tools.identity(path))
    log, _, cubin = cache.cached("links", key, run).partition(b"\0")
    return Linked(cubin, log.decode(errors="replace"))
