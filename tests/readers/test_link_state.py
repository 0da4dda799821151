"""A link's result does not depend on what the process has linked before."""

import subprocess
import sys

from support import nvcc

SOURCE = """struct Big { float values[1200]; };
extern "C" __global__ void last(const __grid_constant__ Big big, float *out, int n) { *out = big.values[n]; }"""
SCRIPT = """import hashlib, sys
from warplens import cache
from warplens.program.arch import Arch
from warplens.readers.toolchain import link_process, linker, tools
cache.cached = lambda kind, key, make: make()
arch, inputs = Arch(120), [(linker.FATBIN, open("k.fatbin", "rb").read())]
if options := sys.argv[1:]:  # A program may use the library itself, as numba-cuda does.
    assert link_process.link_once(str(tools.library("nvJitLink", arch)), inputs, ["-arch=sm_120", *options])[0]
print(hashlib.sha256(linker.link(inputs, arch, ["-lto"]).cubin).hexdigest())"""


def test_a_debugging_link_leaves_later_ones_alone(tmp_path):
    def digest_after(*options):
        return subprocess.check_output([sys.executable, "-c", SCRIPT, *options], cwd=tmp_path)

    (tmp_path / "k.cu").write_text(SOURCE)
    nvcc("-fatbin", "-rdc=true", "-gencode=arch=compute_90,code=lto_90", "k.cu", cwd=tmp_path)
    assert digest_after("-lto", "-g") == digest_after()
