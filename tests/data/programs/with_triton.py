import numpy as np
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, n, TILE: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        inner = start + tl.arange(0, TILE)
        left = tl.load(a + rows[:, None] * n + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * n + columns[None, :]))
    tl.store(c + rows[:, None] * n + columns[None, :], total)


a, b = np.random.default_rng(0).integers(-4, 5, (2, 128, 128)).astype(np.float16)
c = np.zeros((128, 128), np.float32)
product[2, 2](a, b, c, 128, TILE=64)
print(np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32)))
