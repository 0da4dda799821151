"""`pytest --warplens`. This is a package of its own, so that other test runs do not import warplens."""

import ctypes
import os
import tempfile
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from warplens.dropin.session import Settings


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warplens")
    group.addoption("--warplens", action="store_true", help="Run CUDA on warplens, and fail tests that have findings.")
    group.addoption("--warplens-arch", default="sm_90a", metavar="ARCH", help="The GPU to stand in for.")
    group.addoption("--warplens-suppress", action="append", default=[], metavar="RULE", help="Leave out a finding.")


class _Watch:
    def __init__(self, settings: "Settings") -> None:
        self._settings = settings

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        """Findings from a test's fixtures count too."""
        result = yield
        texts = dict.fromkeys(entry["text"] for entry in self._settings.entries(self._start) if "finding" in entry)
        if texts:
            pytest.fail("warplens found:\n" + "\n".join(texts), pytrace=False)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._start = self._settings.log.stat().st_size


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any `conftest.py` can look for a GPU."""
    options = early_config.known_args_namespace
    if not options.warplens:
        return
    from warplens import Error
    from warplens.dropin import entry, headers, session

    folder = tempfile.TemporaryDirectory(prefix="warplens-")
    early_config.add_cleanup(folder.cleanup)
    settings = session.Settings(
        folder.name, options.warplens_arch, check=True, suppress=tuple(options.warplens_suppress)
    )
    try:
        os.environ.update(entry.prepare(settings))
    except Error as error:
        raise pytest.UsageError(f"--warplens: {error}") from None
    for library in (headers.DRIVER, headers.RUNTIME):
        ctypes.CDLL(os.path.join(folder.name, library), ctypes.RTLD_GLOBAL)
    early_config.pluginmanager.register(_Watch(settings))
