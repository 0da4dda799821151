"""A Triton kernel that divides a block of zeros by its scale, and whose scale has a lower bound in the second test."""

import numpy as np
import pytest
import triton
import triton.language as tl


@triton.jit
def quantize(out, x, floor: tl.constexpr):
    values = tl.load(x + tl.arange(0, 128))
    scale = tl.maximum(tl.max(tl.abs(values)) / 448, floor)
    scaled = values / scale
    tl.store(out + tl.arange(0, 128), scaled.to(tl.float16))


@pytest.mark.parametrize("floor", [0.0, 1e-12])
def test_zeros(floor):
    quantize[(1,)](np.zeros(128, np.float16), np.zeros(128, np.float32), floor)
