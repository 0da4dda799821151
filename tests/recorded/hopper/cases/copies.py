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
