"""The command line."""

import io
import json

import numpy as np
import pytest
from support import DATA, ROOT, command

SAXPY = ("run", ROOT / "examples/saxpy.cu")


def test_run_prints_what_changed(capsys):
    status, out, _ = command(capsys, *SAXPY, "--block", 4, "--", "f32[4]=1", "f32[4]=arange", -2, 4)
    assert (status, out) == (0, "arg0 f32[4] = [ 1., -1., -3., -5.]\nunchanged: arg1\n")


def test_save_json_and_npy_arguments(capsys, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6, dtype=np.float32).reshape(2, 3))
    launch = ("--grid", "2", "--block", "3,1", "--save", tmp_path / "out", "--json", "--stats")
    status, out, _ = command(
        capsys, *SAXPY, *launch, "--", "f32[2,3]=0,0,0,1,1,1", tmp_path / "x.npy", "f32:0.5", "0x6"
    )
    report = json.loads(out)
    assert (status, report["kernel"], report["arch"]) == (0, "saxpy", "sm_90a")
    assert report["stats"]["active_lanes"] == 3 * report["stats"]["warp_instructions"] > 0
    assert np.load(tmp_path / "out/arg0.npy").tolist() == [[0, 0.5, 1], [2.5, 3, 3.5]]


def test_standard_input(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((DATA / "forms/sm86.cubin").read_bytes())))
    status, out, _ = command(capsys, "run", "-", "-k", "scale", "--block", 3, "--", "f32[3]=arange", "f32[3]", 2, 3)
    assert status == 0 and "[0., 3., 6.]" in out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--block", 8, "--", "f32[4]", "f32[4]", 1, 8), 1, "fault: out-of-bounds"),
        (("--", "f32[4]"), 2, "--block"),
        (("--block", "two"), 2, "can't read the size"),
        (("--block", 1, "--", "f33[4]"), 2, "no type 'f33'"),
        (("--block", 1, "--", "u8[3]=1,2"), 2, "gives 2 values; expected 3"),
        (("--block", 1, "--", "u8:256"), 2, "not a value of uint8"),
        (("--block", 1, "--", "f32[99999999999999]"), 2, "too large"),
        (("--block", 1, "--", "missing.npy"), 2, "can't read missing.npy"),
        (("--block", 1, "--arch", "sm_9"), 2, "unknown architecture"),
        (("--block", 1, "--frob"), 2, "no such option"),
    ],
)
def test_failures(capsys, arguments, status, message):
    got, _, errors = command(capsys, *SAXPY, *arguments)
    assert got == status and message in errors


def test_several_kernels_need_a_choice(capsys):
    status, _, errors = command(capsys, "run", DATA / "forms/sm86.cubin", "--block", 1)
    assert status == 2 and "choose one with --kernel" in errors


def test_control_codes_from_a_kernel_do_not_reach_the_terminal(capsys, tmp_path):
    (tmp_path / "k.cu").write_text(r'__global__ void k() { printf("\033[2J[bold]\n"); }')
    assert command(capsys, "run", tmp_path / "k.cu", "--block", 1)[1] == "\\x1b[2J[bold]\n"


def test_list(capsys):
    status, out, errors = command(capsys, "list", DATA / "forms/two_archs.fatbin", "--json")
    report = json.loads(out)
    assert (status, report["archs"]) == (0, ["sm_75", "sm_90"]) and "using sm_90" in errors
    assert {kernel["name"]: kernel["shared"] for kernel in report["kernels"]}["scale"] == 0


def test_doctor_says_how_to_get_what_is_missing(capsys, monkeypatch):
    for variable in ("PATH", "CUDA_HOME", "CUDA_PATH", "WARPLENS_NVDISASM"):
        monkeypatch.setenv(variable, "")
    assert "cuda-nvdisasm=12.9" in command(capsys, "doctor")[1]
