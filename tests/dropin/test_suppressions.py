"""Suppressions: every kind is accepted, and notes name the rules that hid nothing and the faults that were hidden."""

import json
import re
import subprocess
import sys
import typing

import numpy as np
from support import ROOT, command, need_module, quick_cuda

from warplens.checks.finding import KINDS
from warplens.checks.suppression import HIDDEN_FAULT
from warplens.errors import FaultKind

ASSERTS = 'extern "C" __global__ void k(int* p) { assert(*p); }'
TESTS = """import numpy as np, pytest, warplens
from cuda.bindings import driver as cuda

def launch(body):
    cuda.cuInit(0), cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
    source = 'extern "C" __global__ void k() { __shared__ volatile int x; %s; }' % body
    image = warplens.loads(source, compiler="nvrtc")["k"].internal.info.image
    function = cuda.cuModuleGetFunction(cuda.cuModuleLoadData(image)[1], b"k")[1]
    cuda.cuLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, 0, 0, 0)
    return cuda.cuCtxSynchronize()[0].name

def test_race():
    assert launch("x = threadIdx.x") == "CUDA_SUCCESS"

def test_assert():
    assert launch("assert(threadIdx.x < 5)") == "CUDA_ERROR_ASSERT"
"""
RULES = "race", "assert@k", "race@typo"
UNUSED = "this suppression hid no finding in this run: 'race@typo'"


def test_the_kinds_are_those_of_the_manual_and_include_every_fault():
    rows = re.findall(r"^\| (`[^|]+`) \|", (ROOT / "docs/findings.md").read_text(), re.MULTILINE)
    assert set(re.findall("`([a-z-]+)`", " ".join(rows))) == KINDS.keys() >= set(typing.get_args(FaultKind))


def test_a_suppressed_assertion_is_no_all_clear():
    kernel = quick_cuda(ASSERTS)
    failed, passed = (kernel.check(1, 1, [np.int32([value])], suppress=["assert"]) for value in (0, 1))
    assert (failed, failed.notes) == ([], [HIDDEN_FAULT])
    assert (passed, passed.notes) == ([], ["this suppression hid no finding in this run: 'assert'"])


def test_check_names_the_unused_rules(capsys):
    rules = (f"--suppress={rule}" for rule in ("lost-carry", "*@carry.cu:5", "*@cary.cu:5", "race"))
    status, out, _ = command(capsys, "check", ROOT / "examples/carry.cu", "--json", *rules)
    assert status == 0
    assert json.loads(out)["notes"] == ["these suppressions hid no finding in this run: '*@cary.cu:5', 'race'"]


def test_a_rule_is_used_if_any_process_uses_it(execute, tmp_path):
    need_module("numba")
    (tmp_path / "it.py").write_text(TESTS)
    script = '"$0" -c "import it; it.test_race()" && "$0" -c "import it; it.test_assert()"'
    rules = (f"--suppress={rule}" for rule in RULES)
    done = execute("--check", *rules, "sh", "-c", script, sys.executable, cwd=tmp_path)
    assert done.returncode == 0 and UNUSED in done.stderr and HIDDEN_FAULT in done.stderr, done.stderr


def test_a_rule_is_used_if_any_worker_uses_it(tmp_path):
    need_module("numba")
    (tmp_path / "test_it.py").write_text(TESTS)
    options = ["--warplens", "--warplens-json=json", "-n2", *(f"--warplens-suppress={rule}" for rule in RULES)]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and UNUSED in done.stdout, done.stdout
    assert json.loads((tmp_path / "json").read_text())["notes"] == [HIDDEN_FAULT, UNUSED]
