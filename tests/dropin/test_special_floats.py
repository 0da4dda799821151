"""`--floats` in a whole program: a birth is reported once, whatever passes its value on."""

import json
import re
import subprocess
import sys

import pytest
from support import DATA, need_module, nvcc


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("kernel", r"overflow: .* at floats.cu:6, the product of 1e\+30 and 1e\+30 is too large for f32"),
        ("library", r"overflow: in cublasSgemm, finite operands .* 4 of the elements of C.* main \(floats.cu:32"),
        ("masked product", r"overflow: in cublasSgemm, finite operands .* 3 of the elements of C"),
        ("solver", r"overflow: in cublasStrsm, finite operands .* 1 of the elements of B"),
        ("mask", r"nan: .* at floats.cu:8, inf - inf is a NaN"),
        ("input", "no findings"),
    ],
)
def test_only_the_birth_is_a_finding(case, expected, execute, built):
    done = execute("--check", "--floats", "--", built("floats", "shared", "-lineinfo", "-g"), case)
    assert re.search(expected, " ".join(done.stderr.split())), done.stderr
    assert done.returncode == len(re.findall("warplens: (?:nan|overflow):", done.stderr)) == (case != "input")


def test_a_suppressed_overflow_does_not_hide_the_nan_that_it_leads_to(execute, built):
    program = built("floats", "shared", "-lineinfo", "-g")
    done = execute("--check", "--floats", "--suppress", "overflow", "--", program, "kernel")
    assert done.returncode == 1 and "nan: " in done.stderr and "overflow: " not in done.stderr


@pytest.fixture(scope="module")
def with_library(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("installed") / "site-packages").mkdir()
    words = "-arch=sm_90", "-cudart=shared", DATA / "programs/temporaries.cu"
    nvcc(*words, "-DLIBRARY", "-shared", "-Xcompiler=-fPIC", "-o", folder / "libsteps.so")
    nvcc(*words, "-g", folder / "libsteps.so", "-o", folder / "program")
    return folder / "program"


TEMPORARIES = {
    "never loaded": ("-1 r10 s21 h02", ""),
    "tested, then masked": ("-1 r10 t21 m31", ""),
    "masked after conversions and a copy": ("-1 r10 n21 c32 w43 m54 h05", ""),
    "masked once it is a NaN": ("0 l10 z21 m22 h02", ""),
    "freed as an inner step": ("-1 r10 m20 x00", ""),
    "cleared": ("-1 r10 f10 h01", ""),
    "masked before an abrupt end": ("-1 r10 m21 q00", ""),
    "the -inf of a mask, given back": ("-inf e10 l21 h02", ""),
    "on the host after conversions and a copy": ("-1 r10 n21 c32 w43 h04 m44", "nan"),
    "on the host as a NaN": ("0 l10 z21 h02 m22", "overflow"),
    "masked, and also on the host": ("-1 r10 m21 h01", "nan"),
    "a logarithm in place": ("0 l00", "overflow"),
    "freed as a result": ("-1 r10 x00", "nan"),
    "left in memory": ("-1 r10 z21", "nan"),
    "left in memory at an abrupt end": ("-1 r10 z21 q00", "nan"),
    "tested, then cleared": ("-1 r10 t21 f10", "nan"),
    "from the program's own kernel": ("-1 o10 m11", "nan"),
}


@pytest.mark.parametrize(("steps", "kind"), TEMPORARIES.values(), ids=TEMPORARIES)
def test_a_librarys_birth_is_a_finding_unless_its_values_are_discarded(steps, kind, execute, with_library):
    done = execute("--check", "--floats", "--", with_library, *steps.split())
    assert re.findall("warplens: (nan|overflow):", done.stderr) == kind.split(), done.stderr
    assert done.returncode == bool(kind)


def test_a_librarys_birth_belongs_to_the_line_that_calls_it(execute, with_library, tmp_path):
    text = (DATA / "programs/temporaries.cu").read_text()
    first, second = (text[: text.index(call)].count("\n") + 1 for call in ("step(*words", "step('r'"))

    def lines(*options):
        execute("--check", "--floats", "--json", tmp_path / "out", *options, "--", with_library, "-1", "r10", "R20")
        return [each["source"]["line"] for each in json.loads((tmp_path / "out").read_text())["findings"]]

    assert lines() == [first, second]
    assert lines("--suppress", f"nan@temporaries.cu:{first}") == [second]


def test_floats_need_the_check(execute):
    done = execute("--floats", "--", "true")
    assert done.returncode == 2 and "need --check" in done.stderr


def test_a_triton_test_fails_with_the_line_and_the_way_to_the_debugger(tmp_path, monkeypatch):
    need_module("triton")
    # An entry that another checkout left in Triton's cache would name that checkout's source file.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    options = ["-p", "no:cacheprovider", "--warplens", "--warplens-floats", f"--warplens-save-failures={tmp_path}"]
    line = [sys.executable, "-m", "pytest", *options, DATA / "programs/triton_floats.py"]
    text = " ".join(subprocess.run(line, capture_output=True, text=True).stdout.split())
    assert "3 failed, 7 passed" in text and re.search(r"at triton_floats.py:\d+, 0/0 is a NaN", text), text
    assert "| scaled = values / scale" in text and ".launch --floats --ex" in text
    assert re.findall(r"FAILED \S+::test_gamma\[(\S+)\]", text) == ["35.5-32", "35.5-128"]
