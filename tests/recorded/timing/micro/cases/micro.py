"""Each benchmark at two sizes or more. A case is named `benchmark_size`."""

SMS = 132
CASES = []


def add(name, sizes, grid=1, block=32, kernel=None, data=None, by="n"):
    """`by` says what the size is: the argument `n`, the `grid`, or a part of the `kernel`'s name."""
    for size in sizes:
        buffer = data(size) if data else np.zeros(1 << 14, np.uint32)
        function, blocks = (kernel or name) + str(size) * (by == "kernel"), size if by == "grid" else grid
        args = [buffer, np.int32(size if by == "n" else 0)]
        CASES.append(Case(f"{name}_{size}", "micro", "micro.cu", function, (blocks,), (block,), args))


def ring(count, stride):
    links = np.zeros(count * stride, np.uint32)
    order = np.r_[0, np.random.default_rng(0).permutation(count - 1) + 1] * stride
    links[order] = np.roll(order, -1)
    return lambda size: links


def vectors(count):
    return np.zeros(4 * count, np.uint32)


add("empty", (1, SMS, 32 * SMS, 256 * SMS), by="grid")
add("full", (SMS, 8 * SMS, 64 * SMS), block=1024, kernel="empty", by="grid")
add("brief", (1, SMS, 8 * SMS, 64 * SMS), block=256, by="grid")
add("store_once", (0, 1))
add("load_once", (0, 1))
for name in ("branch", "diverge", "fence", "mufu_chain", "shuffle_chain", "redux_chain", "shared_chain"):
    add(name, (32, 288))
for name in ("global_chain", "constant_chain"):
    add(name, (32, 288), block=1)
add("constant_cold", (8, 120), block=1)
add("barrier", (32, 288), block=256)
add("l2_chain", (16, 48), block=1, data=ring(64, 1056))
add("atomic_chain", (16, 48), block=1, data=ring(64, 1056))
add("dram_chain", (2, 18), block=1, kernel="l2_chain", data=ring(256, 1056))
for unit in ("alu", "fma", "multiply", "wide", "double", "half", "mufu", "shuffle", "matrix", "shared"):
    add(f"{unit}_rate", (16, 80), block=1024)
for name in ("conflict_rate", "shared_atomic_rate", "tag_rate"):
    add(name, (4, 20), block=1024)
add("atomic_rate", (2, 10), SMS, 256)
add("atomic_clash", (1, 3), SMS, 128)
add("port_read", (8, 40), 1, 1024, "l2_read", lambda size: vectors(4096))
add("port_write", (8, 40), 1, 1024, "l2_write", lambda size: vectors(4096))
add("l2_read", (4, 12), SMS, 1024, data=lambda size: vectors(4096 * SMS))
add("l2_write", (4, 12), SMS, 1024, data=lambda size: vectors(4096 * SMS))
add("dram_read", (1, 2, 6), SMS, 1024, data=lambda size: vectors(4096 * SMS * size))
add("dram_write", (1, 2, 4, 8, 16), SMS, 1024, data=lambda size: vectors(4096 * SMS * size))
add("straight", (64, 128, 256, 512, 1024, 2048, 4096), by="kernel")
add("jumps", (2, 6, 18), by="kernel")
