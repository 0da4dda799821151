"""Predicted cycles."""

import functools
import json
import statistics

import numpy as np
import pytest
from support import GOLDEN, RECORDED, ROOT, command, golden_module, listing
from support import quick_cuda as cuda

import warplens
from harness import verify
from harness.spec import load_cases
from harness.workloads import workloads
from warplens.timing import gpu, sampling

SAXPY, LAUNCH = ROOT / "examples/saxpy.cu", ("--block", 64, "--", "f32[64]", "f32[64]", 2, 64)
MICRO = RECORDED / "timing/micro"


def predicted(folder, case):
    kernel = golden_module(folder, case.source, "sm_90a")[case.kernel]
    return kernel.time(case.grid, case.block, case.args, shared_mem=case.shared)


@functools.cache
def micro_cases():
    """Load the microbenchmarks once, since their arguments take over 2 GB."""
    return {case.name: case for case in load_cases(MICRO)}


def micro(name, **options):
    case = micro_cases()[name]
    kernel = golden_module(MICRO, case.source, "sm_90a")[case.kernel]
    timing, _ = verify.launch(functools.partial(kernel.time, **options), vars(case), case.args)
    return timing, json.loads((MICRO / "cycles.json").read_text())[name]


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
    timing, measured = micro(name)
    assert timing.cycles == pytest.approx(measured, rel=0.15)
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
    monkeypatch.setattr(sampling, "ENOUGH_WORDS", words)
    sampled = kernel.time(8000, 256, (out := np.zeros(8000, np.uint32),))
    assert out.all() and sampled.simulated_blocks < whole.simulated_blocks == 8000
    assert sampled.cycles == pytest.approx(whole.cycles, rel=0.2)


def test_perfetto_has_every_issue(tmp_path, capsys):
    status, out, _ = command(capsys, "time", SAXPY, "--gpu", "a100", "--perfetto", tmp_path / "t.json", *LAUNCH)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert not status and "not validated" in out and "saxpy.cu:" in out
    assert sum(event["name"].startswith("FFMA") for event in events) == 2
    assert all(
        event["dur"] == pytest.approx(1 / 1.41, rel=0.001) for event in events if event["name"].startswith("FFMA")
    )


def test_refusals(capsys):
    assert "expected one of a100, a4000" in command(capsys, "time", SAXPY, "--gpu", "../x", *LAUNCH)[2]
    for clock in ("", "0", "fast", "1e9"):
        assert "expected a clock" in command(capsys, "time", SAXPY, "--gpu", f"a100@{clock}", *LAUNCH)[2]
    with pytest.raises(warplens.InputError, match="control word"):
        listing("MOV R0, RZ ;\nEXIT ;").time(1, 32)


@pytest.mark.parametrize(("first", "is_delayed"), [("R2", True), ("R2.reuse", False), ("R3.reuse", True)])
def test_three_operands_of_one_bank_take_a_cycle_unless_one_was_kept(first, is_delayed):
    lines = [f"FADD R9, {first}, R5", "FFMA R11, R2, R4, R6", "FADD R13, R5, R7", "EXIT"]
    timing = listing("\n".join(f"[B------:R-:W-:-:S01] {line} ;" for line in lines)).time(1, 32)
    assert ("dispatch_stall" in timing.stalls) == is_delayed


@pytest.mark.parametrize(
    "name",
    [
        *("l1_conflict_20", "integer_single_40", "bulk_rate_40", "bulk_store_40", "bulk_dram_3", "common_apart_12"),
        *("integer_lines8_10", "integer_bins256_10", "integer_twins_10", "float_bins8192_10", "half_written_2112"),
        *("lone_walk_24", "lone_dram_many_24", "grid_sync_20", "eight_sync_80", "empty_pairs_16896", "box_rate_40"),
        *("sleep350_72", "nap100_72", "nap600_72", "look_back_132", "look_back_4224", "lone_multicast_20"),
        *("l2_balanced_4", "busy_loop3072_4"),
    ],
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


@pytest.mark.parametrize("threads", ["64", "count"])
def test_barriers_that_are_named_at_run_time_are_told_apart(threads):
    """In each of two pairs of warps, one works and then the other. The pairs do not wait for each other."""
    kernel = cuda(f"""__global__ void k(unsigned* p, int count, const int* before, const int* after) {{
      unsigned x = threadIdx.x, warp = x / 32;
      _Pragma("unroll 1") for (int i = before[warp]; i; i--) x = x * x + 1;
      asm volatile("bar.sync %0, %1;" :: "r"(1 + warp / 2), "r"({threads}) : "memory");
      _Pragma("unroll 1") for (int i = after[warp]; i; i--) x = x * x + 1;
      p[threadIdx.x] = x;
    }}""")

    def cycles(before, after):
        return kernel.time(1, 128, (np.zeros(128, np.uint32), 64, np.int32(before), np.int32(after))).cycles

    idle = cycles([0, 0, 0, 0], [0, 0, 0, 0])
    work = cycles([900, 0, 0, 0], [0, 0, 0, 0]) - idle
    assert cycles([900, 0, 0, 0], [0, 900, 0, 0]) - idle == pytest.approx(2 * work, rel=0.05)
    assert cycles([900, 0, 0, 0], [0, 0, 900, 900]) - idle == pytest.approx(work, rel=0.05)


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


def test_only_a_validated_prediction_has_an_expected_error():
    launch = 1, 64, (np.zeros(64, "f"), np.zeros(64, "f"), 2, 64)
    saxpy = warplens.load(SAXPY)["saxpy"]
    known, unknown = saxpy.time(*launch), saxpy.time(*launch, gpu="rtx4090")
    assert 0 < known.expected_error < 0.2 and known.interval[0] < known.microseconds < known.interval[1]
    assert unknown.expected_error is None and unknown.interval is None


def test_a_gpu_is_validated_only_for_the_limiters_that_were_measured_on_it():
    assert "this limiter on this GPU" not in micro("conflict_rate_4", gpu="a100")[0].unmeasured
    assert "this limiter on this GPU" in micro("l2_chain_16", gpu="a100")[0].unmeasured


def test_an_unmeasured_gpu_is_named_beside_every_figure(capsys):
    launch = "--grid", 64, *LAUNCH
    lines = command(capsys, "time", SAXPY, "--gpu", "rtx4090", *launch)[1].splitlines()
    figures = [
        line for line in lines if line.startswith(("time", "DRAM", "arithmetic", "Busy", "What", "Instructions"))
    ]
    assert len(figures) == 6 and all("(unmeasured GPU)" in line for line in figures)
    assert "unmeasured" not in command(capsys, "time", SAXPY, "--gpu", "h200", *launch)[1]


def test_another_clock_slows_arithmetic_but_not_dram():
    def slowdown(name):
        return micro(name, gpu="h100@990")[0].microseconds / micro(name)[0].microseconds

    assert slowdown("mufu_rate_16") > 1.8 and slowdown("dram_read_2") < 1.1


def test_the_h200_is_predicted_on_microbenchmarks_that_set_no_parameter():
    measured = json.loads((MICRO / "h200_microseconds.json").read_text())
    events = measured["load_once_0"] - micro("load_once_0", gpu="h200")[0].microseconds
    for name in ("dram_read_2", "copy_paced1024_4"):
        assert micro(name, gpu="h200")[0].microseconds + events == pytest.approx(measured[name], rel=0.1)


def test_multiplications_of_integers_and_floats_share_a_pipe_on_the_a100():
    kernel = cuda("""__global__ void k(float* p, int n) {
      unsigned a = threadIdx.x, b = a + 1; float x = a, y = b;
      _Pragma("unroll 8") for (int i = 0; i < n; i++) { a = a * a + 1; b = b * b + 1; x = x * x + 1; y = y * y + 1; }
      p[0] = a + b + x + y;
    }""")
    h100, a100 = (kernel.time(1, 1024, (np.zeros(1, "f"), 800), gpu=name) for name in ("h100", "a100"))
    assert a100.limiter == "fma" and a100.cycles > 1.6 * h100.cycles


@pytest.mark.parametrize("name", ["load_relay", "relay"])
def test_blocks_that_wait_for_each_other_take_turns_though_none_spun_on_the_host(name):
    (few, few_measured), (many, many_measured) = micro(f"{name}_16"), micro(f"{name}_112")
    assert many.cycles - few.cycles == pytest.approx(many_measured - few_measured, rel=0.3) and many.validated


@pytest.mark.parametrize("waiter", [0, 1])
def test_a_wait_lasts_as_long_as_what_it_waits_for(waiter):
    kernel = cuda("""__global__ void k(volatile unsigned* p, int waiter, int first, int second) {
      unsigned x = threadIdx.x;
      if (blockIdx.x == waiter) while (!p[0]) {}
      _Pragma("unroll 1") for (int i = 0; i < (blockIdx.x == waiter ? second : first); i++) x = x * x + 1;
      p[blockIdx.x == waiter ? 32 : 0] = x | 1;
    }""")
    none, first, second, both = (
        kernel.time(2, 1, (np.zeros(64, "I"), waiter, a, b)).cycles for a, b in ((0, 0), (900, 0), (0, 900), (900, 900))
    )
    assert both - none == pytest.approx(first + second - 2 * none, rel=0.05) and both < none + 70_000


def test_a_sleep_lasts_as_long_as_its_register_says():
    kernel = cuda("__global__ void k(const int* p) { for (int i = 0; i < 50; i++) __nanosleep(p[threadIdx.x]); }")
    short, long = (kernel.time(1, 1, (np.int32([time]),)) for time in (700, 1400))
    assert long.microseconds - short.microseconds == pytest.approx(50 * 1.024, rel=0.05)
    assert next(iter(long.stalls)) == "sleeping"


def test_a_multicast_reads_its_source_once():
    (multicast, _), (unicast, _) = micro("multicast4_4"), micro("unicast2_4")
    assert multicast.utilization["gpc_port"] * multicast.cycles == pytest.approx(
        unicast.utilization["gpc_port"] * unicast.cycles / 4, rel=0.01
    )


@pytest.mark.parametrize(
    ("product", "wavefronts"),
    [
        ("HGMMA.64x8x16.F32 R24, gdesc[UR4], R24", 18),
        ("HGMMA.64x128x16.F32 R24, gdesc[UR4], R24", 48),
        ("HGMMA.64x128x8.F32.TF32 R24, gdesc[UR4], R24", 48),
        ("HGMMA.64x128x16.F32 R24, R4, gdesc[UR4], R24", 32),
        ("HGMMA.SP.64x128x32.F32 R24, gdesc[UR4], R24, R8, 0x0", 80),
    ],
)
def test_a_wgmma_reads_its_factors_through_the_load_store_unit(product, wavefronts):
    def time(count):
        lines = [*[product] * (count - 1), f"{product}, gsb0", "WARPGROUP.DEPBAR.LE gsb0, 0x0", "EXIT"]
        kernel = listing("\n".join(f"[B------:R-:W-:-:S01] {line} ;" for line in ["WARPGROUP.ARRIVE", *lines]))
        return kernel.time(1, 128, shared_mem=16384)

    few, many = time(8), time(40)
    assert many.utilization["load_store"] * many.cycles == pytest.approx(40 * wavefronts, rel=0.02)
    tensor = many.utilization["tensor"] * many.cycles / 40
    slowdown = gpu.named("h100").parameters["megahertz"] / gpu.named("h100").parameters["tensor_megahertz"]
    assert many.cycles - few.cycles == pytest.approx(32 * max(wavefronts, tensor) * slowdown, rel=0.05)


def test_copies_that_bypass_l1_leave_the_load_store_unit_as_free_as_the_h100_shows():
    (few, few_measured), (many, many_measured) = micro("copy_rate_16"), micro("copy_rate_80")
    busy = many.utilization["load_store"] * many.cycles - few.utilization["load_store"] * few.cycles
    assert busy < many_measured - few_measured


def test_the_failed_tries_at_an_mbarrier_are_not_replayed():
    kernel = cuda("""__global__ void k(unsigned* p, int n) {
      __shared__ unsigned long long word;
      unsigned at = __cvta_generic_to_shared(&word), x = threadIdx.x;
      if (!x) asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(at));
      __syncthreads();
      if (x < 32) {
        asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" :: "r"(at));
        return;
      }
      _Pragma("unroll 1") for (int i = 0; i < n; i++) x = x * x + 1;
      p[threadIdx.x] = x;
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at) : "memory");
    }""")
    timings = [kernel.time(1, 64, (np.zeros(64, np.uint32), n)) for n in (1500, 3000)]
    on_host = [sum(row.issued for row in each.instructions if "TRYWAIT" in row.text) for each in timings]
    replayed = [sum("TRYWAIT" in issue.text for issue in each.timeline) for each in timings]
    assert replayed[0] == replayed[1] < on_host[0] < on_host[1]


TASKS = """__global__ void k(unsigned* p, int tasks, int is_dynamic) {
  __shared__ int next;
  unsigned x = threadIdx.x;
  for (int task = blockIdx.x; task < tasks; task = is_dynamic ? next : task + gridDim.x) {
    _Pragma("unroll 1") for (int i = 0; i < 200; i++) x = x * x + task;
    __syncthreads();
    if (!threadIdx.x) next = gridDim.x + atomicAdd(p, 1);
    __syncthreads();
  }
  p[32 + threadIdx.x] = x;
}"""


@pytest.mark.parametrize("words", [sampling.ENOUGH_WORDS, 1_200_000])
def test_blocks_that_claim_tasks_from_a_counter_share_them(monkeypatch, words):
    static = cuda(TASKS).time(132, 64, (np.zeros(96, "I"), 8 * 132, False))
    monkeypatch.setattr(sampling, "ENOUGH_WORDS", words)
    dynamic = cuda(TASKS).time(132, 64, (np.zeros(96, "I"), 8 * 132, True))
    rounds_of_work = 8 * 200 * 12
    assert dynamic.cycles == pytest.approx(static.cycles, rel=0.15) and rounds_of_work < dynamic.cycles < 80_000
    assert dynamic.validated


SQUARES = """__global__ void k(unsigned* p, int turns, int growth) {
  unsigned x = threadIdx.x + p[blockIdx.x];
  _Pragma("unroll 1") for (int i = 0; i < turns + growth * (int)blockIdx.x / 16; i++) x = x * x + 1;
  if (!threadIdx.x) p[blockIdx.x] += 1 + (x == 7);
}"""


@pytest.mark.parametrize(("blocks", "work"), [(256, 1000), (1000, 1000), (1000, 100_000), (9000, 1_500_000)])
def test_a_sample_of_similar_blocks_predicts_what_all_do(monkeypatch, blocks, work):
    monkeypatch.setattr(sampling, "ENOUGH_WORK", work)
    monkeypatch.setattr(sampling, "_WORTH_SAMPLING", 2)
    whole = cuda(SQUARES).time(blocks, 512, (np.zeros(blocks, "I"), 30, 0))
    part = cuda(SQUARES).time(blocks, 512, (out := np.zeros(blocks, "I"), 30, 0), sample=True)
    assert out.tolist() == [1] * part.run_blocks + [0] * (blocks - part.run_blocks)
    assert part.run_blocks <= blocks / 2 and whole.run_blocks == blocks
    assert part.cycles == pytest.approx(whole.cycles, rel=0.15)
    assert sum(row.issued for row in part.instructions) == sum(row.issued for row in whole.instructions)


def test_dissimilar_blocks_all_run_once(monkeypatch):
    monkeypatch.setattr(sampling, "ENOUGH_WORK", 1000)
    timing = cuda(SQUARES).time(1000, 64, (out := np.zeros(1000, "I"), 1, 1), sample=True)
    assert timing.run_blocks == 1000 and (out == 1).all()


@pytest.mark.parametrize(("work", "sms"), [(1000, 1), (20_000, 2)])
def test_a_sample_reads_only_its_share_of_what_all_blocks_read(monkeypatch, work, sms):
    kernel = cuda("""__global__ void k(float* p) {
      float sum = 0;
      for (int i = 0; i < 64; i++) sum += p[i * 1024 + threadIdx.x];
      if (sum) p[0] = sum;
    }""")
    monkeypatch.setattr(sampling, "ENOUGH_WORK", work)
    timing = kernel.time(264, 1024, (np.zeros(1 << 16, "f"),), sample=True)
    assert timing.run_blocks == 2 * sms and timing.roofline.dram_bytes == pytest.approx(4 << 16, rel=0.1)


def test_advice_on_divergence_predicts_what_branching_by_warp_saves():
    kernel = cuda("""__global__ void k(unsigned* p, int shift) {
      unsigned x = threadIdx.x;
      if (x >> shift & 1) { _Pragma("unroll 1") for (int i = 0; i < 99; i++) x = x * x + 1; }
      else { _Pragma("unroll 1") for (int i = 0; i < 99; i++) x = x * x * 3 + i; }
      p[threadIdx.x] = x;
    }""")
    by_lane, by_warp = (kernel.time(264, 1024, (np.zeros(1024, "I"), shift), advice=True) for shift in (0, 7))
    [advice] = by_lane.advice
    assert (advice.kind, advice.source.rpartition(":")[2]) == ("divergence", "3") and by_warp.advice == ()
    assert advice.cycles == pytest.approx(by_lane.cycles - by_warp.cycles, rel=0.3)


def test_a_warm_launch_finds_its_data_in_l2():
    (cold, _), (warm, _) = micro("dram_read_1"), micro("dram_read_1", warm=True)
    assert cold.roofline.dram_bytes == 132 * 65536 and warm.roofline.dram_bytes < cold.roofline.dram_bytes / 20
    assert warm.cycles < cold.cycles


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
def test_advice_names_the_line_and_predicts_what_fixing_it_saves(numbers, kind, line, words):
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

    assert kinds(132, 120_000, 0) == ["latency"]
    assert sorted(kinds(133, 120_000, 0)) == ["last-wave", "occupancy"]
    assert kinds(1, 0, 64) == ["latency", "local-memory"]


@pytest.mark.parametrize(("index", "padding"), [("t / 16 * PITCH + t % 16", 64), ("t % 16 * PITCH + t / 16", 8)])
def test_the_advised_padding_ends_the_conflicts(index, padding):
    def advice(pitch):
        body = f"__shared__ float s[4096]; int t = threadIdx.x; s[{index}] = t; __syncthreads(); p[t] = s[t];"
        kernel = cuda(f"__global__ void k(float* p) {{ {body} }}".replace("PITCH", str(pitch)))
        return kernel.time(1, 32, (np.zeros(32, "f"),), advice=True).advice

    assert f"pad every 256 by {padding}," in advice(64)[0].remedy and advice(64 + padding // 4) == ()
