import importlib.metadata
import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """The tests share a fresh cache, unless WARPLENS_CACHE names one to reuse."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("WARPLENS_CACHE", str(shared / "cache"))


@pytest.fixture(scope="session", autouse=True)
def _locked_compiler():
    """Some tests and the docs show a compiler's output, so it is the wheel's nvcc whatever else is installed."""
    nvcc = importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")
    os.environ["CUDA_HOME"] = str(nvcc)
