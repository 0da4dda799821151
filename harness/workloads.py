"""Full-size launches of the application kernels, for speed and for cycle counts.

`tools/benchmark/programs/native.c` has a plain C function for each, with the same name and arguments.
"""

import numpy as np

from harness.spec import Case

i32, u32, i64, u64, f32 = np.int32, np.uint32, np.int64, np.uint64, np.float32


def workloads(scale):
    """Work grows with `scale` squared or cubed; 8 is the size for speed."""
    rng = np.random.default_rng(scale)
    n, side, edge = 65536 * scale**2, 256 * scale, 64 * scale
    rows, bodies, texts = 1024 * scale**2, 512 * scale, 1024 * scale**2

    def reals(*shape):
        return rng.random(shape, f32)

    def words(*shape):
        return rng.integers(0, 2**32, shape, u32)

    def case(source, kernel, grid, block, args, shared=0):
        return Case(f"{kernel}_x{scale}", "workload", f"apps_{source}.cu", kernel, grid, block, args, shared)

    starts = np.cumsum([0, *rng.integers(20, 100, rows)]).astype(i32)
    return [
        case("float", "saxpy", (n // 256,), (256,), [reals(n), reals(n), f32(2.5), i32(n)]),
        case(
            "float",
            "sgemm_tiled",
            (edge // 16,) * 2,
            (16, 16),
            [*reals(3, edge, edge), i32(edge), i32(edge), i32(edge), f32(1.5), f32(0.5)],
        ),
        case("float", "transpose", (side // 32,) * 2, (32, 8), [*reals(2, side, side), i32(side), i32(side)]),
        case("float", "stencil", (side // 16,) * 2, (16, 16), [*reals(2, side, side), i32(side), i32(side), f32(0.2)]),
        case(
            "float",
            "mandelbrot",
            (edge // 16, edge // 8),
            (16, 8),
            [np.zeros(edge**2, np.uint16), i32(edge), i32(edge), f32(-2), f32(-1.3), f32(2.6), i32(256)],
        ),
        case("float", "nbody", (bodies // 128,), (128,), [*reals(2, bodies, 4), i32(bodies), f32(0.05)], 2048),
        case(
            "float",
            "spmv_csr",
            (rows // 4,),
            (128,),
            [reals(rows), starts, rng.integers(0, rows, starts[-1], i32), reals(starts[-1]), reals(rows), i32(rows)],
        ),
        case("integer", "reduce_sum", (16 * scale,), (256,), [np.zeros(1, i64), words(n).view(i32), i32(n)]),
        case("integer", "histogram", (16 * scale,), (256,), [np.zeros(256, u32), words(n // 4), i32(n // 4)]),
        case("integer", "sha256", (texts // 128,), (128,), [words(texts, 8), words(texts, 32), words(72), i32(2)]),
    ]
