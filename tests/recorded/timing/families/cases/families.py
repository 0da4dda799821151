"""Variants of some kernels, each with its grid, its block and `n`. A case's name starts with its family."""

M = 1 << 20
LAUNCHES = [
    *((f"squares_{shape}", 256, 256, 4 * M) for shape in ("1x1024", "2x1024", "4x1024", "1x4096", "2x4096")),
    ("histogram_global", 4096, 256, M),
    ("histogram_copies", 4096, 256, M),
    ("histogram_shared", 128, 256, M),
    ("histogram_shared", 1024, 256, M),
    ("rows_thread", 64, 32, 2048),
    ("rows_thread", 8, 256, 2048),
    ("rows_warp", 256, 256, 2048),
    ("rows_vectors", 256, 256, 2048),
    *((f"particles_{layout}", 2048, 256, M // 2) for layout in ("together", "apart", "vectors")),
]
VALUES = np.random.default_rng(1).random(4 * M, np.float32)
CASES = [
    Case(f"{kernel}_{grid}", "families", "families.cu", kernel, (grid,), (block,), [0 * VALUES, VALUES, np.int32(n)])
    for kernel, grid, block, n in LAUNCHES
]
