"""Run nvdisasm, which takes half a second to start, at most once for any cubin."""

import subprocess
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers import limits, tools

_FLAGS = ("--print-code", "--print-instruction-encoding", "--print-line-info")


def disassemble(cubin: bytes, arch: Arch, symbols: Sequence[int] = ()) -> str:
    """The listing of the functions with these symbol numbers, or of all."""
    tool = tools.nvdisasm(arch)
    flags = [*_FLAGS, *(["--cuda-function-index", ",".join(map(str, symbols))] if symbols else [])]

    def run() -> bytes:
        try:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "input.cubin").write_bytes(cubin)
                command = [str(tool.absolute()), *flags, "input.cubin"]
                done = subprocess.run(
                    command, capture_output=True, cwd=folder, timeout=limits.TOOL_SECONDS, check=False
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"can't run nvdisasm: {error}") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()[-500:] or f"exit status {done.returncode}"
            raise InputError(f"nvdisasm can't read this cubin: {reason}")
        return zlib.compress(done.stdout, 1)

    listing = cache.cached("listings", cache.digest(cubin, flags, tools.identity(tool)), run)
    return zlib.decompress(listing).decode(errors="replace")
