"""A race that a GPU's slow global loads hide gives the GPU's result here too, and is still found."""

import numpy as np
import pytest

import warplens

SOURCE = """
__global__ void sums(const int* in, int* out, int rounds) {
  __shared__ int part[4];
  for (int round = 0; round < rounds; round++) {
    part[threadIdx.x / 32] = in[4 * round + threadIdx.x / 32];
    __syncthreads();
    out[128 * round + threadIdx.x] = part[0] + part[1] + part[2] + part[3];
  }
}"""


@pytest.mark.parametrize("tuning", ["never", "always"])
def test_a_warp_that_waits_for_global_memory_lets_the_others_read_first(tuning, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", tuning)
    kernel = warplens.loads(SOURCE, "sm_90")["sums"]
    values, out = np.arange(28, dtype=np.int32) ** 2, np.zeros((7, 128), np.int32)
    kernel(1, 128, [values, out, 7])
    assert (out == values.reshape(7, 4).sum(1, keepdims=True)).all()
    assert {finding.kind for finding in kernel.check(1, 128, [values, out, 7])} == {"race"}
