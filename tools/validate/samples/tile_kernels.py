"""A matrix product in cuTile, on CuPy's arrays."""

import cuda.tile as ct
import cupy as cp
import numpy as np


@ct.kernel
def multiply(a, b, c):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((64, 64), ct.float32)
    for k in range(ct.num_tiles(a, axis=1, shape=(64, 64))):
        total = ct.mma(ct.load(a, (row, k), (64, 64)), ct.load(b, (k, column), (64, 64)), total)
    ct.store(c, (row, column), total)


a, b = np.random.default_rng(0).integers(-4, 5, (2, 128, 128))
c = cp.empty((128, 128), cp.float32)
arguments = cp.asarray(a.astype(np.float16)), cp.asarray(b.astype(np.float16)), c
ct.launch(cp.cuda.get_current_stream(), (2, 2, 1), multiply, arguments)
np.testing.assert_array_equal(c.get(), a @ b)
