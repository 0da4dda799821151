"""Probes of CUDA print here what they printed on a GPU. `recorded/conformance/record.sh` runs them there."""

import json
import sys

import numpy as np
import pytest
from support import ROOT, need_module

PROBES = ROOT / "tests/recorded/conformance"
# Registered host memory has another address on the device, and the device says so. docs/programs.md names these.
DIFFERENT = {"registered_has_same_address 1", "prop_host_pointer_for_registered 1"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["driver", "runtime", "streams", "graphs", "memory"])
def test_a_probe(execute, default_nvcc, tmp_path, name):
    """It is built under `exec`, which gives it the shared runtime and a libcuda to link with."""
    built = execute("--", *default_nvcc, "-arch=sm_90", PROBES / f"{name}.cu", "-lcuda", "-o", tmp_path / name)
    assert built.returncode == 0, built.stderr
    assert b"libcudart.so.13" in (tmp_path / name).read_bytes()
    recorded = (PROBES / f"{name}.gpu.txt").read_text().splitlines()
    expected = [line[:-1] + "0" if line in DIFFERENT else line for line in recorded]
    done = execute(tmp_path / name)
    assert (done.stdout.splitlines(), done.returncode) == (expected, 0)
    if name in ("streams", "memory"):
        done = execute("--check", tmp_path / name)
        assert done.stdout.splitlines() == expected and "no findings" in done.stderr


def test_the_libraries(execute):
    need_module("scipy")
    done = execute("--stats", sys.executable, PROBES / "libraries.py")
    found = dict(map(json.loads, done.stdout.splitlines()))
    recorded = dict(map(json.loads, (PROBES / "libraries.gpu.jsonl").read_text().splitlines()))
    assert list(found) == list(recorded)
    for name, values in recorded.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-3, atol=2e-3, err_msg=name)
    assert all(f"  {name} " in done.stderr for name in ("cublasSgemm", "cublasLtMatmul", "cufftExecC2R"))
