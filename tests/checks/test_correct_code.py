"""Correct code gets no finding and does not hang, and its faulty twin is still found."""

import runpy

import numpy as np
import pytest
from support import EDGES, cuda, listing, need

import warplens
from harness import chains
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

RECORDED = np.load(EDGES / "probes/uniform_moves.npz")
ARCHS = ["sm_80", "sm_90", "sm_100", "sm_120"]


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.mark.parametrize("form", ["plain", "predicate", "or"])
def test_r2ur_as_recorded(form):
    inputs = runpy.run_path(str(EDGES / "probes/uniform_moves.py"))["inputs"]
    warplens.load(EDGES / f"probes/r2ur_{form}.cubin")["move"](64, 32, [data := inputs()])
    assert (data == RECORDED[form]).all()


def test_reserved_shared_memory_as_recorded():
    kernel = warplens.load(EDGES / "probes/r2ur_plain.cubin")["reserved"]
    for size, expected in zip(RECORDED["dynamic"].tolist(), RECORDED["reserved"], strict=True):
        kernel(1, 1, [out := np.zeros(6, np.uint32)], shared_mem=size)
        assert (out == expected).all()


@pytest.mark.parametrize("arch", ARCHS)
def test_lanes_that_each_make_a_barrier(arch):
    text = """#include <cuda/barrier>
    __global__ void k(int* out) {
      #pragma nv_diag_suppress static_var_with_dynamic_init
      __shared__ cuda::barrier<cuda::thread_scope_block> barriers[4];
      __shared__ int tile[64];
      const int t = threadIdx.x;
      if (t < 4) init(barriers + t, blockDim.x);
      __syncthreads();
      tile[t] = t;
      for (int i = 0; i < 4; i++) barriers[i].arrive_and_wait();
      out[t] = tile[63 - t];
    }"""
    assert cuda(text, arch=arch).check(1, 64, [out := np.zeros(64, np.int32)]) == []
    assert out.tolist() == list(range(63, -1, -1))


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimized", "debug"])
@pytest.mark.parametrize("arch", ARCHS)
def test_tiles_of_several_warps(arch, options):
    text = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int* out) {
      __shared__ int own[3];
      if (threadIdx.x < 3) own[threadIdx.x] = 1000;
      auto tile = cg::tiled_partition<64>(cg::this_thread_block());
      const int sum = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
      __syncthreads();
      if (!tile.thread_rank()) out[tile.meta_group_rank()] = sum + own[2];
    }"""
    assert cuda(text, arch=arch, options=options).check(1, 128, [out := np.zeros(2, np.int32)]) == []
    assert out.tolist() == [3016, 7112]


COPY = """struct {shape};
__global__ void k({element}* out) {{
  __shared__ T tile[32];
  T& mine = tile[threadIdx.x];
  {fill};
  __syncthreads();
  ((T*)out)[threadIdx.x] = tile[31 - threadIdx.x];
}}"""


@pytest.mark.parametrize(
    ("shape", "element", "fill", "expected"),
    [
        ("__align__(16) T { char a; double b; }", "T", "mine.a = 1, mine.b = 2", []),
        ("T { short a; double b; char c; }", "T", "mine.a = 1, mine.b = 2, mine.c = 3", []),
        ("__align__(32) T { float a; }", "T", "mine.a = 1", []),
        ("__align__(16) T { char a; double b; }", "void", "mine.a = 1, mine.b = 2", []),
        ("__align__(16) T { char a; double b; }", "T", "mine.b = 2", ["uninitialized"]),
        ("__align__(16) T { float a, b, c, d; }", "float", "mine.a = mine.b = mine.c = 1", ["uninitialized"]),
    ],
)
def test_padding_may_be_copied_but_a_field_may_not(shape, element, fill, expected):
    kernel = cuda(COPY.format(shape=shape, element=element, fill=fill))
    assert kinds(kernel.check(1, 32, [np.zeros(1024, np.uint8 if element != "float" else np.float32)])) == expected


BARE = """struct __align__(16) T {{ {members}; }};
extern "C" __global__ void k(T* out) {{
  __shared__ int4 tile[32];
  T& mine = *(T*)(tile + threadIdx.x);
  {fill};
  __syncthreads();
  int4 copy = tile[31 - threadIdx.x];
  {change};
  ((int4*)out)[threadIdx.x] = copy;
}}"""
PADDED = np.dtype([("a", "i4"), ("b", "f8")], align=True)


@pytest.mark.parametrize(
    ("members", "fill", "change", "dtype", "is_found"),
    [
        ("int a; double b", "mine.a = 1, mine.b = 2", "", np.uint8, False),
        ("int a; double b", "mine.a = 1, mine.b = 2", "", PADDED, False),
        ("char a; double b", "mine.a = 1, mine.b = 2", "", np.int32, False),
        ("int a; double b", "mine.a = 1, mine.b = 2", "copy.x *= 3", np.uint8, False),
        ("int a; double b", "mine.a = 1, mine.b = 2", "copy.y = __shfl_down_sync(~0u, copy.y, 1)", np.uint8, False),
        ("int a, b, c, d", "mine.a = mine.b = mine.c = 1", "", PADDED, True),
        ("float a, b, c, d", "mine.a = mine.b = mine.c = 1", "", np.float32, True),
        ("float a, b, c, d", "mine.a = mine.b = mine.d = 1", "", np.uint8, True),
        ("int a, b, c, d", "mine.a = mine.b = mine.c = 1", "copy.w *= 3", np.uint8, True),
        ("int a, b, c, d", "mine.a = mine.b = mine.c = 1", "copy.w = __shfl_up_sync(~0u, copy.w * 3, 1)", "u1", True),
    ],
)
def test_padding_in_a_cubin_without_types(members, fill, change, dtype, is_found, tmp_path):
    built = cuda(BARE.format(members=members, fill=fill, change=change)).internal.info.image
    (path := tmp_path / "bare.cubin").write_bytes(built)
    found = warplens.load(path)["k"].check(1, 32, [np.zeros(512, np.uint8).view(dtype)])
    assert kinds(found) == ["uninitialized"] * is_found


@pytest.mark.parametrize(("half", "expected"), [("low", []), ("high", ["uninitialized"])])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_the_unused_half_of_a_packed_register(arch, half, expected):
    text = f"""#include <cuda_bf16.h>
    __global__ void k(float* out) {{
      __shared__ __nv_bfloat162 pairs[32];
      pairs[threadIdx.x].x = threadIdx.x;
      __syncthreads();
      const unsigned word = ((volatile unsigned*)pairs)[31 - threadIdx.x];
      const __nv_bfloat162 pair = *(__nv_bfloat162*)&word;
      out[threadIdx.x] = __{half}2float(__hadd2(pair, pair));
    }}"""
    assert kinds(cuda(text, arch=arch).check(1, 32, [np.zeros(32, np.float32)])) == expected


@pytest.mark.parametrize(("used", "expected"), [("R6", []), ("R7", ["uninitialized"])])
def test_a_wide_load_may_run_past_the_end_of_shared_memory(used, expected):
    text = f"""__global__ void k(int* out) {{
      extern __shared__ int words[];
      words[threadIdx.x] = threadIdx.x;
      __syncthreads();
      int R4, R5, R6, R7;
      asm volatile("ld.volatile.shared.v4.b32 {{%0, %1, %2, %3}}, [%4];" : "=r"(R4), "=r"(R5), "=r"(R6), "=r"(R7)
          : "r"(unsigned(__cvta_generic_to_shared(words + 4))));
      if (!threadIdx.x) *out = R4 + R5 + {used};
    }}"""
    kernel, out = cuda(text), np.zeros(1, np.int32)
    assert kinds(kernel.check(1, 7, [out], shared_mem=28)) == expected
    kernel(1, 7, [out], shared_mem=28)
    assert expected or out == [15]
    with pytest.raises(warplens.KernelFault, match="out-of-bounds"):
        kernel(1, 4, [out], shared_mem=16)


def test_long_carry_chains_can_be_watched():
    """Each carry's undefined bits depend several times on those of the one before."""
    steps = "".join(f'asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(a[{i}]) : "r"(a[{47 - i}]));' for i in range(48))
    text = f"""__global__ void k(unsigned* out) {{
      __shared__ volatile unsigned words[48];
      unsigned a[48];
      words[threadIdx.x] = ~threadIdx.x;
      __syncthreads();
      for (int i = 0; i < 48; i++) a[i] = words[(i + threadIdx.x) % 48];
      asm volatile("add.cc.u32 %0, %0, 1;" : "+r"(a[0]));
      {steps}
      for (int i = 0; i < 48; i++) out[48 * threadIdx.x + i] = a[i];
    }}"""
    kernel, plain, watched = cuda(text), *np.zeros((2, 48 * 48), np.uint32)
    kernel(1, 48, [plain])
    assert kernel.check(1, 48, [watched]) == [] and (plain == watched).all()


@pytest.mark.parametrize("arch", ["sm_75", *ARCHS])
def test_a_generic_atomic_and_a_match(arch):
    text = """__global__ void k(float* wide, int* out, int a, int b) {
      __shared__ float near[32];
      out[threadIdx.x] = atomicAdd((a ? near : wide) + threadIdx.x % 4, 1.f);
      out[32] = __match_any_sync(~0u, threadIdx.x / 4 * a + b);
    }"""
    assert cuda(text, arch=arch).check() == []


@pytest.mark.parametrize(
    ("wait", "register", "expected"), [("-1", "R7", []), ("--", "R7", [0x20]), ("-1", "R6", [0x20])]
)
def test_an_atomic_s_predicate_is_ready_once_its_sources_are_read(wait, register, expected):
    kernel = listing(f"""
        [B------:R1:W5:-:S01] ATOM.E.ADD.F32.FTZ.RN.STRONG.GPU P0, R6, desc[UR6][R2.64], R5
        [B------:R-:W-:-:S01] NOP
        [B{wait}----:R-:W-:-:S05] SEL R0, {register}, RZ, P0""")
    assert [finding.address for finding in kernel.check()] == expected


@pytest.mark.parametrize(
    ("between", "branch", "expected"),
    [
        ("NOP", "@!P0 BRA 0x40", []),
        ("NOP", "@!P0 BRA P1, 0x40", []),
        ("NOP", "@P0 BRA 0x40", [0x40]),
        ("NOP", "@!P0 BRA.DIV UR4, 0x40", [0x40]),
        ("NOP", "@!P1 BRA 0x40", [0x40]),
        ("ISETP.NE.AND P0, PT, R1, RZ, PT", "@!P0 BRA 0x40", [0x40]),
    ],
)
def test_a_wait_is_needed_only_where_the_producer_s_guard_held(between, branch, expected):
    kernel = listing(f"""
        [B------:R-:W0:-:S02] @P0 LDS R4, [R0]
        [B------:R-:W-:Y:S13] {between}
        [B------:R-:W-:-:S05] {branch}
        [B0-----:R-:W-:-:S01] NOP
        [B------:R-:W-:-:S04] @P0 FADD R5, R4, R5""")
    assert [finding.address for finding in kernel.check()] == expected


@pytest.mark.parametrize(("leave", "expected"), [("@P0 EXIT", []), ("@P0 EXIT P1", [0x20]), ("@!P0 EXIT", [0x20])])
def test_lanes_that_stay_behind_took_no_part_in_a_guarded_load(leave, expected):
    kernel = listing(f"""
        [B------:R-:W0:-:S02] @P0 LDS R4, [R0]
        [B------:R-:W-:-:S05] {leave}
        [B------:R-:W-:-:S04] MOV R4, RZ""")
    assert [finding.address for finding in kernel.check()] == expected


@pytest.mark.parametrize("between", ["NOP", "SSY 0x100"], ids=["in one basic block", "in the next"])
@pytest.mark.parametrize(("wait", "expected"), [("-1", []), ("--", ["missing-wait", "short-stall"])])
def test_a_wait_for_a_guarded_instruction_takes_time(between, wait, expected):
    text = f"""
        [B------:R-:W-:-:S01] FMNMX R0, R9, R4, !PT
        [B------:R-:W1:-:S02] @!P5 MUFU.SIN R0, R12
        [B------:R-:W-:-:S01] {between}
        [B{wait}----:R-:W-:-:S06] FADD R8, R0, R2"""
    assert sorted(kinds(listing(text, "sm_52").check())) == expected


@pytest.mark.parametrize("arch", ["sm_52", "sm_80", "sm_100"])
def test_generated_code_under_guards_has_no_finding(arch):
    need(tools.nvdisasm, Arch.parse(arch))
    assert warplens.loads(chains.guarded(Arch.parse(arch), seed=1, count=3), arch, compiler="nvrtc").check() == []


@pytest.mark.parametrize(("arch", "cycles"), [("sm_52", 6), ("sm_61", 6), *((arch, 4) for arch in ["sm_70", *ARCHS])])
@pytest.mark.parametrize("step", ["LOP3.LUT R0, R0, R1, R2, 0x96", "FFMA R0, R0, R1, R2"])
def test_no_odd_pair_in_the_corpus_has_shortened_the_commonest_latencies(arch, cycles, step):
    step += ", !PT" if "LOP3" in step and cycles == 4 else ""
    for stall, expected in ((cycles, []), (cycles - 1, ["short-stall"])):
        text = f"[B------:R-:W-:-:S{stall:02}] {step}\n[B------:R-:W-:-:S06] {step}"
        assert kinds(listing(text, arch).check()) == expected


@pytest.mark.parametrize(
    ("arch", "stall", "producer", "consumer"),
    [
        ("sm_120", 4, "IMAD R3, R19, 0x8, R16", "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R3+URZ+0x20], R0"),
        ("sm_100", 1, "VOTEU.ANY UP0, P0", "@!UP1 USEL UR4, URZ, 0xffffffff, UP0"),
        ("sm_90", 2, "ULDC UR4, c[0x0][0x210]", "SULD.D.BA.2D.U8.STRONG.SM.TRAP R0, [R2], UR4, 0x0"),
        ("sm_90", 6, "CS2R R8, SRZ", "DMUL R36, R8, -2"),
    ],
)
def test_rare_pairs_as_close_as_the_compiler_puts_them(arch, stall, producer, consumer):
    kernel = listing(f"[B------:R-:W-:-:S{stall:02}] {producer}\n[B------:R-:W-:-:S05] {consumer}", arch)
    assert kernel.check() == [] and not kernel.internal.facts.refusals


def load_with_a_skipped_wait(before, after=()):
    """P3 guards the load, and lanes without P1 overwrite its result with no wait. Two runs of statements flank it."""
    before, after = ("\n".join(f"[B------:R-:W-:Y:S13] {each} ;" for each in run) for run in (before, after))
    return listing(
        f"""
        {before}
        [B------:R-:W2:-:S02] @P3 LDG.E R6, [R2.64] ;
        {after}
        [B------:R-:W-:-:S05] @!P1 BRA `(skipped) ;
        [B--2---:R-:W-:-:S05] EXIT ;
        skipped:
        [B------:R-:W-:-:S02] MOV R6, RZ ;
        [B------:R-:W-:-:S05] EXIT ;""",
        "sm_80",
    )


@pytest.mark.parametrize(
    ("cleared", "between", "found"),
    [("RZ", "NOP", []), ("R5", "NOP", ["missing-wait"]), ("RZ", "ISETP.NE.AND P1, PT, R5, RZ, PT", ["missing-wait"])],
)
def test_a_load_whose_guard_was_cleared_in_the_lanes_that_skip_its_wait(cleared, between, found):
    kernel = load_with_a_skipped_wait([f"@!P1 R2P PR, {cleared}, 0x78", "@P1 R2P PR, R4, 0x78"], [between])
    assert kinds(kernel.check()) == found


@pytest.mark.parametrize(
    ("between", "found"),
    [
        ("NOP", []),
        ("@P1 ISETP.NE.AND P3, PT, R5, RZ, PT", []),
        ("@!P1 ISETP.NE.AND P3, PT, R5, RZ, PT", ["missing-wait"]),
        ("ISETP.NE.AND P3, PT, R5, RZ, PT", ["missing-wait"]),
        ("ISETP.NE.AND P1, PT, R5, RZ, PT", ["missing-wait"]),
    ],
)
def test_a_guard_stays_cleared_until_it_or_its_condition_is_written(between, found):
    kernel = load_with_a_skipped_wait(["@!P1 R2P PR, RZ, 0x78", between, *["NOP"] * 100])
    assert kinds(kernel.check()) == found


@pytest.mark.parametrize(
    ("branch", "found"),
    [("BRA.U `(again)", []), ("BRA.U `(end)", ["missing-wait"]), ("BRA P3, `(again)", ["missing-wait"])],
)
def test_lanes_leave_a_uniform_loop_together(branch, found):
    kernel = listing(
        f"""
        again:
        [B--2---:R-:W-:Y:S13] ISETP.NE.AND P2, PT, R6, R7, PT ;
        [B------:R-:W2:-:S02] @P2 LDG.E R6, [R2.64] ;
        [B------:R-:W-:Y:S05] @P2 {branch} ;
        [B------:R-:W-:-:S02] MOV R6, RZ ;
        end:
        [B------:R-:W-:-:S05] EXIT ;""",
        "sm_80",
    )
    assert kinds(kernel.check()) == found


@pytest.mark.parametrize(("loading", "is_met"), [(0, False), (1, True), (32, True)])
def test_a_run_meets_a_hazard_only_if_a_lane_starts_the_operation(loading, is_met):
    kernel = listing(
        f"""
        [B------:R-:W0:-:S02] S2R R0, SR_TID.X ;
        [B0-----:R-:W-:Y:S13] ISETP.LT.AND P0, PT, R0, {loading:#x}, PT ;
        [B------:R-:W2:-:S02] @P0 S2R R6, SR_CTAID.X ;
        [B------:R-:W-:-:S02] MOV R6, RZ ;
        [B------:R-:W-:-:S05] EXIT ;""",
        "sm_80",
    )
    [finding] = kernel.check(1, 32)
    assert ("took this path" in finding.message) == is_met


ARGMAX = """struct Pair { float value; long long index; };
__device__ bool better(Pair a, Pair b) {
  if (isnan(a.value)) return isnan(b.value) ? a.index < b.index : true;
  return a.value == b.value ? a.index < b.index : a.value > b.value;
}
__global__ void k(long long* out, const float* in, int writer) {
  Pair a = {in[threadIdx.x], threadIdx.x};
  for (int d = blockDim.x / 2; d; d /= 2) {
    Pair b = {__shfl_down_sync(~0u, a.value, d), __shfl_down_sync(~0u, a.index, d)};
    a = better(a, b) ? a : b;
  }
  if (threadIdx.x == writer) *out = a.index;
}"""


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("writer", "expected"), [(0, []), (2, ["sync-mask"]), (4, ["sync-mask"])])
def test_lanes_may_compare_what_absent_lanes_gave_if_their_result_is_dropped(arch, writer, expected):
    arguments = np.zeros(1, np.int64), np.arange(8, dtype=np.float32), writer
    assert kinds(cuda(ARGMAX, arch=arch).check(1, 8, arguments)) == expected


@pytest.mark.parametrize(("between", "expected"), [("IMAD.HI.U32", []), ("IMAD", ["stale-reuse"])])
def test_a_wide_operand_takes_the_place_of_what_was_kept_in_either_bank(between, expected):
    lines = ["IMAD R17, R2, R3, R13.reuse", f"{between} R18, R2, R3, R12", "IABS R13, R22", "IMAD R5, R2, R3, R13"]
    assert kinds(listing("\n".join(f"[B------:R-:W-:-:S08] {line} ;" for line in lines)).check()) == expected


MEAN = """__global__ void k(float* out, const float* in, int writer) {
  float mean = in[threadIdx.x], count = in[8 + threadIdx.x];
  for (int d = blockDim.x / 2; d; d /= 2) {
    float other = __shfl_down_sync(~0u, mean, d), more = __shfl_down_sync(~0u, count, d);
    if (count == 0) mean = other;
    else if (more != 0) mean += (other - mean) * (more / (count + more));
    count += more;
  }
  if (threadIdx.x == writer) *out = mean / in[0];
}"""


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("count", [1, 1e-40])
@pytest.mark.parametrize(("writer", "expected"), [(0, []), (2, ["sync-mask"])])
def test_lanes_may_also_divide_by_what_absent_lanes_gave(arch, count, writer, expected):
    arguments = np.zeros(1, np.float32), np.full(16, count, np.float32), writer
    assert kinds(cuda(MEAN, arch=arch).check(1, 8, arguments)) == expected


@pytest.mark.parametrize(
    "rows",
    [
        ["S04 SHFL.UP P1, RZ, R11, 0x12, 0x12"],
        ["S01 HSET2.BF.LT.FTZ.AND R5, R5, R0, PT", "S01 @!P0 IMAD.MOV.U32 R5, RZ, RZ, R4"],
        [
            "S02 HADD2 R14, -R11.reuse.H0_H0, -RZ.H0_H0",
            "S11 HADD2 R11, -R11.H0_H0, -RZ.H0_H0",
            "S02 PRMT R11, R11, 0x5410, RZ",
        ],
        [
            "S02 SHF.R.U32.HI R0, RZ, 0x10, R2.reuse",
            "S08 I2IP.S2.S32.SAT R2, R7, UR6, R2.28",
            "S01 SHF.R.S32.HI R3, RZ, 0x1f, R2",
        ],
    ],
)
def test_rare_sequences_that_the_compiler_emits(rows):
    board = "0" if "SHFL" in rows[0] else "-"
    text = "\n".join(f"[B------:R-:W{board}:-:{row[:3]}] {row[4:]} ;" for row in rows)
    assert listing(text).check() == []
