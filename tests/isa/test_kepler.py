"""Fermi and Kepler. Golden sources that CUDA 11.8 built for sm_35 must give the H100's results."""

import functools

import numpy as np
import pytest
from support import DATA, GOLDEN, cases, listing

import warplens
from harness import verify


@functools.cache
def module(stem):
    return warplens.load(DATA / "kepler" / f"{stem}.sass")


def needs_only_the_listing(row):
    stem = row["source"].removesuffix(".cu")
    if "sm_52" not in row["archs"] or not (DATA / "kepler" / f"{stem}.sass").exists():
        return False
    banks = {
        bank
        for meaning in module(stem)[row["kernel"]].internal.facts.semantics.values()
        for bank, _ in meaning.constants
    }
    return banks == {0} and "c[0x2]" not in module(stem)[row["kernel"]].explain().editable()


@pytest.mark.parametrize("name", [name for name, (row, _, _) in cases(GOLDEN).items() if needs_only_the_listing(row)])
def test_gives_the_recorded_bits(name):
    row, before, after = cases(GOLDEN)[name]
    kernel = module(row["source"].removesuffix(".cu"))[row["kernel"]]
    assert kernel.arch == "sm_35" and kernel.check() == []
    assert verify.difference(row, verify.launch(kernel, row, before)[1], after, exact=False) is None


def test_scheduling_hints_are_decoded():
    lines = module("apps_float")["saxpy"].explain().as_dict()["instructions"]
    assert all(line["hint"] is not None for line in lines)
    assert {found["by"] for line in lines for found in line["depends"]} == {"stall", "hardware"}


def test_fermi_shared_atomic_with_a_branch_inside_the_lock():
    kernel = listing(
        """
        /*0000*/ MOV R1, c[0x1][0x100];
        /*0008*/ MOV32I R3, 0x12c;
        /*0010*/ STS [0x0], RZ;
        /*0018*/ BAR.RED.POPC RZ, RZ;
        /*0020*/ SSY 0x58;
        /*0028*/ LDSLK P0, R0, [0x0];
        /*0030*/ @P0 BRA 0x40;
        /*0038*/ BRA 0x28;
        /*0040*/ IADD R0, R0, 0x1;
        /*0048*/ STSUL [0x0], R0;
        /*0050*/ NOP.S;
        /*0058*/ IADD R3, R3, 0xfffff;
        /*0060*/ ISETP.NE.AND P1, pt, R3, RZ, pt;
        /*0068*/ @P1 BRA 0x20;
        /*0070*/ BAR.RED.POPC RZ, RZ;
        /*0078*/ LDS R0, [0x0];
        /*0080*/ MOV R2, c[0x0][0x20];
        /*0088*/ ST [R2], R0;
        /*0090*/ EXIT;""",
        None,
    )
    kernel(1, 96, [total := np.zeros(1, np.int32)])
    assert (kernel.arch, total[0]) == ("sm_20", 96 * 300)


def test_fermi_jump_table():
    kernel = listing(
        """
        /*0000*/ BRX c[0x10][R4+0x0];
        /*0008*/ MOV32I R0, 0x1;
        /*0010*/ EXIT;
        /*0018*/ MOV32I R0, 0x2;
        /*0020*/ EXIT;""",
        "sm_20",
    )
    ends = kernel(1, 3, registers={"R4": [4, 0, 4]}, constants={16: np.array([0, 16], np.uint32)})
    assert ends["R0"].tolist() == [2, 1, 2]
