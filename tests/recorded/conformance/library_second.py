"""A second batch, written after the first had been mended. Each line has one answer.

The seeded part changes several things at once, where the first batch changes one.
"""

import random

import numpy as np
from library_probe import (
    CODE,
    SIZE,
    WORKSPACE,
    A,
    B,
    C,
    D,
    H,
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
    discarded,
    get,
    line,
    main,
    put,
    scalar,
    status,
)

KINDS = [
    "f32 f32 f32 f32 32F f32",
    "f32 f32 f32 f32 32F_FAST_16BF f32",
    "f16 f16 f16 f16 32F f32",
    "f16 f16 f16 f16 16F_PEDANTIC f16",
    "bf16 bf16 bf16 bf16 32F_FAST_TF32 f32",
    "bf16 bf16 f32 f32 32F f32",
    "f64 f64 f64 f64 64F_PEDANTIC f64",
    "c32 c32 c32 c32 32F_FAST_TF32 c32",
    "i8 i8 i32 i32 32I i32",
    "i8 i8 i8 i8 32I f32",
    "e4 e5 bf16 bf16 32F f32",
    "e4 e4 f32 f32 32F f32",
    "e5 e4 bf16 e4 32F f32",
]
EPILOGUES = ["BIAS", "RELU", "GELU_BIAS", "RELU_AUX_BIAS", "GELU_AUX", "DGELU", "DRELU_BGRAD", "BGRADA", "BGRADB"]


def random_lt_products(seed=2, count=120):
    pick = random.Random(seed).choice
    for number in range(count):
        kind = pick(KINDS)
        m, n, k = (pick([16, 48, 64, 112, 128, 128, 40, 20, 5, 1]) for _ in range(3))
        operations = pick([(T, N)] * 4 + [(N, N), (N, T), (T, T), (H, N)])
        orders = pick([(0, 0, 0, 0)] * 5 + [(1, 1, 1, 1), (0, 1, 0, 0), (1, 0, 1, 1)])
        extra = pick([0, 0, 0, 16, 8, 3])
        epilogue, batch = pick(["DEFAULT"] * 8 + EPILOGUES), pick([1, 1, 1, 3])
        product = Matmul(kind, m, n, k, operations, orders, [extra] * 4).epilogue(epilogue).batched(batch)
        product.at(beta=scalar(pick([0, 1]), kind.split()[-1]))
        words = *kind.split(), m, n, k, *operations, *orders, extra, epilogue, batch
        line(f"lt_{number}.{'_'.join(map(str, words))}", product.outcome())


def random_gemms(seed=2, count=60):
    pick, blas = random.Random(seed).choice, answer("cublasCreate")
    for number in range(count):
        a, b, c, _, compute, scale = pick(KINDS[:11] + KINDS[8:9] * 2).split()
        b, compute = pick([b] * 9 + ["f16"]), pick([compute] * 7 + ["32F", "16F", "64F"])
        m, n, k = (pick([16, 24, 32, 32, 6, 1, 0]) for _ in range(3))
        first, second, batch = pick([N, T, H]), pick([N, N, T]), pick([None, 1, 4])
        lda, ldb, ldc = (pick([32, 32, 32, 36, 34, 16]) for _ in range(3))
        start = blas, first, second, m, n, k, scalar(1, scale), A, CODE[a], lda
        end = compute_type(compute), pick([-1, 99, 2])
        with discarded() as stream:
            call("cublasSetStream", blas, stream)
            call("cublasSetWorkspace", blas, WORKSPACE, SIZE)
            if batch:
                rest = 2048, B, CODE[b], ldb, 2048, scalar(0), C, CODE[c], ldc, 2048, batch
                result = status("cublasGemmStridedBatchedEx", *start, *rest, *end)
            else:
                result = status("cublasGemmEx", *start, B, CODE[b], ldb, scalar(0), C, CODE[c], ldc, *end)
        words = a, b, c, compute, m, n, k, first, second, lda, ldb, ldc, batch
        line(f"gemm_{number}.{'_'.join(map(str, words))}", result)


def random_plans(seed=2, count=30):
    pick = random.Random(seed).choice
    pairs = ["c32 c32", "f32 c32", "c64 f64", "c16 c16", "f16 c16", "cb16 bf16", "c32 f64", "f64 c64"]
    for number in range(count):
        source, target = pick(pairs).split()
        sizes = np.int64([pick([1, 4, 16, 16, 32, 10, 131]) for _ in range(pick([1, 1, 2, 3]))])
        embedded, stride, batch = pick([0, 0, 1]), pick([1, 1, 2, 0]), pick([1, 1, 5, 0])
        side = sizes if embedded else 0, stride, 2 * int(sizes.prod())
        working = CODE[source if source[0] == "c" else target]
        sides = *side, CODE[source], *side, CODE[target]
        result = status(
            "cufftXtMakePlanMany", answer("cufftCreate"), len(sizes), sizes, *sides, batch, np.int64([0]), working
        )
        line(f"plan_{number}.{'_'.join(map(str, (source, target, *sizes, embedded, stride, batch)))}", result)


def other_functions():
    blas, one, info = answer("cublasCreate"), scalar(1, "f64"), np.int32([0])
    calls = {
        "dgemv_transposed_lda_below_m": ("Dgemv", T, 8, 4, one, A, 4, X, 1, one, Y, 1),
        "dgemv_transposed_lda_below_n": ("Dgemv", T, 4, 8, one, A, 4, X, 1, one, Y, 1),
        "cgemv_negative_steps": ("Cgemv", H, 4, 4, one, A, 4, X, -2, one, Y, -3),
        "zgeru_short_lda": ("Zgeru", 5, 2, one, X, 1, Y, 1, A, 4),
        "dger_wide": ("Dger", 2, 50, one, X, 1, Y, 1, A, 2),
        "dgeam_b_in_place_transposed": ("Dgeam", N, T, 4, 4, one, A, 4, one, C, 4, C, 4),
        "dgeam_both_in_place": ("Dgeam", N, N, 4, 4, one, C, 4, one, C, 4, C, 4),
        "cgeam_transposed_lda_below_n": ("Cgeam", H, N, 2, 6, one, A, 2, one, B, 2, C, 2),
        "dtrsm_right_lda_below_n": ("Dtrsm", 1, 0, N, 0, 2, 6, one, A, 2, B, 2),
        "dtrsm_right_lda_below_m": ("Dtrsm", 1, 1, T, 1, 6, 2, one, A, 2, B, 6),
        "ztrsm_full": ("Ztrsm", 0, 2, N, 0, 4, 4, one, A, 4, B, 4),
        "dgemm_c_is_a": ("Dgemm", N, N, 4, 4, 4, one, A, 4, B, 4, one, A, 4),
        "dgemm_64_bit_sizes": ("Dgemm_v2_64", N, T, 4, 6, 2, one, A, 4, B, 6, one, C, 4),
        "dgemm_64_bit_short_ldb": ("Dgemm_v2_64", N, T, 4, 6, 2, one, A, 4, B, 2, one, C, 4),
        "zgemm3m_conjugate_only": ("Zgemm3m", 3, N, 4, 4, 4, one, A, 4, B, 4, one, C, 4),
        "hgemm_batched_negative_count": ("HgemmBatched", N, N, 4, 4, 4, one, A, 4, B, 4, one, C, 4, -3),
        "dgemm_strided_shared_result": ("DgemmStridedBatched", N, N, 4, 4, 4, one, A, 4, 16, B, 4, 16, one, C, 4, 0, 3),
        "zdscal_negative_step": ("Zdscal", 4, one, X, -1),
        "daxpy_same_vector": ("Daxpy", 4, one, X, 1, X, 1),
        "zgetrf_without_pivots": ("ZgetrfBatched", 4, A, 4, 0, X, 2),
        "dgetrf_short_lda": ("DgetrfBatched", 4, A, 3, D, X, 2),
        "dgetrs_no_columns_bad_ldb": ("DgetrsBatched", T, 4, 0, A, 4, D, B, 2, info, 1),
        "cgeqrf_wide": ("CgeqrfBatched", 2, 5, A, 2, B, info, 1),
        "dgels_underdetermined": ("DgelsBatched", N, 2, 5, 1, A, 2, C, 5, info, X, 1),
        "dgels_without_infos": ("DgelsBatched", N, 5, 2, 1, A, 5, C, 5, info, 0, 1),
    }
    for name, (function, *arguments) in calls.items():
        with discarded() as stream:
            call("cublasSetStream", blas, stream)
            call("cublasSetWorkspace", blas, WORKSPACE, SIZE)
            line(name, status(f"cublas{function}", blas, *arguments))


def other_descriptors():
    half, fp8, size = KINDS[2], KINDS[10], np.int64([0])
    product = Matmul(half)
    line("size_of_ld", status("cublasLtMatrixLayoutGetAttribute", product.layouts["A"], 4, 0, 0, size), size[0])
    line("get_without_any_answer", status("cublasLtMatmulDescGetAttribute", product.operation, 7, 0, 0, 0))
    line("set_on_null_descriptor", status("cublasLtMatmulDescSetAttribute", 0, 7, np.int32([1]), 4))
    line("set_negative_attribute", status("cublasLtMatmulPreferenceSetAttribute", product.preference, -1, size, 8))
    products = {
        "bias_pointer_without_epilogue": Matmul(half).set("BIAS_POINTER", X),
        "aux_pointer_without_epilogue": Matmul(half).set("EPILOGUE_AUX_POINTER", Y),
        "batched_bias_stride": Matmul(half).batched(2).epilogue("BIAS").set("BIAS_BATCH_STRIDE", 32),
        "batched_mask_stride_100": Matmul(half).batched(2).epilogue("RELU_AUX").set("EPILOGUE_AUX_BATCH_STRIDE", 4196),
        "batched_gelu_stride": Matmul(half).batched(2).epilogue("GELU_AUX").set("EPILOGUE_AUX_BATCH_STRIDE", 4096),
        "fp8_only_b_scale": Matmul(fp8).set("B_SCALE_POINTER", Y),
        "fp8_fast_with_bias": Matmul(fp8).set("FAST_ACCUM", 1, np.int8).epilogue("GELU_BIAS"),
        "fp8_scale_at_4_bytes": Matmul(fp8).set("A_SCALE_POINTER", Y + 4),
        "fp8_a_at_16_bytes": Matmul(fp8).prefer("MIN_ALIGNMENT_A_BYTES", 16).at(A=A + 48),
        "fp8_in_place": Matmul(fp8).at(C=D, beta=scalar(1)),
        "in_place_with_bias": Matmul(half).at(C=D, beta=scalar(1)).epilogue("BIAS"),
        "device_scalars_with_relu": Matmul(half).set("POINTER_MODE", 1).at(alpha=X, beta=Y).epilogue("RELU"),
        "sm_count_16": Matmul(half).set("SM_COUNT_TARGET", 16),
        "shared_a_in_a_batch": Matmul(half).batched(4).lay("A", "STRIDED_BATCH_OFFSET", 0),
        "lower_half": Matmul(KINDS[6]).set("FILL_MODE", 0),
        "scale_type_changed_later": Matmul(half).set("SCALE_TYPE", CODE["f64"]),
        "compute_type_changed_later": Matmul(half).set("COMPUTE_TYPE", compute_type("32I")),
    }
    for name, product in products.items():
        line(name, product.outcome())


def other_results():
    def show(name, values):
        line(name, *(f"{value + 0:.5g}" for value in np.ravel(values)))

    blas, number = answer("cublasCreate"), np.zeros(2, np.float64)
    put(X, [3, -7, 7, 1], "f64")
    call("cublasIdamax", blas, 4, X, 1, position := np.int32([9]))
    show("first_of_equal_maxima", position)
    call("cublasIdamin", blas, 0, X, 1, position)
    show("minimum_of_nothing", position)
    call("cublasDdot", blas, 3, X, 0, X, -1, number)
    show("dot_with_steps_0_and_minus_1", number[0])
    put(X, [1e200, 1e200], "f64")
    call("cublasDnrm2", blas, 2, X, 1, number)
    show("norm_without_overflow", number[0])
    put(X, [3 + 4j, 6], "c32")
    call("cublasIcamax", blas, 2, X, 1, position)
    show("complex_maximum", position)
    put(X, np.full(512, 20), "f16")
    call(
        "cublasDotEx",
        blas,
        512,
        X,
        CODE["f16"],
        1,
        X,
        CODE["f16"],
        1,
        half := np.zeros(2, np.float16),
        CODE["f16"],
        CODE["f32"],
    )
    show("half_dot_overflows", half[0])
    put(Y, [np.nan, 5])
    call("cublasSgemv", blas, N, 2, 0, scalar(1), A, 2, X, 1, scalar(0), Y, 1)
    show("gemv_without_columns", get(Y, 2))
    put(A, [1, 2, 3, 4]), put(B, [np.nan] * 4)
    call("cublasSgeam", blas, T, N, 2, 2, scalar(2), A, 2, scalar(0), B, 2, C, 2)
    show("geam_skips_nan", get(C, 4))
    put(X, [np.nan]), put(Y, [4])
    call("cublasSaxpy", blas, 1, scalar(0), X, 1, Y, 1)
    show("axpy_alpha_0", get(Y, 1))
    put(A, [1, 2, 2, 4]), call("cudaMemcpy", X, np.int64([A]), 8, 4)
    call("cublasSgetrfBatched", blas, 2, X, 2, D, Y, 1)
    show("singular_lu", [*get(A, 4), *get(D, 2, "i32"), *get(Y, 1, "i32")])
    for math, size in ((3, 96), (3, 5), (16, 96), (1, 24)):
        put(A, np.full(size * size, 1 + 2**-12)), put(B, np.eye(size))
        call("cublasSetMathMode", blas, math)
        call("cublasSgemm", blas, N, T, size, size, size, scalar(1), A, size, B, size, scalar(0), C, size)
        show(f"math_{math}_size_{size}_rounds", get(C, 1) == 1)
    put(A, np.full(1024, 1 + 2**-12)), put(B, np.eye(32)), put(X, np.full(32, 2**-14))
    Matmul("f32 f32 f32 f32 32F_FAST_TF32 f32").epilogue("BIAS").run()
    show("tf32_keeps_the_bias", get(D, 1) - 1)
    put(A, np.full(64 * 512, 0.1), "f16"), put(B, np.ones(64 * 512), "f16")
    Matmul("f16 f16 f16 f16 16F f16", 64, 64, 512).run()
    show("half_sum_of_tenths", get(D, 1, "f16"))
    put(A, np.tile([256] + [2**-6] * 63, 32), "e4"), put(B, np.tile([4] + [1] * 63, 32), "e4")
    Matmul("e4 e4 f32 f32 32F f32", k=64).run()
    show("fp8_sum_drops_small_terms", get(D, 1))
    clear()
    put(A, np.full(64, 2000), "f16")
    plan, sides = answer("cufftCreate"), (0, 1, 64, CODE["f16"], 0, 1, 33, CODE["c16"])
    call("cufftXtMakePlanMany", plan, 1, np.int64([64]), *sides, 1, np.int64([0]), CODE["c16"])
    call("cufftXtExec", plan, A, B, -1)
    show("half_transform_overflows", np.isfinite(get(B, 1, "f16")))
    put(A, np.arange(10), "f64")
    call("cufftExecD2Z", answer("cufftPlan1d", 5, K["CUFFT_D2Z"], 2), A, B)
    show("odd_real_batch", get(B, 6, "c64").real)
    call("cufftExecZ2D", answer("cufftPlan1d", 5, K["CUFFT_Z2D"], 2), B, B)
    show("odd_inverse_in_place", get(B, 12, "f64")[[1, 4, 6, 10]])


main(random_lt_products, random_gemms, random_plans, other_functions, other_descriptors, other_results)
