"""On a GPU, time calls of cuBLAS, cuBLASLt and cuFFT over random types and shapes, and print a line of JSON for each.

    python libraries.py [SCALE]

A line has the call, as `warplens.dropin.clock.library_calls` describes it, and the microseconds between two events
around it: `cold` after L2 was filled with other clean lines, and `warm` after the same call. A `SCALE` below 1 makes
the calls fewer and smaller, to try the script out.
"""

import ctypes
import functools
import json
import math
import random
import statistics
import sys

import torch

SCALE = float(sys.argv[1]) if sys.argv[1:] else 1
REPEATS = 3 if SCALE == 1 else 1
TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "f32": torch.float32,
    "f64": torch.float64,
    "c32": torch.complex64,
    "c64": torch.complex128,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}
PRODUCTS = {"bf16": 900, "f16": 200, "tf32": 300, "f32": 400, "f64": 160, "fp8": 160, "int8": 100, "c32": 80, "c64": 80}
MOST_ELEMENTS = int(2**26 * SCALE**2)
MOST_FLOPS = {"bf16": 2**40, "f16": 2**40, "fp8": 2**40, "int8": 2**38, "tf32": 2**38}
OTHER = torch.zeros(MOST_ELEMENTS // 2, device="cuda")
CUBLAS = ctypes.CDLL("libcublas.so.13" if SCALE == 1 else None)
HANDLE = ctypes.c_void_p()
choose = random.Random(0)


@functools.cache
def pool(dtype, number):
    values = torch.randn(MOST_ELEMENTS, device="cuda", dtype=dtype if dtype.is_complex else torch.float32)
    return (values * 30 if dtype == torch.int8 else values).to(dtype)


def tensor(dtype, number, *shape):
    """Return random values. Tensors with different numbers do not overlap."""
    return pool(dtype, number)[: math.prod(shape)].view(shape)


def size(low, high, multiple=1):
    """Draw a size whose logarithm is uniform. Many are round numbers, as in real programs."""
    value = 2 ** choose.uniform(math.log2(low), math.log2(high))
    step = max(2 ** (int(math.log2(value)) - choose.choice((0, 0, 1, 2, 4))), multiple)
    return max(round(value / step), 1) * step


def microseconds(call, before):
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(REPEATS)]
    torch.cuda._sleep(int(2_000_000 * SCALE**2))  # The host gets ahead, so that its own time is not measured.
    for start, end in events:
        before()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return round(statistics.median(1000 * start.elapsed_time(end) for start, end in events), 2)


def record(call, /, **description):
    try:
        call()
    except RuntimeError as error:
        print(description, str(error)[:200], file=sys.stderr)
        return
    times = {"cold": microseconds(call, OTHER.sum), "warm": microseconds(call, call)}
    print(json.dumps(description | times, separators=(",", ":")))


def product_shape(type):
    is_narrow = type in ("fp8", "int8")
    while True:
        batch = size(2, 1024) if choose.random() < 0.25 and not is_narrow else 1
        m, n, k = (size(32, 2048 if batch > 1 else 16384, 16) for _ in "mnk")
        kind = 1 if is_narrow else choose.random()
        if kind < 0.15:
            n = size(1, 32)
        elif kind < 0.3:
            m, n, k = (each + choose.choice((0, 0, 1, 2, 3, 4)) for each in (m, n, k))
        elif kind < 0.4:
            m = n = k
        fits = batch * max(m * k, k * n, m * n) <= MOST_ELEMENTS
        if fits and 2 * batch * m * n * k <= MOST_FLOPS.get(type, 2**35):
            return batch, m, n, k


def product(type):
    """PyTorch's matrices are row-major, so its second factor is cuBLAS's A."""
    batch, m, n, k = product_shape(type)
    dtype = TYPES[type]
    layout = "TN" if type in ("fp8", "int8") else choose.choice(("NN", "NN", "TN", "TN", "NT"))
    a = tensor(dtype, 0, batch, m, k).mT if layout[0] == "T" else tensor(dtype, 0, batch, k, m)
    b = tensor(dtype, 1, batch, k, n).mT if layout[1] == "T" else tensor(dtype, 1, batch, n, k)
    torch.backends.cuda.matmul.allow_tf32 = type == "tf32"
    has_bias = False
    if type == "fp8":
        one = torch.ones((), device="cuda")
        call = functools.partial(torch._scaled_mm, b[0], a[0], one, one, out_dtype=torch.bfloat16)
    elif type == "int8":
        call = functools.partial(torch._int_mm, b[0], a[0])
    elif batch > 1:
        call = functools.partial(torch.bmm, b, a)
    elif has_bias := layout == "TN" and n > 1 and not dtype.is_complex and choose.random() < 0.4:
        call = functools.partial(torch.addmm, tensor(dtype, 2, m), b[0], a[0])
    else:
        call = functools.partial(torch.mm, b[0], a[0])
    record(call, call="gemm", type=type, batch=batch, sizes=[m, n, k], layout=layout, bias=has_bias)


def transform():
    type = choose.choice(("f32", "f32", "f32", "f32", "f64", "f64", "f16"))
    kind = choose.choice(("c2c", "c2c", "r2c", "c2r"))
    while True:
        rank = choose.choice((1, 1, 1, 2, 2, 3))
        sizes = [size(16, (2**22, 8192, 512)[rank - 1]) for _ in range(rank)]
        style = 0 if type == "f16" else choose.random()
        if style < 0.55:
            sizes = [2 ** round(math.log2(each)) for each in sizes]
        elif style < 0.7:
            sizes = [each + choose.randrange(8) for each in sizes]
        batch = choose.choice((1, size(1, 2**16), size(1, 2**16)))
        if batch * math.prod(sizes) <= MOST_ELEMENTS // 4:
            break
    fft = ctypes.CDLL("libcufft.so.12" if SCALE == 1 else None)
    real, complex = {"f16": (2, 6), "f32": (0, 4), "f64": (1, 5)}[type]
    types = [real if letter == "r" else complex for letter in kind[::2]]
    plan, workspace, long = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_longlong
    fft.cufftCreate(ctypes.byref(plan))
    sides = [each for side in types for each in (None, long(1), long(0), side)]
    shape = rank, (long * rank)(*sizes)
    if not fft.cufftXtMakePlanMany(plan, *shape, *sides, long(batch), ctypes.byref(workspace), complex):
        data = [address(pool(TYPES[type], number)) for number in (3, 4)]
        call = functools.partial(checked, fft.cufftXtExec, plan, *data, 1 if kind == "c2r" else -1)
        record(call, call=kind, type=type, batch=batch, sizes=sizes)
    fft.cufftDestroy(plan)


def address(values):
    return ctypes.c_void_p(values.data_ptr())


def checked(function, *arguments):
    if status := function(*arguments):
        raise RuntimeError(f"status {status}")


def blas(name):
    """Time one of cuBLAS's other functions."""
    type = choose.choice(("f32", "f64"))
    dtype = TYPES[type]
    x, y, z = (address(pool(dtype, number)) for number in (3, 4, 5))
    scalars = torch.tensor([0.5, 0], dtype=dtype, device="cuda")
    alpha, zero = address(scalars), address(scalars[1:])
    side = math.isqrt(MOST_ELEMENTS)
    count, m, n, batch = size(64, MOST_ELEMENTS), size(16, side), size(16, side), 1
    layout = choose.choice("NT") if name in ("gemv", "geam") else "N"
    turn = int(layout == "T")
    if name.endswith("Batched"):
        m, n = size(4, min(256, side // 2)), size(1, 64)
        batch = size(1, min(4096, MOST_ELEMENTS // max(m, n) ** 2 + 1))
        batch = max(min(batch, MOST_ELEMENTS // (m * max(m, n))), 1)
    steps = torch.arange(batch, device="cuda") * m * max(m, n) * dtype.itemsize
    tables = [steps + each.value for each in (x, y, z)]
    xs, ys, zs = map(address, tables)
    integers = torch.ones(2, batch * m, dtype=torch.int32, device="cuda")
    pivots, infos, info = address(integers[0]), address(integers[1]), ctypes.byref(ctypes.c_int())
    sizes, arguments = {
        "axpy": ([count], (count, alpha, x, 1, y, 1)),
        "scal": ([count], (count, alpha, z, 1)),
        "copy": ([count], (count, x, 1, y, 1)),
        "dot": ([count], (count, x, 1, y, 1, z)),
        "nrm2": ([count], (count, x, 1, z)),
        "asum": ([count], (count, x, 1, z)),
        "gemv": ([m, n], (turn, m, n, alpha, x, m, y, 1, zero, z, 1)),
        "ger": ([m, n], (m, n, alpha, x, 1, y, 1, z, m)),
        "geam": ([m, n], (turn, 0, m, n, alpha, x, n if turn else m, alpha, y, m, z, m)),
        "trsm": ([m, n], (0, 0, 0, 0, m, n, alpha, x, m, z, m)),
        "trsmBatched": ([m, n], (0, 0, 0, 0, m, n, alpha, xs, m, zs, m, batch)),
        "getrfBatched": ([m, m], (m, zs, m, pivots, infos, batch)),
        "getrsBatched": ([m, n], (0, m, n, xs, m, pivots, zs, m, info, batch)),
        "geqrfBatched": ([m, m], (m, m, zs, m, ys, info, batch)),
    }[name]
    for number in (3, 4, 5):
        pool(dtype, number).normal_()
    version = "" if name.endswith(("geam", "Batched")) else "_v2"
    function = getattr(CUBLAS, f"cublas{'S' if type == 'f32' else 'D'}{name}{version}")
    call = functools.partial(checked, function, HANDLE, *arguments)
    record(call, call=name, type=type, batch=batch, sizes=sizes, layout=layout)


def main():
    record(lambda: None, call="nothing")
    for type, count in PRODUCTS.items():
        for _ in range(math.ceil(count * SCALE)):
            product(type)
    for _ in range(math.ceil(500 * SCALE)):
        transform()
    checked(CUBLAS.cublasCreate_v2, ctypes.byref(HANDLE))
    with_device_scalars = "axpy scal copy dot nrm2 asum gemv gemv gemv ger geam trsm trsmBatched"
    for pointer_mode, names in ((1, with_device_scalars), (0, "getrfBatched geqrfBatched getrsBatched")):
        checked(CUBLAS.cublasSetPointerMode_v2, HANDLE, pointer_mode)
        for name in names.split():
            for _ in range(math.ceil(32 * SCALE)):
                blas(name)


main()
