"""Sum an array with a kernel of numba-cuda that uses shared memory and atomics."""

import numpy as np
from numba import cuda


@cuda.jit
def total(values, result):
    tile = cuda.shared.array(64, np.int64)
    tile[cuda.threadIdx.x] = values[cuda.grid(1)]
    cuda.syncthreads()
    cuda.atomic.add(result, 0, tile[63 - cuda.threadIdx.x])


result = cuda.to_device(np.zeros(1, np.int64))
total[4, 64](cuda.to_device(np.arange(256)), result)
assert result.copy_to_host()[0] == np.arange(256).sum()
