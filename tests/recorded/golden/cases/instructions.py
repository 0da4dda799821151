"""One case per KERNEL(name, In, Out) of the instruction-level sources, on edge values and random ones."""

import pathlib
import re

rng = np.random.default_rng(7001)
SRC = pathlib.Path(__file__).parent.parent / "src"
TYPES = {
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
CASES = []


def fill(count, dtype):
    return np.full(count * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype)


def mixed(edges, others):
    """Three rows: the first half of each is drawn from `edges`, the rest from `others`."""
    half = others.shape[1] // 2
    others[:, :half] = rng.choice(edges, (3, half))
    others[0, : len(edges)] = edges
    others[1, half : half + 16] = others[0, half : half + 16]
    return others


def integers(bits, n):
    dtype, top = np.dtype(f"u{bits // 8}"), 2**bits
    edges = [
        0,
        1,
        2,
        7,
        8,
        15,
        16,
        31,
        32,
        33,
        63,
        64,
        127,
        128,
        255,
        256,
        2**15,
        2**16 - 1,
        2**24 + 1,
        2**31,
        2**32 - 1,
        2**53 + 1,
        top // 2 - 1,
        top // 2,
        top // 2 + 1,
        top - 2,
        top - 1,
    ]
    shifts = (rng.integers(0, bits, (3, n)) * rng.integers(0, 2, (3, n))).astype(dtype)
    return mixed(np.array([e % top for e in edges], dtype), rng.integers(0, top, (3, n), dtype) >> shifts)


def floats(kind, n):
    """Bit patterns of f16, bf16, f32 or f64."""
    if kind == "bf16":
        return (floats("f32", n) >> 16).astype(np.uint16)
    real = np.dtype(f"f{int(kind[1:]) // 8}")
    bits, info = np.dtype(f"u{real.itemsize}"), np.finfo(real)
    edges = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        3,
        1 + info.eps,
        1 - info.epsneg,
        255.5,
        448,
        464,
        32767.5,
        65504,
        65520,
        2**31,
        2**32,
        2**63,
        2**64,
        2**-14,
        2**-25,
        info.tiny,
        info.tiny / 2,
        info.smallest_subnormal,
        info.max,
        np.inf,
        np.nan,
    ]
    with np.errstate(over="ignore"):
        edges = np.array([float(e) for e in edges]).astype(real)
    values = (rng.normal(size=(3, n)) * 2.0 ** rng.integers(-8, 12, (3, n))).astype(real).view(bits)
    values[:, -n // 8 :] = rng.integers(0, 2 ** (8 * real.itemsize), (3, n // 8), bits)
    return mixed(np.concatenate([edges, -edges]).view(bits), values)


def operands(topic, name, dtype, n):
    if topic == "approx":
        values = rng.uniform(0.01, 9, (3, n))
        signed = name in ("approx_ex2", "approx_sincos", "approx_tanh", "approx_f16") or "trig" in name
        return (values * rng.choice([-1, 1], (3, n)) * (0.34 if "sincos" in name else 1) if signed else values).astype(
            dtype
        )
    kind = re.match(r"(?:from_)?(bf16|f16|f32|f64)", "f32" if name == "to_bf16_tf32" else name)
    if not kind:
        values = integers(8 * np.dtype(dtype).itemsize, n)
        if name.endswith("_div"):  # PTX leaves x / 0 and MIN / -1 undefined
            values[1][(values[1] == 0) | (values[1] == np.iinfo(dtype).max)] = 3
        return values
    values = floats(kind[1], n)
    if values.itemsize < np.dtype(dtype).itemsize:
        return values.astype(dtype) | rng.permutation(floats(kind[1], n), axis=1).astype(dtype) << 16
    return values


for path in sorted(SRC.glob("*.cu")):
    text, topic, floor = path.read_text(), path.stem.split("_")[0], 52
    for line in text.splitlines():
        if guard := re.match(r"#if __CUDA_ARCH__ >= (\d+)0", line):
            floor = int(guard[1])
        elif line.startswith("#endif"):
            floor = 52
        elif found := re.match(r"KERNEL\((\w+), (\w+), (\w+)\)", line):
            name, n = found[1], int(re.search(r"int N = (\d+)", text)[1])
            args = [operands(topic, name, TYPES[found[2]], n), fill(28 * n, TYPES[found[3]])]
            loose = 1e-2 if "16" in name else 2e-3 if "tanh" in name else 1e-5
            CASES.append(
                Case(
                    f"{topic}_{name.removeprefix('approx_')}",
                    topic,
                    path.name,
                    name,
                    (n // 128,),
                    (128,),
                    args,
                    min_arch=max(floor, {"half_fp16": 70, "half_bf16": 80}.get(path.stem, 52)),
                    **({"match": "approx", "rtol": loose, "atol": loose} if topic == "approx" else {}),
                )
            )

words = integers(32, 64 * 8 * 2)[:2, ::2].copy()
words[0, :8], words[1, :8] = 2**32 - 1, [1, 0, 0, 0, 0, 0, 0, 0]
for name, width in (("add256", 9), ("sub256", 9), ("mul256", 16), ("mad256", 10)):
    CASES.append(
        Case(f"carry_{name}", "carry", "integer_carry.cu", name, (1,), (64,), [*words, fill(64 * width, np.uint32)])
    )
lanes = rng.integers(0, 2**32, 32, np.uint32)
CASES += [
    Case(
        "integer_uniform_words",
        "integer",
        "integer_uniform.cu",
        "uniform_words",
        (8,),
        (32,),
        [lanes, fill(8 * 12 * 32, np.uint32), np.uint32(0x87654321), np.uint32(0xFEDC1357)],
    ),
    Case(
        "integer_uniform_loop",
        "integer",
        "integer_uniform.cu",
        "uniform_loop",
        (4,),
        (32,),
        [lanes, fill(128, np.uint32), np.uint64(2**63 + 12345), np.int32(40)],
    ),
]
