"""The stand-in libraries answer as NVIDIA's did on a GPU, where `conformance/record_libraries.sh` ran the probes."""

import json
import os
import sys
import tomllib

import numpy as np
import pytest
from support import DATA, ROOT, need_module

from warplens.dropin import abi
from warplens.dropin.libraries.cusolver import rotations
from warplens.dropin.libraries.descriptors import MatmulDescriptor, MatmulPreference, MatrixLayout

PROBES = ROOT / "tests/recorded/conformance"
LIMITS = DATA / "programs/library_limits.py"
KNOWN_DIFFERENCES = set(" ".join(tomllib.loads((PROBES / "library_differences.toml").read_text()).values()).split())


def by_name(text):
    """A name that comes again gets a `+`."""
    lines = {}
    for name, *values in map(str.split, text.splitlines()):
        lines[name + "+" * (name in lines)] = values
    assert len(lines) == len(text.splitlines())
    return lines


def agrees(name, found, recorded):
    """fp8 sums have the GPU's very error. Those of the host's BLAS depend on the processor, so they get more room."""
    if found[0] == recorded[0] == "close":
        return np.allclose(np.float64(found[1:]), np.float64(recorded[1:]), rtol=0, atol=5e-5 * float(recorded[1]))
    if recorded[0] != "error" or name.startswith("sums.fp8"):
        return found == recorded
    factor = 8 if name.startswith(("sums.float.", "sums.double.")) else 2
    return 1 / factor < float(found[1]) / float(recorded[1]) < factor


def compare(printed, recording):
    found, recorded = by_name(printed), by_name((PROBES / f"{recording}.gpu.txt").read_text())
    assert found.keys() <= recorded.keys()
    different = {name for name in recorded if name not in found or not agrees(name, found[name], recorded[name])}
    assert {name: (found.get(name), recorded[name]) for name in different - KNOWN_DIFFERENCES} == {}
    assert different == KNOWN_DIFFERENCES & recorded.keys()


@pytest.mark.parametrize(
    "name",
    ["rules", "second", *(pytest.param(name, marks=pytest.mark.slow) for name in ("matmul", "arguments", "rounding"))],
)
def test_a_probe_prints_what_it_printed_on_a_gpu(execute, name):
    need_module("scipy")
    done = execute(sys.executable, PROBES / f"library_{name}.py")
    compare(done.stdout, f"library_{name}")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("library", "status"), [("cusolver", 0), ("cusparse", 2), ("curand", 2), ("further", 0), ("nccl", 0)]
)
def test_results_and_statuses_are_a_gpus(execute, library, status):
    """Two of the probes also ask for something that is refused by name."""
    need_module("scipy")
    done = execute(sys.executable, PROBES / f"library_{library}.py")
    compare(done.stdout, f"library_{library}")
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 5), (7, 3), (3, 7), (32, 32)])
@pytest.mark.parametrize(("rank", "scale"), [(0, 1), (1, 1), (2, 1e-200), (32, 1e200)])
def test_rotations_decompose_a_matrix_of_any_rank_and_scale(shape, rank, scale):
    need_module("scipy")
    random = np.random.default_rng(0)
    unscaled = random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1]))
    left, values, right = rotations.singular_vectors(unscaled * scale)
    np.testing.assert_allclose(values / scale, np.linalg.svdvals(unscaled), atol=1e-11)
    np.testing.assert_allclose(left[:, : len(values)] * (values / scale) @ right.T[: len(values)], unscaled, atol=1e-11)
    symmetric = unscaled @ unscaled.T
    values, vectors = rotations.eigenvectors(np.tril(symmetric) * scale)
    np.testing.assert_allclose(values / scale, np.linalg.eigvalsh(symmetric), atol=1e-9)
    np.testing.assert_allclose(vectors * (values / scale) @ vectors.T, symmetric, atol=1e-9)
    for basis in left, right, vectors:
        np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=1e-12)


def test_a_function_without_a_time_is_named_and_scipy_waits_until_it_is_needed(execute):
    need_module("scipy")
    done = execute("--time", sys.executable, LIMITS, "untimed")
    assert done.stdout.split() == ["False", "True"]
    assert "cusolverDnSpotrf (not validated for this function, whose work is not timed)" in done.stderr


def test_two_streams_that_share_a_workspace_race(execute):
    need_module("scipy")
    done = execute("--check", sys.executable, LIMITS, "shared_workspace")
    assert done.returncode == 1 and "race" in done.stderr and "cusolverDnSpotrf" in done.stderr


@pytest.mark.parametrize("value", ["0", "1"])
def test_the_environment_overrides_tf32(execute, value):
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": value}
    done = execute(sys.executable, PROBES / "library_rounding.py", "factors", env=environment)
    compare(done.stdout, f"library_override_{value}")


def test_results_are_close_to_a_gpus(execute):
    need_module("scipy")
    done = execute("--stats", sys.executable, PROBES / "libraries.py")
    found = dict(map(json.loads, done.stdout.splitlines()))
    recorded = dict(map(json.loads, (PROBES / "libraries.gpu.jsonl").read_text().splitlines()))
    assert list(found) == list(recorded)
    for name, values in recorded.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-3, atol=2e-3, err_msg=name)
    assert all(f"  {name} " in done.stderr for name in ("cublasSgemm", "cublasLtMatmul", "cufftExecC2R"))


@pytest.mark.parametrize("kind", [MatrixLayout, MatmulDescriptor, MatmulPreference])
def test_the_attributes_are_those_that_the_header_declares(kind):
    assert {kind.prefix + name for name in kind.attributes} == set(abi.names(kind.prefix).values())


@pytest.mark.parametrize(
    ("arch", "expected"), [("sm_75", "15 15 exact"), ("sm_100", "0 0 rounded"), ("sm_120", "0 15 rounded")]
)
def test_fp8_layouts_and_tf32_follow_the_architecture(execute, arch, expected):
    assert execute("--arch", arch, sys.executable, LIMITS, "architecture").stdout.strip() == expected


@pytest.mark.parametrize(
    ("case", "status", "message"),
    [
        ("misaligned", "716", "is not aligned for its type"),
        ("null_term", "700", "reads a null matrix"),
        ("unmodelled", "15", "CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET is not supported"),
        ("wild_column", "700", "a column of A that is out of range"),
        ("short_output", "700", "curandGenerate writes 8 bytes of the output"),
    ],
)
def test_a_fault_or_a_gap_is_named(execute, case, status, message):
    done = execute(sys.executable, LIMITS, case)
    assert done.stdout.strip() == status and message in done.stderr
