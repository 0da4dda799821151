"""`WARPLENS_DEBUG` logs changes of tier, dumps the IR and writes a perf map."""

import ctypes
import itertools
import os
import re
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import listing

import warplens
from warplens.native import jit
from warplens.native.writer import FunctionWriter

LOOP = """
S2R R0, SR_TID.X
MOV R4, RZ
.again:
IADD3 R4, R4, 0x1, RZ
ISETP.LT.AND P0, PT, R4, c[0x0][0x218], PT
@P0 BRA `(.again)
IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
STG.E [R2.64], R4
EXIT"""


def run(iterations=3, blocks=1):
    listing(LOOP)(blocks, 32, [out := np.zeros(32, np.int32), np.int32(iterations)], threads=1)
    assert (out == iterations).all()


@pytest.fixture
def debug(monkeypatch, tmp_path, jobs):
    """Start from an empty cache, and give a function that sets the variables."""
    listing("EXIT")(1, 1)  # The runtime is slow to compile again.
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))

    def switch_on(topics, tuning=""):
        monkeypatch.setenv("WARPLENS_DEBUG", topics)
        monkeypatch.setenv("WARPLENS_TUNING", tuning)

    return switch_on


@pytest.fixture
def perf_map():
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    path.unlink(missing_ok=True)
    yield path
    path.unlink(missing_ok=True)


def entries(path):
    lines = (re.fullmatch(r"([0-9a-f]+) ([0-9a-f]+) (.+)", line) for line in path.read_text().splitlines())
    return {line[3]: range(int(line[1], 16), int(line[1], 16) + int(line[2], 16)) for line in lines}


def test_nothing_is_written_when_it_is_off(debug, perf_map, capsys):
    debug("", "always")
    run()
    assert capsys.readouterr().err == "" and not perf_map.exists()


@pytest.mark.parametrize("topics", ["1", "tiers,", "tiers ir", "IR"])
def test_an_unknown_topic_is_refused(debug, topics):
    debug(topics)
    with pytest.raises(warplens.InputError, match="may list any of 'tiers', 'ir', 'llvm', 'perf'"):
        run()


def test_each_change_of_tier_is_logged(debug, capsys):
    debug("tiers")
    run(100_000, blocks=8)
    lines = [
        re.fullmatch(r"warplens: \S+, instructions 0-7: (.*)", line) for line in capsys.readouterr().err.splitlines()
    ]
    assert [line[1] for line in lines] == ["interpreter", "baseline", "optimized for blocks of 32x1x1, whole warps"]


@pytest.mark.parametrize("tuning", ["interpreted", "never", "always"])
def test_the_ir_is_dumped_whether_or_not_the_code_is_cached(debug, capsys, tuning):
    debug("ir", tuning)
    run()
    dump = capsys.readouterr().err
    assert "basic block 2-4:" in dump and "Store(access=Access(space=GLOBAL" in dump and "action=EXIT" in dump
    assert re.search(r"v\d+ = .* add v\d+, 0x1\n", dump)
    run()
    assert capsys.readouterr().err == dump


def test_the_llvm_dump_is_a_valid_module(debug, capsys):
    debug("llvm", "never")
    run()
    heading, _, text = capsys.readouterr().err.partition("\n")
    assert heading.endswith(": baseline")
    llvm.parse_assembly(text).verify()
    assert not llvm.parse_assembly(text).get_function("region").is_declaration


def test_the_perf_map_names_each_tier_of_a_kernel(debug, perf_map):
    debug("perf", "always")
    run()
    found = entries(perf_map)
    tiers = [name.rpartition(": ")[2] for name in found if "instructions 0-7" in name]
    assert tiers == ["baseline", "optimized for blocks of 32x1x1, whole warps"]
    ranges = sorted(found.values(), key=lambda each: each.start)
    assert all(a.stop <= b.start for a, b in itertools.pairwise(ranges))


def link_with_a_private_function():
    """The public function returns the address of the private one."""
    private, public = FunctionWriter("private", "i64", []), FunctionWriter("public", "i64", [])
    private.is_private = True
    private.do("ret i64 7")
    public.do("ret i64 ptrtoint (ptr @private to i64)")
    return jit.load("pair", lambda: [private, public], {}.__getitem__)


def test_the_perf_map_has_the_true_addresses_of_private_functions_too(debug, perf_map):
    debug("perf")
    code = link_with_a_private_function()
    found = entries(perf_map)
    assert found["public"].start == code.addresses["public"]
    assert found["private"].start == ctypes.CFUNCTYPE(ctypes.c_int64)(code.addresses["public"])()
    assert 0 < len(found["private"]) <= 16


def test_the_perf_map_is_not_written_through_a_link(debug, perf_map, tmp_path):
    debug("perf")
    perf_map.symlink_to(tmp_path / "target")
    with pytest.raises(warplens.InputError, match="can't be written"):
        link_with_a_private_function()
    assert not (tmp_path / "target").exists()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_perf_map_of_its_own(debug, perf_map):
    debug("perf")
    link_with_a_private_function()
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    copy = Path(f"/tmp/perf-{child}.map")
    assert entries(copy)["public"] == entries(perf_map)["public"]
    copy.unlink()
