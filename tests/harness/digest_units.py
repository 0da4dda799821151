"""digest_units.py OUT: on a Hopper GPU, hash each approximate function over all 2**32 inputs into OUT/units.json.

For every sign and exponent (the top nine bits), the sum of `result * (2 * input + 1)` modulo 2**64, on the raw bits.
"""

import json
import pathlib
import sys

import cupy

SOURCE = """extern "C" __global__ void digest(unsigned long long* sums) {
  unsigned long long sum = 0;
  for (unsigned low = threadIdx.x; low < 1 << 23; low += blockDim.x) {
    unsigned x = blockIdx.x << 23 | low, y;
    asm("OP.f32 %0, %1;" : "=r"(y) : "r"(x));
    sum += y * (2ull * x + 1);
  }
  atomicAdd(sums + blockIdx.x, sum);
}"""
digests = {}
for op in [f"{name}.approx.ftz" for name in ("rcp", "rsqrt", "sqrt", "ex2", "lg2", "sin", "cos")] + ["tanh.approx"]:
    sums = cupy.zeros(512, cupy.uint64)
    cupy.RawKernel(SOURCE.replace("OP", op), "digest")((512,), (1024,), (sums,))
    digests[op] = sums.get().tolist()
pathlib.Path(sys.argv[1], "units.json").write_text(json.dumps(digests) + "\n")
