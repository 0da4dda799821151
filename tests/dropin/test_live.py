"""`warplens.install`, recordings of a program's launches, and the launches that failures leave behind."""

import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import DATA, listing, need_module, quick_cuda

import warplens
from warplens.api import listeners
from warplens.dropin.failures import FailureKeeper
from warplens.views.debugger_commands import Commands

TESTS = """
import numpy as np, triton, triton.language as tl

@triton.jit
def fill(out, value):
    tl.store(out + 128 * tl.program_id(0) + tl.arange(0, 128), value)

def test_overrun():
    fill[(3,)](np.zeros(300, np.int32), 7)

def test_wrong_value():
    fill[(1,)](out := np.zeros(128, np.int32), 8)
    assert out[0] == 7
"""


def python(*words, **options):
    need_module("numba")
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    return done


def debuggers(text):
    """Carry out each debugger command line in some output."""
    for line in (line for line in text.splitlines() if " debug " in line and ".launch" in line):
        words = shlex.split(line)
        path, *options = words[words.index("debug") + 1 :]
        commands = Commands(warplens.load(path).debug())
        for command in options[1::2]:
            commands.run(command)
        yield commands.debugger


def test_a_plain_python_gets_a_gpu_whose_launches_can_be_recorded_and_checked():
    done = python(DATA / "programs/live.py", "overrun")
    assert done.stdout.splitlines() == ["[(0, 1), (1, 2)]", "[[], [], ['out-of-bounds']]", "60"], done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize(("mistake", "kinds", "status"), [("none", "[], []", 0), ("unwritten", "['uninitialized']", 1)])
def test_a_checked_script_has_the_status_of_exec_and_its_recording_the_same_findings(mistake, kinds, status):
    done = python(DATA / "programs/live.py", "check", mistake)
    assert kinds in done.stdout and done.returncode == status, done.stderr
    assert ("findings\n" in done.stderr or "1 finding" in done.stderr) if status else "no findings in 2" in done.stderr


def test_installing_too_late_says_what_to_do():
    load = "import glob, ctypes, nvidia; ctypes.CDLL(glob.glob(nvidia.__path__[0] + '/cu13/lib/libcudart.so*')[0])"
    done = python("-c", f"{load}; import warplens; warplens.install()")
    assert "too late" in done.stderr and "libcudart" in done.stderr and "warplens exec" in done.stderr


def test_a_finding_under_exec_leaves_its_launch(execute, built, tmp_path):
    done = execute("--check", "--save-failures", tmp_path / "two words", built("runtime"), "race")
    [debugger] = debuggers(done.stderr)
    assert {finding.kind for finding in debugger.findings_here} == {"race"} and done.returncode == 1


FOLLOWED = """
import numpy as np, pytest
from numba import cuda

@cuda.jit(lineinfo=True)
def copy(target, source):
    target[cuda.threadIdx.x] = source[cuda.threadIdx.x]

class Unwritten:
    def __repr__(self):
        return repr(cuda.device_array(4, np.int32).copy_to_host())

@pytest.mark.parametrize("shown", [Unwritten()], ids=["unwritten"])
def test_traceback(shown):
    assert False

def test_chain():
    forgotten = cuda.device_array(4, np.int32)
    middle, last = cuda.to_device(np.ones(4, np.int32)), cuda.to_device(np.ones(4, np.int32))
    copy[1, 4](middle, forgotten)
    copy[1, 4](last, middle)
    last.copy_to_host()

def test_partly_written():
    output, other = cuda.device_array(99, np.int32), cuda.device_array(99, np.int32)
    copy[1, 3](output, cuda.to_device(np.ones(4, np.int32)))
    copy[1, 99](other, output), other.copy_to_host(), output.copy_to_host()
"""


def test_a_failure_is_traced_to_the_users_own_code(tmp_path):
    (tmp_path / "test_followed.py").write_text(FOLLOWED)
    done = python("-m", "pytest", "--warplens", "--show-capture=no", "-rN", cwd=tmp_path)
    traceback, chain, partial = re.split(r"\n_+ test_\S+ _+\n", done.stdout)[1:]
    assert "warplens found" not in traceback and "error" not in done.stdout.splitlines()[-1]
    assert re.search(r"it may start with unwritten bytes of .*\n.*test_followed.py:18", chain), chain
    assert partial.count("uninitialized: ") == 1 and re.search(r"which `.*copy.*` wrote only in part", partial), partial
    assert "run it again with --warplens-save-failures" in done.stdout


def test_a_librarys_kernels_do_not_push_out_the_users(tmp_path, monkeypatch):
    failures = FailureKeeper(str(tmp_path))
    monkeypatch.setattr(listeners, "active", [SimpleNamespace(expect=lambda kernel, wait: failures.keep)])
    quick_cuda("__global__ void k(int* p) { *p = 1; }")(1, 1, [np.zeros(1, "i")])
    for _ in range(20):
        listing("EXIT")(1, 1)
    [hint] = failures.save_latest()
    assert hint.startswith("to debug the last launch of k:")


def test_a_failed_test_leaves_its_launch(tmp_path):
    (tmp_path / "test_fill.py").write_text(TESTS)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    words = ["-m", "pytest", "--warplens", "--show-capture=no"]
    [faulted] = debuggers(python(*words, cwd=tmp_path, env=environment).stdout)
    assert faulted.fault.block == (2, 0, 0) and faulted.backtrace()[0].source.line == 6

    done = python(*words, "--warplens-save-failures", "saved", "-k", "wrong", cwd=tmp_path)
    [wrong] = debuggers(done.stdout)
    wrong.resume()
    assert wrong.memory("arg0")[0] == 8 and len(list((tmp_path / "saved").iterdir())) == 1
