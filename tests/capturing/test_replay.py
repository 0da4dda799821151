"""Launches that `warplens capture` saved on an H100 or an H200, from the programs in tests/recorded/captures."""

import json
import struct

import pytest
from replays import CAPTURES, edited, verdict
from support import command


@pytest.mark.parametrize("name", ["saxpy", "linked", "variables", "pooled", "boxed", "clustered", "together"])
def test_the_result_is_the_gpus_and_nothing_is_found(capsys, name):
    status, out, _ = command(capsys, "run", CAPTURES / f"{name}.launch")
    assert not status and "the result equals the GPU's (NVIDIA H100" in out
    assert command(capsys, "check", CAPTURES / f"{name}.launch", "--schedules", 2)[0] == 0


def test_a_debug_build_has_its_variables_at_the_gpus_addresses(capsys):
    assert verdict(capsys, CAPTURES / "variables_debug.launch")[1]["result"] == "equal"


def test_the_first_difference_is_named(capsys, tmp_path):
    def flip(data):
        return data[:28] + struct.pack("<f", 9) + data[32:]

    status, gpu = verdict(capsys, edited("saxpy", tmp_path / "a", **{"results/1": flip}))
    assert (status, gpu["result"]) == (1, "different")
    assert (gpu["difference"]["place"], gpu["difference"]["gpu"]) == ("arg0[7]", "9.0")


def test_a_write_that_the_gpu_did_not_make_is_a_difference(capsys, tmp_path):
    path = edited("saxpy", tmp_path / "a", lambda m: m["buffers"][1].update(changed=[]), **{"results/1": lambda _: b""})
    assert verdict(capsys, path)[1]["difference"]["place"] == "arg0[0]"


def test_a_sum_of_floats_depends_on_order_and_a_clock_does_not(capsys):
    status, gpu = verdict(capsys, CAPTURES / "float_sum.launch")
    assert (status, gpu["result"]) == (0, "order-dependent") and gpu["schedule"]
    assert verdict(capsys, CAPTURES / "clocked.launch")[1]["result"] == "different"
    assert "order-dependent" in command(capsys, "check", CAPTURES / "float_sum.launch", "--schedules", 2)[1]


def test_a_fault_on_the_gpu_is_reproduced_or_reported_as_missing(capsys, tmp_path):
    status, _, errors = command(capsys, "run", CAPTURES / "asserts.launch")
    assert status == 1 and "assertion `n == 1` failed" in errors
    status, gpu = verdict(capsys, edited("asserts", tmp_path / "a", parameters=lambda _: struct.pack("<i", 1)))
    assert (status, gpu["result"], gpu["fault"]) == (1, "fault", "CUDA_ERROR_ASSERT")


def test_an_overrun_into_the_gap_between_allocations_is_found(capsys, tmp_path):
    path = edited("saxpy", tmp_path / "a", parameters=lambda data: data[:20] + struct.pack("<i", 301))
    status, out, _ = command(capsys, "check", path, "--json")
    findings = json.loads(out)["findings"]
    assert status == 1 and {each["kind"] for each in findings} == {"out-of-bounds"}
    assert "offset 1200 of the allocation at 0x7f" in findings[0]["message"]


def test_every_verb_opens_a_saved_launch(capsys, tmp_path):
    path = CAPTURES / "linked.launch"
    for words in (["list"], ["explain"], ["trace"], ["time"], ["diff", path], ["report", "-o", tmp_path / "a.html"]):
        status, _, errors = command(capsys, words[0], path, *words[1:])
        assert status == 0, (words, errors)


def test_textures_are_refused_by_name_but_can_be_read(capsys):
    status, _, errors = command(capsys, "run", CAPTURES / "textured.launch")
    assert status == 2 and "textures or surfaces" in errors
    assert command(capsys, "explain", CAPTURES / "textured.launch")[0] == 0


@pytest.mark.parametrize("name", ["by_table", "store_function", "by_pointer", "construct", "by_virtual", "heap_within"])
def test_function_pointers_and_a_heap_that_stays_inside_the_launch_work(capsys, name):
    assert verdict(capsys, CAPTURES / f"{name}.launch")[1]["result"] == "equal"


@pytest.mark.parametrize(
    ("verb", "name"),
    [("run", "heap_kept"), *((verb, name) for verb in ("run", "check") for name in ("heap_read", "heap_freed"))],
)
def test_the_gpus_own_heap_is_refused_by_name(capsys, verb, name):
    status, _, errors = command(capsys, verb, CAPTURES / f"{name}.launch")
    assert status == 2 and "device heap" in errors


@pytest.mark.parametrize("name", ["by_table", "store_function", "by_pointer", "by_virtual"])
def test_the_gpus_addresses_of_linked_functions_are_refused_by_name(capsys, name):
    status, _, errors = command(capsys, "run", CAPTURES / f"{name}_linked.launch")
    assert status == 2 and "can't be run from this file" in errors and "function" in errors.partition("file")[2]


@pytest.mark.parametrize(
    ("manifest", "members", "cause"),
    [
        (lambda m: None, {"code.cubin": lambda _: b'#include "/dev/stdin"\n__global__ void k() {}'}, "not a cubin"),
        (lambda m: None, {"parameters": lambda _: bytes(1 << 17)}, "past the limit"),
        (lambda m: None, {"results/1": lambda data: data[1:]}, "does not fit"),
        (lambda m: m["buffers"][0].update(size=1 << 40), {}, "wrong size or address"),
        (lambda m: m["buffers"][0].update(address=1 << 62), {}, "wrong size or address"),
        (lambda m: m["buffers"][0].update(address=1 << 32), {}, "shared and local"),
        (lambda m: m["buffers"][0].update(changed=[5]), {}, "does not fit"),
        (lambda m: m.update(buffers=3), {}, "damaged"),
        (lambda m: m.update(gpu=[]), {}, "damaged"),
        (lambda m: m.update(grid="wide"), {}, "grid"),
        (lambda m: m.update(constants=["absent"]), {}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(capsys, tmp_path, manifest, members, cause):
    status, _, errors = command(capsys, "run", edited("saxpy", tmp_path / "a", manifest, **members))
    assert status == 2 and cause in errors
