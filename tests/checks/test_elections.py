"""A fence that the compiler gives to one elected lane acts for the warp. One that the user gives to a lane does not."""

import numpy as np
import pytest
from support import cuda

KERNEL = """#include <cuda/latch>
__global__ void k(int* out) {
  __shared__ int values[64], count;
  __shared__ alignas(8) char room[sizeof(cuda::latch<cuda::thread_scope_block>)];
  auto* latch = (cuda::latch<cuda::thread_scope_block>*)room;
  if (!threadIdx.x) new (latch) cuda::latch<cuda::thread_scope_block>(64), count = 0;
  __syncthreads();
  values[threadIdx.x] = threadIdx.x;
  SIGNAL
  out[threadIdx.x] = values[63 - threadIdx.x];
}"""
BY_ONE_LANE = """if (threadIdx.x % 32 == 0) {
    __threadfence_block();
    atomicAdd(&count, 1);
    while (atomicAdd(&count, 0) < 2);
  }
  __syncwarp();"""


@pytest.mark.parametrize(("signal", "kinds"), [("latch->arrive_and_wait();", set()), (BY_ONE_LANE, {"race"})])
def test_a_latch_publishes_every_lanes_stores(signal, kinds):
    found = cuda(KERNEL.replace("SIGNAL", signal)).check(1, 64, [np.zeros(64, "i")])
    assert {each.kind for each in found} == kinds
