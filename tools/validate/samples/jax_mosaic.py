"""Run a Pallas kernel through Mosaic GPU, with tensor copies and a warpgroup product."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu

assert jax.default_backend() == "gpu"
RANDOM = np.random.default_rng(0)
a, b = (RANDOM.integers(-4, 4, shape).astype(np.float16) for shape in ((128, 64), (64, 64)))
expected = np.float32(a) @ np.float32(b)
result = jax.ShapeDtypeStruct(expected.shape, jnp.float32)


def product(a, b, out, a_tile, b_tile, barrier):
    def multiply(accumulator):
        mosaic_gpu.wgmma(accumulator, a_tile, b_tile)
        return accumulator[...]

    rows = pallas.ds(64 * jax.lax.axis_index("block"), 64)
    mosaic_gpu.copy_gmem_to_smem(a.at[rows], a_tile, barrier)
    mosaic_gpu.copy_gmem_to_smem(b, b_tile, barrier)
    mosaic_gpu.barrier_wait(barrier)
    out[rows] = pallas.run_scoped(multiply, mosaic_gpu.ACC((64, 64), jnp.float32))


layout = mosaic_gpu.TilingTransform((8, 64)), mosaic_gpu.SwizzleTransform(128)
tile = mosaic_gpu.SMEM((64, 64), jnp.float16, transforms=layout)
scratch = [tile, tile, mosaic_gpu.Barrier(num_arrivals=2)]
blocks = {"grid": (2,), "grid_names": ("block",)}
kernel = mosaic_gpu.kernel(product, out_type=result, scratch_types=scratch, **blocks)
np.testing.assert_array_equal(kernel(a, b), expected)
