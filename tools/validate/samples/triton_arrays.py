"""Multiply NumPy's matrices with a Triton kernel, without PyTorch."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, size: tl.constexpr):
    places = tl.arange(0, size)[:, None] * size + tl.arange(0, size)
    tl.store(c + places, tl.dot(tl.load(a + places), tl.load(b + places)))


a, b = np.random.default_rng(0).integers(-4, 5, (2, 64, 64)).astype(np.float16)
c = np.zeros((64, 64), np.float32)
product[(1,)](a, b, c, 64)
np.testing.assert_array_equal(c, a.astype(np.float32) @ b)
