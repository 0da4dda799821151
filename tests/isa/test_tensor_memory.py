"""`tcgen05`, tested against NumPy and the layouts that the PTX ISA gives. No GPU has recorded these."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest
from support import DATA, command
from support import quick_cuda as cuda

import warplens

SOURCE = (DATA / "blackwell/tensor_memory.cu").read_text()
B_START = 8192
F16, F32, S32 = range(3)
ADDS, OVERWRITES = "1", "0"
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
rng = np.random.default_rng(0)


def source(**macros):
    return "".join(f"#define {name} {text}\n" for name, text in macros.items()) + SOURCE


@functools.cache
def frame(**macros):
    return cuda(source(**macros), arch="sm_100a")


def mma(kind, tail="p", adds=ADDS, a="%1", form="", before=""):
    """Return an MMA statement. D is at column 0, and `%4` is column 32, for any other operand in tensor memory."""
    text = f'{before}tcgen05.mma{form}." GROUP ".kind::{kind} [%0], {a}, %2, {"[%4], " * ("sp" in form)}%3, {tail};'
    inputs = '"r"(all), "l"(a), "l"(b), "r"(kind), "r"(all + 32)'
    return f'asm volatile("{{ .reg .pred p; setp.ne.u32 p, {adds}, 0; {text} }}" :: {inputs})'


def described(total, left, right, rows=128, columns=32, more=0):
    return total << 4 | left << 7 | right << 10 | columns >> 3 << 17 | rows >> 4 << 24 | more


def whole(type, *shape):
    return rng.integers(0 if type is np.uint8 else -3, 4, shape).astype(type)


def in_cores(matrix, across=False):
    """Lay a matrix out in core matrices with no swizzle; return its bytes and its descriptor's offsets.

    With `across`, its rows lie along memory.
    """
    rows, depth = matrix.shape
    each = 16 // matrix.itemsize
    if across:
        cores = matrix.reshape(rows // each, each, depth // 8, 8).transpose(0, 2, 3, 1)
    else:
        cores = matrix.reshape(rows // 8, 8, depth // each, each).transpose(0, 2, 1, 3)
    return np.frombuffer(cores.tobytes(), np.uint8), 1 << 46 | 8 * cores.shape[1] << 32 | 8 << 16


def arguments(columns, lefts, rights, kind=0, across=False, words=None):
    image = np.zeros((len(lefts), 2, B_START), np.uint8)
    for block, matrices in enumerate(zip(lefts, rights, strict=True)):
        (left, a), (right, b) = (in_cores(matrix, across) for matrix in matrices)
        image[block, 0, : len(left)] = left
        image[block, 1, : len(right)] = right
    words = np.zeros((128, 8), np.uint32) if words is None else words
    return columns.view(np.uint32), image, words, a, b + (B_START >> 4), kind


def run(kernel, columns, a, b, *more, **options):
    """Run a kernel, and check that a watched run of it has no finding."""
    blocks = len(columns) // 128
    given = arguments(columns.copy(), np.split(a, blocks), np.split(b, blocks), *more, **options)
    kernel(blocks, 128, given)
    again = arguments(columns.copy(), np.split(a, blocks), np.split(b, blocks), *more, **options)
    assert [finding.message for finding in kernel.check(blocks, 128, again)] == []
    return given[0].view(columns.dtype)


def product(a, b):
    return a.astype(float) @ b.astype(float).T


NOTHING = np.zeros((8, 16), np.uint8)
# For a thread and a register, the lane and the column.
SHAPES = {
    "32x32b.x8": lambda t, r: (t, r),
    "16x64b.x8": lambda t, r: (t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2),
    "16x128b.x4": lambda t, r: (t // 4 + 8 * (r % 2), 4 * (r // 2) + t % 4),
    "16x256b.x2": lambda t, r: (t // 4 + 8 * (r // 2 % 2), 8 * (r // 4) + 2 * (t % 4) + r % 2),
    "16x32bx2.x8": lambda t, r: (t % 16, r + 8 * (t // 16)),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("packs", [False, True])
def test_loads_and_stores(shape, packs):
    """Each warp loads from column 0, and stores the complement at column 32."""
    registers = "{" + ", ".join(f"%{i}" for i in range(8)) + "}"
    place = "[%8]" + f", {8 << packs}" * ("bx2" in shape)
    load = f"tcgen05.ld.sync.aligned.{shape}{'.pack::16b' * packs}.b32 {registers}, {place};"
    store = f"tcgen05.st.sync.aligned.{shape}{'.unpack::16b' * packs}.b32 {place}, {registers};"
    outputs = ", ".join(f'"=r"(words[{i}])' for i in range(8))
    inputs = ", ".join(f'"r"(~words[{i}])' for i in range(8))
    work = f'asm volatile("{load} tcgen05.wait::ld.sync.aligned;" : {outputs} : "r"(own));'
    work += f'asm volatile("{store} tcgen05.wait::st.sync.aligned;" :: {inputs}, "r"(own + 32))'
    columns = rng.integers(0, 1 << 32, (128, 64), np.uint32)
    words = np.zeros((128, 8), np.uint32)
    got = run(frame(WORK=work), columns, NOTHING, NOTHING, words=words)

    thread, register = np.indices(words.shape)
    lane, column = SHAPES[shape](thread % 32, register)
    lane = lane + thread // 32 * 32
    wanted = columns.copy()
    if packs:
        assert (words == columns[lane, 2 * column] & 0xFFFF | columns[lane, 2 * column + 1] << 16).all()
        wanted[lane, 32 + 2 * column] = ~words & 0xFFFF
        wanted[lane, 33 + 2 * column] = ~words >> 16
    else:
        assert (words == columns[lane, column]).all()
        wanted[lane, 32 + column] = ~words
    assert (got == wanted).all()


@pytest.mark.parametrize(
    ("kind", "left", "right", "codes"),
    [
        ("f16", np.float16, np.float16, (F32, 0, 0)),
        ("f16", ml_dtypes.bfloat16, ml_dtypes.bfloat16, (F32, 1, 1)),
        ("tf32", np.float32, np.float32, (F32, 2, 2)),
        ("f8f6f4", E4M3, E5M2, (F32, 0, 1)),
        ("i8", np.int8, np.uint8, (S32, 1, 0)),
    ],
)
def test_products_of_every_kind(kind, left, right, codes):
    depth = 32 // np.dtype(left).itemsize
    a, b, c = whole(left, 128, depth), whole(right, 32, depth), whole(np.int32 if kind == "i8" else np.float32, 128, 64)
    got = run(frame(START=mma(kind)), c, a, b, described(*codes))
    assert (got[:, :32] == c[:, :32] + product(a, b)).all()
    assert (got[:, 32:] == c[:, 32:]).all()


@pytest.fixture
def halves():
    return whole(np.float16, 128, 16), whole(np.float16, 32, 16), whole(np.float32, 128, 64)


def test_transposed_and_negated(halves):
    a, b, c = halves
    got = run(frame(START=mma("f16")), c, a, b, described(F32, 0, 0, more=3 << 15 | 1 << 13), across=True)
    assert (got[:, :32] == c[:, :32] - product(a, b)).all()


def test_64_rows_take_the_first_16_lanes_of_each_warp(halves):
    a, b, c = halves
    got = run(frame(START=mma("f16")), c, a[:64], b, described(F32, 0, 0, rows=64))
    c.reshape(4, 32, 64)[:, :16, :32] += product(a[:64], b).reshape(4, 16, 32)
    assert (got == c).all()


def test_masked_lanes_and_a_halved_sum(halves):
    a, b, c = halves
    masks = ".reg .b32 m<3>; mov.b32 m0, 0; mov.b32 m1, 5; mov.b32 m2, 0xffff0000; "
    got = run(frame(START=mma("f16", "{m1, m0, m2, m0}, p, 2", before=masks)), c, a, b, described(F32, 0, 0))
    changed = np.setdiff1d(np.arange(128), [0, 2, *range(80, 96)])
    c[changed, :32] = (c[:, :32] / 4 + product(a, b))[changed]
    assert (got == c).all()


def test_a_is_copied_to_tensor_memory_and_multiplied_from_there(halves):
    a, b, c = halves
    start = mma("f16", adds=OVERWRITES, a="[%4]", before="tcgen05.cp.cta_group::1.128x256b [%4], %1; ")
    got = run(frame(START=start), c, a, b, described(F32, 0, 0))
    assert (got[:, 32:40].view(np.float16) == a).all()
    assert (got[:, :32] == product(a, b)).all()


@pytest.mark.parametrize(
    ("shape", "parts"),
    [("128x128b", [0, 1, 2, 3]), ("32x128b.warpx4", [0, 0, 0, 0]), ("64x128b.warpx2::02_13", [0, 1, 0, 1])],
)
def test_copies_to_several_warps(shape, parts):
    a = rng.integers(0, 1 << 32, (128, 4), np.uint32)
    start = f'asm volatile("tcgen05.cp.cta_group::1.{shape} [%0], %1;" :: "r"(all), "l"(a))'
    got = run(frame(START=start), np.zeros((128, 64), np.uint32), a, NOTHING)
    assert (got[:, :4] == a.reshape(4, 32, 4)[parts].reshape(128, 4)).all()


def test_a_sparse_product():
    """Of each four bytes of a row, a nibble of that lane's metadata names the two that are stored."""
    a, b, c = whole(np.int8, 128, 32), whole(np.int8, 32, 64), whole(np.int32, 128, 64)
    places = np.sort(rng.random((128, 16, 4)).argsort()[..., :2])
    nibbles = places[..., 0] | places[..., 1] << 2
    c[:, 32:34] = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8).view(np.int32)
    dense = np.zeros((128, 16, 4), np.int8)
    np.put_along_axis(dense, places, a.reshape(128, 16, 2), axis=2)
    got = run(frame(START=mma("i8", form=".sp")), c, a, b, described(S32, 1, 1, more=1 << 2))
    assert (got[:, :32] == c[:, :32] + product(dense.reshape(128, 64), b)).all()


def test_stationary_weights_share_out_the_columns():
    a, b, c = whole(np.float16, 64, 16), whole(np.float16, 64, 16), whole(np.float32, 128, 64)
    got = run(frame(START=mma("f16", form=".ws")), c, a, b, described(F32, 0, 0, rows=64, columns=64))
    assert (got[:, :32] == c[:, :32] + np.vstack(np.hsplit(product(a, b), 2))).all()


def test_a_pair_of_blocks_each_has_half_of_a_and_of_b():
    a, b, c = whole(np.float16, 256, 16), whole(np.float16, 32, 16), whole(np.float32, 256, 64)
    got = run(frame(GROUP='"cta_group::2"', BLOCKS=2, START=mma("f16")), c, a, b, described(F32, 0, 0, rows=256))
    assert (got[:, :32] == c[:, :32] + product(a, b)).all()


@pytest.fixture
def launch(halves):
    a, b, c = halves
    return 1, 128, arguments(c, [a], [b], described(F32, 0, 0))


@pytest.mark.parametrize(
    ("planted", "kind", "words"),
    [
        ({"NO_STORE_WAIT": 1}, "tensor-memory", "before any wait has covered the STTM"),
        ({"NO_PRODUCT_WAIT": 1}, "tensor-memory", "before any wait has covered the UTCHMMA"),
        ({"FILLED": 16}, "uninitialized", "adds a product to column 16 .* never written"),
        ({"FILLED": 65}, "tensor-memory", "column 64 .* not allocated"),
        ({"NO_FREE": 1}, "tensor-memory", "has not freed"),
    ],
)
def test_a_watched_run_finds(planted, kind, words, launch):
    blocks, threads, (columns, *rest) = launch
    roomy = np.pad(columns, ((0, 1), (0, 0)))
    found = frame(START=mma("f16"), **planted).check(blocks, threads, (roomy, *rest))
    assert {finding.kind for finding in found} == {kind}
    assert any(re.search(words, finding.message) for finding in found)


def test_faults(launch):
    blocks, threads, given = launch
    with pytest.raises(warplens.KernelFault, match="has not freed") as caught:
        frame(START=mma("f16"), NO_FREE=1)(*launch)
    assert caught.value.kind == "tensor-memory"
    with pytest.raises(warplens.KernelFault, match="no valid shape or types"):
        frame(START=mma("f16"))(blocks, threads, (*given[:-1], described(F32, 0, 0, rows=96)))


def test_every_verb(launch, tmp_path, capsys):
    kernel = frame(START=mma("f16"))
    assert "UTCHMMA" in str(kernel.trace(*launch))
    path = tmp_path / "product.cu"
    path.write_text(source(START=mma("f16")))
    for only in ([], ["--only", "pseudocode"]):
        status, out, _ = command(capsys, "explain", path, "--arch", "sm_100a", *only)
        assert status == 0 and "tensor" in out and "not modelled" not in out
    assert kernel.time(*launch, gpu="h100").cycles > 0


def births(columns, a, b, kind, **macros):
    """Return the kind and the count of each finding under `--floats`, and whether it was born in a product."""
    blocks = len(columns) // 128
    given = arguments(columns.copy(), np.split(a, blocks), np.split(b, blocks), kind)
    found = frame(**macros).check(blocks, 128, given, floats=True)
    return [(each.kind, each.count, "matrix product" in each.message) for each in found]


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize(
    ("place", "value", "count"),
    [("a", np.inf, 0), ("b", np.inf, 0), ("c", np.inf, 0), ("c", np.nan, 0), ("other row", np.inf, 1), ("a", 1, 1)],
)
def test_an_overflow_is_born_in_a_sum_that_no_operand_explains(place, value, count, blocks):
    """Only the sum in the last block's row 90, and in column 21, is too large for a half."""
    a, b, c = np.ones((128 * blocks, 16), np.float16), np.ones((32, 16), np.float16), np.zeros((128 * blocks, 128), "e")
    a[-38, 0] = b[21, 0] = 300
    array, at = {"a": (a, (-38, 9)), "b": (b, (21, 9)), "c": (c, (-38, 42)), "other row": (a, (-46, 9))}[place]
    array[at] = value
    pair = {"GROUP": '"cta_group::2"', "BLOCKS": 2} if blocks == 2 else {}
    kind = described(F16, 0, 0, rows=128 * blocks)
    assert births(c, a, b, kind, **pair, START=mma("f16")) == [("overflow", 1, True)] * count


BORN_IN_A_COLUMN = (
    'asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1}; tcgen05.wait::st.sync.aligned;"'
    ' :: "r"(own + 3), "f"(1 / __uint_as_float(columns[3])))'
)
BORN_IN_A = (
    "if (threadIdx.x == 9) *(float*)&matrices[5] = 1 / __uint_as_float(columns[3]);"
    'asm volatile("fence.proxy.async;" ::: "memory")'
)
THROUGH_A_COPY = mma("tf32", adds=OVERWRITES, a="[%4]", before="tcgen05.cp.cta_group::1.128x256b [%4], %1; ")


@pytest.mark.parametrize(
    ("work", "start", "count"),
    [
        (BORN_IN_A_COLUMN, mma("tf32"), 1),
        (BORN_IN_A_COLUMN, mma("tf32", adds=OVERWRITES), 0),
        (BORN_IN_A, mma("tf32"), 32),
        (BORN_IN_A, THROUGH_A_COPY, 33),
    ],
    ids=["addend", "overwritten", "factor", "copied factor"],
)
def test_an_infinity_is_followed_through_tensor_memory(work, start, count):
    a, b, c = np.ones((128, 8), np.float32), np.ones((32, 8), np.float32), np.ones((128, 64), np.float32)
    c[9, 3] = 0
    expected = [("overflow", count, False)] if count else []
    assert births(c, a, b, described(F32, 2, 2), WORK=work, START=start) == expected
