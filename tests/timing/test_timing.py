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
        ("barrier_288", "barriers", "barrier"),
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


def micro(name, **options):
    folder = RECORDED / "timing/micro"
    case = next(case for case in load_cases(folder) if case.name == name)
    timing = golden_module(folder, case.source, "sm_90a")[case.kernel].time(case.grid, case.block, case.args, **options)
    return timing, json.loads((folder / "cycles.json").read_text())[name]


@pytest.mark.parametrize(
    "name", ["l1_conflict_20", "integer_single_40", "bulk_rate_40", "bulk_store_40", "bulk_dram_3", "common_apart_12"]
)
def test_a_microbenchmark_that_set_no_parameter_is_predicted(name):
    timing, measured = micro(name)
    assert timing.cycles == pytest.approx(measured, rel=0.1) and timing.validated


def test_a_warp_waits_at_an_mbarrier_for_a_slower_one():
    kernel = cuda("""__global__ void k(unsigned* p, int first, int second) {
      __shared__ unsigned long long word;
      unsigned at = __cvta_generic_to_shared(&word), x = threadIdx.x;
      if (!x) asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(at));
      __syncthreads();
      if (x >= 32)
        asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" :: "r"(at));
      _Pragma("unroll 1") for (int i = 0; i < (threadIdx.x < 32 ? first : second); i++) x = x * x + 1;
      p[threadIdx.x] = x;
      if (threadIdx.x < 32) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at) : "memory");
    }""")
    none, first, second, both = (
        kernel.time(1, 64, (np.zeros(64, np.uint32), a, b)).cycles for a, b in ((0, 0), (900, 0), (0, 900), (900, 900))
    )
    assert both - none == pytest.approx(first + second - 2 * none, rel=0.05)


@pytest.mark.parametrize(
    ("name", "unmeasured"),
    [
        ("diverge_lane_relay", "loops that spin or retry"),
        ("diverge_spin_lock", "loops that spin or retry"),
        ("atomic_global_contended", "loops that spin or retry"),
        ("atomic_shared_contended", "loops that spin or retry"),
        ("debug_windows", "a debug build"),
    ],
)
def test_what_was_not_measured_is_named(name, unmeasured):
    timing = predicted(GOLDEN, next(case for case in load_cases(GOLDEN) if case.name == name))
    assert unmeasured in timing.unmeasured and not timing.validated


@pytest.mark.parametrize(("bins", "unmeasured"), [(32, ()), (64, ("atomics on several lines",))])
def test_atomics_were_measured_on_one_line_only(bins, unmeasured):
    kernel = cuda("__global__ void k(int* p, int bins) { atomicAdd(p + threadIdx.x % bins, 1); }")
    assert kernel.time(1, 64, (np.zeros(64, np.int32), bins)).unmeasured == unmeasured


def test_a_warm_launch_finds_its_data_in_l2():
    (cold, _), (warm, _) = micro("dram_read_1"), micro("dram_read_1", warm=True)
    assert cold.roofline.dram_bytes == 132 * 65536 and warm.roofline.dram_bytes < cold.roofline.dram_bytes / 20
    assert warm.cycles < cold.cycles and warm.unmeasured == ("warm caches",)


def test_flops_count_lanes_and_products():
    arguments = np.zeros(64, np.float32), np.zeros(64, np.float32), 2, 50
    assert warplens.load(SAXPY)["saxpy"].time(1, 64, arguments).roofline.flops == 2 * 50
    assert micro("warpgroup_narrow_8")[0].roofline.flops == 2 * 8 * 16 * (2 * 64 * 64 * 16) + 256  # One sum at the end.


TUNED = """__global__ void k(float* out, const float* in, int stride, int pitch, int bins) {
  __shared__ float tile[256 * 33];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  float v = in[i * stride];
  _Pragma("unroll 1") for (int j = 0; j < 4; j++) ((volatile float*)tile)[t * pitch + j] = v;
  atomicAdd(out + i % bins, v);
}"""


@pytest.mark.parametrize(
    ("numbers", "kind", "line", "words"),
    [
        ((32, 33, 1 << 16), "uncoalesced", 4, "32 sectors for each request, where 4"),
        ((1, 32, 1 << 16), "bank-conflict", 5, "pad every 128 by 4"),
        ((1, 33, 1), "atomics", 6, "same addresses"),
    ],
)
def test_advice_names_the_line_and_foretells_what_mending_it_saves(numbers, kind, line, words):
    def time(*numbers):
        return cuda(TUNED).time(256, 256, (np.zeros(1 << 16, "f"), np.zeros(1 << 21, "f"), *numbers), advice=True)

    slow, mended = time(*numbers), time(1, 33, 1 << 16)
    first = slow.advice[0]
    assert (first.kind, first.source.rpartition(":")[2]) == (kind, str(line)) and words in first.message + first.remedy
    assert first.cycles == pytest.approx(slow.cycles - mended.cycles, rel=0.25)
    assert mended.advice == ()


def test_advice_on_the_launch_and_on_local_memory():
    kernel = cuda("""__global__ void k(unsigned* p, int n) {
      unsigned x = threadIdx.x, kept[64];
      _Pragma("unroll 1") for (int i = 0; i < 300; i++) x = x * x + 1;
      if (n) { _Pragma("unroll 1") for (int i = 0; i < n; i++) kept[i] = x * i; x = kept[x % n]; }
      p[blockIdx.x] = x;
    }""")

    def kinds(blocks, shared, n):
        return [each.kind for each in kernel.time(blocks, 32, (np.zeros(blocks, "I"), n), shared, advice=True).advice]

    assert kinds(132, 120_000, 0) == []
    assert sorted(kinds(133, 120_000, 0)) == ["last-wave", "occupancy"]
    assert kinds(1, 0, 64) == ["local-memory"]


@pytest.mark.parametrize(("index", "padding"), [("t / 16 * PITCH + t % 16", 64), ("t % 16 * PITCH + t / 16", 8)])
def test_the_advised_padding_ends_the_conflicts(index, padding):
    def advice(pitch):
        body = f"__shared__ float s[4096]; int t = threadIdx.x; s[{index}] = t; __syncthreads(); p[t] = s[t];"
        kernel = cuda(f"__global__ void k(float* p) {{ {body} }}".replace("PITCH", str(pitch)))
        return kernel.time(1, 32, (np.zeros(32, "f"),), advice=True).advice

    assert f"pad every 256 by {padding}," in advice(64)[0].remedy and advice(64 + padding // 4) == ()
