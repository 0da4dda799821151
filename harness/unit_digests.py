"""Compare the approximate functions with digests of the H100's results over all 2**32 inputs."""

import json

import numpy as np

import warplens
from harness import GOLDEN

DIGESTS = json.loads((GOLDEN / "units.json").read_text())
SOURCE = """__global__ void digest(unsigned long long* sums, const unsigned* tops) {
  unsigned long long sum = 0;
  for (unsigned low = threadIdx.x; low < 1 << 23; low += blockDim.x) {
    unsigned x = tops[blockIdx.x] << 23 | low, y;
    asm("OP.f32 %0, %1;" : "=r"(y) : "r"(x));
    sum += y * (2ull * x + 1);
  }
  atomicAdd(sums + blockIdx.x, sum);
}"""


def wrong(operation, tops):
    """Return those of `tops` whose digest differs. Each is a sign and an exponent: an input's top nine bits."""
    sums = np.zeros(len(tops), np.uint64)
    warplens.loads(SOURCE.replace("OP", operation))["digest"](len(tops), 32, (sums, np.array(tops, np.uint32)))
    return [top for top, total in zip(tops, sums.tolist(), strict=True) if total != DIGESTS[operation][top]]
