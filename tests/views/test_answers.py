"""What `explain` says that instructions compute, and what it calls constants, idioms and spills."""

import json
import re

import numpy as np
import pytest
from support import ROOT, command, golden_kernel, listing, need_compiler
from support import quick_cuda as cuda

import warplens

SAXPY = ROOT / "examples/saxpy.cu"


def computed(kernel):
    return [line["computes"] for line in kernel.explain().as_dict()["instructions"]]


def idioms(kernel):
    return {idiom["kind"]: idiom["text"] for idiom in kernel.explain().as_dict()["idioms"]}


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("LOP3.LUT R0, R1, R2, R3, 0x96, !PT", "R0 = R1 ^ R2 ^ R3"),
        ("LOP3.LUT R0, R1, 0xff, RZ, 0xc0, !PT", "R0 = R1 & 0xff"),
        ("IADD3.X R3, R5, R7, RZ, P0, !PT", "R3 = R5 + R7 + P0"),
        ("SHF.L.U32 R2, R8, 0x4, RZ", "R2 = R8 << 4"),
        ("IMAD.SHL.U32 R2, R8, 0x10, RZ", "R2 = R8 << 4"),
        ("IMAD.MOV.U32 R4, RZ, RZ, R9", "R4 = R9"),
        ("PRMT R0, R1, 0x5410, R2", "R0 = bytes(byte(R1, 0), byte(R1, 1), byte(R2, 0), byte(R2, 1))"),
        ("ISETP.GE.U32.AND P0, PT, R7, R2, PT", "P0 = unsigned(R7) >= R2"),
        ("SEL R0, R1, R2, !P3", "R0 = P3 ? R2 : R1"),
        ("@!P1 FADD R0, R1, -R2", "if (!P1) R0 = R1 - R2  // float"),
        ("HFMA2.MMA R3, -RZ, RZ, 0, 2.384185791015625e-07", "R3 = 4"),
    ],
)
def test_what_a_line_computes(line, wanted):
    assert computed(listing(line))[0] == wanted


def test_a_whole_line_has_its_modifiers_and_operands_explained(capsys):
    status, out, _ = command(capsys, "explain", "/*0070*/ @!P2 IADD3.X R3, R5, c[0x0][0x0], RZ, P0, !PT ; /* 0x0a */")
    assert status == 0 and "if (!P2) R3 = R5 + blockDim.x + P0" in out
    assert re.search(r"\.X +add the carry", out) and re.search(r"c\[0x0\]\[0x0\] +`blockDim.x`", out)


def test_a_line_that_is_not_modelled_is_refused_by_name(capsys):
    status, _, errors = command(capsys, "explain", "IADD3.BOGUS R3, R5, R7, RZ")
    assert status == 2 and "BOGUS" in errors


@pytest.mark.parametrize("arch", ["sm_52", "sm_61", "sm_70", "sm_75", "sm_80", "sm_90a", "sm_100", "sm_120"])
def test_slots_have_their_names_on_every_generation(arch):
    need_compiler(arch)
    explanation = warplens.load(SAXPY, arch=arch)["saxpy"].explain()
    slots = {slot["name"]: slot["meaning"] for slot in explanation.as_dict()["constants"]}
    assert {"stack_top", "blockDim.x", "y", "x", "a", "n"} <= set(slots)
    assert slots["a"] == "parameter 2, `float a`"
    [store] = (line for line in explanation.instructions if line.text.startswith("STG"))
    assert "y + 4 * (blockIdx.x * blockDim.x + threadIdx.x)" in explanation.why(store.address)


@pytest.mark.parametrize(
    ("arch", "place", "name"),
    [
        ("sm_20", "c[0x0][0x8]", "blockDim.x"),
        ("sm_20", "c[0x1][0x100]", "stack_top"),
        ("sm_35", "c[0x0][0x28]", "blockDim.x"),
    ],
)
def test_slots_of_generations_that_come_as_text(arch, place, name):
    assert computed(listing(f"MOV R0, {place}", arch))[0] == f"R0 = {name}"


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_fields_of_a_structure_are_named(options):
    source = "struct Box { int rows; float scale; };\n__global__ void k(float* out, Box box) { *out = box.scale; }"
    slots = cuda(source, options=options).explain().as_dict()["constants"]
    assert {"out", "box.scale"} <= {slot["name"] for slot in slots}


@pytest.mark.parametrize(
    ("type", "expression", "kind", "words", "archs"),
    [
        ("unsigned", "a / 7", "division by a constant", "/ 7", "sm_52 sm_80 sm_120"),
        ("int", "a / 10", "division by a constant", "/ 10", "sm_52 sm_80 sm_120"),
        ("unsigned", "a % 12", "remainder by a constant", "% 12", "sm_80"),
        ("size_t", "a / 10", "division by a constant", "/ 10", "sm_80 sm_120"),
        ("long long", "a + b", "64-bit add", "in[", "sm_52 sm_80"),
        ("float", "a / b", "float division", "slow path", "sm_52 sm_80 sm_120"),
    ],
)
def test_idioms(type, expression, kind, words, archs):
    body = f"{type} a = in[threadIdx.x], b = in[32 + threadIdx.x]; *out = {expression};"
    for arch in reversed(archs.split()):  # The oldest may lack its tools, so it comes last.
        need_compiler(arch)
        found = cuda(f"__global__ void k({type}* out, {type}* in) {{ {body} }}", arch=arch).explain().as_dict()
        assert any(words in idiom["text"] for idiom in found["idioms"] if idiom["kind"] == kind), arch


@pytest.mark.parametrize(
    ("type", "product"), [("unsigned", "__umulhi(*p, 0xcccccc{})"), ("size_t", "__umul64hi(*p, 0xcccccccccccccc{})")]
)
def test_a_product_that_is_nearly_a_division_is_not_called_one(type, product):
    for ending in ("cc", "cd", "ce"):
        found = idioms(cuda(f"__global__ void k({type}* p) {{ *p = {product.format(ending)} >> 3; }}"))
        assert ("division by a constant" in found) == (ending == "cd")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_an_array_is_not_a_spill(arch):
    array = golden_kernel("memory_local_array", arch).explain().as_dict()["spills"]
    assert array["arrays"] and not array["stores"] and not array["loads"]
    values = "".join(f"int v{n} = p[{n}];" for n in range(60)) + "__syncthreads();"
    values += "".join(f"p[{n}] = v{59 - n};" for n in range(60))
    crowded = cuda(f"__global__ void k(volatile int* p) {{ {values} }}", arch=arch, options=["-maxrregcount=24"])
    spills = crowded.explain().as_dict()["spills"]
    assert spills["stores"] and spills["loads"] and not spills["arrays"]


HEADER_CALL = """#include <cuda/atomic>
__device__ __forceinline__ void bump(int* p) {
  cuda::atomic_ref<int>(*p).fetch_add(1, cuda::memory_order_relaxed);
}
__global__ void k(int* p, int n) {
  bump(p + n);
}"""


def test_findings_and_stalls_are_at_the_users_line():
    kernel = cuda(HEADER_CALL)
    [finding] = kernel.check(1, 1, [np.zeros(4, np.int32), 4])
    timed = kernel.time(1, 1, [np.zeros(4, np.int32), 0]).instructions
    [stall] = (row for row in timed if row.address == finding.address)
    assert finding.source.line == 3 and finding.frames[-1].line == 6 and "atomic" in finding.frames[0].file
    assert stall.source.endswith(":3") and stall.frames[-1].endswith(":6") and ".h:" in stall.frames[0]


def test_a_finding_shows_the_frames_of_headers_beneath_the_users_line(capsys, tmp_path):
    (tmp_path / "bump.cu").write_text(HEADER_CALL)
    launch = [tmp_path / "bump.cu", "--block", 1]
    _, out, _ = command(capsys, "check", *launch, "--sarif", tmp_path / "out.sarif", "--", "i32[4]", 4)
    assert re.search(r"--> k at 0x\w+, bump.cu:3\n.*\n.*inlined at bump.cu:6\n.* in \w+\.h:", out), out
    [result] = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 3 and result["stacks"]
    assert "bump.cu:3" in command(capsys, "trace", *launch, "--", "i32[4]", 0)[1]
