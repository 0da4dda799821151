"""Kernels compiled by Triton 3.6, which appends two scratch pointers to the arguments."""

rng = np.random.default_rng(7003)
SCRATCH = [np.uint64(0)] * 2
x = rng.normal(size=(6, 333)).astype(np.float32)
a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((128, 160), (160, 128)))
CASES = [
    Case(
        "triton_softmax",
        "triton",
        "triton_softmax.py",
        "kernel",
        (6,),
        (128,),
        [np.zeros_like(x), x, np.int32(333), *SCRATCH],
        shared=1024,
        match="approx",
        rtol=1e-5,
        atol=1e-7,
        min_arch=80,
        expect=lambda r: np.allclose(r[0].sum(1), 1),
    ),
    Case(
        "triton_matmul",
        "triton",
        "triton_matmul.py",
        "kernel",
        (2, 2),
        (128,),
        [np.zeros((128, 128), np.float32), a, b, *SCRATCH],
        shared=49152,
        min_arch=80,
        max_arch=90,
        expect=lambda r: np.array_equal(r[0], a.astype(float) @ b),
    ),
]
