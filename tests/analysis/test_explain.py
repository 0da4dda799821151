"""`explain`: dependencies, carries, collectives, and how they are shown."""

import json

import numpy as np
import pytest
from support import GOLDEN, ROOT, cases, command, golden_kernel, listing
from support import quick_cuda as cuda

import warplens
from harness import verify


def depends(kernel, index):
    return [(found.register, found.producer, found.by) for found in kernel.explain().instructions[index].depends]


def test_each_way_to_make_an_operand_safe():
    kernel = listing(
        """
        /*0008*/ [B------:R-:W-:-:S06] MOV R1, c[0x0][0x20]
        /*0010*/ [B------:R-:W-:-:S01] LDG.E R4, [R2]
        /*0018*/ [B------:R-:W5:-:S02] LDG.E R5, [R2+0x4]
        /*0028*/ [B-----5:R-:W-:-:S06] IADD3 R0, R5, R4, R1
        /*0030*/ [B------:R-:W4:-:S01] LDS R6, [R0]
        /*0038*/ [B------:R-:W4:-:S02] LDS R7, [R0+0x4]
        /*0048*/ [B------:R-:W-:-:S05] DEPBAR.LE SB4, 0x1
        /*0050*/ [B------:R-:W-:-:S06] IADD3 R0, R6, R7, R9""",
        "sm_52",
    )
    assert depends(kernel, 3) == [("R5", 0x18, "scoreboard"), ("R4", 0x10, "in-order"), ("R1", 0x8, "stall")]
    assert depends(kernel, 7) == [("R6", 0x30, "depbar"), ("R7", 0x38, "none"), ("R9", None, "none")]
    assert "its unit works in order, a later instruction there signals SB5" in kernel.explain().why(0x28)


@pytest.mark.parametrize(("arch", "by"), [("sm_20", "hardware"), ("sm_52", "unknown")])
def test_carry_flag_and_listings_without_control_words(arch, by):
    kernel = listing("IADD R0.CC, R2, R4\nMOV R7, RZ\nIADD.X R1, R3, R5", arch)
    first = kernel.explain().instructions[0].address
    assert ("CC", first, by) in depends(kernel, 2)
    assert "CC" in kernel.explain().instructions[1].live


def test_keplers_hints():
    text = (
        "/* 0x22c04282c2804307 */\n/*0008*/ MOV R1, c[0x0][0x44]; /* 0x2800400110005de4 */\n/*0010*/ IADD R0, R1, R1;"
    )
    assert [line.instruction.hint for line in listing(text, "sm_30").explain().instructions] == [0x30, 0x04]


def test_json(capsys):
    status, out, _ = command(capsys, "explain", ROOT / "examples/carry.cu", "-k", "joined", "--json", "--block", 96)
    [kernel] = json.loads(out)["kernels"]
    low, high = kernel["carry_chains"][-1]["addresses"]
    line = next(line for line in kernel["instructions"] if line["address"] == high)
    assert (status, kernel["name"], kernel["arch"], kernel["occupancy"]["block_threads"]) == (0, "joined", "sm_90a", 96)
    assert {"register": "P0", "producer": low, "by": "stall"} in line["depends"] and "P0" in line["live"]


def test_255_registers_fit_100_columns():
    kernel = cuda("""__global__ void k(float* p, int n) {
      float v[300];
      #pragma unroll
      for (int i = 0; i < 300; i++) v[i] = p[32 * i + threadIdx.x];
      while (n--) {
        #pragma unroll
        for (int i = 0; i < 300; i++) v[i] = v[i] * v[(i + 7) % 300] + n;
      }
      #pragma unroll
      for (int i = 0; i < 300; i++) p[32 * i + threadIdx.x] = v[i];
    }""")
    text = str(kernel.explain())
    assert kernel.registers == 255 and "stores to the stack" in text and "\n  R250 " in text
    assert max(map(len, text.split("\n"))) <= 100


@pytest.mark.parametrize("arch", ["sm_52", "sm_75", "sm_90a", "sm_120"])
@pytest.mark.parametrize("name", ["apps_sgemm_tiled", "diverge_two_loops", "warp_shuffle"])
def test_an_editable_listing_loads_and_runs_again(name, arch):
    original, (row, before, after) = golden_kernel(name, arch), cases(GOLDEN)[name]
    [copy] = warplens.loads(original.explain().editable()).values()
    assert [(i.address, i.text, i.control) for i in copy.internal.info.code.instructions] == [
        (i.address, i.text, i.control) for i in original.internal.info.code.instructions
    ]
    assert all(map(np.array_equal, verify.launch(copy, row, before)[1], after))


def test_collectives_have_their_member_masks():
    kernel = cuda(
        "__global__ void k(int* p) { *p = __shfl_sync(~0u, p[threadIdx.x], 1) + __reduce_add_sync(p[1], *p); }"
    )
    found = {c["summary"].split()[0]: c for c in kernel.explain().as_dict()["collectives"]}
    assert (found["Read"]["members"], found["Read"]["since"]) == ("0xffffffff", "sm_30")
    assert found["Combine"]["members"].startswith("R") and found["Combine"]["since"] == "sm_80"


def test_an_instruction_by_name(capsys):
    assert "`.X` adds the two" in command(capsys, "explain", "IADD3.X")[1]
    status, _, errors = command(capsys, "explain", "IADD4")
    assert status == 2 and "try IADD" in errors


@pytest.mark.parametrize(("wait", "by"), [("B0-----", "scoreboard"), ("B------", "none")])
def test_a_row_of_skippable_regions_lists_only_near_or_unsafe_overwrites(wait, by):
    region = """
        [B------:R-:W-:-:S05] @P0 BRA `(.L_{0}) ;
        [B------:R-:W-:-:S05] MOV R4, RZ ;
        [B------:R0:W-:-:S05] STG.E [R2.64], R4 ;
        [{1}:R-:W-:-:S05] NOP ;
        .L_{0}:"""
    text = "".join(region.format(number, wait) for number in range(200))
    last = listing(text + "\n[B------:R-:W-:-:S05] MOV R4, RZ ;").explain().instructions[-1]
    stores = {found.producer: found.by for found in last.overwrites}
    assert stores[16 * 798] == by
    assert stores.get(16 * 2) == (by if by == "none" else None)
