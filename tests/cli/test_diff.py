"""Comparing two builds."""

import json
import shutil

import pytest
from support import DATA, ROOT, command

import warplens

BODY = """__global__ void steady(float* p) {{ p[0] = 1; }}
__global__ void {extra}(float* p) {{ p[1] = 1; }}
template <class T> __global__ void sum(T* p{more}) {{
  __shared__ T tile[{words}];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[0] = {value};
}}
template __global__ void sum(float*{more});
"""


@pytest.fixture
def sources(tmp_path):
    (old := tmp_path / "old.cu").write_text(BODY.format(extra="gone", more="", words=256, value="tile[3]"))
    (new := tmp_path / "new.cu").write_text(BODY.format(extra="come", more=", int", words=12000, value="tile[3] * 3"))
    return old, new


def test_each_kernel_is_matched_and_measured(sources, capsys):
    status, out, _ = command(capsys, "diff", *sources, "--json")
    kernels = {kernel["name"]: kernel for kernel in json.loads(out)["kernels"]}
    statuses = {name: kernel["status"] for name, kernel in kernels.items()}
    assert not status and statuses == {"steady": "same", "gone": "removed", "come": "added", "sum<float>": "changed"}
    old, new = (kernels["sum<float>"][side] for side in ("old", "new"))
    assert (old["shared"], new["shared"], old["occupancy"], new["occupancy"]) == (1024, 48000, 64, 32)
    assert "FMUL" not in old["mix"] and new["mix"]["FMUL"] == 1


@pytest.mark.parametrize(
    ("limit", "status"), [("occupancy=50%", 0), ("occupancy=49%", 1), ("shared=46976", 0), ("shared=46975", 1)]
)
def test_a_limit_is_on_how_much_worse_a_kernel_gets(sources, capsys, limit, status):
    assert command(capsys, "diff", *sources, "--limit", limit)[0] == status
    assert command(capsys, "diff", *sources[::-1], "--limit", limit)[0] == 0


def test_markdown_keeps_names_as_text(sources, capsys):
    out = command(capsys, "diff", *sources, "--markdown")[1]
    assert "| `sum<float>` |" in out and "steady" not in out and "`1,024 → 48,000 (+4587.5%)`" in out


def test_a_new_finding_fails_unless_it_is_allowed(tmp_path, capsys):
    text = warplens.load(ROOT / "examples/saxpy.cu")["saxpy"].explain().editable()
    (old := tmp_path / "old").write_text(text)
    (new := tmp_path / "new").write_text(text.replace("[B--2---", "[B------"))
    status, out, _ = command(capsys, "diff", old, new)
    assert status == 1 and "missing-wait" in out
    assert command(capsys, "diff", new, old)[0] == command(capsys, "diff", old, new, "--limit", "findings=9")[0] == 0


def test_folders_of_saved_launches_give_cycles(tmp_path, capsys):
    for folder, count in (("old", 1), ("new", 2)):
        (tmp_path / folder).mkdir()
        for number in range(count):
            shutil.copy(DATA / "version1.launch", tmp_path / folder / f"{number}.launch")
    status, out, _ = command(capsys, "diff", tmp_path / "old", tmp_path / "new", "--limit", "cycles=50%", "--json")
    [kernel] = json.loads(out)["kernels"]
    assert status == 1 and kernel["past_limits"] == ["cycles"]
    assert kernel["new"]["cycles"] == pytest.approx(2 * kernel["old"]["cycles"], rel=0.05)


@pytest.mark.parametrize(
    ("words", "cause"), [("cycles=1", "needs saved launches"), ("speed=1", "expected one of"), ("spills=-1", "=5%")]
)
def test_a_limit_that_cannot_be_checked_is_refused(sources, capsys, words, cause):
    status, _, errors = command(capsys, "diff", *sources, "--limit", words)
    assert status == 2 and cause in errors
