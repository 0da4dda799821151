"""Advice for a launch that is limited by latency."""

import numpy as np
import pytest
from support import quick_cuda

SUM = """extern "C" __global__ void k(float* out, const float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  float sum = 0;
  _Pragma("unroll FACTOR") for (int j = 0; j < n; j++)
    sum += x[i + j * step];
  out[i] = sum;
}"""


def time(blocks, threads, n, factor=1):
    arguments = np.zeros(blocks * threads, "f"), np.zeros(blocks * threads * n, "f"), n
    return quick_cuda(SUM.replace("FACTOR", str(factor))).time(blocks, threads, arguments, advice=True)


@pytest.mark.parametrize(("blocks", "words"), [(4, "uses only 4 of 132 SMs"), (132, "has only 2 of 64 warps")])
def test_the_wait_is_named_with_its_line_and_what_unrolling_saves(blocks, words):
    slow, unrolled = time(blocks, 64, 64), time(blocks, 64, 64, factor=32)
    [advice] = slow.advice
    assert (slow.limiter, advice.kind, advice.source.rpartition(":")[2]) == ("latency", "latency", "5")
    assert "waiting for global memory" in advice.message and words in advice.message
    assert advice.cycles == pytest.approx(slow.cycles - unrolled.cycles, rel=0.2)


def test_a_launch_with_another_limiter_gets_none():
    short = time(4, 64, 1)
    assert (short.limiter, short.advice) == ("launch", ())
