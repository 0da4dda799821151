"""One run of nvJitLink. As a program, it reads the arguments of `link_once` from a file, and writes its result.

It imports nothing of warplens, to start quickly.
"""

import ctypes
import marshal
import sys


def link_once(path: str, inputs: list[tuple[int, bytes]], options: list[str]) -> tuple[bytes, bytes] | None:
    """Return the cubin, which is empty after an error, and the log. Return None if the options are refused."""
    library = ctypes.CDLL(path)
    handle = ctypes.c_void_p()
    words = [word.encode() for word in options]
    if library.nvJitLinkCreate(ctypes.byref(handle), len(words), (ctypes.c_char_p * len(words))(*words)):
        return None

    def product(name: str) -> bytes:
        size = ctypes.c_size_t()
        library[f"nvJitLinkGet{name}Size"](handle, ctypes.byref(size))
        output = ctypes.create_string_buffer(size.value + 1)
        library[f"nvJitLinkGet{name}"](handle, output)
        return output.raw[: size.value]

    try:
        failed = any(library.nvJitLinkAddData(handle, k, d, ctypes.c_size_t(len(d)), b"input") for k, d in inputs)
        failed = failed or library.nvJitLinkComplete(handle)
        log = b"".join(product(name).rstrip(b"\0") for name in ("ErrorLog", "InfoLog"))
        return b"" if failed else product("LinkedCubin"), log
    finally:
        library.nvJitLinkDestroy(ctypes.byref(handle))


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as request, open(sys.argv[2], "wb") as result:
        marshal.dump(link_once(*marshal.load(request)), result)
