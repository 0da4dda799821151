"""Barriers whose operands are in registers."""

values = np.random.default_rng(11).integers(0, 2**32, 128, np.uint32)
arguments = [values, np.zeros(384, np.uint32), np.uint32(5), np.uint32(64)]
CASES = [
    Case(f"edge_{name}", "edge", "edge_barriers.cu", name, (1,), (128,), arguments)
    for name in ("barrier_name_and_count", "barrier_name", "barrier_count")
]
