"""The removal of each barrier, fence and wait in turn, on kernels for which it is known which are needed."""

import numpy as np
from oracle import racing_pairs
from oracle.removals import Experiment
from support import cuda

from warplens.launch.request import Request

HAND_OVER = """__global__ void k(volatile int* flag, volatile int* data, int* out) {
  __shared__ int s[64];
  const int t = threadIdx.x;
  s[t] = t + 1;
  __syncthreads();
  const int value = s[63 - t];
  __syncthreads();
  if (t) return;
  if (blockIdx.x == 0) {
    *data = value;
    asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(flag) : "memory");
  } else {
    while (!*flag) {}
    *out = *data;
  }
}"""


def test_results_and_the_oracle_say_which_removals_matter_and_the_checker_finds_those():
    arrays = [np.zeros(1, np.int32) for _ in range(3)]
    experiment = Experiment(cuda(HAND_OVER, arch="sm_90"), Request(2, 64, arrays), arrays)
    assert not experiment.findings and not experiment.pairs
    assert [(each.kind, each.evidence, each.verdict) for each in experiment.removals()] == [
        ("block barrier", "result", "found"),
        ("block barrier", "", "not needed"),
        ("fence", "oracle", "found"),
    ]


def test_two_groups_of_warps_that_share_a_named_barrier():
    text = """__global__ void k(int* out) {
      asm volatile("bar.sync %0, COUNT;" ::"r"(NAME) : "memory");
      out[threadIdx.x] = 1;
    }"""
    for name, count, is_racy in (("1", "64", True), ("1 + threadIdx.x / 64", "64", False), ("1", "32", False)):
        kernel = cuda(text.replace("NAME", name).replace("COUNT", count), arch="sm_90")
        found = kernel.check(1, 128, [np.zeros(128, np.int32)])
        assert ["a barrier of its own" in each.remedy for each in found] == [True] * is_racy
        assert bool(racing_pairs(kernel, 1, 128, [np.zeros(128, np.int32)])) == is_racy
