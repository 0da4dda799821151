"""Hash each approximate function's results over all 2**32 inputs, into OUT/units.json. It needs CuPy.

For every sign and exponent (the top nine bits), the hash is the sum of `result * (2 * input + 1)` modulo 2**64, on the
raw bits.
"""

import json
import pathlib

from tools import argument_parser

SOURCE = """extern "C" __global__ void digest(unsigned long long* sums) {
  unsigned long long sum = 0;
  for (unsigned low = threadIdx.x; low < 1 << 23; low += blockDim.x) {
    unsigned x = blockIdx.x << 23 | low, y;
    asm("OP.f32 %0, %1;" : "=r"(y) : "r"(x));
    sum += y * (2ull * x + 1);
  }
  atomicAdd(sums + blockIdx.x, sum);
}"""
OPERATIONS = [f"{name}.approx.ftz" for name in ("rcp", "rsqrt", "sqrt", "ex2", "lg2", "sin", "cos")] + ["tanh.approx"]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("out", type=pathlib.Path)
    out = parser.parse_args().out
    import cupy

    digests = {}
    for operation in OPERATIONS:
        sums = cupy.zeros(512, cupy.uint64)
        cupy.RawKernel(SOURCE.replace("OP", operation), "digest")((512,), (1024,), (sums,))
        digests[operation] = sums.get().tolist()
    (out / "units.json").write_text(json.dumps(digests) + "\n")
