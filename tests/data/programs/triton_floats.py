"""Triton kernels for `--floats`. The first case of each test has a birth, and the others have none."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def quantize(out, x, floor: tl.constexpr):
    values = tl.load(x + tl.arange(0, 128))
    scale = tl.maximum(tl.max(tl.abs(values)) / 448, floor)
    scaled = values / scale
    tl.store(out + tl.arange(0, 128), scaled.to(tl.float16))


@pytest.mark.parametrize("floor", [0.0, 1e-12])
def test_zeros(floor):
    quantize[(1,)](np.zeros(128, np.float16), np.zeros(128, np.float32), floor)


@triton.jit
def gamma(out, x, size: tl.constexpr):
    tl.store(out + tl.arange(0, size), libdevice.tgamma(tl.load(x + tl.arange(0, size))))


@pytest.mark.parametrize("size", [32, 128])
@pytest.mark.parametrize("x", [35.5, np.inf, np.nan, 35])
def test_gamma(x, size):
    gamma[(1,)](np.zeros(size, np.float32), np.full(size, x, np.float32), size, num_warps=1)
