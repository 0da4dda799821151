"""Variants of some kernels, each with its grid, its block and `n`. A case's name starts with its family."""

LAUNCHES = [
    *((f"filter_{way}", 4096, 256, 1024) for way in ("rows", "columns", "tiles")),
    *(("gradient_lanes", 4096, 256, rows) for rows in (16, 4096)),
    *(("gradient_threads", 128, 128, rows) for rows in (16, 4096)),
    ("scan_doubling", 8192, 256, 0),
    ("scan_shuffles", 8192, 256, 0),
    ("scan_serial", 128, 64, 0),
    ("grey_bytes", 16384, 256, 0),
    ("grey_words", 4096, 256, 0),
    *((f"charges_{way}", 256, 128, 1024) for way in ("global", "shared")),
    *((f"smooth_{way}", 128, 256, 32) for way in ("grid", "cluster", "block")),
    *((f"reverse_{way}", 1024, 256, 0) for way in ("loads", "async", "bulk")),
    *((f"gram_{side}", (128 // side) ** 2, 256, 2048) for side in (2, 4, 8)),
]
VALUES = np.random.default_rng(2).random(4 << 20, np.float32)
CASES = [
    Case(
        f"{kernel}_{n}",
        "heldout",
        "heldout.cu",
        kernel,
        (grid,),
        (block,),
        [0 * VALUES, VALUES, np.int32(n)],
        cooperative=kernel == "smooth_grid",
    )
    for kernel, grid, block, n in LAUNCHES
]
