"""What the tests share. It also passes on the paths and the recorded cases of `harness`."""

import functools
import importlib.metadata
import importlib.util
import pathlib
import re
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
    """Compile some CUDA C++ as a user would, which is with nvcc, and return its kernel `k`."""
    return warplens.loads(body, **options)["k"]


def quick_cuda(body, **options):
    """Do as `cuda` does, but with NVRTC if the source includes no header, which takes a tenth of the time.

    The two compilers' code can differ, so a test of the checker on some particular code should use `cuda`.
    """
    return cuda(body, **({} if "#include" in body else {"compiler": "nvrtc"}) | options)


def command(capsys, *arguments):
    """Run the command line; return its status, its output and its errors."""
    status = main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    return status, captured.out, captured.err


def need_module(name):
    """Skip the test if a module's package is missing. Looking for a submodule of a missing package would raise."""
    if not importlib.util.find_spec(name.partition(".")[0]):
        pytest.skip("needs `uv sync --group dropin`")


def need_host_compiler():
    if not shutil.which("g++"):
        pytest.skip("needs g++")


def nvcc(*arguments, cwd=None):
    """Run the wheel's nvcc. A command of the form `FLAGS SOURCE -o OUTPUT` on a committed source is cached."""
    need_host_compiler()
    match arguments:
        case [*flags, pathlib.Path() as source, "-o", pathlib.Path() as output] if _is_cacheable(source, flags):
            toolkit.build_program(source, flags, output)
        case _:
            toolkit.nvcc(*arguments, cwd=cwd)


def _is_cacheable(source, flags):
    """Return whether a build depends on nothing but a committed source, its headers and the toolkit."""
    are_plain = all(isinstance(flag, str) and re.fullmatch(r"-[^lLX@][^/.]*", flag) for flag in flags)
    return are_plain and source.suffix == ".cu" and source.is_relative_to(ROOT / "tests")
