"""Probes of CUDA print here what they printed on a GPU. `recorded/conformance/record.sh` runs them there."""

import pytest
from support import ROOT

PROBES = ROOT / "tests/recorded/conformance"
DIFFERENT = {
    # Registered host memory has another address on the device, and the device says so.
    "registered_has_same_address": "0",
    "prop_host_pointer_for_registered": "0",
    # On the GPU this kernel wins a race with the kernel before it. Here it starts when that has ended.
    "dependent_launch_without_wait": "1",
}
"""What warplens prints where it does not agree with the GPU. docs/cuda.md names these."""


def lines(text):
    return dict(line.partition(" ")[::2] for line in text.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["driver", "runtime", "streams", "graphs", "memory", "rules"])
def test_a_probe(execute, default_nvcc, tmp_path, name):
    """It is built under `exec`, which gives it the shared runtime and a libcuda to link with."""
    built = execute("--", *default_nvcc, "-w", "-arch=sm_90", PROBES / f"{name}.cu", "-lcuda", "-o", tmp_path / name)
    assert built.returncode == 0, built.stderr
    assert b"libcudart.so.13" in (tmp_path / name).read_bytes()
    recorded = lines((PROBES / f"{name}.gpu.txt").read_text())
    expected = [(probe, DIFFERENT.get(probe, answer)) for probe, answer in recorded.items()]
    done = execute(tmp_path / name)
    assert (list(lines(done.stdout).items()), done.returncode) == (expected, 0)
    if name in ("streams", "memory"):
        done = execute("--check", tmp_path / name)
        assert list(lines(done.stdout).items()) == expected and "no findings" in done.stderr
