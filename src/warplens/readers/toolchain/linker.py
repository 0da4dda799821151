"""Call nvJitLink, which compiles PTX and links device code."""

import ctypes
from collections.abc import Sequence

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


def link(inputs: Sequence[tuple[int, bytes]], arch: Arch, options: Sequence[str] = ()) -> bytes:
    """Link inputs into a cubin. Each input is a pair of its kind, such as `PTX`, and its bytes."""
    path = tools.library("nvJitLink", arch)

    def run() -> bytes:
        library = tools.open_library(path)
        handle = ctypes.c_void_p()
        size = ctypes.c_size_t()
        words = [word.encode() for word in (f"-arch={arch}", *options)]
        if library.nvJitLinkCreate(ctypes.byref(handle), len(words), (ctypes.c_char_p * len(words))(*words)):
            raise InputError(f"nvJitLink can't compile for {arch}")
        try:
            ended = [(kind, data + b"\0" if kind == PTX else data) for kind, data in inputs]
            failed = any(library.nvJitLinkAddData(handle, k, d, ctypes.c_size_t(len(d)), b"input") for k, d in ended)
            failed = failed or library.nvJitLinkComplete(handle)
            product = "ErrorLog" if failed else "LinkedCubin"
            library[f"nvJitLinkGet{product}Size"](handle, ctypes.byref(size))
            output = ctypes.create_string_buffer(size.value + 1)
            library[f"nvJitLinkGet{product}"](handle, output)
        finally:
            library.nvJitLinkDestroy(ctypes.byref(handle))
        if failed:
            what = "this PTX does not compile" if [kind for kind, _ in inputs] == [PTX] else "this code does not link"
            raise InputError(f"{what} for {arch}:\n{output.value.decode(errors='replace').strip()}")
        return output.raw[: size.value]

    parts = (part for given in inputs for part in given)
    return cache.cached("cubins", cache.digest(*parts, str(arch), tuple(options), tools.identity(path)), run)
