"""observe.py OUT: on a Hopper GPU, record what no result shows, into OUT/observed.npz.

`slow_division`: for each pair of exponents, whether a division takes its slow path, as its duration shows.
`first_side`: for masks of lanes, whether those that take a branch run before those that fall through.
"""

import pathlib
import sys

import cupy
import numpy as np

SOURCE = r"""
extern "C" __global__ void division(unsigned* cycles, float* sink, unsigned a_bits, unsigned b_bits) {
  #pragma unroll 1
  for (unsigned b = 0; b < 256; b++) {
    unsigned best = ~0u;
    #pragma unroll 1
    for (int repeat = 0; repeat < 3; repeat++) {
      unsigned start = clock();
      float q = __uint_as_float(blockIdx.x << 23 | a_bits) / __uint_as_float((b << 23 | b_bits) + (start == 0));
      *(volatile float*)sink = q;
      best = min(best, (unsigned)clock() - start);
    }
    cycles[blockIdx.x * 256 + b] = best;
  }
}
extern "C" __global__ void sides(const unsigned* masks, unsigned* order, volatile unsigned* sink) {
  unsigned* mine = order + 33 * blockIdx.x;
  if (masks[blockIdx.x] >> threadIdx.x & 1) {
    mine[threadIdx.x] = clock();
    #pragma unroll 1
    for (unsigned i = 0; i < masks[0]; i++) sink[0] = i;
  } else {
    mine[threadIdx.x] = clock() + 1;
    #pragma unroll 1
    for (unsigned i = 0; i < masks[0]; i++) sink[1] = 3 * i;
  }
}
"""
module = cupy.RawModule(code=SOURCE)
sink, tables = cupy.zeros(2, cupy.uint32), []
for fractions in ((0x123456, 0x654321), (0x7FFFFF, 0), (0, 0x7FFFFF), (0, 0)):
    cycles = cupy.zeros((256, 256), cupy.uint32)
    module.get_function("division")((256,), (1,), (cycles, sink, *map(np.uint32, fractions)))
    tables.append(cycles.get())
masks = np.array(
    [3, 1, 2, 0xFFFF, 0xFFFF0000, 0x55555555, 0xAAAAAAAA, 0x7FFFFFFF, 0xFFFFFFFE, 0x1FFFF, 0xFFFE], np.uint32
)
order = cupy.zeros((len(masks), 33), cupy.uint32)
module.get_function("sides")((len(masks),), (32,), (cupy.asarray(masks), order, sink))
np.savez_compressed(pathlib.Path(sys.argv[1], "observed"), cycles=tables, masks=masks, order=order.get())
