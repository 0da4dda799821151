"""Run a Pallas kernel through Triton."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.experimental.pallas import triton


def softmax(x, out):
    powers = jnp.exp(x[...] - x[...].max())
    out[...] = powers / powers.sum()


assert jax.default_backend() == "gpu"
x = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)
row = pallas.BlockSpec((1, 256), lambda block: (block, 0))
kernel = pallas.pallas_call(softmax, x, grid=4, in_specs=[row], out_specs=row, compiler_params=triton.CompilerParams())
np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
