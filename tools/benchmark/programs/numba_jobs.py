"""The Numba programs of `benchmark simulators`. Each job is a name, a launch, and a test of its result."""

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit
def add(out, x, y):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i] + y[i]


@cuda.jit
def product(c, a, b):
    left = cuda.shared.array((TILE, TILE), float32)  # The simulator tells these apart by their lines.
    right = cuda.shared.array((TILE, TILE), float32)
    (column, row), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for inner in range(TILE):
            total += left[y, inner] * right[inner, x]
        cuda.syncthreads()
    c[row, column] = total


def job(kernel, grid, block, a, b, expected):
    args = [cuda.to_device(array) for array in (np.zeros_like(a), a, b)]

    def launch():
        kernel[grid, block](*args)
        cuda.synchronize()

    return launch, lambda: np.array_equal(args[0].copy_to_host(), expected)


def jobs():
    x, y = np.random.default_rng(0).integers(-4, 5, (2, 1 << 18)).astype(np.float32)
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 64, 64)).astype(np.float32)
    yield "a sum of 2^18 floats", *job(add, len(x) // 256, 256, x, y, x + y)
    yield "a tiled product of 64 x 64 x 64", *job(product, (len(a) // TILE,) * 2, (TILE, TILE), a, b, a @ b)
