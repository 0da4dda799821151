"""The CUDA toolkit that the locked wheels install, and a cache of what its compilers produce."""

import functools
import importlib.metadata
import os
import pathlib
import re
import shutil
import subprocess
import tempfile

from warplens import cache

TOOLKIT = pathlib.Path(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))


@functools.cache
def _versions():
    """Return the releases of NVIDIA's wheels and of the host's compiler."""
    wheels = sorted(path.name for path in TOOLKIT.parents[1].glob("nvidia_*.dist-info"))
    return wheels, shutil.which("g++") and subprocess.check_output(["g++", "--version"])


def cached_output(inputs, build):
    """Return the bytes that `build` gives, or gave in an earlier run with the same inputs and the same compilers."""
    flags = [os.environ.get(name) for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")]
    key = cache.digest(_versions(), flags, pathlib.Path(__file__).read_bytes(), *inputs)
    return cache.cached("test-builds", key, build)


def nvcc(*arguments, cwd=None):
    """Run the wheel's nvcc. The wheel's runtime lacks the unversioned name that a linker looks for, so we add it."""
    with tempfile.TemporaryDirectory() as links:
        pathlib.Path(links, "libcudart.so").symlink_to(TOOLKIT / "lib/libcudart.so.13")
        subprocess.run([TOOLKIT / "bin/nvcc", "-L", links, "-L", TOOLKIT / "lib", *arguments], cwd=cwd, check=True)


def build_program(source, flags, output):
    """Build one source file into `output`, or copy an earlier build whose source and headers were the same.

    The flags may name no library but the toolkit's.
    """

    def build():
        nvcc(*flags, source, "-o", output)
        return output.read_bytes()

    nvcc(*flags, "-M", source, "-o", output)
    files = [name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |[^\s\\])+", output.read_text().split(" : ")[1])]
    contents = (pathlib.Path(name).read_bytes() for name in files)
    output.write_bytes(cached_output([flags, files, *contents], build))
    output.chmod(0o755)
