"""The session's libraries stay in front of NVIDIA's, whatever a program does to its search path."""

import sys
from pathlib import Path

from support import TOOLKIT

from warplens.dropin.environment import SONAMES


def test_a_program_may_put_nvidias_libraries_first_as_nvcc_does(execute):
    done = execute("env", f"LD_LIBRARY_PATH={TOOLKIT / 'lib'}", "cat", "/proc/self/maps")
    assert done.returncode == 0 and "libcudart.so.13" in done.stdout and str(TOOLKIT) not in done.stdout


def test_a_session_within_another_preloads_only_its_own_libraries(execute, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    done = execute(sys.executable, "-m", "warplens", "exec", "printenv", "LD_PRELOAD")
    assert [Path(path).name for path in done.stdout.strip().split(":")] == [*SONAMES, "libm.so.6"]
