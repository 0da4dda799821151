"""Code that was built for separate compilation, and has not been linked."""

import numpy as np
import pytest
from support import quick_cuda as cuda

SOURCE = """
__shared__ int outer[32];
__shared__ int unused[1000];
extern __shared__ int dynamic[];
__global__ void other(int* p) { unused[threadIdx.x] = *p; __syncthreads(); *p = unused[*p]; }
__device__ __noinline__ int helper(int t) {
  __shared__ int own[32];
  own[t] = 10000 * t;
  __syncthreads();
  return own[31 - t] + outer[31 - t] + dynamic[31 - t];
}
__global__ void k(int* p) {
  __shared__ char bytes[33];
  __shared__ double doubles[34];
  int t = threadIdx.x;
  bytes[t] = t, doubles[t + 2] = 10 * t, outer[t] = 100 * t, dynamic[t] = 1000 * t;
  p[t] = helper(t);
  p[t] += bytes[31 - t] + doubles[33 - t];
}"""


@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_each_shared_variable_has_its_own_place(arch, options):
    kernel = cuda(SOURCE, arch=arch, options=["-rdc=true", *options])
    result = np.zeros(32, np.int32)
    assert kernel.check(1, 32, (result,), shared_mem=128) == []
    assert result.tolist() == [11111 * (31 - t) for t in range(32)]
    assert 561 <= kernel.internal.info.static_shared <= 576


CONSTANTS = """
__constant__ int first[3] = {1, 2, 3};
__constant__ int table[4] = {10, 20, 30, 40};
#define CHOOSE(v) switch (how) { case 0: out[0] = v; break; case 1: out[1] += v; break; case 2: out[2] -= -v; break; \\
  case 3: out[3] ^= v; break; case 4: out[4] |= v; break; case 5: atomicAdd(out + 5, v); }
__device__ __noinline__ void one(int* out, int how) { CHOOSE(table[2]) }
__device__ __noinline__ void other(int* out, int how) { CHOOSE(int(how * 1.2345678912345 + 7.123456789123)) }
__global__ void k(int* out) {
  int how = threadIdx.x;
  CHOOSE((table[how & 3] + first[1]))
  one(out + 6, how), other(out + 12, how);
}"""


@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_constants_and_jump_tables_have_their_places(arch, options):
    result = np.zeros((3, 6), np.int32)
    assert cuda(CONSTANTS, arch=arch, options=["-rdc=true", *options]).check(1, 8, (result,)) == []
    assert result.tolist() == [[12, 22, 32, 42, 12, 22], [30] * 6, [7, 8, 9, 10, 12, 13]]
