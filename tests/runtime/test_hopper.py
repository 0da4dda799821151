"""Clusters, tensor maps and textures, beyond the recorded cases."""

import re

import numpy as np
import pytest
from support import HOPPER, cases, golden_kernel, listing
from support import quick_cuda as cuda

import warplens
from harness import verify

RING = """#include <cooperative_groups.h>
__global__ void k(int* out, int reach) {
  __shared__ int mine;
  auto cluster = cooperative_groups::this_cluster();
  const int id = blockIdx.y * gridDim.x + blockIdx.x;
  mine = id;
  cluster.sync();
  out[id] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % reach);
  cluster.sync();
}"""


def test_clusters_given_by_the_launch():
    kernel, out = cuda(RING), np.zeros((600, 4), np.int32)
    kernel((4, 600), 64, (out, 3), cluster=(1, 3))
    assert (out == np.roll(np.arange(2400).reshape(200, 3, 4), -1, axis=1).reshape(600, 4)).all()
    assert kernel.check((4, 6), 64, (out, 3), cluster=(1, 3), schedules=3) == []
    with pytest.raises(warplens.KernelFault, match="shared memory of rank 3, in a cluster of 3"):
        kernel((4, 6), 64, (out, 4), cluster=(1, 3))
    with pytest.raises(warplens.InputError, match="a whole number of clusters"):
        kernel(4, 64, (out, 3), cluster=3)


def test_the_debugger_sees_a_tile_arrive():
    row, before, after = cases(HOPPER)["copy_2d"]
    debugger, _ = verify.launch(golden_kernel("copy_2d", folder=HOPPER).debug, row, before)
    debugger.resume()
    assert debugger.memory("shared", count=1024).tolist() == after[2][:1024].tolist()


def test_explain_names_the_wait_for_an_accumulator():
    explanation = golden_kernel("wgmma_f16_f32_reals", folder=HOPPER).explain()
    store = next(line for line in explanation.instructions if line.text.startswith("STG") and "R24" in line.text)
    assert [found.by for found in store.depends if found.register == "R24"] == ["depbar"]
    assert "WARPGROUP.DEPBAR" in explanation.why(store.address) and "HGMMA, since sm_90" in str(explanation)


def test_a_handle_that_is_no_texture_is_a_fault():
    with pytest.raises(warplens.KernelFault, match="not that of a Texture"):
        golden_kernel("texture_fetch", folder=HOPPER)(
            1, 1, (np.uint64(9), np.zeros(1, np.int32), np.zeros(4, np.int32))
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: warplens.TensorMap(np.zeros((4, 6), np.float32), (4, 4)), "multiple of 16 bytes"),
        (lambda: warplens.TensorMap(np.zeros((4, 64), np.float32), (4, 64), swizzle=128), "at least the box's 256"),
        (lambda: warplens.TensorMap(np.zeros((4, 64), np.float32), (4,)), "each of the array's 2"),
        (lambda: warplens.Texture(np.zeros(4, np.int32), filter="linear"), "read as floats"),
        (lambda: warplens.Texture(np.zeros((4, 3), np.float32), channels=3), "3 channels"),
        (lambda: warplens.Surface(np.zeros(4, np.float64)), "needs a NumPy array of"),
    ],
)
def test_bad_descriptions(make, message):
    with pytest.raises(warplens.InputError, match=message):
        make()


TEXTURE_REFERENCES = """
.global .texref plane;
.global .texref line;
.visible .entry k(.param .u64 out, .param .u32 unused) {
  .reg .f32 f<9>; .reg .b32 i; .reg .b64 a<2>;
  mov.u32 i, %tid.x; cvt.rn.f32.u32 f8, i; ld.param.u64 a0, [out]; mad.wide.u32 a0, i, 4, a0;
  tex.1d.v4.f32.s32 {f0, f1, f2, f3}, [line, {i}];
  tex.2d.v4.f32.f32 {f4, f5, f6, f7}, [plane, {f8, f8}];
  add.f32 f0, f0, f4; st.global.f32 [a0], f0; ret;
}"""
# The same for Maxwell, with the slots that CUDA 12 gives the references.
OLD_LISTING = """
S2R R0, SR_TID.X ;
ISCADD R2.CC, R0, c[0x0][0x140], 0x2 ;
IADD.X R3, RZ, c[0x0][0x144] ;
I2F.F32.U32 R1, R0 ;
TLDS.LZ.T RZ, R4, R0, 0x53, 1D, R ;
TEXS.P RZ, R5, R1, R1, 0x54, 2D, R ;
FADD R4, R4, R5 ;
STG.E [R2], R4 ;
EXIT ;"""


@pytest.mark.parametrize(
    ("text", "arch"), [(OLD_LISTING, "sm_52"), *((TEXTURE_REFERENCES, arch) for arch in ("sm_75", "sm_90", "sm_120"))]
)
def test_texture_references_follow_the_parameters(text, arch):
    [kernel] = warplens.loads(text, arch).values()
    line, plane = np.arange(4, dtype=np.float32), 10 * np.arange(16, dtype=np.float32).reshape(4, 4)
    names = ["line", "plane"]
    if kernel.symbol == "k":
        with pytest.raises(warplens.InputError, match="takes 4 arguments") as caught:
            kernel(1, 4, ())
        names = re.findall(r"texture (\w+)", str(caught.value))
    textures = [warplens.Texture({"line": line, "plane": plane}[name]) for name in names]
    kernel(1, 4, (out := np.zeros(4, np.float32), np.uint32(0), *textures))
    assert (out == line + plane.diagonal()).all()


@pytest.mark.parametrize(("wait", "kinds"), [("WARPGROUP.WAIT", set()), ("NOP", {"race"})])
def test_a_warpgroups_wait_orders_its_warps_and_no_others(wait, kinds):
    """The last warpgroup goes straight to the block's barrier, so a wait for it would never end."""
    kernel = listing(f"""
        S2R R0, SR_TID.X ;
        LDC.64 R2, c[0x0][0x210] ;
        IMAD.WIDE R2, R0, 0x4, R2 ;
        LEA R4, R0, 0x400, 0x2 ;
        LOP3.LUT R5, R0, 0x60, RZ, 0x3c, !PT ;
        LEA R5, R5, 0x400, 0x2 ;
        ISETP.GE.AND P0, PT, R0, 0x100, PT ;
        @P0 BRA `(.L_end) ;
        STS [R4], R0 ;
        WARPGROUP.ARRIVE ;
        {wait} ;
        LDS R6, [R5] ;
        STG.E [R2.64], R6 ;
        .L_end:
        BAR.SYNC 0x0 ;
        EXIT ;""")
    out = np.zeros(384, np.int32)
    assert {finding.kind for finding in kernel.check(1, 384, (out,))} - {"uninitialized"} == kinds
    assert kinds or out[:256].tolist() == [thread ^ 96 for thread in range(256)]
