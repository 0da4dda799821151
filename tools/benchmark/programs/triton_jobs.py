"""The Triton programs of `benchmark simulators`. Each job is a name, a launch, and a test of its result."""

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def add(out, x, y, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def softmax(out, x, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    row = tl.load(x + i)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + i, powers / tl.sum(powers))


@triton.jit
def product(c, a, b, n: tl.constexpr, SIZE: tl.constexpr):
    rows, columns = tl.program_id(0) * SIZE + tl.arange(0, SIZE), tl.program_id(1) * SIZE + tl.arange(0, SIZE)
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, n, SIZE):
        inner = start + tl.arange(0, SIZE)
        left = tl.load(a + rows[:, None] * n + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * n + columns[None, :]))
    tl.store(c + rows[:, None] * n + columns[None, :], total)


def jobs():
    torch.set_num_threads(1)
    x, y = torch.from_numpy(np.random.default_rng(0).integers(-4, 5, (2, 1024, 1024)).astype(np.float32))
    a, b, out, c = x[:512, :512].half(), y[:512, :512].half(), torch.zeros_like(x), torch.zeros(512, 512)
    yield "a sum of 2^20 floats", lambda: add[1024,](out, x, y, 1 << 20, SIZE=1024), lambda: torch.equal(out, x + y)
    yield "a softmax of 1024 x 1024", lambda: softmax[1024,](out, x, SIZE=1024), lambda: out.allclose(x.softmax(1))
    expected = a.float() @ b.float()
    yield "an f16 product of 512 x 512 x 512", lambda: product[8, 8](c, a, b, 512, SIZE=64), lambda: c.equal(expected)
