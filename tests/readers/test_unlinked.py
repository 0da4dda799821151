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
