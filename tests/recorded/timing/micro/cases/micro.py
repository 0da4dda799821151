"""Each benchmark at two sizes or more. A case is named `benchmark_size`."""

SMS = 132
CASES = []


def add(name, sizes, grid=1, block=32, kernel=None, data=None, by="n", source="micro.cu", **options):
    """`by` says what the size is: the argument `n`, the `grid`, or a part of the `kernel`'s name."""
    for size in sizes:
        buffer = data(size) if data else np.zeros(1 << 14, np.uint32)
        function, blocks = (kernel or name) + str(size) * (by == "kernel"), size if by == "grid" else grid
        args = [buffer, np.int32(size if by == "n" else 0)]
        CASES.append(Case(f"{name}_{size}", "micro", source, function, (blocks,), (block,), args, **options))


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
add("dram_read", (1, 2, 4, 6, 12), SMS, 1024, data=lambda size: vectors(4096 * SMS * size))
add("dram_write", (1, 2, 4, 8, 16), SMS, 1024, data=lambda size: vectors(4096 * SMS * size))
add("straight", (64, 128, 256, 512, 1024, 2048, 4096), by="kernel")
add("jumps", (2, 6, 18), by="kernel")


def unit(*arguments, **options):
    add(*arguments, **options, source="units.cu")


def lines(count):
    return np.zeros(32 * count, np.uint32)


unit("l1_conflict", (4, 20), block=1024)
for way in ("read", "write"):
    unit(f"scattered_port_{way}", (4, 20), 1, 1024, f"scattered_{way}", lambda size: lines(1024))
    unit(f"scattered_{way}", (1, 3), SMS, 1024, data=lambda size: lines(1024 * SMS))
unit("scattered_dram", (1, 2), SMS, 1024, data=lambda size: lines(4096 * SMS * size))
unit("integer_clash", (1, 3), SMS, 128)
for kind in ("integer", "float"):
    unit(f"{kind}_single", (8, 40), SMS, 256)
for name in ("mbarrier_chain", "bulk_chain"):
    unit(name, (32, 160), block=1)
for name in ("bulk_rate", "bulk_store"):
    unit(name, (8, 40), block=1)
unit("bulk_dram", (1, 3), 4 * SMS, 1, data=lambda size: lines(256 * 4 * SMS * size))
unit("warpgroup_chain", (32, 160), block=128)
unit("warpgroup_rate", (8, 40), block=256)
for name in ("all", "apart", "near", "pairs"):
    unit(f"common_{name}", (4, 12), SMS, 1024, data=lambda size: vectors(4096 * SMS))
unit("dram_copy", (8 * SMS, 32 * SMS), block=256, data=lambda size: vectors(512 * size), by="grid")
unit("barrier_rate", (8, 40), 8 * SMS, 256)
unit("skipped_rate", (16, 80), block=1024)
unit("warpgroup_narrow", (8, 40), block=256)
unit("warpgroup_overlap", (8, 40), block=128)
unit("warpgroup_idle", (8, 40), block=128)
unit("copy_rate", (16, 80), block=512)


def memory(*arguments, **options):
    add(*arguments, **options, source="memory.cu")


def table(words):
    """Return the index of the word that each of 65,536 threads updates, followed by space for those words."""
    data = np.r_[words, np.zeros(words.max() + 1)].astype(np.uint32)
    return lambda size: data


WARP, LANE = np.divmod(np.arange(1 << 16), 32)
PATTERNS = {f"lines{count}": WARP % count * 32 + LANE for count in (1, 2, 4, 8, 16, 32, 64, 256, 1024)}
PATTERNS |= {
    f"bins{count}": np.random.default_rng(0).integers(0, count, 1 << 16) for count in (32, 256, 1024, 8192, 1 << 18)
}
PATTERNS |= {"pages8": WARP % 8 * 1024 + LANE, "twins": LANE // 2 * 2, "sectors8": LANE % 8 * 32 + LANE // 8}
PATTERNS |= {"sectors2": LANE % 16, "words": np.full(1 << 16, 0) + LANE * 32}
for name, words in PATTERNS.items():
    memory(f"integer_{name}", (2, 10), SMS, 256, "integer_pattern", table(words))
for name in ("lines1", "lines8", "twins", "bins256", "bins8192"):
    memory(f"float_{name}", (2, 10), SMS, 256, "float_pattern", table(PATTERNS[name]))
for kernel in ("shared_count", "shared_add"):
    for name in ("lines1", "twins", "bins32", "bins256", "words"):
        memory(f"{kernel}_{name}", (4, 20), 1, 1024, kernel, table(PATTERNS[name]))
for name in ("half_written", "twice_written"):
    memory(name, (4 * SMS, 16 * SMS), block=256, data=lambda size: lines(64 * size), by="grid")
memory("word_written", (2, 6), SMS, 1024, data=lambda size: lines(256 * SMS))
for name in ("l2", "l2_many", "dram", "dram_many", "walk", "aligned"):
    memory(f"lone_{name}", (8, 24), data=lambda size: lines(33 * 257))
for name in ("none", "one", "far"):
    memory(f"skewed_{name}", (16, 32), SMS, 1024, data=lambda size: vectors(1 << 16))
memory("half_lines", (4, 12), SMS, 1024, data=lambda size: vectors(8192 * SMS))
memory("short_blocks", (16 * SMS, 64 * SMS), block=256, data=lambda size: lines(8 * size), by="grid")


def wait(*arguments, **options):
    add(*arguments, **options, source="waits.cu")


for name in ("relay", "load_relay"):
    wait(name, (16, 112), block=1, by="grid")
wait("grid_sync", (4, 20), SMS, 256, cooperative=True)
wait("lock", (1, 3), 16, 1)
for name in ("pair_sync", "eight_sync", "relaxed_sync"):
    wait(name, (16, 80), 8, 128)
for name in ("empty_pairs", "empty_eights"):
    wait(name, (8, 32 * SMS, 128 * SMS), by="grid")
wait("remote_chain", (32, 160), 2, 32)
for name in ("remote_rate", "remote_store"):
    wait(name, (8, 40), 2, 1024)
for name, box in {"chain": (1, 32), "rate": (256, 32), "narrow": (256, 8)}.items():
    MAP = {0: {"kind": "tensor map", "box": box}}
    wait(f"box_{name}", (0, 1, 8, 40), block=1, data=lambda size: np.zeros((256, 256), np.float32), resources=MAP)


def contention(*arguments, **options):
    add(*arguments, **options, source="contention.cu")


def listed(words):
    """Return the index of the word that each of 135,168 threads accesses, followed by space for those words."""
    data = np.zeros(len(words) + words.max() + 512, np.uint32)
    data[: len(words)] = words
    return lambda size: data


WARP, LANE = np.divmod(np.arange(1024 * SMS), 32)
for stride in (128, 512, 2048, 2080):  # In words. Each lane has a bank of its own, or all have the same.
    contention(f"strided_hit{stride}", (4, 12), 1, 1024, "listed_hit", listed(LANE * (stride + 1)))
for stride in (32, 2048, 2080):
    for banks in (1, 32):
        WORDS = (WARP % 32 * 32 + LANE) * stride + LANE % banks
        contention(f"strided_read{stride}x{banks}", (4, 12), 1, 1024, "listed_read", listed(WORDS))
        if stride > 32:
            contention(f"strided_miss{stride}x{banks}", (4, 12), 1, 1024, "listed_miss", listed(WORDS))
for stride in (2048, 2080):  # Blocks take the columns of a matrix with 1,024 rows: a sector each, or a word each.
    for name, step in (("sectors", 8), ("words", 1)):
        WORDS = (WARP % 32 * 32 + LANE) * stride + WARP // 32 * step
        contention(f"column_{name}{stride}", (2, 6), SMS, 1024, "listed_read", listed(WORDS))
    WORDS = (WARP % 32 * 32 + LANE) * stride + WARP // 32 * 8
    contention(f"column_writes{stride}", (1, 3), SMS, 1024, "listed_write", listed(WORDS))
contention("scattered_sectors", (2, 6), SMS, 1024, data=lambda size: lines(1024 * SMS))
for count in (32, 64, 96, SMS):
    contention(f"noisy_products{count}", (16, 80), count, 1024, "noisy_products")
unit("warpgroup_everywhere", (8, 40), SMS, 256, "warpgroup_rate")
for count in (1, 8):
    contention(f"hot_lines{count}", (4, 12), SMS, 1024, "listed_read", listed(WARP % count * 32 + LANE))
contention("fill_and_shared", (8, 24), 1, 1024, data=lambda size: vectors(4096))
for name in ("l2_mixed", "l2_balanced"):
    contention(name, (4, 12), SMS, 1024, data=lambda size: vectors(4096 * SMS))
for threads in (32, 128, 256, 512, 1024):
    contention(f"dram_paced{threads}", (4, 12), SMS, threads, "dram_paced", lambda size: vectors(1024 * SMS * size))
for threads in (32, 256, 512):
    contention(f"l2_paced{threads}", (8, 24), SMS, threads, "l2_paced", lambda size: vectors(4096 * SMS))
for threads in (256, 1024):
    contention(f"copy_paced{threads}", (4, 8, 24), SMS, threads, "copy_paced", lambda size: vectors(2048 * SMS * size))
for name, pieces in {"reread": (8, 12, 16, 20), "passed": (8, 12, 16)}.items():
    for count in pieces:
        contention(f"{name}{count}", (2, 4), SMS, 1024, data=lambda size, count=count: vectors(1024 * SMS * count))
for count in (1024, 3072, 6144, 10240):
    contention(f"long_loop{count}", (2, 6), block=32)
    contention(f"busy_loop{count}", (2, 4), 1, 512, f"long_loop{count}")
for name in ("far_parameters", "near_parameters", "same_parameter", "uniform_parameters"):
    contention(name, (1, 13), block=1)
    for case in CASES[-2:]:
        case.args.append(np.zeros((), [("at", np.uint32, 960)])[()])
add("empty_shared", (SMS, 8 * SMS), block=384, kernel="empty", by="grid", shared=200_000)


def poll(*arguments, **options):
    add(*arguments, **options, source="polls.cu")


for name in ("awake", *(f"{kind}{time}" for kind in ("sleep", "nap") for time in (0, 40, 100, 350, 600, 1100))):
    poll(name, (8, 72))
for name in ("look_back", "slow_look_back"):
    poll(name, (SMS, 8 * SMS, 32 * SMS), by="grid")
for name in ("multicast2", "multicast4", "unicast2"):
    poll(name, (4, 20), 120, 1, data=lambda size: lines(256 * SMS))
poll("lone_multicast", (4, 20), 2, 1, "multicast2")
