"""Tests of Triton kernels that leave some code out. The tests of coverage find lines by the names in their comments."""

import numpy as np
import pytest
import triton
import triton.language as tl


@triton.jit
def squared(x):
    return x * x  # inlined


@triton.jit
def transform(source, target, count, SQUARES: tl.constexpr, NEGATES: tl.constexpr):
    offsets = tl.arange(0, 128)
    x = tl.load(source + offsets, mask=offsets < count)  # masked
    if SQUARES:  # noqa: SIM108
        x = squared(x)  # one instance
    else:
        x = x.to(tl.float32)  # optimized away
    if NEGATES:
        x = 1 - x  # no instance
    if count > 1000:
        tl.store(target, 5.0)  # not taken
    tl.store(target + offsets, x)  # both instances


@triton.autotune([triton.Config({})], key=[])
@triton.jit
def forgotten(target):
    """This text is no code."""
    tl.store(target, 1.0)  # never compiled


@pytest.mark.parametrize("squares", [False, True])
def test_transform(squares):
    source, target = np.full(128, 3, np.float32), np.zeros(128, np.float32)
    transform[(1,)](source, target, 100, squares, False)
    assert target[0] == (9 if squares else 3)
