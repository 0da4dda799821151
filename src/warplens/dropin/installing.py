"""`warplens.install`, which makes warplens the GPU of the calling process."""

import os
import posix
import shutil
import sys
from collections.abc import Iterable
from typing import Any

from warplens.dropin import descendants, entry, environment, gpu_choice, in_process, jax, session, summary
from warplens.dropin.host import notebook_output, program_threads, shutdown, signal_handlers
from warplens.dropin.log_reader import LogReader
from warplens.dropin.serving import like_a_call
from warplens.dropin.session import Settings
from warplens.errors import InputError
from warplens.launch.request import whole_number

_TOO_LATE = (
    "it is too late for `warplens.install()`, since {user} has loaded CUDA's own libraries. Restart Python, or the "
    "notebook's kernel, and call it before that is imported; or start the program with `warplens exec -- python ...`"
)


def install(
    arch: str | None = None,
    devices: int | None = None,
    check: bool | None = None,
    time: bool | None = None,
    *,
    gpu: str | None = None,
    floats: bool | None = None,
    suppress: Iterable[str] = (),
) -> None:
    """Make warplens the GPU of this process, as `warplens exec` would. Call this before importing a framework.

    By default there is one GPU of sm_90a. With `check`, every launch is watched, and a script with findings exits
    with status 1. With `time`, the program's timers give predicted time, and a profile is printed at the end, or in a
    notebook after each cell. `gpu` names the GPU to stand in for, such as "h200", and implies the architecture.
    `floats` implies `check`, and also finds where NaNs and infinities are born.
    If warplens is the GPU already, with the settings that are asked for, nothing happens.
    """
    if devices is not None:
        whole_number("devices", devices, 1, session.MAX_DEVICES)
    if floats and check is False:
        raise InputError("floats=True needs the check")
    rules = (suppress,) if isinstance(suppress, str) else tuple(suppress)
    arch = gpu_choice.arch_for(arch, gpu) if gpu else arch
    given = {"arch": arch, "gpu": gpu, "devices": devices, "check": check, "time": time, "suppress": rules or None}
    given |= {"check": True, "floats": True} if floats else {"floats": floats}
    asked: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if session.VARIABLE in os.environ:
        _require_settings(asked)
        return
    if user := in_process.earlier_cuda_user():
        raise InputError(_TOO_LATE.format(user=user))
    settings = in_process.start(lambda folder: environment.with_usual_autotuning(Settings(folder, **asked)))
    _InstalledSession(settings)


def _require_settings(asked: dict[str, Any]) -> None:
    """Refuse settings that differ from those of the session that this process is in."""
    present = session.settings()
    for name, value in asked.items():
        own = tuple(present.suppress) if name == "suppress" else getattr(present, name)
        if own != value:
            raise InputError(
                f"warplens is the GPU already, with {name}={own!r}; to change that, restart Python or the notebook's "
                "kernel, or give the option to the command that started it"
            )


class _InstalledSession:
    """Shows what a session has found or timed: at the end of a script, or after each cell under IPython."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._log = LogReader(settings)
        self._process = os.getpid()
        self._system = entry.system()
        self._shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if self._shell:
            program_threads.ignore_other_existing_threads()
            notebook_output.redirect()
            jax.expect_recoveries()
            self._shell.events.register("post_run_cell", self._after_cell)
        shutdown.at_last(self._end)

    def _after_cell(self, result: Any) -> None:
        """Finish a cell's work, so that its findings show under it. A fault does not spoil the GPU for later cells."""
        error = result.error_in_exec
        may_wait = not (error and signal_handlers.is_from_handler(error))
        like_a_call(lambda: self._recover(may_wait))()
        entries = self._log.new_entries()
        if any("watched" in each or "finding" in each for each in entries):
            self._conclude(entries)
        self._show_times(entries, sys.stdout)
        session.finish_cell()
        notebook_output.flush()

    def _recover(self, may_wait: bool) -> None:
        self._system.recover(may_wait)

    def _conclude(self, entries: list[dict[str, Any]]) -> int:
        conclusion = summary.conclude(entries, 0, self._settings.check)
        for message in conclusion.messages:
            session.say(message.text)
        return conclusion.status

    def _show_times(self, entries: list[dict[str, Any]], stream: Any) -> None:
        if self._settings.time:
            stream.writelines(f"{line}\n" for line in summary.profile(entries, self._settings))

    def _end(self) -> None:
        """Remove the session's folder as Python ends. A script then gets the summary and the status of `exec`."""
        if os.getpid() != self._process:
            return
        status = 0
        if not self._shell:
            descendants.wait_for_gpu_users(self._settings)
            entries = self._log.new_entries()
            self._show_times(entries, sys.stderr)
            status = self._conclude(entries + summary.unused_rules(entries, self._settings))
        self._log.close()
        shutil.rmtree(self._settings.folder, ignore_errors=True)
        if status:
            sys.stdout.flush()
            posix._exit(status)  # noqa: SLF001
