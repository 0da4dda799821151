"""Tensor copies and clusters."""

rng = np.random.default_rng(7005)
u32 = np.uint32


def numbers(dtype, *shape):
    return (
        (rng.normal(size=shape) * 1000).astype(dtype)
        if np.dtype(dtype).kind == "f"
        else rng.integers(0, 120, shape, dtype)
    )


def case(name, kernel, grid, args, *maps, block=64, newest=120):
    resources = {i: {"kind": "tensor map", **options} for i, options in enumerate(maps)}
    shape = ("tensor_copies.cu", kernel, grid, (block,), args)
    return Case(f"copy_{name}", "hopper", *shape, min_arch=90, max_arch=newest, resources=resources)


def load(name, array, **options):
    corners = np.array([[0] * 5, [16, 3, 1, 1, 0], [-16, -2, -1, 0, 1], [array.shape[-1] - 16, 17, 2, 1, 1]], np.int32)
    steps = options.get("steps", [1] * array.ndim)
    size = array.itemsize * np.prod([-(-box // step) for box, step in zip(options["box"], steps, strict=True)])
    return case(name, "load_box", (4,), [array, corners, np.zeros(4096, u32), u32(array.ndim), u32(size)], options)


def write(name, kernel, array, **options):
    corners = np.array([[0] * 5, [32, 12, 0, 0, 0]], np.int32)
    return case(name, kernel, (2,), [array, corners, numbers(array.dtype, 4096 // array.itemsize)], options)


CASES = [
    load("1d", numbers(np.uint8, 304), box=[256]),
    load("2d", numbers(np.float32, 20, 48), box=[8, 20]),
    load("3d", numbers(np.float64, 3, 20, 32), box=[2, 5, 8], swizzle=64),
    load("5d", numbers(np.int32, 2, 3, 4, 20, 32), box=[2, 2, 2, 4, 24]),
    load("swizzle_32", numbers(np.uint16, 20, 48), box=[20, 16], swizzle=32),
    load("swizzle_128", numbers(np.float16, 20, 96), box=[16, 64], swizzle=128, fill_nan=True),
    load("narrow_swizzle", numbers(np.float32, 20, 48), box=[12, 8], swizzle=128, fill_nan=True),
    load("steps", numbers(np.float64, 20, 48), box=[9, 8], steps=[2, 1], fill_nan=True),
    write("store", "store_box", numbers(np.uint16, 20, 48), box=[10, 32], swizzle=64),
    write("add", "add_box", numbers(np.float32, 20, 48), box=[10, 32]),
    write("add_halves", "add_box", numbers(np.float16, 20, 48), box=[10, 32]),
    write("max", "max_box", numbers(np.int64, 20, 48), box=[10, 32]),
    case(
        "reductions",
        "bulk_reductions",
        (1,),
        [rng.integers(0, 2**32, n, u32) >> rng.integers(0, 9, n, u32) // 8 * 10 for n in (64, 896)],
    ),
    case("cluster_places", "cluster_places", (6, 4), [np.zeros(24 * 16, u32)], block=32),
    case(
        "cluster_traffic",
        "cluster_traffic",
        (8,),
        [numbers(u32, 32, 32), numbers(u32, 512), np.zeros(4096, u32)],
        {"box": [16, 16]},
        newest=100,
    ),
    case(
        "specialised_product",
        "specialised_product",
        (2, 2),
        [
            *(rng.normal(size=(n, 320)).astype(np.float16) for n in (128, 32)),
            np.zeros((128, 32), np.float32),
            u32(32),
            u32(320),
        ],
        {"box": [64, 64], "swizzle": 128},
        {"box": [16, 64], "swizzle": 128},
        block=256,
        newest=90,
    ),
]


def modes(name, kernel, grid, args, **options):
    resources = {0: {"kind": "tensor map", **options}} if options else None
    return Case(
        f"copy_{name}", "hopper", "tensor_modes.cu", kernel, grid, (64,), args, min_arch=90, resources=resources
    )


def pixels(name, array, corners, **options):
    size = array.itemsize * np.prod(options["box"])
    args = [array, np.array(corners, np.int32), np.zeros(1024 * len(corners), u32), u32(array.ndim), u32(size)]
    return modes(name, "load_pixels", (len(corners),), args, **options)


def odd_floats(*shape):
    """Ties, subnormal numbers, what rounds up to an infinity, and NaNs."""
    bits = rng.integers(0, 2**32, shape, u32)
    exponents = rng.choice(np.array([0, 0x7F800000, 0x7F7FE000, 0x3F800000], u32), shape)
    bits = np.where(rng.random(shape) < 0.5, bits & 0x807FFFFF | exponents, bits)
    bits = np.where(rng.random(shape) < 0.1, bits & 0xFF801FFF, bits)
    return np.where(rng.random(shape) < 0.3, bits & 0xFFFFF000, bits).astype(u32).view(np.float32)


HALVES = np.array([0x7FF7, 0xFFF7, 0x7FFF, 0x7C00, 0x3C00, 0xBC00, 0x4000, 0x8000], np.uint16)
CASES += [
    pixels(
        "pixels_3d",
        numbers(np.float32, 3, 11, 12),
        [[0, -2, 0, 0, 0, 0, 0, 0], [8, 4, 1, 0, 0, 3, 0, 0]],
        box=[24, 8],
        steps=[1, 2, 1],
        im2col=[[-2], [-1]],
    ),
    pixels(
        "pixels_4d",
        numbers(np.float16, 2, 5, 7, 48),
        [[0, -1, -2, 0, 0, 0, 0, 0], [32, 3, 1, 0, 0, 2, 1, 0], [16, 2, 0, 1, 0, 0, 2, 0]],
        box=[40, 32],
        im2col=[[-2, -1], [0, -1]],
        swizzle=64,
        fill_nan=True,
    ),
    pixels(
        "pixels_5d",
        numbers(np.uint8, 2, 4, 5, 7, 16),
        [[0, 0, -1, -1, 0, 0, 0, 0], [0, 3, 1, 0, 0, 1, 2, 1]],
        box=[70, 16],
        steps=[1, 1, 2, 3, 1],
        im2col=[[-1, -1, 0], [-1, -1, 1]],
    ),
    modes(
        "store_pixels",
        "store_pixels",
        (1,),
        [numbers(np.float32, 2, 5, 7, 12), np.array([8, 3, 2, 0], np.int32), numbers(np.float32, 1024)],
        box=[40, 8],
        im2col=[[0, 0], [0, -1]],
    ),
    modes("outside_products", "outside_products", (16,), [rng.choice(HALVES, 6 * 1024), np.zeros(4096, u32)]),
    load("tf32", odd_floats(20, 48), box=[16, 32], element="tf32", fill_nan=True),
    load("tf32_ftz", odd_floats(20, 48), box=[16, 32], element="tf32_ftz"),
    write("store_tf32", "store_box", odd_floats(20, 48), box=[10, 32], element="tf32"),
]


def interleaved(name, array, **options):
    """The groups of channels come after the images, and a box takes one group."""
    case = load(name, array[..., 0], **options)
    counts = [-(-box // step) for box, step in zip(options["box"], options["steps"], strict=True)]
    case.args[0], case.args[4] = array, u32(array[(0,) * (array.ndim - 1)].nbytes * np.prod(counts) // counts[1])
    case.args[1] = np.array([[0] * 5, [3, 1, 1, 1, 0], [-2, 2, -1, 0, 1]], np.int32)
    case.grid = (3,)
    case.resources[0]["interleaved"] = True
    return case


CASES += [
    interleaved("interleaved_3d", numbers(np.float16, 3, 4, 9, 8), box=[2, 3, 8], steps=[1, 1, 2]),
    interleaved(
        "interleaved_5d", numbers(np.int32, 2, 3, 3, 4, 9, 8), box=[2, 2, 2, 3, 8], steps=[1, 1, 1, 2, 1], swizzle=32
    ),
]

CASES.append(
    Case(
        "optional_load",
        "hopper",
        "optional_load.cu",
        "optional_load",
        (1,),
        (32,),
        [np.arange(100, 132, dtype=u32), np.ones(32, u32)],
        min_arch=90,
        max_arch=90,
    )
)
