import subprocess
import sys

import pytest
from support import DATA, need_module

PROGRAM = DATA / "programs/triton_configs.py"


@pytest.fixture(autouse=True)
def triton():
    need_module("triton")


def test_a_check_takes_the_first_valid_configuration(execute):
    done = execute("--check", sys.executable, PROGRAM)
    assert done.returncode == 0 and "no findings in 1 launch" in done.stderr, done.stderr
    assert "only the first valid configuration" in done.stderr


def test_a_test_run_can_check_them_all():
    line = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--warplens", "--warplens-all-configs", PROGRAM]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1 and "ran all the configurations" in done.stdout, done.stdout
    assert "out-of-bounds" in done.stdout
