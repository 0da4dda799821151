import sys

from support import DATA


def test_repeated_launches_behave_as_any_others(execute, default_nvcc, tmp_path):
    execute(
        "--", *default_nvcc, "-arch=sm_90", DATA / "programs/repeats.cu", "-lcuda", "-o", tmp_path / "a", check=True
    )
    done = execute(tmp_path / "a")
    assert done.stdout == "done\n", done.stderr


def test_repeated_launches_need_no_python_unless_they_are_recorded(execute):
    assert execute(sys.executable, DATA / "programs/repeats.py").stdout == "True\n7\n"
