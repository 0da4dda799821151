"""Charge each finding to the test that it came in, and make sure that every finding fails the run."""

import os
import posix
import shutil
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from warplens.dropin import descendants, entry, jax, pytorch, results, session, summary
from warplens.dropin.coverage_file import CoverageFile, CoverageSummary
from warplens.dropin.host import program_threads, shutdown, signal_handlers
from warplens.dropin.log_reader import LogReader
from warplens.dropin.logged_findings import from_entry
from warplens.dropin.serving import like_a_call
from warplens.views.terminal import counted, safe

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_NO_LAUNCH = "no kernel was launched, so none was checked; an extension has kernels only if `warplens exec` built it"
_HOW_TO_SAVE = "to open a failed test's launches in the debugger, run it again with --warplens-save-failures DIR"
_PASSING = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_FAILED = pytest.ExitCode.TESTS_FAILED
_Phase = Generator[None, object, object]


def _title(entry: dict[str, Any]) -> str:
    finding = from_entry(entry)
    return safe(f"{finding.kind} at {finding.source}") if finding.source else finding.kind


def _drop_captured(report: pytest.TestReport, texts: list[str]) -> None:
    """Remove the findings that a report shows from the standard error that it has captured."""
    for position, (heading, captured) in enumerate(report.sections):
        for text in texts if heading.startswith("Captured stderr") else ():
            captured = captured.replace(f"warplens: {safe(text)}\n", "")
        report.sections[position] = heading, captured
    report.sections = [(heading, captured) for heading, captured in report.sections if captured]


class Watcher:
    """The plugin's hooks. `outer_log` is the log of the session that this process was started in, if there is one."""

    def __init__(
        self,
        settings: session.Settings,
        outer_log: Path | None,
        files: results.ResultFiles,
        coverage: CoverageFile | None,
    ) -> None:
        self._files = files
        self._coverage = coverage
        self._covered = CoverageSummary([], [])
        self._settings = settings
        self._outer_log = outer_log
        self._log = LogReader(settings)
        self._process = os.getpid()
        self._launches = 0
        self._blind_spots: list[str] = []
        self._results: list[dict[str, Any]] = []
        """The entries that the profile and the result files are made from, and those of the rules that were used."""
        self._activity: list[dict[str, Any]] = []
        """The entries that say when the streams of other processes were busy."""
        self._unassigned: list[str] = []
        """The findings that have been read from the log, and not yet given to a test's report."""
        self._findings: list[str] = []
        self._titles: dict[str, str] = {}
        """The kind and the line of each finding, by its text."""
        self._shown: set[str] = set()
        """The findings that a failed test's report has shown."""
        self._exit_status: int = pytest.ExitCode.OK
        self._has_summary = False
        self._has_unexplained_failure = False
        self._capture: Callable[[], Any] = lambda: None
        """Returns pytest's capture manager while that may be hiding standard error."""
        program_threads.ignore_other_existing_threads()
        self._system = entry.system()
        jax.expect_recoveries()
        shutdown.at_last(self._end)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._capture = lambda: session.config.pluginmanager.getplugin("capturemanager")
        if self._settings.check:  # pytest replaces the process's own filters.
            session.config.addinivalue_line("filterwarnings", f"ignore:{pytorch.NEEDLESS_RECORD}")

    def _read_log(self) -> None:
        entries = self._log.new_entries()
        if any(self._files) or self._settings.time:
            self._results += filter(results.needs, entries)
        self._results += (each for each in entries if "used_rule" in each)
        self._launches += sum("watched" in each for each in entries)
        self._blind_spots += (each["blind_spot"] for each in entries if "blind_spot" in each)
        self._activity += (each for each in entries if each.get("process", self._process) != self._process)
        self._titles |= {each["text"]: _title(each) for each in entries if "finding" in each}
        texts = [each.get("text") or each.get("hint") or each.get("not_run") for each in entries]
        busy = session.unfinished_processes(self._activity)
        alive = set(filter(descendants.is_running, busy))
        self._activity = [each for each in self._activity if each["process"] in alive]
        if busy != alive:
            texts.append(session.UNFINISHED)
        self._add_findings([text for text in texts if text])

    def _add_findings(self, texts: list[str]) -> None:
        self._unassigned += texts
        self._findings += texts

    def _finish_work(self, may_wait: bool = True) -> None:
        """Wait for the GPU, and forget any fault. The work is cancelled if a time-out or Ctrl-C ends the wait.

        On a GPU, a fault would spoil the context for every later test. Here the memory is still good.
        """
        __tracebackhide__ = True
        try:
            like_a_call(lambda: self._add_findings(self._system.recover(may_wait)))()
        finally:
            self._read_log()

    def _phase(self, leaves_work_running: bool = False) -> _Phase:
        __tracebackhide__ = True
        try:
            result = yield
        except BaseException as error:
            self._finish_work(may_wait=not signal_handlers.is_from_handler(error))
            raise
        if not leaves_work_running:
            self._finish_work()
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> _Phase:
        __tracebackhide__ = True
        self._finish_work()
        self._system.abandon_captures()
        if failures := self._system.policy.failures:
            failures.forget_launches()
        self._unassigned.clear()  # These came from outside any test.
        return (yield from self._phase(leaves_work_running=True))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> _Phase:
        __tracebackhide__ = True
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> _Phase:
        __tracebackhide__ = True
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Fail a report with findings, after `xfail` and skips have had their say. Save other failures' launches."""
        report = yield from self._described(call)
        if self._unassigned:
            texts = list(dict.fromkeys(self._unassigned))
            self._unassigned.clear()
            found = "\n".join(texts)
            add_section = getattr(report.longrepr, "addsection", None)
            if report.failed and add_section:
                add_section("warplens found", found)
            else:
                earlier = f"{report.longrepr}\n" if report.failed else ""
                titles = ", ".join(dict.fromkeys(self._titles[text] for text in texts if text in self._titles))
                report.longrepr = f"{earlier}warplens found: {titles}".rstrip() + f"\n{found}"
            _drop_captured(report, texts)
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)
            vars(report)["warplens_findings"] = texts
        elif report.failed and (failures := self._system.policy.failures) and (hints := list(failures.save_latest())):
            add_section = getattr(report.longrepr, "addsection", lambda *section: report.sections.append(section))
            add_section("warplens saved", "\n".join(hints))
        return report

    def _described(self, call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Let pytest make a report. It prints tensors in a traceback, and those launches are not the test's."""
        report = yield
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            own = len(self._unassigned), len(self._findings), len(self._results)
            self._finish_work()
            del self._unassigned[own[0] :], self._findings[own[1] :]
            self._results[own[2] :] = (each for each in self._results[own[2] :] if "finding" not in each)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._has_unexplained_failure |= not hasattr(report, "warplens_findings")
            self._shown.update(getattr(report, "warplens_findings", ()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Each worker of pytest-xdist has a GPU and a log of its own."""
        launches, blind_spots, findings, entries = getattr(node, "workeroutput", {}).get("warplens", (0, [], [], []))
        self._launches += launches
        self._blind_spots += blind_spots
        self._findings += findings
        self._results += entries

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._finish_work()
        if self._findings and session.exitstatus in _PASSING:
            session.exitstatus = _FAILED
        self._exit_status = session.exitstatus
        self._has_summary = True
        self._capture = lambda: None
        self._unassigned.clear()
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["warplens"] = self._launches, self._blind_spots, list(dict.fromkeys(self._findings)), self._results
            if self._outer_log:  # The controller reads what this worker finds while it shuts down.
                self._settings.log.unlink()
                self._settings.log.symlink_to(self._outer_log)
        else:
            config = session.config
            unused = summary.unused_rules(self._results, self._settings)
            self._results += unused
            self._blind_spots += (each["blind_spot"] for each in unused)
            self._files.save(self._settings, self._results, int(self._exit_status), config.inipath or config.rootpath)
            if self._coverage:
                self._covered = self._coverage.save(self._settings)

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        """Tests that pass without a launch have had nothing checked, so the summary says that."""
        for line in summary.profile(self._results, self._settings) if self._settings.time else ():
            terminalreporter.line(line)
        for line in self._covered.table:
            terminalreporter.line(line)
        if self._settings.check:
            watched = f"watched {counted(self._launches, 'launch')}" if self._launches else _NO_LAUNCH
            terminalreporter.line(f"warplens: {watched}", yellow=not self._launches)
        if self._has_unexplained_failure and self._launches and not self._settings.failures:
            terminalreporter.line(f"warplens: {_HOW_TO_SAVE}")
        for text in dict.fromkeys([*self._covered.notes, *self._blind_spots]):
            terminalreporter.line(f"warplens: {text}")
        if unshown := [text for text in dict.fromkeys(self._findings) if text not in self._shown]:
            terminalreporter.section("warplens found, outside any failed test", red=True)
            terminalreporter.line("\n".join(unshown))

    def _end(self) -> None:
        """Remove the session's folder as Python ends. A finding that no summary has shown still fails the run."""
        if os.getpid() != self._process:
            return
        if not self._settings.log.is_symlink():
            descendants.wait_for_gpu_users(self._settings)
        self._read_log()
        self._log.close()
        shutil.rmtree(self._settings.folder, ignore_errors=True)
        unreported = self._unassigned if self._has_summary else self._findings
        if unreported and self._exit_status in _PASSING:
            if capture := self._capture():
                capture.stop_global_capturing()
            sys.stdout.flush()
            session.say("\n".join(["the run fails, because pytest's summary lacks this:", *dict.fromkeys(unreported)]))
            posix._exit(_FAILED)  # noqa: SLF001
