"""`pytest --warplens`. This is a package of its own, so that other test runs do not import warplens."""

import functools
import os
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warplens")
    group.addoption("--warplens", action="store_true", help="Run CUDA on warplens, and fail tests that have findings.")
    group.addoption("--warplens-arch", metavar="ARCH", help="The architecture to stand in for; sm_90a by default.")
    group.addoption("--warplens-gpu", metavar="NAME", help="The GPU to stand in for, such as h200.")
    group.addoption("--warplens-time", action="store_true", help="Give timers predicted time, and print a profile.")
    group.addoption("--warplens-json", type=Path, metavar="FILE", help="Save the findings and the times.")
    group.addoption("--warplens-sarif", type=Path, metavar="FILE", help="Save the findings as SARIF.")
    group.addoption("--warplens-perfetto", type=Path, metavar="FILE", help="With --warplens-time, save the timeline.")
    group.addoption("--warplens-floats", action="store_true", help="Also find where NaNs and infinities are born.")
    group.addoption("--warplens-undefined-stores", action="store_true", help="Report stores of unwritten values.")
    group.addoption("--warplens-suppress", action="append", default=[], metavar="RULE", help="Leave out a finding.")
    group.addoption("--warplens-devices", type=int, default=1, metavar="N", help="How many GPUs there are.")
    group.addoption("--warplens-all-configs", action="store_true", help="Run all that Triton's autotuner would try.")
    group.addoption("--warplens-save-failures", metavar="DIR", help="Save the launches of failed tests here.")
    group.addoption("--warplens-unwatched", action="store_true", help="Only run the kernels, which is quicker.")
    group.addoption("--warplens-coverage", type=Path, metavar="FILE", help="Save the coverage of device code as LCOV.")
    for name, help in {"include": "Cover only these sources.", "exclude": "Do not cover these sources."}.items():
        group.addoption(f"--warplens-coverage-{name}", action="append", default=[], metavar="PATH", help=help)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start the session and load its libraries, before any `conftest.py` can look for a GPU."""
    options = early_config.known_args_namespace

    def is_given(name: str) -> bool:
        return bool(getattr(options, f"warplens_{name.replace('-', '_')}"))

    is_watched = options.warplens and not options.warplens_unwatched
    for name in ("floats", "undefined-stores", "sarif"):
        if is_given(name) and not is_watched:
            raise pytest.UsageError(f"--warplens-{name} needs --warplens, without --warplens-unwatched")
    if not (options.warplens or options.warplens_coverage):
        for name in ("time", "json", "perfetto", "save-failures"):
            if is_given(name):
                raise pytest.UsageError(f"--warplens-{name} needs --warplens")
        return
    from warplens import Error
    from warplens.dropin import coverage_file, gpu_choice, in_process, results, session

    if not 1 <= options.warplens_devices <= session.MAX_DEVICES:
        raise pytest.UsageError(f"--warplens-devices: expected a number from 1 to {session.MAX_DEVICES}")
    for module, name in {"torch": "PyTorch", "jax": "JAX"}.items():
        if module in sys.modules:
            raise pytest.UsageError(f"--warplens: a plugin has imported {name}; use `warplens exec --check -- pytest`")
    outer = session.settings_in_environment() if session.VARIABLE in os.environ else None
    # A watched launch that is small is kept anyway, so that its findings come with a command that debugs them.
    failures = "" if is_watched else None
    usual_autotuning = session.Autotuning.PREDICTED if options.warplens_time else session.Autotuning.FIRST
    settings_in = functools.partial(
        session.Settings,
        gpu=options.warplens_gpu,
        time=options.warplens_time,
        check=is_watched,
        floats=options.warplens_floats,
        undefined_stores=options.warplens_undefined_stores,
        suppress=tuple(options.warplens_suppress),
        failures=os.path.abspath(options.warplens_save_failures) if options.warplens_save_failures else failures,
        devices=options.warplens_devices,
        autotuning=session.Autotuning.ALL if options.warplens_all_configs else usual_autotuning,
    )

    def with_coverage(folder: str) -> session.Settings:
        """A worker of pytest-xdist records in its controller's folder, as does a run under `exec --coverage`."""
        shared = outer.coverage if outer else None
        return settings_in(folder, arch=arch, coverage=shared or (coverage_file.folder_in(folder) if covered else None))

    try:
        chosen = options.warplens_coverage_include, options.warplens_coverage_exclude
        covered = coverage_file.CoverageFile.asked(options.warplens_coverage, *chosen)
        paths = options.warplens_json, options.warplens_perfetto, options.warplens_sarif
        files = results.ResultFiles.checked(*paths, options.warplens_time)
        arch = gpu_choice.arch_for(options.warplens_arch, options.warplens_gpu)
        settings = in_process.start(with_coverage)
    except Error as error:
        raise pytest.UsageError(f"--warplens: {error}") from None
    from pytest_warplens.watching import Watcher

    early_config.pluginmanager.register(Watcher(settings, outer.log if outer else None, files, covered))
