"""One launch of each kernel: its threads, its block and `n`."""

M = 1 << 20
LAUNCHES = {
    "copy4": (M, 256, 0),
    "strided_copy": (M // 4, 256, 4 * M),
    "gather": (M // 2, 256, 2 * M),
    "scatter_add": (M // 2, 256, 65536),
    "naive_transpose": (M, 256, 1024),
    "gelu": (2 * M, 512, 0),
    "softmax": (M // 4, 256, 2048),
    "layer_norm": (M, 1024, 1024),
    "gemv": (65536, 128, 2048),
    "naive_gemm": (65536, 256, 256),
    "blur": (M, 256, 1024),
    "fir": (M, 256, 0),
    "black_scholes": (M, 128, M),
    "monte_carlo": (65536, 128, 200),
    "newton": (65536, 128, 16),
    "binary_search": (M // 8, 256, M),
    "gcd": (M // 4, 256, 7),
    "insertion_sort": (32768, 128, 24),
    "walsh": (M // 2, 512, 0),
    "nearest_centre": (M // 8, 256, 128),
    "compact": (M, 256, 0),
    "half_polynomial": (M // 4, 256, 256),
    "tensor_gemm": (65536, 128, 64),
    "running_sum": (16384, 64, 128),
}
VALUES = np.random.default_rng(0).random(4 * M, np.float32)
CASES = [
    Case(name, "unseen", "unseen.cu", name, (threads // block,), (block,), [np.zeros(4 * M, "f4"), VALUES, np.int32(n)])
    for name, (threads, block, n) in LAUNCHES.items()
]
