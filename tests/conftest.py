import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """The tests share a fresh cache, unless WARPLENS_CACHE names one to reuse."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("WARPLENS_CACHE", str(shared / "cache"))
