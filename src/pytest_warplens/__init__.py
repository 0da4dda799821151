"""`pytest --warplens`. This is a package of its own, so that other test runs do not import warplens."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, BinaryIO

import pytest

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_NO_LAUNCH = "no kernel was launched, so none was checked; an extension has kernels only if `warplens exec` built it"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warplens")
    group.addoption("--warplens", action="store_true", help="Run CUDA on warplens, and fail tests that have findings.")
    group.addoption("--warplens-arch", default="sm_90a", metavar="ARCH", help="The GPU to stand in for.")
    group.addoption("--warplens-suppress", action="append", default=[], metavar="RULE", help="Leave out a finding.")
    group.addoption("--warplens-devices", type=int, default=1, metavar="N", help="How many GPUs there are.")
    group.addoption("--warplens-unwatched", action="store_true", help="Only run the kernels, which is quicker.")


class _Watch:
    """Every finding is charged to the phase of the test that it came in, or else to the session."""

    def __init__(self, log: BinaryIO, is_watching: bool) -> None:
        self._log = log
        self._is_watching = is_watching
        self._launches = 0
        self._blind_spots: list[str] = []
        self._outside_tests: list[str] = []

    def _news(self) -> list[str]:
        from warplens.dropin.session import new_entries

        _wait_for_gpu()
        entries = new_entries(self._log)
        self._launches += sum("watched" in entry for entry in entries)
        self._blind_spots += (entry["blind_spot"] for entry in entries if "blind_spot" in entry)
        texts = (entry.get("text") or entry.get("not_run") for entry in entries)
        return [text for text in dict.fromkeys(texts) if text]

    def _charge(self) -> Generator[None, object, object]:
        """A test that fails anyway has its findings added. One that skips after a finding fails."""
        try:
            result = yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            self._fail_on_news()
            raise
        except BaseException as error:
            for text in self._news():
                error.add_note(f"warplens found: {text}")
            raise
        self._fail_on_news()
        return result

    def _fail_on_news(self) -> None:
        if texts := self._news():
            pytest.fail("warplens found:\n" + "\n".join(texts), pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._outside_tests += self._news()
        _forget_fault()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        """Findings from the setup of a test's fixtures count here."""
        return (yield from self._charge())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        _forget_fault()
        return (yield from self._charge())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._outside_tests += self._news()
        if self._outside_tests and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        getattr(session.config, "workeroutput", {})["warplens"] = self._launches, self._blind_spots

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Each worker of pytest-xdist has a GPU of its own."""
        launches, blind_spots = getattr(node, "workeroutput", {}).get("warplens", (0, []))
        self._launches += launches
        self._blind_spots += blind_spots

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        """Tests that pass without a launch have had nothing checked, so that is said."""
        from warplens.views.terminal import counted

        if self._is_watching:
            watched = f"watched {counted(self._launches, 'launch')}" if self._launches else _NO_LAUNCH
            for text in (watched, *dict.fromkeys(self._blind_spots)):
                terminalreporter.line(f"warplens: {text}", yellow=not self._launches)
        if self._outside_tests:
            terminalreporter.section("warplens found, outside any test", red=True)
            terminalreporter.line("\n".join(self._outside_tests))


def _forget_fault() -> None:
    """On a GPU a fault would spoil the context for every later test. Here the memory is still good."""
    from warplens.dropin import entry

    entry.system().recover()


def _wait_for_gpu() -> None:
    from warplens.dropin import entry

    entry.system().drain()


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any `conftest.py` can look for a GPU."""
    options = early_config.known_args_namespace
    if not options.warplens:
        return
    from warplens import Error
    from warplens.dropin import environment, session

    if not 1 <= options.warplens_devices <= session.MOST_DEVICES:
        raise pytest.UsageError(f"--warplens-devices: expected a number from 1 to {session.MOST_DEVICES}")
    if "torch" in sys.modules:
        raise pytest.UsageError("--warplens: a plugin has imported PyTorch; use `warplens exec --check -- pytest`")
    folder = tempfile.TemporaryDirectory(prefix="warplens-")
    early_config.add_cleanup(folder.cleanup)
    settings = session.Settings(
        folder.name,
        options.warplens_arch,
        check=not options.warplens_unwatched,
        suppress=tuple(options.warplens_suppress),
        devices=options.warplens_devices,
    )
    try:
        os.environ.update(environment.prepare(settings))
    except Error as error:
        raise pytest.UsageError(f"--warplens: {error}") from None
    for library in environment.SONAMES:
        ctypes.CDLL(os.path.join(folder.name, library), ctypes.RTLD_GLOBAL)
    log = settings.log.open("rb")
    early_config.add_cleanup(log.close)
    early_config.pluginmanager.register(_Watch(log, settings.check))
