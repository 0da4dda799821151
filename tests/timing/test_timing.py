"""Predicted cycles."""

import json
import runpy
import statistics

import numpy as np
import pytest
from spec import load_cases
from support import GOLDEN, RECORDED, ROOT, command, cuda, golden_module, listing

import warplens
from warplens.timing import gpu, simulation

SAXPY, LAUNCH = ROOT / "examples/saxpy.cu", ("--block", 64, "--", "f32[64]", "f32[64]", 2, 64)


def predicted(folder, case):
    kernel = golden_module(folder, case.source, "sm_90a")[case.kernel]
    return kernel.time(case.grid, case.block, case.args, shared_mem=case.shared)


def workloads(scale):
    return runpy.run_path(str(GOLDEN / "workloads.py"))["workloads"](scale)


def test_workloads_are_within_15_percent():
    measured = json.loads((GOLDEN / "counters.json").read_text())
    cases = workloads(1) + workloads(3)
    assert statistics.mean(abs(predicted(GOLDEN, c).cycles / measured[c.name]["cycles"] - 1) for c in cases) < 0.15


@pytest.mark.parametrize(
    ("name", "limiter", "stall"),
    [
        ("mufu_rate_16", "transcendental", "math_pipe_throttle"),
        ("conflict_rate_4", "load_store", "mio_throttle"),
        ("dram_read_2", "dram", "long_scoreboard"),
        ("l2_chain_16", "latency", "long_scoreboard"),
        ("barrier_288", "latency", "barrier"),
        ("atomic_clash_1", "atomics", None),
        ("empty_4224", "block_launch", None),
    ],
)
def test_a_microbenchmark_is_limited_by_what_it_stresses(name, limiter, stall):
    folder = RECORDED / "timing/micro"
    timing = predicted(folder, next(case for case in load_cases(folder) if case.name == name))
    assert timing.cycles == pytest.approx(json.loads((folder / "cycles.json").read_text())[name], rel=0.15)
    assert timing.limiter == limiter and stall in (None, next(iter(timing.stalls)))


def test_every_parameter_has_a_source():
    for path in gpu.FOLDER.glob("*.json"):
        assert all(p.get("source") or p["benchmark"] for p in json.loads(path.read_text())["parameters"].values())
        assert gpu.named(path.stem).parameters.keys() == gpu.named("h100").parameters.keys()


def test_a_depbar_waits_for_fewer_loads_than_a_mask():
    def cycles(wait):
        text = f"""
        [B------:R-:W0:-:S02] LDC.64 R2, c[0x0][0x210] ;
        [B0-----:R-:W1:-:S02] LDS R4, [RZ] ;
        [B------:R-:W1:-:S02] LDG.E R5, [R2.64] ;
        {wait} ;
        [B------:R-:W-:-:S05] EXIT ;"""
        return listing(text).time(1, 32, (np.zeros(1, np.int32),)).cycles

    assert cycles("[B-1----:R-:W-:-:S04] NOP") - cycles("[B------:R-:W-:-:S04] DEPBAR.LE SB1, 0x1") > 600


def test_two_versions_differ_by_an_edited_stall(tmp_path, capsys):
    text = warplens.load(SAXPY)["saxpy"].explain().editable()
    (a := tmp_path / "a").write_text(text)
    (b := tmp_path / "b").write_text(text.replace(":S13]", ":S15]"))
    both = json.loads(command(capsys, "time", a, b, "--json", *LAUNCH)[1])
    assert both["b"]["cycles"] - both["a"]["cycles"] == 2
    assert "B takes +2 cycles" in command(capsys, "time", a, b, *LAUNCH)[1]


@pytest.mark.parametrize("words", [200_000, 1_500_000])
def test_a_sampled_grid_says_so_and_still_runs_whole(monkeypatch, words):
    kernel = cuda("""__global__ void k(unsigned* p) {
      unsigned x = threadIdx.x;
      for (int i = 0; i < 64; i++) x = x * x + 1;
      p[blockIdx.x] = x | 1;
    }""")
    whole = kernel.time(8000, 256, (np.zeros(8000, np.uint32),))
    monkeypatch.setattr(simulation, "ENOUGH_WORDS", words)
    sampled = kernel.time(8000, 256, (out := np.zeros(8000, np.uint32),))
    assert out.all() and sampled.simulated_blocks < whole.simulated_blocks == 8000
    assert sampled.cycles == pytest.approx(whole.cycles, rel=0.2)


def test_perfetto_has_every_issue(tmp_path, capsys):
    status, out, _ = command(capsys, "time", SAXPY, "--gpu", "a100", "--perfetto", tmp_path / "t.json", *LAUNCH)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert not status and "not validated" in out and "saxpy.cu:" in out
    assert sum(event["name"].startswith("FFMA") for event in events) == 2


def test_refusals(capsys):
    assert "expected one of a100, h100" in command(capsys, "time", SAXPY, "--gpu", "../x", *LAUNCH)[2]
    with pytest.raises(warplens.InputError, match="control word"):
        listing("MOV R0, RZ ;\nEXIT ;").time(1, 32)


@pytest.mark.parametrize(("first", "is_delayed"), [("R2", True), ("R2.reuse", False), ("R3.reuse", True)])
def test_three_operands_of_one_bank_take_a_cycle_unless_one_was_kept(first, is_delayed):
    lines = [f"FADD R9, {first}, R5", "FFMA R11, R2, R4, R6", "FADD R13, R5, R7", "EXIT"]
    timing = listing("\n".join(f"[B------:R-:W-:-:S01] {line} ;" for line in lines)).time(1, 32)
    assert ("dispatch_stall" in timing.stalls) == is_delayed
