"""The two-level record of defined bits, against a plain array with a byte for each byte."""

import numpy as np
import pytest

from warplens.checks.footprint import laid_like
from warplens.launch.memory.definedness import Definedness

SIZE = 1000


def random_view(rng, memory):
    dtype = np.dtype(rng.choice(["u1", "u2", "u4"]))
    start = int(rng.integers(40)) * dtype.itemsize
    matrix = memory[start : start + 200 * dtype.itemsize].view(dtype).reshape(10, 20)
    choices = [matrix, matrix.T, matrix[2:7, 3:9], matrix[::3, ::2], matrix[4], matrix[:, 5], matrix[::-1], matrix[:0]]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("is_defined", [False, True])
def test_random_changes(is_defined):
    rng = np.random.default_rng(0)
    memory = np.zeros(SIZE, np.uint8)
    model = np.full(SIZE, 0 if is_defined else 0xFF, np.uint8)
    definedness = Definedness(SIZE, is_defined)
    for step in range(300):
        view = random_view(rng, memory)
        offset = view.ctypes.data - memory.ctypes.data
        expected = laid_like(view, memory, model)
        found = definedness.undefined_bits(view, offset)
        assert np.array_equal(found, expected) if expected.any() else found is None
        if step % 3 == 0:
            start, size, value = int(rng.integers(500)), int(rng.integers(500)), bool(rng.integers(2))
            definedness.set(start, size, value)
            model[start : start + size] = 0 if value else 0xFF
        else:
            masks = rng.choice(np.array([0, 0xFF, 0x0F if step > 100 else 0], np.uint8), expected.shape)
            definedness.define(view, offset, masks if step % 3 == 1 else None)
            expected[...] = masks if step % 3 == 1 else 0
        assert definedness.is_all_defined() == (not model.any())
