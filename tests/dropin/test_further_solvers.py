import sys

from support import DATA, need_module


def test_each_result_satisfies_its_equation(execute):
    need_module("scipy")
    done = execute(sys.executable, DATA / "programs/further_solvers.py")
    assert (done.stdout, done.returncode) == ("all hold\n", 0), done.stderr
