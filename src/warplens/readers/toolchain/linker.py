"""Call nvJitLink, which compiles PTX and links device code.

nvJitLink keeps some options from one link of LTO-IR to the next, and the program may use the library too. After a link
with `-lto -g` for sm_120, optimized links get other code for their parameters. So such a link has a process of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.toolchain import link_process, tools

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
        ended = [(kind, bytes(data) + b"\0" if kind == PTX else bytes(data)) for kind, data in inputs]
        arguments = str(path), ended, [f"-arch={arch}", *options]
        if "-lto" in options:
            result = tools.call_in_process(link_process.__file__, arguments, "nvJitLink failed")
        else:
            tools.open_library(path)  # This explains a library that can't be loaded.
            result = link_process.link_once(*arguments)
        if not result:
            raise InputError(f"nvJitLink can't compile for {arch}")
        cubin, log = result
        if not cubin:
            what = "this PTX does not compile" if [kind for kind, _ in inputs] == [PTX] else "this code does not link"
            raise InputError(f"{what} for {arch}:\n{log.decode(errors='replace').strip()}")
        return b"\0".join((log, cubin))

    parts = (part for given in inputs for part in given)
    key = cache.digest(*parts, str(arch), tuple(options), tools.identity(path))
    log, _, cubin = cache.cached("links", key, run).partition(b"\0")
    return Linked(cubin, log.decode(errors="replace"))
