"""What the tests share."""

import functools
import importlib.metadata
import importlib.util
import pathlib
import shutil
import subprocess
import tempfile

import pytest
import verify

import warplens
from warplens.cli import main
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

ROOT = pathlib.Path(__file__).parents[2]
DATA = ROOT / "tests/data"
RECORDED = ROOT / "tests/recorded"
GOLDEN = RECORDED / "golden"
EDGES = RECORDED / "edges"
HOPPER = RECORDED / "hopper"
TOOLKIT = pathlib.Path(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))


def need(finder, *arguments):
    """Skip the test if one of NVIDIA's older tools is missing."""
    try:
        finder(*arguments)
    except warplens.InputError as error:
        pytest.skip(str(error))


def need_compiler(arch):
    need(tools.library, "nvrtc", Arch.parse(arch))
    need(tools.nvdisasm, Arch.parse(arch))


@functools.lru_cache(maxsize=32)
def golden_module(folder, source, arch):
    need(tools.nvdisasm, Arch.parse(arch))
    return warplens.load(verify.cubin(folder, source, arch))


@functools.cache
def cases(folder):
    return {row["name"]: (row, before, after) for row, before, after in verify.recorded(folder)}


def golden_kernel(name, arch="sm_90a", folder=GOLDEN):
    row = cases(folder)[name][0]
    return golden_module(folder, row["source"], arch)[row["kernel"]]


def listing(text, arch="sm_90"):
    """The kernel of a listing."""
    return warplens.loads(text, arch).values()[0]


def cuda(body, **options):
    """The kernel `k` of some CUDA C++."""
    return warplens.loads(body, **options)["k"]


def command(capsys, *arguments):
    """Run the command line; return its status, its output and its errors."""
    status = main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    return status, captured.out, captured.err


def need_module(name):
    """Only its top package is looked for, since looking for a part of a missing one raises an error."""
    if not importlib.util.find_spec(name.partition(".")[0]):
        pytest.skip("needs `uv sync --group dropin`")


def nvcc(*arguments, cwd=None):
    """Run the wheel's nvcc. Its runtime lacks the unversioned name that a linker looks for."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    with tempfile.TemporaryDirectory() as links:
        pathlib.Path(links, "libcudart.so").symlink_to(TOOLKIT / "lib/libcudart.so.13")
        subprocess.run([TOOLKIT / "bin/nvcc", "-L", links, "-L", TOOLKIT / "lib", *arguments], cwd=cwd, check=True)
