"""Shadows that are chosen by definition, and merged checks, against shadows for every register and single checks."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from support import cuda

import warplens
from warplens.analysis.dataflow.liveness import EVERYTHING
from warplens.checks.dynamic import merging, undefined_registers
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.undefined_registers import UndefinedRegisters
from warplens.program.operands import Register

# R2 is the thread's word of shared memory, of which only those at 0x400 and 0x500 are ever written.
START = """S2R R0, SR_TID.X; IMAD R2, R0, 0x4, RZ; LDC.64 R10, c[0x0][0x210]; ULDC.64 UR4, c[0x0][0x208]
    S2R R3, SR_CTAID.X; IMAD R3, R3, 0x40, R0; IMAD.WIDE.U32 R10, R3, 0x4, R10; STS [R2+0x400], R0; STS [R2+0x500], R0
    MOV R4, R0; MOV R5, RZ; MOV R6, R0; ISETP.LT.AND P0, PT, R0, 0x9, PT; ISETP.GE.AND P1, PT, R0, 0x5, PT"""


def kernel_of(lines):
    lines = [part.strip() for line in lines for row in line.split("\n") for part in row.split(";")]
    labels = {}
    code = []
    for line in lines:
        if line.endswith(":"):
            labels[line[:-1]] = hex(16 * len(code))
        else:
            code.append(line)
    text = "".join(f"/*{16 * index:04x}*/ {line.format(**labels)} ;\n" for index, line in enumerate(code))
    kernel = warplens.loads(text, "sm_90").values()[0]
    kernel.internal.info = replace(kernel.internal.info, image=b"")
    return kernel


def statement(rng):
    a, b, c = (f"R{rng.randrange(4, 8)}" for _ in range(3))
    forms = [f"MOV {a}, 0x1", f"MOV {a}, R0", f"IADD3 {a}, {b}, {c}, RZ", f"SEL {a}, {b}, {c}, P0"]
    forms += [f"LDS {a}, [R2+{place:#x}]" for place in (0x400, 0x500, 0x600)]
    forms += [f"STS [R2+0x500], {a}", f"ISETP.LT.AND P{rng.randrange(2)}, PT, {a}, 0x7, PT"]
    forms += [f"STG.E desc[UR4][R10.64], {a}"] * 2
    return rng.choice(["", "", "", "@P0 ", "@!P0 ", "@P1 "]) + rng.choice(forms)


def program(seed):
    """Return the lines of a kernel with branches, loops and calls, which keeps reusing four registers."""
    rng = random.Random(seed)
    lines = [START]
    for label in "abcde":
        body = [statement(rng) for _ in range(rng.randrange(2, 6))]
        repeat = f"IADD3 R8, R8, 0x1, RZ; ISETP.LT.AND P2, PT, R8, 0x2, PT; @P2 BRA {{{label}}}"
        lines += rng.choice(
            [
                body,
                [f"@P{rng.randrange(2)} BRA {{{label}}}", *body, f"{label}:"],
                ["MOV R8, RZ", f"{label}:", *body, repeat],
                [f"MOV R20, {{{label}}}; MOV R21, RZ; CALL.REL.NOINC {{function}}", f"{label}:", *body],
            ]
        )
    return [*lines, "EXIT", "function:", statement(rng), statement(rng), "RET.REL.NODEC R20 0x0"]


def findings(lines):
    return kernel_of(lines).check(3, 64, [np.zeros(192, np.uint32)], shared_mem=0x700)


def without_analysis(self, *arguments):
    self._facts = arguments[0]
    self._anywhere = EVERYTHING & ~undefined_registers.UNTRACKED
    self._made = self._before = self._needed = {}


@pytest.mark.parametrize("first", [0, 30])
def test_the_findings_are_those_of_shadows_everywhere(first, monkeypatch):
    programs = [program(seed) for seed in range(first, first + 30)]
    found = [list(findings(lines)) for lines in programs]
    assert 5 < sum(map(bool, found)) < 30
    monkeypatch.setattr(UndefinedRegisters, "__init__", without_analysis)
    monkeypatch.setattr(merging, "find_groups", lambda facts, excluded: ())
    for lines, expected in zip(programs, found, strict=True):
        assert list(findings([*lines, "NOP"])) == expected, lines  # The added line gives the code another cache key.


def test_a_register_has_a_shadow_only_while_it_holds_what_was_loaded():
    lines = ["S2R R4, SR_TID.X", "IMAD R4, R4, 0x4, RZ", "LDS R4, [R4+0x400]", "STS [0x400], R4", "MOV R4, 0x1", "EXIT"]
    kernel = kernel_of(lines).internal
    registers = CheckerInstrument(kernel.info, lambda: kernel.facts, False, False, False).analysis.undefined_registers
    assert [Register("R", 4) in registers.before(index) for index in range(4)] == [False, False, False, True]
    assert [Register("R", 4) in registers.needed_after(index) for index in (0, 1, 2, 4)] == [False, False, True, False]


@pytest.mark.parametrize(
    ("between", "is_merged"),
    [("IADD3 R5, R4, R4, RZ", True), ("LDS R5, [0x400]", True), ("IADD3 R10, R10, 0x4, RZ", False)]
    + [(text, False) for text in ("MOV R11, RZ", "STS [0x400], R0", "VOTE.ANY R5, PT, PT", "MEMBAR.ALL.CTA")],
)
def test_loads_are_merged_unless_something_between_matters(between, is_merged):
    loads = [f"LDG.E R4, desc[UR4][R10.64+{place}]" for place in ("0x8", "-0x40")]
    groups = merging.find_groups(kernel_of([START, loads[0], between, loads[1], "EXIT"]).internal.facts, ())
    assert [[member.displacement for member in group.members] for group in groups] == [[0, -0x48]] * is_merged


@pytest.mark.parametrize(
    ("value", "origin"),
    [("a[t]", r"read it from [^,]*`a`"), ("t < 16 ? __shfl_down_sync(0xffff, t, 1) : 0", "took it from lane 16")],
    ids=["memory", "lane"],
)
def test_a_value_that_was_copied_through_shared_memory_is_traced_to_its_origin(value, origin):
    kernel = cuda(f"""extern "C" __global__ void k(int* out) {{
        __shared__ int a[32], b[32], c[32];
        int t = threadIdx.x;
        if (t != 15) a[t] = t;
        __syncthreads();
        b[t] = {value};
        __syncthreads();
        c[t] = b[t ^ 1] + 1;
        __syncthreads();
        out[t] = c[t ^ 2];
    }}""")
    [finding] = kernel.check(1, 32, [np.zeros(32, np.int32)])
    assert re.search(rf":6\) {origin}.* passed on through [^,]*`c`.*:10\)", finding.message)
