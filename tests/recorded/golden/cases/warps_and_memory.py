"""Collectives, control flow, memory, atomics, asynchronous copies and matrix instructions."""

import pathlib
import re

import ml_dtypes

rng = np.random.default_rng(7002)
SRC = pathlib.Path(__file__).parent.parent / "src"
u32 = np.uint32
CASES = []


def fill(count, dtype=u32):
    return np.full(count * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype)


def words(count=96):
    return rng.integers(0, 2**32, count, u32)


def kernels(source, floor=52):
    """Each kernel of a source, with the oldest architecture that compiles it."""
    oldest = floor
    for line in (SRC / source).read_text().splitlines():
        if guard := re.match(r"#if __CUDA_ARCH__ >= (\d+)0", line):
            oldest = int(guard[1])
        elif line.startswith("#endif"):
            oldest = floor
        elif found := re.match(r'(?:KERNEL\(|MMA\(|extern "C" __global__ void (?:__\w+\(.*?\) )?)(\w+)', line):
            yield found[1], oldest


settings = np.array(
    (-3, 1.25, [5, -6, 7, 800, 9]), np.dtype([("tag", "i1"), ("scale", "f8"), ("steps", "i2", 5)], align=True)
)
SPECIAL = {
    "partial_warp": {"block": (50,)},
    "lane_registers": {"shared": 1024},
    "coordinates": {"grid": (2, 3, 2), "block": (5, 3, 4), "args": [fill(12 * 60 * 4)]},
    "branch_order": {"match": "order"},
    "dynamic_shared": {"shared": 38400},
    "by_value": {
        "args": [
            np.int8(-7),
            settings,
            np.int16(300),
            fill(96, np.float64),
            np.bool_(True),
            np.uint64(2**45 + 9),
            np.float32(0.5),
        ]
    },
    "global_contended": {"grid": (5,)},
    "float_sums": {"args": [words(), np.zeros(98, np.float32), np.ones(1)], "min_arch": 70},
    "last_block": {"grid": (40,)},
    "grid_sync": {"grid": (3,), "block": (32,), "cooperative": True},
    "cluster_exchange": {"grid": (4,), "block": (24,)},
}
for source in (
    "warp_collectives",
    "diverge_flow",
    "memory_spaces",
    "atomic_operations",
    "groups_partitions",
    "async_copies",
    "hopper_clusters",
    "debug_build",
):
    topic = source.split("_")[0]
    for name, oldest in kernels(source + ".cu", 90 if topic == "hopper" else 52):
        usual = {
            "grid": (1,),
            "block": (96,),
            "args": [words(), fill(96 * (16 if topic == "warp" else 3))],
            "min_arch": oldest,
        }
        CASES.append(Case(f"{topic}_{name}", topic, source + ".cu", name, **usual | SPECIAL.get(name, {})))

# Small whole numbers give the same sums on every generation. The "_rounding" twins show how Hopper accumulates.
REALS = {
    "f16_k8": np.float16,
    "f16": np.float16,
    "f16_half": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
}


def fragments(dtype, whole):
    count = 8 * 32 * 16 // np.dtype(dtype).itemsize
    values = rng.integers(-4, 5, count) if whole else rng.normal(size=count) * 2.0 ** rng.integers(-4, 5, count)
    return values.astype(np.float64).astype(dtype).view(u32)


for name, oldest in kernels("tensor_cores.cu", 75):
    real = REALS.get(name.removeprefix("mma_"))
    total = {"mma_f16_half": np.float16, "mma_f64": np.float64}.get(name, np.float32)
    for whole in (True, False) if real else (True,):
        inputs = [fragments(t, whole) for t in (real, real, total)] if real else [words(1024) for _ in range(3)]
        CASES.append(
            Case(
                f"tensor_{name}{'' if whole else '_rounding'}",
                "tensor",
                "tensor_cores.cu",
                name,
                (8,),
                (32,),
                [*inputs, fill(1024)],
                min_arch=oldest if whole else 90,
                max_arch=120 if whole else 90,
            )
        )
