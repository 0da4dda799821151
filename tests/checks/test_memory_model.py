"""The PTX memory model, overruns into a neighbour, and carries that the compiler has moved."""

import functools
import re

import numpy as np
import pytest
from support import DATA, command, cuda, need_host_compiler, nvcc

import warplens

ARCHS = ["sm_75", "sm_80", "sm_90", "sm_120"]
FROM_HOPPER = ("flag_of_cluster_scope", "fence_by_each_writer", "fence_by_the_copier")
LITMUS = [
    (arch, kind, name)
    for arch in ARCHS
    for kind, name in re.findall(r'^LITMUS\("([\w-]+)", (\w+)\)', (DATA / "litmus.cu").read_text(), re.MULTILINE)
    if name not in FROM_HOPPER or int(arch[3:]) >= 90
]
NEIGHBOURS = {
    "next_array": ("out-of-bounds", r"reads 4 bytes at offset 128 of `[ab]`, which has 128 bytes; that is in `[abc]`"),
    "row_of_a_tile": (
        "out-of-bounds",
        "writes 4 bytes at offset 128 of `tile`, which has 128 bytes|outside `tile`",
    ),
    "into_dynamic": ("out-of-bounds", "outside the dynamic shared memory; that is in `fixed`"),
    "swapped_buffers": ("out-of-bounds", "outside `even` or `odd`; that is in `beyond`"),
    "heap_overrun": ("out-of-bounds", r"offset 48 of the 48 bytes from `malloc` at neighbours.cu:\d+"),
    "heap_after_free": ("out-of-bounds", r"which is freed at neighbours.cu:\d+"),
    "heap_race": ("race", "offset 0 of the 128 bytes from `malloc`"),
    "heap_unwritten": ("uninitialized", "read it from offset 4 of the 8 bytes"),
    "heap_leak": ("leak", "allocates (8|100) bytes"),
}


@functools.cache
def module(file, arch, *options):
    return warplens.load(DATA / file, arch, options=options)


def told(findings):
    return [f"{finding.kind}: {finding.message}" for finding in findings]


@pytest.mark.parametrize(("arch", "kind", "name"), LITMUS)
def test_litmus(arch, kind, name):
    def run(which):
        return module("litmus.cu", arch)[f"{name}_{which}"].check(2, 64, [np.zeros(128, np.uint32) for _ in range(3)])

    assert told(run("good")) == []
    assert {finding.kind for finding in run("bad")} == {kind}


@pytest.mark.parametrize("name", NEIGHBOURS)
@pytest.mark.parametrize("build", [("sm_80",), ("sm_90",), ("sm_120",), ("sm_90", "-G")], ids=" ".join)
def test_neighbours(build, name):
    def run(wrong):
        return told(module("neighbours.cu", *build)[name].check(1, 32, [np.zeros(64, np.int32), wrong], shared_mem=128))

    kind, words = NEIGHBOURS[name]
    assert run(0) == []
    assert any(re.match(f"{kind}: .*(?:{words})", text) for text in run(1)), run(1)


def test_the_summary_says_when_arrays_can_not_be_told_apart(tmp_path, capsys):
    for flags, is_said in (([], True), (["-lineinfo"], False)):
        nvcc("-cubin", "-arch=sm_90", *flags, DATA / "neighbours.cu", "-o", cubin := tmp_path / "k.cubin")
        status, out, _ = command(capsys, "check", cubin, "-k", "next_array", "--block", 32, "--", "i32[32]", 0)
        assert (status, "use -lineinfo" in " ".join(out.split())) == (0, is_said)


def test_a_wgmma_needs_a_proxy_fence():
    text = """__global__ void k(float* out) {
      __shared__ __align__(128) unsigned tile[512];
      for (int i = threadIdx.x; i < 512; i += 128) tile[i] = 0;
      if (FENCE) asm volatile("fence.proxy.async;" ::: "memory");
      __syncthreads();
      const unsigned long long matrix = __cvta_generic_to_shared(tile) >> 4 & 0x3FFF | 8 << 16 | 16ull << 32;
      float d[4] = {};
      asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4,"
                   "%4, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
      out[threadIdx.x] = d[0];
    }"""
    for fence, expected in (("1", []), ("0", ["proxy-fence"])):
        found = cuda(text.replace("FENCE", fence), arch="sm_90a").check(1, 128, [np.zeros(128, np.float32)])
        assert [finding.kind for finding in found] == expected


def test_a_sync_mask_finding_says_who_was_expected_and_who_came():
    kernel = cuda("""__global__ void k(int* p) {
      if (threadIdx.x < 20) p[threadIdx.x] = __shfl_down_sync(~0u, p[threadIdx.x], 16);
    }""")
    [finding] = kernel.check(1, 32, [np.zeros(32, np.int32)])
    assert finding.message.startswith(
        "the mask 0xffffffff expects lanes 0-31, and lanes 0-19 came, but this reads lane 20"
    )


CARRIES = """__device__ unsigned add_cc(unsigned a, unsigned b) {{
  unsigned r; asm {0}("add.cc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); return r;
}}
__device__ unsigned addc(unsigned a, unsigned b) {{
  unsigned r; asm {0}("addc.u32 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); return r;
}}
__global__ void k(unsigned* x, unsigned low, unsigned high, int n) {{ {1} }}"""
LOOP = '_Pragma("unroll 1") for (int i = 0; i < n; i++)'
MOVES = {
    "lifted": f"x[-1] = add_cc(low, n); {LOOP} {{ x[2 * i] = add_cc(x[2 * i], low); x[2 * i + 1] = addc(high, n); }}",
    "its setter lifted": f"""{LOOP} {{
        x[4 * i] = add_cc(low, n); x[4 * i + 1] = addc(x[4 * i + 1], high);
        x[4 * i + 2] = add_cc(x[4 * i + 2], low); x[4 * i + 3] = addc(x[4 * i + 3], high); }}""",
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("qualifier", "expected"), [("", 1), ("volatile", 0)])
def test_a_carry_that_the_compiler_moved(move, qualifier, expected):
    need_host_compiler()
    found = cuda(CARRIES.format(qualifier, MOVES[move]), arch="sm_120").check()
    assert [finding.kind for finding in found] == ["lost-carry"] * expected
    assert all("`asm volatile`" in finding.remedy for finding in found)


PAIRS = r"""#define PAIR(low, high, a, b, c, d) \
  asm("add.cc.u32 %0, %1, %2;" : "=r"(low) : "r"(a), "r"(b)); asm("addc.u32 %0, %1, %2;" : "=r"(high) : "r"(c), "r"(d));
template <int how> __global__ void k(unsigned* x, unsigned a, unsigned b, unsigned c) {
  unsigned low, high, other_low, other_high, first = x[0], second = how == 2 ? first : x[1];
  PAIR(low, high, first, a, b, c)
  PAIR(other_low, other_high, second, a, c, a)
  x[2] = other_high, x[3] = low, x[4] = high;
  if (how) x[5] = other_low;
}"""


@pytest.mark.parametrize("compiler", ["auto", "nvrtc"])
def test_a_dropped_setter_is_found_where_statements_share_a_line_and_a_column(compiler):
    kernels = warplens.loads(PAIRS, "sm_90", templates=["k<0>", "k<1>", "k<2>"], compiler=compiler)
    [dropped], kept, merged = (kernels[f"k<{how}>"].check() for how in range(3))
    assert (dropped.kind, dropped.source.line, kept, merged) == ("lost-carry", 6, [], [])


def test_a_pair_that_is_lifted_together_keeps_its_carry():
    body = f"{LOOP} {{ x[2 * i] = add_cc(low, n); x[2 * i + 1] = addc(high, n); }}"
    assert cuda(CARRIES.format("", body), arch="sm_120").check() == []


@pytest.mark.parametrize(("first", "expected"), [(1, ["race"]), (31, ["race"]), (32, [])])
def test_overlapping_views_are_one_memory(first, expected):
    kernel = cuda("__global__ void k(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x] + 1; }")
    whole = np.zeros(64, np.int32)
    found = kernel.check(1, 32, [whole[first:][:32], whole[:32]], schedules=2)
    assert [finding.kind for finding in found] == expected
    assert all("`to`" in finding.message and "`from`" in finding.message for finding in found)


def test_overlapping_views_keep_their_distance_and_their_alignment():
    kernel = cuda("__global__ void k(int* a, int4* b) { *a = (int*)b - a + b->w; }")
    whole = np.arange(16, dtype=np.int32)
    kernel(1, 1, [whole[1:6], whole[4:8]])
    assert whole[1] == 3 + 7


def test_a_race_names_the_swap_that_does_not_verify_its_load():
    for name in ("earlier", "later"):
        kernel = module("litmus.cu", "sm_90")[f"expected_value_written_{name}_bad"]
        [finding] = kernel.check(2, 64, [np.zeros(128, np.uint32) for _ in range(3)])
        assert "the compare-and-swap that expects the loaded value is on another address" in finding.message


@pytest.mark.parametrize("name", ["written_earlier", "in_shared_memory", "of_half_a_word"])
def test_optimized_code_keeps_the_address_of_an_expected_value(name, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    litmus = warplens.load(DATA / "litmus.cu", "sm_90")
    for which, kinds in (("good", []), ("bad", ["race"])):
        found = litmus[f"expected_value_{name}_{which}"].check(2, 64, [np.zeros(128, np.uint32) for _ in range(3)])
        assert [finding.kind for finding in found] == kinds
