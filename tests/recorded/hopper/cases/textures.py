"""Textures and surfaces."""

rng = np.random.default_rng(7006)
N, f32 = 1024, np.float32


def texels(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return (rng.normal(size=shape) * 2.0 ** rng.integers(-3, 3, shape)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def sample(name, kernel, array, **options):
    places = rng.uniform(-0.4, 1.4, (N, 2)) * (1 if options.get("normalized") else 13)
    places[:256] = np.round(places[:256] * 512) / 512
    places[:32] = np.round(places[:32] * 2) / 2
    places[32:40, 0] = np.nan, np.inf, -np.inf, 1e9, -1e9, -1e-9, 1000.3, -77.7
    places = rng.integers(-9, 70, N, np.int32) if kernel == "fetch" else places.astype(f32)
    args = [array, places, np.zeros(N if kernel == "sample_first" else 4 * N, np.uint32)]
    resources = {0: {"kind": "texture", "linear_memory": kernel == "fetch", **options}}
    return Case(f"texture_{name}", "texture", "textures.cu", kernel, (N // 128,), (128,), args, resources=resources)


def surface(name, *shape):
    args = [texels(np.uint32, *shape), texels(np.uint32, *shape), np.zeros(1024, np.uint32)]
    resources = {i: {"kind": "surface"} for i in (0, 1)}
    return Case(f"texture_{name}", "texture", "textures.cu", name, (2,), (128,), args, resources=resources)


CORNERS = np.eye(4, dtype=f32)[np.arange(11)[:, None] % 2 * 2 + np.arange(13) % 2]
CASES = [
    sample("weights", "sample_2d", CORNERS, channels=4, filter="linear"),
    sample("weights_wrap", "sample_2d", CORNERS, channels=4, filter="linear", address="wrap", normalized=True),
    sample("fetch", "fetch", texels(f32, 60)),
    sample("fetch_pairs", "fetch", texels(np.int16, 60, 2), channels=2),
    sample("fetch_halves", "fetch", texels(np.float16, 60, 4), channels=4),
    sample("fetch_fractions", "fetch", texels(np.int8, 60, 4), channels=4, as_fraction=True),
    sample("first", "sample_first", texels(f32, 11, 13)),
    sample("parts", "sample_parts", texels(f32, 11, 13, 4), channels=4, address="border"),
    sample("linear_1d", "sample_1d", texels(f32, 13, 4), channels=4, filter="linear"),
    sample("linear", "sample_2d", texels(f32, 11, 13, 4), channels=4, filter="linear"),
    sample("linear_halves", "sample_2d", texels(np.float16, 11, 13, 2), channels=2, filter="linear"),
    *(
        sample(f"linear_{type}", "sample_2d", texels(type, 11, 13, 2), channels=2, filter="linear", as_fraction=True)
        for type in ("uint8", "int8", "uint16", "int16")
    ),
    *(
        sample(f"{filter}_{mode}", "sample_first", texels(f32, 11, 13), filter=filter, address=mode, normalized=True)
        for filter in ("point", "linear")
        for mode in ("wrap", "clamp", "mirror", "border")
    ),
    surface("surface_2d", 11, 12),
    surface("surface_1d", 24),
]


def unusual(dtype, *shape):
    info = np.finfo(dtype)
    odd = rng.choice([np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, -0.0, info.max, -info.max], shape)
    tiny = rng.normal(size=shape) * float(info.tiny) * 2.0 ** rng.integers(-6, 3, shape)
    return np.where(rng.random(shape) < 0.25, odd, np.where(rng.random(shape) < 0.3, -0.0, tiny)).astype(dtype)


def lowest(dtype, *shape):
    return np.where(rng.random(shape) < 0.4, np.iinfo(dtype).min, texels(dtype, *shape)).astype(dtype)


CASES += [
    *(
        sample(f"{filter}_unusual_{type}", "sample_2d", unusual(type, 11, 13, 4), channels=4, filter=filter)
        for filter in ("point", "linear")
        for type in ("float32", "float16")
    ),
    *(
        sample(f"lowest_{type}", "sample_2d", lowest(type, 11, 13, 4), channels=4, filter="linear", as_fraction=True)
        for type in ("int8", "int16")
    ),
    *(
        sample(f"{width}_{mode}", "sample_1d", texels(f32, width), filter="linear", address=mode, normalized=True)
        for width, mode in ((1500, "wrap"), (8191, "mirror"), (20011, "clamp"), (4096, "border"))
    ),
    sample("linear_edge", "sample_2d", texels(f32, 11, 13, 4), channels=4, filter="linear", address="border"),
]
