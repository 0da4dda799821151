"""Corners of floating point, and what C++ and CUDA's libraries compile to."""

import pathlib
import re

rng = np.random.default_rng(7003)
N = 512
u16, u32, u64 = np.uint16, np.uint32, np.uint64


def fill(count, dtype=u32):
    return np.full(count * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype)


def signs():
    return rng.choice([-1.0, 1.0], N)


def near_smallest(real, raw):
    """Factors whose product is within a few units in the last place of the smallest normal number."""
    info = np.finfo(real)
    a = ((1 + rng.random(N)) * float(info.tiny) * signs()).astype(real)
    b = (float(info.tiny) / a.astype(np.float64) * signs()).astype(real).view(raw) + rng.integers(-1, 2, N).astype(raw)
    c = np.where(rng.random(N) < 0.5, 0, 2 * float(info.tiny) * signs()).astype(real)
    return np.stack([a.view(raw), b, c.view(raw)])


def specials(real, raw):
    """Quiet and signalling NaNs with payloads, infinities, zeros, subnormal and ordinary numbers."""
    info, bits = np.finfo(real), 8 * np.dtype(raw).itemsize
    infinity = np.array(np.inf, real).view(raw)
    fractions = rng.integers(1, 1 << info.nmant, (3, N), raw)
    ordinary = rng.normal(size=(3, N)).astype(real).view(raw)
    kinds = [infinity | fractions, infinity | fractions, infinity, raw(0), fractions, ordinary]
    return np.choose(rng.integers(0, len(kinds), (3, N)), kinds) | rng.integers(0, 2, (3, N), raw) << raw(bits - 1)


def packed(make, raw):
    """Rows of `raw` words, each filled with narrower values from `make`."""
    count = np.dtype(raw).itemsize // make().itemsize
    return np.stack([make() for _ in range(count)], axis=-1).view(raw)[..., 0]


def halves():
    return specials(np.float16, u16)


def bfloats():
    return (specials(np.float32, u32) >> 16).astype(u16)


def floats(kernel, inputs, rows, result, oldest=70):
    args = [inputs.ravel(), fill(rows * N, result)]
    return Case(f"edge_{kernel}", "edge", "edge_floats.cu", kernel, (N // 128,), (128,), args, min_arch=oldest)


around_smallest = np.tile(2.0**-126 * signs() * (1 + rng.integers(-24, 8, N) * 2.0**-27), (3, 1))
CASES = [
    floats("tiny_f32", near_smallest(np.float32, u32), 13, u32),
    floats("tiny_from_f64", around_smallest.view(u64), 8, u64),
    floats("nan_f64", specials(np.float64, u64), 21, u64, 90),
    floats("nan_f32", specials(np.float32, u32), 11, u64, 90),
    floats("atomic_f32", specials(np.float32, u32), 1, u32),
    floats("tiny_f16", packed(lambda: near_smallest(np.float16, u16), u32), 3, u32),
    floats("atomic_f16", packed(halves, u32), 1, u32),
    floats("atomic_bf16", packed(bfloats, u32), 3, u32, 90),
    floats("atomic_vectors", packed(halves, u64), 4, u64, 90),
]

table = np.array(([9, 8, 7, 6, 5],), np.dtype([("words", u32, 5)]))
OLDEST = {"half_library": 80, "mbarrier_counts": 80, "mbarrier_transactions": 90}
source = (pathlib.Path(__file__).parent.parent / "src/edge_programs.cu").read_text()
for name in [*re.findall(r"^KERNEL\((\w+)", source, re.MULTILINE), "constant_pointers"]:
    args = [rng.integers(0, 2**32, 96, u32), fill(288), *[table] * (name == "constant_pointers")]
    grid = (40,) if name == "block_relay" else (1,)
    CASES.append(
        Case(f"edge_{name}", "edge", "edge_programs.cu", name, grid, (96,), args, min_arch=OLDEST.get(name, 75))
    )
