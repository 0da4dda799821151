"""Watched runs."""

import functools
import itertools
import json
import re
import shlex

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import DATA, EDGES, GOLDEN, HOPPER, ROOT, cases, command, cuda, golden_kernel, listing

import warplens
from harness import verify
from warplens.ir import nodes
from warplens.views.debugger_commands import Commands

PAIRS = [
    (file, kind, name)
    for file in ("faults.cu", "pairs.cu")
    for kind, name in re.findall(r'FAULT\("([\w-]+)", (\w+)\)', (DATA / file).read_text())
]


@functools.cache
def module(file, arch):
    return warplens.load(DATA / file, arch)


def watch(kernel, **options):
    return kernel.check(2, 64, (np.arange(128, dtype=np.uint32), np.zeros(128, np.uint32)), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "kind", "name"), PAIRS, ids=[pair[2] for pair in PAIRS])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_the_bad_one_gets_its_kind_and_the_good_one_nothing(arch, file, kind, name):
    assert [finding.message for finding in watch(module(file, arch)[f"{name}_good"])] == []
    found = watch(module(file, arch)[f"{name}_bad"])
    # What is read before another thread has written it is also uninitialized.
    assert kind in {f.kind for f in found} <= {kind, "uninitialized"}, [finding.message for finding in found]


# One case polls volatile shared memory with no fence, which looks like a race in SASS. One shuffles from absent lanes.
NOT_CLEAN = ("diverge_lane_relay", "edge_shuffle_from_inactive")
EVERYWHERE = ("apps", "cub", "groups", "async", "atomic")
CLEAN = [
    (arch, row["source"], name, folder)
    for arch in ("sm_52", "sm_80", "sm_90a")
    for folder in (GOLDEN, EDGES, HOPPER)
    for name, (row, _, _) in cases(folder).items()
    if arch in row["archs"]
    if name not in NOT_CLEAN and (arch == "sm_90a" or row["topic"] in EVERYWHERE)
]


@pytest.mark.slow
@pytest.mark.cover_forms
@pytest.mark.parametrize(("arch", "source", "name", "folder"), CLEAN, ids=[f"{c[2]}-{c[0]}" for c in CLEAN])
def test_correct_kernels_get_nothing_and_give_the_same_bits(arch, source, name, folder):
    row, before, after = cases(folder)[name]
    found, got = verify.launch(golden_kernel(name, arch, folder).check, row, before)
    assert [f"{finding.address:#x} {finding.kind} {finding.message}" for finding in found] == []
    assert verify.difference(row, got, after, exact=False) is None


def test_a_race_names_both_accesses_and_the_debugger_goes_there(capsys):
    launch = ("--grid", 2, "--block", 64, "--json", "--", "u32[128]=arange", "u32[128]")
    status, out, _ = command(capsys, "check", DATA / "faults.cu", "-k", "plain_increment_bad", *launch)
    race = json.loads(out)["findings"][0]
    assert (status, race["block"], race["thread"], race["count"], race["source"]["line"]) == (
        1,
        [1, 0, 0],
        [0] * 3,
        192,
        36,
    )
    assert re.match(
        r"thread \(0, 0, 0\) of block \(1, 0, 0\) reads offset 0 of argument 1 \(u32\[128\]\), passed as `out`, "
        r"which thread \(0, 0, 0\) of block \(0, 0, 0\) writes with the STG at 0x\w+ \(faults.cu:36\)",
        race["message"],
    )
    words = shlex.split(race["command"])
    assert words[:2] == ["warplens", "debug"] and words[-2:] == list(launch[-2:])
    kernel = module("faults.cu", "sm_90a")["plain_increment_bad"]
    commands = Commands(kernel.debug(2, 64, (np.arange(128, dtype=np.uint32), np.zeros(128, np.uint32))))
    for flag, step in itertools.pairwise(words):
        if flag == "--ex":
            commands.run(step)
    assert (commands.debugger.current.block, commands.debugger.current.address) == (1, race["address"])


@pytest.mark.slow
def test_a_deadlock_says_who_waits_for_what():
    [found] = watch(module("faults.cu", "sm_90")["barrier_never_filled_bad"])
    assert re.search(r"warp 0 of block 0 and \d more last read offset 0 of shared memory with the SYNCS", found.message)


def test_an_unwritten_register_and_a_carry():
    text = "LDC R1, c[0x0][0x28]\nLDC.64 R2, c[0x0][0x210]\n{}\nSTG.E [R2.64], R4\nEXIT"
    out = [np.zeros(1, np.int32)]
    assert [f.kind for f in listing(text.format("IADD3 R4, R9, 0x1, RZ")).check(1, 1, out)] == ["uninitialized"]
    assert listing(text.format("IMAD R4, R9, RZ, 0x5")).check(1, 1, out) == [] and out[0] == 5


def test_a_listing_does_not_accuse_lanes_that_ran_together():
    def as_listing(file, name):
        return listing(module(file, "sm_90")[name].explain().editable())

    assert watch(as_listing("pairs.cu", "lanes_without_syncwarp_good")) == []
    assert watch(as_listing("pairs.cu", "syncwarp_in_branches_good")) == []
    assert "race" in {finding.kind for finding in watch(as_listing("faults.cu", "missing_barrier_bad"))}


EARLY = """
[B------:R-:W-:Y:S15] LDC R1, c[0x0][0x28] ;
[B------:R-:W0:Y:S15] LDC.64 R2, c[0x0][0x210] ;
[B------:R-:W0:Y:S15] LDC R5, c[0x0][0x218] ;
[B------:R-:W-:Y:S15] MOV R4, 0x63 ;
[B0-----:R-:W-:Y:S15] ISETP.NE.AND P0, PT, R5, RZ, PT ;
[B------:R-:W1:Y:S15] LDG.E R4, [R2.64] ;
[B------:R-:W-:Y:S15] @P0 BRA `(.use) ;
[B-1----:R-:W-:Y:S15] NOP ;
.use:
[B------:R-:W-:Y:S15] MOV R6, 0x7 ;
[B------:R-:W-:Y:S{stall:02}] IADD3 R6, R4, 0x1, RZ ;
[B------:R-:W-:Y:S15] IADD3 R7, R6, 0x1, RZ ;
[B------:R-:W-:Y:S15] STG.E [R2.64], R7 ;
[B-1----:R-:W-:Y:S15] EXIT ;"""


@pytest.mark.parametrize(
    ("skips_wait", "stall", "stale", "taken", "result"),
    [
        (0, 15, True, [], 12),
        (1, 15, False, ["missing-wait"], 12),
        (1, 15, True, ["missing-wait"], 101),
        (0, 1, False, ["short-stall"], 12),
        (0, 1, True, ["short-stall"], 8),
    ],
)
def test_hazards_on_the_path_taken(skips_wait, stall, stale, taken, result):
    found = listing(EARLY.format(stall=stall)).check(1, 1, (data := np.array([10], np.int32), skips_wait), stale=stale)
    assert "missing-wait" in [finding.kind for finding in found]
    assert ([finding.kind for finding in found if finding.thread], data[0]) == (taken, result)


@pytest.mark.parametrize("name", ["plain_increment", "wait_too_few", "missing_barrier"])
def test_schedules_show_output_that_depends_on_order(name):
    def output(**options):
        bad(2, 64, (np.arange(128, dtype=np.uint32), out := np.zeros(128, np.uint32)), threads=1, **options)
        return out.tolist()

    bad, good = (module("faults.cu", "sm_90")[f"{name}_{which}"] for which in ("bad", "good"))
    [found] = (finding for finding in watch(bad, schedules=8) if finding.kind == "order-dependent")
    assert output(schedule=found.schedule) == output(schedule=found.schedule) != output()
    assert watch(good, schedules=8) == []


def test_schedules_change_the_order_of_branch_sides():
    kernel = cuda("""__global__ void k(int* p) {
      if (threadIdx.x < 5) for (int i = 0; i < p[1]; i++) atomicExch(p, 1); else atomicExch(p, 2);
    }""")
    assert [f.kind for f in kernel.check(1, 32, [np.array([0, 1], np.int32)], schedules=8)] == ["order-dependent"]


@pytest.mark.parametrize("name", ["async_copy_groups", "async_copy_mbarrier", "diverge_spin_lock", "atomic_last_block"])
def test_correct_kernels_give_the_same_bits_under_any_schedule(name):
    row, before, after = cases(GOLDEN)[name]
    for seed in range(1, 6):
        _, got = verify.launch(functools.partial(golden_kernel(name), schedule=seed), row, before)
        assert verify.difference(row, got, after, exact=False) is None


def test_sweeps_and_libraries_on_a_dask_cluster():
    faults = module("faults.cu", "sm_90")
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster) as client:
        kernel, executor = faults["plain_increment_bad"], client.get_executor()
        assert watch(kernel, schedules=6, executor=executor) == watch(kernel, schedules=6)
        assert [finding.kind for finding in faults.check(executor)] == ["lost-carry"]


def test_jobs_sarif_and_suppression(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    check = ("check", "examples/carry.cu")
    assert command(capsys, *check, "-j2", "--sarif", tmp_path / "log")[0] == 1
    [result] = json.loads((tmp_path / "log").read_text())["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], place["artifactLocation"]["uri"], place["region"]["startLine"]) == (
        "lost-carry",
        check[1],
        5,
    )
    assert "To fix it: keep a whole carry chain" in result["message"]["text"]
    rules = {"lost-carry": 0, "*@spl*@0x70": 0, "*@carry.cu:5": 0, "*@carry.cu:6": 1, "race": 1, "rice": 2}
    assert {rule: command(capsys, *check, "--suppress", rule)[0] for rule in rules} == rules
    kernel = cuda("__global__ void k(int* p) { *p = threadIdx.x;  // warplens: ignore race\n}")
    assert kernel.check(1, 2, [np.zeros(1, np.int32)]) == []


def edited(name, old, new, folder=HOPPER):
    """A recorded case's findings, after an edit to its listing."""
    row, before, _ = cases(folder)[name]
    text = golden_kernel(name, folder=folder).explain().editable()
    assert re.search(old, text)
    kernel = listing(re.sub(old, new, text), None)
    check = functools.partial(kernel.check, cluster=golden_kernel(name, folder=folder).internal.info.cluster)
    return [finding for finding in verify.launch(check, row, before)[0] if finding.thread]


@pytest.mark.parametrize(
    ("name", "old", "new", "kind", "words"),
    [
        (
            "wgmma_f16_f32_reals",
            "gsb0, 0x0",
            "gsb0, 0x1",
            "async-copy",
            "uses R24 before any wait has covered the HGMMA",
        ),
        (
            "copy_specialised_product",
            r"SYNCS.PHASECHK\S* (P\d), [^;]*",
            r"ISETP.EQ.AND \1, PT, RZ, RZ, PT",
            "async-copy",
            "UTMALDG",
        ),
        ("wgmma_f16_f32_reals", "WARPGROUP.ARRIVE", "NOP", "async-copy", "to the matrix unit with no fence since"),
        ("copy_cluster_traffic", "UCGABAR_WAIT", "NOP", "race", "of block (0, 0, 0)"),
    ],
)
def test_hoppers_asynchronous_hardware(name, old, new, kind, words):
    assert any(finding.kind == kind and words in finding.message for finding in edited(name, old, new))


def test_stale_values_survive_a_full_table_of_nodes():
    listing(EARLY.format(stall=1)).check()
    nodes._age()
    listing(EARLY.format(stall=1)).check(1, 1, (data := np.array([10], np.int32), 0), stale=True)
    assert data[0] == 8


@pytest.mark.slow
@pytest.mark.parametrize(("file", "kind", "name"), PAIRS, ids=[pair[2] for pair in PAIRS])
def test_tuned_code_finds_the_same(file, kind, name, monkeypatch):
    kernel = module(file, "sm_90")[f"{name}_bad"]
    general = watch(kernel)
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    assert watch(kernel) == general


@pytest.mark.parametrize(("width", "size"), [("", 4), (".64", 8), (".128", 16)])
def test_a_word_of_a_row_that_was_recorded_whole_keeps_its_lane(width, size):
    kernel = listing(
        f"""
        S2R R0, SR_TID.X
        ISETP.GE.AND P0, PT, R0, 0x20, PT
        MOV R2, {size:#x}
        IMAD.WIDE R2, R0, R2, c[0x0][0x210]
        CS2R R4, SRZ
        CS2R R6, SRZ
        @!P0 STG.E{width} [R2.64], R4
        ISETP.EQ.AND P0, PT, R0, 0x20, PT
        @P0 LDG.E R4, [R2.64+{-10 * size - 4:#x}]
        @P0 STG.E [R2.64], R4
        EXIT"""
    )
    [race] = kernel.check(1, 33, [np.zeros(256, np.int32)])
    assert race.kind == "race" and re.findall(r"thread \((\d+)", race.message) == ["32", "21"]


@pytest.mark.parametrize("repeats", [1, 3000], ids=["logged", "overflowing"])
@pytest.mark.parametrize(
    ("early", "late"), [("LDS R4, [R2]", "STS [R3], R3"), ("ATOMS.ADD R4, [R2], R2", "LDS R4, [R3]")]
)
def test_deferred_accesses_race_until_the_next_barrier(early, late, repeats):
    def findings(between):
        kernel = listing(
            f"""
            S2R R0, SR_TID.X
            LEA R2, R0, 0x400, 0x2
            LOP3.LUT R3, R2, 0x80, RZ, 0x3c, !PT
            MOV R5, {repeats:#x}
            STS [R2], R0
            BAR.SYNC 0x0
            .again:
            {early}
            IADD3 R5, P0, R5, -0x1, RZ
            ISETP.NE.AND P0, PT, R5, RZ, PT
            @P0 BRA `(.again)
            {between}
            {late}
            STS [R2+0x100], R4
            EXIT"""
        )
        return {finding.kind for finding in kernel.check(2, 64)}

    assert findings("NOP") == {"race"} and not findings("BAR.SYNC 0x0")
