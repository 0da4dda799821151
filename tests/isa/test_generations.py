"""The first generation that `explain` gives for an opcode is the first one that NVIDIA's tools have it in."""

import pytest
from support import need_compiler

import warplens
from warplens.encoding.table import table_of
from warplens.isa import definitions, first_architecture
from warplens.program.arch import Arch

COMPILED = [Arch(number) for number in (50, 52, 53, 60, 61, 70, 72, 75, 80, 86, 89)]
COMPILED += [Arch(number, "a") for number in (90, 100, 120)]
QUADS = "{f0, f1, f2, f3}, {r0, r1, r2, r3}, {r0, r1}, {f0, f1, f2, f3}"
EIGHT = "{r0, r1, r2, r3, r4, r5, r6, r7}"
SCALES = "r0, {0, 0}, r1, {0, 0}"
# For each opcode, a statement of PTX that becomes it on the first architecture that can have it.
STATEMENTS = {
    "HFMA2": "fma.rn.f16x2 r0, r0, r1, r2",
    "IDP": "dp4a.u32.u32 r0, r0, r1, r2",
    "MATCH": "match.any.sync.b32 r0, r1, -1",
    "NANOSLEEP": "nanosleep.u32 r1",
    "HMMA": "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {r0, r1, r2, r3}, {r0, r1}, {r2, r3}, {r0, r1, r2, r3}",
    "IMMA": f"wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32 {EIGHT}, {{r0, r1}}, {{r2, r3}}, {EIGHT}",
    "BMMA": "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {r0, r1}, {r2}, {r3}, {r0, r1}",
    "LDSM": "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [r1]",
    "MOVM": "movmatrix.sync.aligned.m8n8.trans.b16 r0, r1",
    "DMMA": "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d0, d1}, {d0}, {d1}, {d0, d1}",
    "REDUX": "redux.sync.add.u32 r0, r1, -1",
    "LDGSTS": "cp.async.ca.shared.global [r1], [p], 4",
    "HMNMX2": "min.f16x2 r0, r0, r1",
    "QMMA": f"mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {QUADS}",
    "STSM": "stmatrix.sync.aligned.m8n8.x1.shared.b16 [r1], {r0}",
    "ELECT": "elect.sync r0|q, r1",
    "UCGABAR_ARV": "barrier.cluster.arrive",
    "UBLKCP": "cp.async.bulk.global.shared::cta.bulk_group [p], [r1], 16",
    "HGMMA": "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {f0, f1, f2, f3}, p, p, 1, 1, 1, 0, 0",
    "CREDUX": "redux.sync.min.f32 f0, f1, -1",
    "LDTM": "tcgen05.ld.sync.aligned.32x32b.x1.b32 {r0}, [r1]",
    "FFMA2": "fma.rn.f32x2 w, w, p, w",
    "OMMA": "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 " + f"{QUADS}, {SCALES}",
}
KERNEL = """.version 8.8
.target %s
.address_size 64
.entry k(.param .u64 at) {
  .reg .b64 p, w; .reg .b32 r<8>; .reg .f32 f<4>; .reg .f64 d<2>; .reg .pred q;
  ld.param.u64 p, [at];
  ld.volatile.v4.b32 {r0, r1, r2, r3}, [p]; ld.volatile.v4.b32 {r4, r5, r6, r7}, [p];
  ld.volatile.v4.f32 {f0, f1, f2, f3}, [p]; ld.volatile.v2.f64 {d0, d1}, [p]; ld.volatile.b64 w, [p];
  %s;
  st.volatile.b32 [p], r0; st.volatile.f32 [p], f0; st.volatile.f64 [p], d0; st.volatile.b64 [p], w;
}
"""


@pytest.mark.parametrize("opcode", definitions())
def test_no_earlier_table_of_encodings_has_an_opcode_and_its_own_first_does(opcode):
    first = first_architecture(opcode).number
    having = [arch.number for arch in COMPILED if (table := table_of(arch)) and opcode in table.mnemonics]
    has_returned = opcode in ("IADD", "IMUL")  # Volta dropped these, and Blackwell has them again.
    assert not having or having[0] == max(first, 75) or has_returned
    assert first >= 75 or not opcode.startswith("U"), "uniform registers came with sm_75"


@pytest.mark.slow
@pytest.mark.parametrize("opcode", STATEMENTS)
def test_the_compiler_accepts_an_instruction_from_its_first_architecture_on(opcode):
    position = [arch.number for arch in COMPILED].index(first_architecture(opcode).number)
    before, first = COMPILED[position - 1 : position + 1]
    need_compiler(str(before))
    need_compiler(str(first))
    [kernel] = warplens.loads(KERNEL % (first, STATEMENTS[opcode]), str(first)).values()
    assert opcode in {each.form.opcode for each in kernel.internal.info.code.instructions}
    with pytest.raises(warplens.InputError, match=r"requires \.target|not supported"):
        warplens.loads(KERNEL % (before, STATEMENTS[opcode]), str(before))
