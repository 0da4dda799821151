"""The CUDA toolkit that the locked wheels install."""

import importlib.metadata
import pathlib
import subprocess
import tempfile

TOOLKIT = pathlib.Path(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))


def nvcc(*arguments, cwd=None):
    """Run the wheel's nvcc. The wheel's runtime lacks the unversioned name that a linker looks for, so we add it."""
    with tempfile.TemporaryDirectory() as links:
        pathlib.Path(links, "libcudart.so").symlink_to(TOOLKIT / "lib/libcudart.so.13")
        subprocess.run([TOOLKIT / "bin/nvcc", "-L", links, "-L", TOOLKIT / "lib", *arguments], cwd=cwd, check=True)
