"""How the libraries round. A line has either exact values, or after `error` a relative RMS error on seeded data."""

import numpy as np
from library_probe import (
    CODE,
    DTYPE,
    LETTERS,
    SIZE,
    WORKSPACE,
    A,
    B,
    C,
    D,
    K,
    Matmul,
    N,
    T,
    X,
    Y,
    answer,
    call,
    clear,
    compute_type,
    get,
    line,
    main,
    put,
    scalar,
)

BLAS = answer("cublasCreate")
call("cublasSetWorkspace", BLAS, WORKSPACE, SIZE)
# Ties, a value above a tie, one that bfloat16 rounds up, and values beyond the range of a half.
FACTORS = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 1 + 3 * 2**-12, 1 + 3 * 2**-9, 1 + 2**-8, 1e6, 1e-7, -1 - 2**-11])


def multiply(route, kind, a, b, math=0, fast=False, batch=2):
    """The product of `a` and the transpose of `b`. `route` names the function that computes it."""
    (m, k), n = a.shape, len(b)
    source, result, compute, scale = kind.split()
    put(A, a, source), put(B, b, source)
    call("cublasSetMathMode", BLAS, math)
    one, zero = scalar(1, scale), scalar(0, scale)
    letter = next((letter for letter, name in LETTERS.items() if name == source), "")
    if route == "lt":
        product = Matmul(f"{source} {source} {result} {result} {compute} {scale}", m, n, k)
        assert not product.set("FAST_ACCUM", fast, np.int8).run()
    elif route == "ex":
        factors = A, CODE[source], k, B, CODE[source], k
        call("cublasGemmEx", BLAS, T, N, m, n, k, one, *factors, zero, D, CODE[result], m, compute_type(compute), -1)
    elif route == "strided":
        call(f"cublas{letter}gemmStridedBatched", BLAS, T, N, m, n, k, one, A, k, 0, B, k, 0, zero, D, m, m * n, batch)
    elif route == "gemv":
        call(f"cublas{letter}gemv", BLAS, T, k, m, one, A, k, B, 1, zero, D, 1)
        n = 1
    else:
        call(f"cublas{letter}gemm", BLAS, T, N, m, n, k, one, A, k, B, k, zero, D, m)
    return get(D, m * n, result).reshape(n, m).T


def factors():
    a, b = np.zeros((256, 256)), np.zeros((256, 256))
    a[: len(FACTORS), 0], b[0, 0] = FACTORS, 1
    for type in ("f32", "c32"):
        cases = [(route, "32F", math) for route in ("gemm", "strided", "gemv", "ex") for math in (0, 1, 2, 3, 4, 19)]
        modes = "32F", "32F_PEDANTIC", "32F_FAST_16F", "32F_FAST_16BF", "32F_FAST_TF32", "32F_EMULATED_16BFX9"
        cases += [(route, mode, math) for mode in modes for route, math in (("ex", 0), ("ex", 2), ("ex", 3), ("lt", 0))]
        for route, mode, math in dict.fromkeys(cases):
            found = multiply(route, f"{type} {type} {mode} {type}", a, b, math)[: len(FACTORS), 0].real
            line(f"factors.{type}.{route}.{mode}.math_{math}", *(f"{value:.8g}" for value in found))


def shapes():
    """For each k, 1 if the factors were rounded."""
    for route, mode, math in (("gemm", "32F", 3), ("lt", "32F_FAST_TF32", 0), ("strided", "32F", 3)):
        for m in (1, 2, 3, 4, 8, 16, 17, 64, 256):
            for n in (1, 2, 3, 4, 8, 16, 17, 64, 256):
                marks = []
                for k in (1, 2, 3, 4, 8, 16, 17, 32, 64, 255, 256, 1024):
                    a, b = np.zeros((m, k)), np.ones((n, k))
                    a[:, 0] = FACTORS[2]
                    marks.append(f"{k}:{int(multiply(route, f'f32 f32 {mode} f32', a, b, math)[0, 0] != FACTORS[2])}")
                line(f"rounded.{route}.{m}x{n}", *marks)


def batches():
    """For each k, 1 if the factors of a batch were rounded."""
    for batch in (8, 48):
        for m, n in ((2, 2), (4, 4), (8, 8), (16, 16), (17, 5), (32, 32), (64, 64), (128, 128)):
            marks = []
            for k in (2, 8, 16, 24, 32, 64, 128):
                a, b = np.zeros((m, k)), np.ones((n, k))
                a[:, 0] = FACTORS[2]
                marks.append(
                    f"{k}:{int(multiply('strided', 'f32 f32 32F f32', a, b, 3, batch=batch)[0, 0] != FACTORS[2])}"
                )
            line(f"rounded.batch_{batch}.{m}x{n}", *marks)


def error(name, found, exact):
    line(name, "error", f"{np.sqrt(np.mean(abs(found - exact) ** 2) / np.mean(abs(exact) ** 2)):.3g}")


def sums():
    cases = {
        "float": ("gemm", "f32 f32 32F f32"),
        "tf32": ("ex", "f32 f32 32F_FAST_TF32 f32"),
        "fast_16f": ("ex", "f32 f32 32F_FAST_16F f32"),
        "fast_16bf": ("ex", "f32 f32 32F_FAST_16BF f32"),
        "double": ("gemm", "f64 f64 64F f64"),
        "half": ("ex", "f16 f16 32F f32"),
        "bfloat": ("lt", "bf16 bf16 32F f32"),
        "half_to_float": ("ex", "f16 f32 32F f32"),
        "bfloat_to_float": ("lt", "bf16 f32 32F f32"),
        "hgemm": ("gemm", "f16 f16 16F f16"),
        "half_sums": ("lt", "f16 f16 16F f16"),
        "half_sums_pedantic": ("ex", "f16 f16 16F_PEDANTIC f16"),
        "fp8": ("lt", "e4 f32 32F f32"),
        "fp8_fast": ("lt", "e4 f32 32F f32"),
    }
    for name, (route, kind) in cases.items():
        for m, k in ((64, 32), (64, 256), (128, 1024), (32, 4096)):
            for data in ("normal", "uniform"):
                random = np.random.RandomState(k)
                a, b = (getattr(random, data)(size=(m, k)).astype(DTYPE[kind.split()[0]]) for _ in range(2))
                found = multiply(route, kind, a, b, fast=name == "fp8_fast")
                wide = np.longdouble if name == "double" else np.float64
                error(f"sums.{name}.{m}x{k}.{data}", found, a.astype(wide) @ b.astype(wide).T)


def half_sums():
    for m, k in ((16, 512), (16, 2048), (64, 512), (64, 1024), (256, 512), (256, 2048), (512, 1024), (1024, 512)):
        a, b = np.random.RandomState(k).normal(size=(2, m, k)).astype(np.float16).astype(float)
        for name, kind in (
            ("half_sums", "f16 f16 16F f16"),
            ("half_to_float", "f16 f32 32F f32"),
            ("half", "f16 f16 32F f32"),
        ):
            error(f"long_sums.{name}.{m}x{k}", multiply("ex", kind, a, b), a @ b.T)


def lt_results():
    """Products of small integers, which are exact. Each line has the status, and a checksum of each result."""

    def check(name, product, kind, *results, bias=None):
        clear()
        random = np.random.RandomState(0)
        a, b, c, d, _, scale = kind.split()
        for address, type in ((A, a), (B, b), (C, c), (X, bias or scale)):
            put(address, random.randint(-2, 3, 1 << 15), type)
        put(Y, random.randint(-128, 128, 1 << 16), "i8")
        put(Y + (1 << 20), 2.0 ** random.randint(-2, 2, 256))
        refused = product.run()
        found = (get(address, count, type).real for address, count, type in ((D, 1024, d), *results))
        line(f"result.{name}", refused, *(f"{values @ (np.arange(len(values)) % 13 + 1):.4g}" for values in found))

    single, half, quantized = "f32 f32 f32 f32 32F f32", "f16 f16 f16 f16 32F f32", "i8 i8 i8 i8 32I f32"
    scales, mask = Y + (1 << 20), (Y, 512, "i8")
    for kind in (single, half):
        type = kind[:3]
        for name in ("RELU_AUX", "RELU_AUX_BIAS", "DRELU", "DRELU_BGRAD"):
            check(f"{name}.{type}", Matmul(kind).epilogue(name), kind, mask, (X, 32, type), bias=type)
        check(f"RELU_AUX.{type}.m_20", Matmul(kind, m=20).epilogue("RELU_AUX"), kind, mask)
        check(f"broadcast_c.{type}", Matmul(kind).lay("C", "LD", 0).at(beta=scalar(1)), kind)
        check(f"by_rows.{type}", Matmul(kind, 32, 16, 8, (N, T), (1, 0, 1, 1)).at(beta=scalar(2)), kind)
    check("alpha_vector", Matmul(quantized).set("POINTER_MODE", 4).at(alpha=scales), quantized)
    check("quantized_relu_bias", Matmul(quantized).epilogue("RELU_BIAS").at(beta=scalar(1)), quantized)
    for kind in ("e4 e4 bf16 bf16 32F f32", "e4 e5 f32 f32 32F f32", "e4 e4 f16 e4 32F f32", "e4 e4 bf16 e4 32F f32"):
        _, _, c, d, *_ = kind.split()

        def scaled(kind=kind):
            return Matmul(kind).set("A_SCALE_POINTER", scales).set("B_SCALE_POINTER", scales + 256)

        check(f"scaled.{c}_{d}", scaled().set("C_SCALE_POINTER", scales + 16).at(beta=scalar(1)), kind)
        check(f"scaled_by_vectors.{c}_{d}", scaled().set("A_SCALE_MODE", 3).set("B_SCALE_MODE", 3), kind)
        check(f"gelu_input.{c}_{d}", scaled().epilogue("GELU_AUX", 32), kind, (Y, 512, c))
        if d == "e4":
            product = (
                scaled().set("D_SCALE_POINTER", scales + 32).set("AMAX_D_POINTER", scales + 1024).epilogue("RELU_BIAS")
            )
            check(f"amax.{c}_{d}", product, kind, (scales + 1024, 1, "f32"), bias=c)


def transforms():
    for name, parts in {"c16": "f16", "cb16": "bf16", "c32": "f32", "c64": "f64"}.items():
        for size in (16, 256, 4096):
            values = np.random.RandomState(size).normal(size=8192).astype(DTYPE[parts])
            plan, sides = answer("cufftCreate"), (0, 1, size, CODE[name]) * 2
            call("cufftXtMakePlanMany", plan, 1, np.int64([size]), *sides, 4096 // size, np.int64([0]), CODE[name])
            put(A, values, parts)
            call("cufftXtExec", plan, A, B, -1)
            exact = np.fft.fft(values.astype(np.longdouble).view(np.clongdouble).reshape(-1, size))
            error(f"fft.{name}.{size}", get(B, 8192, parts).view(np.complex128), exact.ravel())


def special_values():
    def shown(values):
        return (f"{value:.6g}" for value in values)

    nan, inf, result = np.nan, np.inf, np.zeros(1, np.float32)
    for values in (
        [nan, 1, 2],
        [1, nan, 2],
        [2, 1, nan],
        [nan, nan],
        [inf, nan],
        [nan, inf],
        [inf, 1],
        [0, 0],
        [3e30, 4e30],
        [3e-30, 4e-30],
    ):
        put(X, values)
        found = []
        for function in ("Isamax", "Isamin", "Snrm2", "Sasum"):
            call(f"cublas{function}", BLAS, len(values), X, 1, result)
            found.append(result.view(np.int32)[0] if function[0] == "I" else result[0])
        line(f"reductions.{','.join(shown(values))}", *shown(found))
    put(X, [1, 2, 3, 4]), put(Y, [1, 1, 1, 1])
    for step in (-1, 0):
        for function in ("Snrm2", "Sasum"):
            call(f"cublas{function}", BLAS, 3, X, step, result)
            line(f"{function}.step_{step}", *shown(result))
    call("cublasSaxpy", BLAS, 3, scalar(1), X, 0, Y, 1)
    line("axpy.step_0", *shown(get(Y, 4)))
    for name, k, alpha in (("k_0", 0, nan), ("alpha_0", 1, 0)):
        put(A, [nan]), put(C, [3])
        call("cublasSgemm", BLAS, N, N, 1, 1, k, scalar(alpha), A, 1, A, 1, scalar(2), C, 1)
        line(f"gemm.{name}", *shown(get(C, 1)))
    put(B, [nan])
    call("cublasStrsm", BLAS, 0, 0, N, 0, 1, 1, scalar(0), A, 1, B, 1)
    line("trsm.alpha_0", *shown(get(B, 1)))
    for kind, source, result_type, alphas in (
        ("i8 i8 i8 i8 32I f32", "i8", "i8", (0.5, 1.5, 2.5, -2.5, 200, -200)),
        ("e4 e4 bf16 e4 32F f32", "e4", "e4", (500, -1e9, 17, 19, nan)),
        ("e5 e4 f16 e5 32F f32", "e5", "e5", (1e6, inf)),
        ("e4 e4 f16 f16 32F f32", "e4", "f16", (1e6,)),
        ("i8 i8 i32 i32 32I i32", "i8", "i32", (3,)),
    ):
        clear()
        put(A, [1], source), put(B, [1], kind.split()[1])
        found = []
        for alpha in alphas:
            refused = Matmul(kind).at(alpha=scalar(alpha, kind.split()[-1])).run()
            found.append(-refused if refused else get(D, 1, result_type)[0])
        line(f"conversion.{source}_to_{result_type}", *shown(found))


def overwritten_inputs():
    """For each size, 1 if a transform to real numbers changed its input."""
    for kind, type in (("C2R", "c32"), ("Z2D", "c64")):
        marks = []
        for sizes in (
            [7],
            [100],
            [1000],
            [1009],
            [4096],
            [20000],
            [65536],
            [100003],
            [1, 16],
            [16, 1],
            [2, 2],
            [4, 4],
            [5, 7],
            [32, 32],
            [2, 2, 2],
            [8, 8, 8],
        ):
            count = np.prod(sizes[:-1], dtype=int) * (sizes[-1] // 2 + 1)
            put(A, values := np.arange(count) % 7 + 1, type)
            plan = answer("cufftPlanMany", len(sizes), np.int32(sizes), 0, 1, 0, 0, 1, 0, K[f"CUFFT_{kind}"], 1)
            call(f"cufftExec{kind}", plan, A, B)
            marks.append(f"{'x'.join(map(str, sizes))}:{int((get(A, count, type) != values).any())}")
        line(f"overwritten.{kind}", *marks)


main(factors, shapes, batches, sums, half_sums, lt_results, transforms, special_values, overwritten_inputs)
