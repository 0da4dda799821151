"""Probes of CUDA print here what they printed on a GPU. `recorded/conformance/record.sh` runs them there."""

import pytest
from support import ROOT

PROBES = ROOT / "tests/recorded/conformance"
DIFFERENT = {
    # On the GPU this kernel wins a race with the kernel before it. Here it starts when that has ended.
    "dependent_launch_without_wait": "1",
    # The GPU accepts these mistakes, and warplens refuses them.
    "map_past_range": "1",
    "copy_0_bytes_kind_9": "21",
    # The driver crashes on these null pointers, or takes one for a handle.
    "symbol_address_into_null": "1",
    "stream_attribute_null": "1",
    "word_batch_null": "1",
    "texture_without_settings": "1",
    # The GPU refuses a query of an attribute that it lets a program set.
    "get_each_node_attribute": "1 0 0 1 0 0 1 1 0 0 0 1 1 0 0 1 0",
    # This PTX is refused when the link is completed, not when it is added.
    "link_bad_ptx": "0",
    # This is not modelled, so the exit status is 2.
    "driver_texture_filtered_integers": "801",
}
"""What warplens prints where it does not agree with the GPU. docs/accuracy-programs.md counts these."""


def lines(text):
    return dict(line.partition(" ")[::2] for line in text.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["driver", "runtime", "streams", "graphs", "memory", "rules", "errors", "variations"])
def test_a_probe(execute, default_nvcc, tmp_path, name):
    """It is built under `exec`, which gives it the shared runtime and a libcuda to link with."""
    built = execute("--", *default_nvcc, "-w", "-arch=sm_90", PROBES / f"{name}.cu", "-lcuda", "-o", tmp_path / name)
    assert built.returncode == 0, built.stderr
    assert b"libcudart.so.13" in (tmp_path / name).read_bytes()
    recorded = lines((PROBES / f"{name}.gpu.txt").read_text())
    expected = [(probe, DIFFERENT.get(probe, answer)) for probe, answer in recorded.items()]
    done = execute(tmp_path / name)
    assert (list(lines(done.stdout).items()), done.returncode) == (expected, 2 if name == "errors" else 0)
    if name in ("streams", "memory"):
        done = execute("--check", tmp_path / name)
        assert list(lines(done.stdout).items()) == expected and "no findings" in done.stderr


@pytest.mark.parametrize(
    ("options", "case", "output", "status"),
    [
        (["--devices", "2"], "plain", "0 7", 0),
        (["--devices", "2"], "other_device", "400 0", 0),
        (["--arch", "sm_80"], "plain", "209 0", 2),
        (["--arch", "sm_80"], "probe", "209", 0),
    ],
)
def test_a_launch_needs_its_device_and_code_for_it(execute, built, options, case, output, status):
    """A program that only asks about a kernel without code has lost no work."""
    done = execute(*options, built("refusals"), case)
    assert (done.stdout.strip(), done.returncode) == (output, status)
