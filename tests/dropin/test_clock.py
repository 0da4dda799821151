"""The simulated clock of `exec --time`: against recordings from GPUs, and through the timers that programs read."""

import collections
import json
import statistics
import subprocess
import sys

import pytest
from support import DATA, need_module

from harness import RECORDED
from harness.clock import described, predicted, recorded_calls
from warplens.dropin.abi import C
from warplens.dropin.clock import library_calls, parameters
from warplens.dropin.clock.l2 import L2Contents
from warplens.dropin.clock.operations import Cost, Span

PROGRAMS = DATA / "programs"
MEGABYTE = 1 << 20
DO_BENCH = """
from unittest import mock
from triton.testing import do_bench, runtime
driver = mock.Mock()
driver.get_device_interface().Event().elapsed_time.side_effect = [0.25, *[0.05] * 2000]
runtime.driver.set_active(driver)
print(do_bench(lambda: None, 25, rep=100, return_mode="max"), driver.clear_cache.call_count)
"""
TIMED_TEST = """
from cuda.bindings import driver as cuda

def test_a_fill_takes_as_long_as_the_bandwidth_says():
    cuda.cuInit(0), cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
    assert cuda.cuDeviceGetAttribute(cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0)[1] == 108
    memory, start, stop = cuda.cuMemAlloc(1 << 26)[1], cuda.cuEventCreate(0)[1], cuda.cuEventCreate(0)[1]
    cuda.cuEventRecord(start, 0), cuda.cuMemsetD8(memory, 1, 1 << 26), cuda.cuEventRecord(stop, 0)
    assert 1.3e9 < (1 << 26) / cuda.cuEventElapsedTime(start, stop)[1] < 1.8e9
"""


@pytest.fixture
def timed(execute, built, tmp_path):
    """Run a part of `timers.cu`. Return the numbers that it printed for each name, the JSON, and its messages."""

    def run(part, *options):
        done = execute("--time", "--json", tmp_path / "results.json", *options, built("timers"), part)
        printed = collections.defaultdict(list)
        for name, number in map(str.split, done.stdout.splitlines()):
            printed[name].append(float(number))
        results = json.loads((tmp_path / "results.json").read_text())
        assert results["exit_status"] == done.returncode
        return printed, results, done.stderr

    return run


@pytest.mark.parametrize("gpu", ["h100", "h200"])
def test_library_calls_that_were_not_fitted(gpu):
    fitted = parameters.for_gpu(gpu)
    families = collections.defaultdict(list)
    for row in recorded_calls(gpu):
        cost = library_calls.cost(fitted, described(row), (), ())
        families[described(row).family].append(abs((cost.cold + fitted.gaps["event"]) / row["cold"] - 1))
    errors = {family: statistics.mean(members[2::3]) for family, members in families.items()}
    assert errors["gemm_half"] < 0.07 and max(errors.values()) < 0.25


@pytest.mark.slow
def test_gaps_graphs_and_overlap_as_recorded():
    measured = json.loads((RECORDED / "clock/h100/streams.json").read_text())
    gaps = [f"{how}/{what}/8" for how in ("gap", "graph") for what in ("touch", "touch_copy", "touch_handover")]
    names = [*gaps, "gap/dependent/8", "gap/touch_event/8", "overlap/one_warp/4", "overlap/graph_one_warp/4"]
    names += ["overlap/blocks_33/8", "overlap/two_uploads", "overlap/upload_and_download", "transfer/fill/16777216"]
    assert predicted("h100", names) == pytest.approx({name: measured[name] for name in names}, rel=0.15)


def test_what_l2_keeps():
    fitted = parameters.for_gpu("h100")
    read = Cost(10, 5, reads=[Span(1 << 32, 8 * MEGABYTE)])

    def after(*others):
        return list(map(L2Contents(fitted.gpu, fitted.l2).run, [*others, read]))[-1]

    little, much = ([Span(2 << 32, size * MEGABYTE)] for size in (8, 128))
    assert after() == after(read, Cost(50, 50, reads=much)) == 10
    assert after(read) == after(read, Cost(10, 5, reads=little)) == 5
    assert after(Cost(10, 5, reads=[Span(1 << 32, 4 * MEGABYTE)])) == 7.5
    assert after(read, Cost(50, 50, writes=much)) > 10.5


@pytest.mark.slow
def test_only_the_same_work_shares_a_prediction(timed):
    printed, results, _ = timed("repeats")
    assert (printed["sum"], printed["calls"]) == ([190], [1])
    assert {row["name"]: (row["count"], row["predictions"]) for row in results["times"] if row["kind"] == "kernel"} == {
        "saxpy": (20, 1),
        "gather": (6, 2),
        "count_down": (4, 2),
        "loop": (1, 1),
        "clear": (3, 2),
        "with_effects": (1, 1),
    }
    near, far = printed["gather_near"], printed["gather_far"]
    assert near[3] == pytest.approx(near[1], abs=0.01) and far[1] > near[1] + 0.03
    assert printed["many_steps"] == pytest.approx(2 * printed["same_steps"], rel=0.25)
    assert max(printed["few_steps"]) < min(printed["many_steps"]) / 5


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--check",)])
def test_the_timers_that_kernels_read(timed, options):
    printed, results, _ = timed("timers", *options)
    assert results["exit_status"] == 0
    assert printed["around_stamps"][0] - printed["between_stamps"][0] == pytest.approx(3.3, abs=1)
    assert printed["sleep_100"] + printed["sleep_cycles"] == pytest.approx([103, 103], rel=0.04)


@pytest.mark.slow
def test_streams_overlap_unless_something_orders_them(timed, tmp_path):
    printed, results, errors = timed("waits", "--perfetto", tmp_path / "trace.json")
    [alone] = printed.pop("alone")
    expected = {"beside": 1, "after_host": 2, "after_default": 2, "beside_waiting": 1, "three_rounds": 3}
    assert {name: time / alone for name, [time] in printed.items()} == pytest.approx(expected, rel=0.06)
    assert "wait_for_host (not validated for" in errors
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [(event["name"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    assert slices == [(each["name"], each["start"], each["microseconds"]) for each in results["timeline"]]
    assert len({event["tid"] for event in events}) == 3


@pytest.mark.slow
def test_findings_come_with_times(timed):
    printed, results, _ = timed("mistakes", "--check", "--gpu", "h200")
    assert (results["exit_status"], results["gpu"][:4], printed["faulting"]) == (1, "H200", [-1000])
    assert [finding["kind"] for finding in results["findings"]] == ["race", "out-of-bounds"]
    assert [row["count"] for row in results["times"] if row["kind"] == "kernel"] == [2]


@pytest.mark.slow
def test_without_the_clock_a_timer_says_whose_time_it_is(execute, built):
    assert execute(built("timers"), "timers").stderr.count("the time that this host takes") == 1
    done = execute(sys.executable, PROGRAMS / "activity.py")
    assert int(done.stdout) == C.CUPTI_ERROR_NOT_INITIALIZED and "a profiler gets no CUDA activity" in done.stderr


def test_a_profiler_gets_the_predicted_activity(execute, tmp_path):
    done = execute("--time", "--json", tmp_path / "results.json", sys.executable, PROGRAMS / "activity.py")
    records = collections.defaultdict(list)
    for record in json.loads(done.stdout):
        records[record["kind"]].append(record)
    [fill], [product], [copy] = on_gpu = [records[kind] for kind in ("MEMSET", "CONCURRENT_KERNEL", "MEMCPY")]
    _, *timeline = json.loads((tmp_path / "results.json").read_text())["timeline"]
    durations = [(record["end"] - record["start"]) / 3000 for [record] in on_gpu]
    assert durations == pytest.approx([each["microseconds"] for each in timeline], rel=0.01)
    assert (fill["value"], fill["bytes"], copy["copyKind"]) == (7, 3 << 18, C.CUPTI_ACTIVITY_MEMCPY_KIND_DTOH)
    gap = (copy["start"] - product["start"]) / 3000
    assert gap == pytest.approx(timeline[2]["start"] - timeline[1]["start"], rel=0.01)
    assert product["name"] == "cublasSgemm (f32, 256 x 128 x 64)"
    [link] = records["EXTERNAL_CORRELATION"]
    assert (link["externalId"], link["correlationId"]) == (42, product["correlationId"])
    filling, copying = records["RUNTIME"]
    assert (copying["cbid"], copying["correlationId"]) == (
        C.CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy_v3020,
        copy["correlationId"],
    )
    assert filling["start"] <= fill["start"] < fill["end"] <= product["start"] < product["end"] <= copy["start"]


def test_every_call_that_a_stand_in_serves_has_a_time(execute, tmp_path):
    probe = RECORDED / "conformance/libraries.py"
    assert execute("--time", "--json", tmp_path / "results.json", sys.executable, probe).returncode == 0
    timeline = json.loads((tmp_path / "results.json").read_text())["timeline"]
    times = [each["microseconds"] for each in timeline if each["kind"] == "library"]
    assert len(times) > 100 and 1 < min(times) < max(times) < 1000


def test_pytest_has_the_same_options(tmp_path):
    need_module("cuda")
    (tmp_path / "test_timed.py").write_text(TIMED_TEST)
    options = [
        "--warplens",
        "--warplens-time",
        "--warplens-gpu=a100",
        "--warplens-json=out.json",
        "--warplens-perfetto=t.json",
    ]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "a fill (not validated for this GPU)" in done.stdout, done.stdout
    results, trace = (json.loads((tmp_path / name).read_text()) for name in ("out.json", "t.json"))
    assert results["gpu"].startswith("A100") and trace["traceEvents"][-1]["dur"] == results["times"][0]["microseconds"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--time", "--arch", "sm_120"], "no timing model for sm_120"),
        (["--gpu", "h200", "--arch", "sm_80"], "is sm_90, and not sm_80"),
        (["--gpu", "h1"], "no model of the GPU"),
        (["--perfetto", "trace.json"], "needs predicted time"),
        (["--json", "no/such/folder.json"], "can't write"),
    ],
)
def test_bad_options(execute, tmp_path, options, message):
    done = execute(*options, "true", cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


def test_the_loops_of_do_bench_are_shortened(execute):
    """A mock of Triton's driver counts the repeats: five for an estimate, and then as many as fit in 0.2 ms."""
    need_module("triton")
    done = execute("--time", sys.executable, "-c", DO_BENCH)
    assert done.stdout.split() == ["0.05", str(5 + 4)], done.stderr
