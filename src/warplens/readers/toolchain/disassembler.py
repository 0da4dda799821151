"""Run nvdisasm, which takes half a second to start, at most once for any cubin."""

import zlib
from collections.abc import Sequence

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

_FLAGS = ("--print-code", "--print-instruction-encoding", "--print-line-info-inline")


def disassemble(cubin: bytes, digest: str, arch: Arch, symbols: Sequence[int] = ()) -> str:
    """Return the listing of the functions with these symbol numbers, or of all. `digest` is the cubin's cache key."""
    tool = tools.nvdisasm(arch)
    flags = [*_FLAGS, *(["--cuda-function-index", ",".join(map(str, symbols))] if symbols else [])]

    def run() -> bytes:
        with tools.scratch_folder() as scratch:
            (scratch / "input.cubin").write_bytes(cubin)
            done = tools.run([str(tool.absolute()), *flags, "input.cubin"], scratch, scratch)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()[-500:] or f"exit status {done.returncode}"
            raise InputError(f"nvdisasm can't read this cubin: {reason}")
        return zlib.compress(done.stdout, 1)

    listing = cache.cached("listings", cache.digest(digest, flags, tools.identity(tool)), run)
    return zlib.decompress(listing).decode(errors="replace")
