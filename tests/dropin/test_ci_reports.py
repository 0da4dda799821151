"""What a test run leaves for CI: the short summary, JSON and SARIF."""

import json
import subprocess
import sys

from support import need_module

TESTS = """import numpy as np
from numba import cuda

@cuda.jit(lineinfo=True)
def clash(out):
    out[0] = cuda.threadIdx.x

def test_race():
    clash[1, 64](cuda.device_array(1, np.int32))

def test_accepted():
    clash[1, 64](cuda.device_array(1, np.int32))  # warplens: ignore race

def test_unwritten():
    cuda.device_array(4, np.int32).copy_to_host()
"""


def test_each_report_has_a_finding_once_at_the_users_line(tmp_path):
    need_module("numba")
    (tmp_path / "test_it.py").write_text(TESTS)
    line = [sys.executable, "-m", "pytest", "--warplens", "--warplens-sarif=sarif", "--warplens-json=json"]
    out = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path).stdout
    assert "2 failed, 1 passed" in out and "test_race - warplens found: race at test_it.py:6" in out, out
    assert "Captured stderr" not in out

    results = json.loads((tmp_path / "sarif").read_text())["runs"][0]["results"]
    places = [(each["ruleId"], each["locations"][0]["physicalLocation"]) for each in results]
    assert [(kind, at["artifactLocation"]["uri"], at["region"]["startLine"]) for kind, at in places] == [
        ("race", "test_it.py", 6),
        ("uninitialized", "test_it.py", 15),
    ]
    race, _ = json.loads((tmp_path / "json").read_text())["findings"]
    assert [frame["line"] for frame in race["frames"]] == [6, 9]
