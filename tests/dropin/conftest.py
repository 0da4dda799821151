import functools
import shutil
import subprocess
import sys

import pytest
from support import DATA, TOOLKIT, nvcc

from warplens.native import processors


@pytest.fixture(scope="session")
def execute():
    if not processors.IS_SUPPORTED:
        pytest.skip("needs Linux on x86-64 or on AArch64")

    def run(*words, **options):
        line = [sys.executable, "-m", "warplens", "exec", *words]
        done = subprocess.run(line, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    @functools.cache
    def build(name, runtime="shared", *flags):
        program = tmp_path_factory.mktemp("program") / name
        nvcc("-arch=sm_90", f"-cudart={runtime}", *flags, DATA / f"programs/{name}.cu", "-o", program)
        return program

    return build


@pytest.fixture(scope="session")
def default_nvcc():
    """The command as a Makefile has it. The wheel's does not know its own libraries' folder."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return [TOOLKIT / "bin/nvcc", "-L", TOOLKIT / "lib"]
