"""Ordinary application kernels."""

import hashlib
import math

rng = np.random.default_rng(4101)
i32, u32, i64, u64, f32, f64 = np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64
same = np.array_equal
CASES = []


def fill(shape, dtype):
    return np.full(np.prod(shape) * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype).reshape(shape)


def ints(low, high, shape, dtype=i32):
    return rng.integers(low, high, shape, dtype)


def reals(shape, low=-1, high=1, dtype=f32):
    return rng.uniform(low, high, shape).astype(dtype)


def near(got, want, tolerance=1e-4):
    return np.allclose(got, want, rtol=tolerance, atol=tolerance)


def add(source, kernel, grid, block, args, expect=None, **more):
    topic = source.split("_")[0]
    grid, block = (s if isinstance(s, tuple) else (s,) for s in (grid, block))
    CASES.append(Case(f"{topic}_{kernel}", topic, source, kernel, grid, block, args, expect=expect, **more))


def heat(a):
    p = np.pad(a[1], 1, "edge")
    return same(a[0], a[1] + a[4] * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - f32(4) * a[1]))


def escape_times(a):
    w, h, x0, y0, span, limit = a[1:]
    cx, cy = np.meshgrid(x0 + span * np.arange(w, dtype=f32) / f32(w), y0 + span * np.arange(h, dtype=f32) / f32(h))
    x, y, n = np.zeros_like(cx), np.zeros_like(cx), np.zeros(cx.shape, int)
    for _ in range(limit):
        live = x * x + y * y <= 4
        x, y, n = np.where(live, x * x - y * y + cx, x), np.where(live, 2 * x * y + cy, y), n + live
    return same(a[0], n)


def gravity(a):
    d = a[1][None, :, :3].astype(f64) - a[1][:, None, :3]
    weight = a[1][:, 3] * ((d * d).sum(2) + a[3]) ** -1.5
    return near(a[0][:, :3], (d * weight[..., None]).sum(1), 1e-3)


def sparse_product(a):
    return near(a[0], np.bincount(np.repeat(np.arange(a[5]), np.diff(a[1])), a[3] * a[4][a[2]], a[5]))


S = "apps_float.cu"
c = reals((37, 45))
add(
    S,
    "sgemm_tiled",
    (3, 3),
    (16, 16),
    [c.copy(), reals((37, 50)), reals((50, 45)), i32(37), i32(45), i32(50), f32(1.5), f32(-0.3)],
    lambda a: near(a[0], 1.5 * a[1] @ a[2] - 0.3 * c),
)
add(
    S,
    "sgemm_registers",
    (2, 2),
    64,
    [fill((64, 64), f32), reals((64, 40)), reals((40, 64)), i32(64), i32(40)],
    lambda a: near(a[0], a[1] @ a[2]),
)
add(
    S,
    "transpose",
    (3, 2),
    (32, 8),
    [fill((70, 45), f32), reals((45, 70)), i32(45), i32(70)],
    lambda a: same(a[0], a[1].T),
)
add(S, "stencil", (4, 3), (16, 16), [fill((41, 53), f32), reals((41, 53)), i32(41), i32(53), f32(0.21)], heat)
add(
    S,
    "mandelbrot",
    (5, 8),
    (16, 8),
    [fill((60, 75), np.uint16), i32(75), i32(60), f32(-2), f32(-1.3), f32(2.6), i32(200)],
    escape_times,
)
add(
    S,
    "nbody",
    3,
    64,
    [fill((192, 4), f32), reals((192, 4), 0, 2), i32(192), f32(0.05)],
    gravity,
    shared=1024,
    match="approx",
    rtol=1e-4,
    atol=1e-4,
)
starts = np.cumsum([0, *ints(0, 90, 75) * (ints(0, 6, 75) > 0)]).astype(i32)
add(
    S,
    "spmv_csr",
    19,
    128,
    [fill(75, f32), starts, ints(0, 200, starts[-1]), reals(starts[-1]), reals(200), i32(75)],
    sparse_product,
)
add(
    S,
    "dot_double",
    4,
    128,
    [fill(4, f64), reals(1900, dtype=f64), reals(1900, dtype=f64), u64(1900)],
    lambda a: near(a[0].sum(), a[1] @ a[2], 1e-11),
)


def cube_root(n):
    root = 0
    for bit in reversed(range(40)):
        root |= ((root | 1 << bit) ** 3 <= n) << bit
    return root


def limbs(numbers):
    return np.array([[n >> 32 * i & 0xFFFFFFFF for i in range(4)] for n in numbers], u32)


S = "apps_integer.cu"
add(
    S,
    "reduce_sum",
    5,
    192,
    [np.array([7], i64), ints(-(2**31), 2**31, 5003), i32(5003)],
    lambda a: a[0][0] == 7 + a[1].sum(dtype=i64),
)
add(
    S,
    "scan_tree",
    4,
    256,
    [fill((4, 512), u32), ints(0, 2**26, (4, 512), u32)],
    lambda a: same(a[0], a[1].cumsum(1, u32) - a[1]),
    shared=2048,
)
add(
    S,
    "histogram",
    6,
    96,
    [np.full(256, 1000, u32), (rng.beta(2, 5, 20000) * 256).astype(np.uint8), i32(5000)],
    lambda a: same(a[0], 1000 + np.bincount(a[1], minlength=256)),
)
keys = ints(-(10**6), 10**6, (3, 512))
add(S, "bitonic_sort", 3, 256, [keys.copy()], lambda a: same(a[0], np.sort(keys)))
primes = [p for p in range(2, 312) if all(p % d for d in range(2, p))]
table = [math.isqrt(p << 64) for p in primes[:8]] + [cube_root(p << 96) for p in primes]
texts = [rng.bytes(n) for n in ints(56, 120, 128)]
padded = b"".join((t + b"\x80").ljust(120, b"\0") + (8 * len(t)).to_bytes(8, "big") for t in texts)
add(
    S,
    "sha256",
    2,
    64,
    [fill((128, 8), u32), np.frombuffer(padded, u32).copy(), np.array(table).astype(u32), i32(2)],
    lambda a: a[0].tobytes() == b"".join(hashlib.sha256(t).digest() for t in texts),
)
M = 2**128 - 159
xs, ys = ([M - 1, 0, 1] + [int.from_bytes(rng.bytes(16), "little") % M for _ in range(253)] for _ in range(2))
add(
    S,
    "montgomery128",
    2,
    128,
    [fill((256, 4), u32), limbs(xs), limbs(ys), limbs([M]), u32(pow(-M, -1, 2**32))],
    lambda a: same(a[0], limbs([x * y * pow(2, -128, M) % M for x, y in zip(xs, ys, strict=False)])),
)

S = "cub_collectives.cu"
add(
    S,
    "block_exclusive_sum",
    3,
    128,
    [fill((3, 512), i32), fill(3, i32), ints(-9999, 9999, (3, 512))],
    lambda a: same(a[0], a[2].cumsum(1) - a[2]) and same(a[1], a[2].sum(1)),
)
add(
    S,
    "block_running_max",
    3,
    128,
    [fill((3, 128), i64), ints(-(2**40), 2**40, (3, 128), i64) + (np.arange(128) - 64) * 2**35],
    lambda a: same(a[0], np.maximum.accumulate(a[1], 1)),
)
# Multiples of 1/8 add exactly, so the order of the sum does not matter.
add(
    S,
    "block_sum",
    5,
    128,
    [fill(5, f32), (ints(-8000, 8000, 589) / 8).astype(f32), i32(589)],
    lambda a: same(a[0], np.add.reduceat(a[1], range(0, 589, 128))),
)
add(
    S,
    "warp_reduce",
    3,
    128,
    [fill(12, i32), fill(48, i32), ints(-(10**7), 10**7, 384)],
    lambda a: same(a[0], a[2].reshape(-1, 32).sum(1)) and same(a[1], a[2].reshape(-1, 8).max(1)),
)
add("apps_float.cu", "saxpy", 4, 256, [reals(1000), reals(1000), f32(2.5), i32(1000)])
