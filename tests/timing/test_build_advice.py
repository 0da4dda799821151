"""Advice on what the compiler did to a kernel: a debug build, and serialized `wgmma` instructions."""

import numpy as np
import pytest
from support import cuda

ADD = """__global__ void k(float4* y, const float4* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 a = x[i], b = y[i];
  for (int j = 0; j < 4; j++) ((float*)&b)[j] += ((float*)&a)[j];
  y[i] = b;
}"""

CHAIN = r"""#include <cstdio>
#define ALL "+f"(a.x), "+f"(a.y), "+f"(a.z), "+f"(a.w)
#define SHAPE "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
#define MMA asm volatile(SHAPE " {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;" : ALL : "l"(where));
__global__ void k(float4* out, int n) {
  __shared__ __align__(1024) int tile[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) tile[i] = 0;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long where = (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
  float4 a = out[threadIdx.x];
  _Pragma("unroll 1") for (int i = 0; i < n; i++) {
    asm volatile("wgmma.fence.sync.aligned;" : ALL :: "memory");
    MMA MMA MMA MMA
    BETWEEN
    MMA MMA MMA MMA
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ALL :: "memory");
  }
  out[threadIdx.x] = a;
}"""


@pytest.mark.parametrize(("options", "kinds"), [(["-G"], ["debug-build"]), ([], [])])
def test_a_debug_build_is_named_and_its_spills_are_not(options, kinds):
    buffers = np.zeros(4096, "f"), np.zeros(4096, "f")
    assert [each.kind for each in cuda(ADD, options=options).time(4, 256, buffers, advice=True).advice] == kinds


@pytest.mark.parametrize(
    ("between", "reason"),
    [('if (n == 12345) printf("%d", i);', "this call"), ("if (i & 1) out[128].x = a.x;", "uses an accumulator")],
)
def test_serialized_products_are_named_with_their_cause(between, reason):
    def time(text):
        kernel = cuda(CHAIN.replace("BETWEEN", text), arch="sm_90a")
        return kernel.time(1, 128, (np.zeros(1024, "f"), 50), advice=True)

    slow, mended = time(between), time("")
    [advice] = [each for each in slow.advice if each.kind == "serialized-wgmma"]
    assert reason in advice.message and advice.source.endswith(":15")
    assert advice.cycles == pytest.approx(slow.cycles - mended.cycles, rel=0.5)
    assert "serialized-wgmma" not in [each.kind for each in mended.advice]
