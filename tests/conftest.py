import os

import pytest
from support import TOOLKIT, need_host_compiler

import warplens

pytest_plugins = ["sweeps"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="A test that would be skipped fails instead.")


def _without_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test is skipped if warplens says that its source needs nvcc, and so a host compiler, which is missing."""
    try:
        return (yield)
    except warplens.InputError as error:
        if "such as g++" in str(error):
            need_host_compiler()
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _without_skip((yield), collector.config)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """The tests share a fresh cache, unless WARPLENS_CACHE names one to reuse."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("WARPLENS_CACHE", str(shared / "cache"))


@pytest.fixture(scope="session", autouse=True)
def _locked_compiler():
    """Some tests and the docs show a compiler's output, so it is the wheel's nvcc whatever else is installed."""
    os.environ["CUDA_HOME"] = str(TOOLKIT)
