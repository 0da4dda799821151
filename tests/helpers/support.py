"""What the tests share. It also passes on the paths and the recorded cases of `harness`."""

import functools
import importlib.metadata
import importlib.util
import shutil

import pytest

import warplens
from harness import DATA as DATA
from harness import EDGES as EDGES
from harness import GOLDEN as GOLDEN
from harness import HOPPER as HOPPER
from harness import RECORDED as RECORDED
from harness import ROOT as ROOT
from harness import toolkit, verify
from harness.toolkit import TOOLKIT as TOOLKIT
from harness.verify import cases as cases
from warplens.cli import main
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools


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


def golden_kernel(name, arch="sm_90a", folder=GOLDEN):
    row = cases(folder)[name][0]
    return golden_module(folder, row["source"], arch)[row["kernel"]]


def listing(text, arch="sm_90"):
    """Return the kernel of a SASS listing."""
    return warplens.loads(text, arch).values()[0]


def cuda(body, **options):
    """Compile some CUDA C++, and return its kernel `k`."""
    return warplens.loads(body, **options)["k"]


def command(capsys, *arguments):
    """Run the command line; return its status, its output and its errors."""
    status = main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    return status, captured.out, captured.err


def need_module(name):
    """Skip the test if a module's package is missing. Looking for a submodule of a missing package would raise."""
    if not importlib.util.find_spec(name.partition(".")[0]):
        pytest.skip("needs `uv sync --group dropin`")


def nvcc(*arguments, cwd=None):
    """Run the wheel's nvcc, or skip the test if there is no C++ compiler."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    toolkit.nvcc(*arguments, cwd=cwd)
