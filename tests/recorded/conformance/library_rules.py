"""One line for each check of cuBLAS, cuBLASLt and cuFFT. Every operand is a zeroed buffer, so nothing here faults.

In cuBLAS, status 7 is INVALID_VALUE and 15 is NOT_SUPPORTED.
"""

import numpy as np
from library_probe import (
    CODE,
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
    new_stream,
    put,
    scalar,
    status,
)

FP8, HALF, FLOAT = "e4 e4 bf16 bf16 32F f32", "f16 f16 f16 f16 32F f32", "f32 f32 f32 f32 32F f32"


def show(name, product, only_ask=False):
    found, count, algorithm = product.heuristic()
    line(name, found, count, -1 if found or not count or only_ask else product.run(algorithm))


def value(name, number):
    line(name, f"{float(number):g}")


def lt_products():
    show("fp8_tn", Matmul(FP8))
    show("fp8_nn", Matmul(FP8, operations=(N, N)))
    show("fp8_nt", Matmul(FP8, operations=(N, T)))
    show("fp8_k_24", Matmul(FP8, k=24))
    show("fp8_m_3", Matmul(FP8, m=3))
    show("fp8_both_e5m2", Matmul("e5 e5 bf16 bf16 32F f32"))
    show("fp8_c_is_fp8", Matmul("e4 e4 e4 e4 32F f32"))
    show("fp8_times_half", Matmul("e4 f16 f16 f16 32F f32"))
    show("fp8_compute_16f", Matmul("e4 e4 f16 f16 16F f16"))
    show("half_times_bfloat", Matmul("f16 bf16 f32 f32 32F f32"))
    show("float_to_half", Matmul("f32 f32 f16 f16 32F f32"))
    show("c_and_d_differ", Matmul("f16 f16 f32 f16 32F f32"))
    show("scale_type_half_compute_32f", Matmul("f16 f16 f16 f16 32F f16"))
    show("int8_k_30", Matmul("i8 i8 i32 i32 32I i32", k=30))
    show("bias_by_rows", Matmul(HALF, orders=(1, 1, 1, 1)).epilogue("BIAS"))
    show("half_with_float_bias", Matmul(HALF).epilogue("BIAS").set("BIAS_DATA_TYPE", CODE["f32"]))
    put(Y, [2])
    show("float_with_a_scale", Matmul(FLOAT).set("A_SCALE_POINTER", Y))
    show("half_with_amax", Matmul(HALF).set("AMAX_D_POINTER", X))
    show("aux_ld_33", Matmul(HALF).epilogue("GELU_AUX", 33), only_ask=True)
    show("shapes_differ", Matmul(FLOAT).lay("B", "ROWS", 16).lay("B", "LD", 16), only_ask=True)


def lt_results():
    put(X, np.arange(1, 33), "bf16")
    show("fp8_to_float_with_bias", Matmul("e4 e4 f32 f32 32F f32").epilogue("BIAS"))
    value("fp8_to_float_bias_row_2", get(D, 3)[2])
    clear()
    put(X, np.full(32, 5))
    show("int8_with_bias", Matmul("i8 i8 i8 i8 32I f32").epilogue("BIAS"))
    value("int8_bias_row_0", get(D, 3, "i8")[0])
    value("int8_bias_row_2", get(D, 3, "i8")[2])
    clear()
    put(A, np.ones(1024), "e4"), put(B, np.ones(1024), "e4"), put(Y, [2])
    show("d_scale_with_bfloat_d", Matmul(FP8).set("D_SCALE_POINTER", Y))
    value("d_scale_result", get(D, 1, "bf16")[0])
    put(A, np.full(1024, np.nan)), put(B, np.ones(1024))
    show("relu", Matmul(FLOAT).epilogue("RELU"))
    value("relu_of_nan_is_nan", np.isnan(get(D, 1)[0]))


def lt_attributes():
    product, wide, narrow, size = Matmul(FLOAT), np.int64([1]), np.int32([32]), np.int64([0])
    operation, transa = product.operation, K["CUBLASLT_MATMUL_DESC_TRANSA"]
    line("set_transa_with_8_bytes", status("cublasLtMatmulDescSetAttribute", operation, transa, wide, 8))
    stride = product.layouts["A"], K["CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET"]
    line("set_batch_stride_with_4_bytes", status("cublasLtMatrixLayoutSetAttribute", *stride, narrow, 4))
    fast = K["CUBLASLT_MATMUL_DESC_FAST_ACCUM"]
    line("set_fast_accum_with_4_bytes", status("cublasLtMatmulDescSetAttribute", operation, fast, narrow, 4))
    line("set_attribute_99", status("cublasLtMatmulDescSetAttribute", operation, 99, narrow, 4))
    line("get_size_only", status("cublasLtMatmulDescGetAttribute", operation, transa, 0, 0, size))
    value("size_of_transa", size[0])
    workspace = product.preference, K["CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES"]
    line("set_workspace_with_4_bytes", status("cublasLtMatmulPreferenceSetAttribute", *workspace, narrow, 4))
    alignment = product.preference, K["CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES"]
    call("cublasLtMatmulPreferenceGetAttribute", *alignment, narrow, 4, size)
    value("default_alignment", narrow[0])


def blas_calls():
    def mixed(kind, m=32, k=32):
        a, b, c, compute, scale = kind.split()
        factors = scalar(1, scale), A, CODE[a], k, B, CODE[b], k
        return status("cublasGemmEx", blas, T, N, m, m, k, *factors, zero, C, CODE[c], m, compute_type(compute), -1)

    blas, one, zero = answer("cublasCreate"), scalar(1), scalar(0)
    line("gemm_half_times_float", mixed("f16 f32 f32 32F f32"))
    line("gemm_float_to_half", mixed("f32 f32 f16 32F f32"))
    line("gemm_half_to_bfloat", mixed("f16 f16 bf16 32F f32"))
    line("gemm_bfloat_compute_16f", mixed("bf16 bf16 bf16 16F f16"))
    line("gemm_half_to_float_compute_16f", mixed("f16 f16 f32 16F f16"))
    line("gemm_float_compute_64f", mixed("f32 f32 f32 64F f64"))
    line("gemm_double_compute_32f", mixed("f64 f64 f64 32F f32"))
    line("gemm_fp8", mixed("e4 e4 bf16 32F f32"))
    line("gemm_int8_ld_30", mixed("i8 i8 i32 32I i32", k=30))
    line("gemm_int8_to_int8", mixed("i8 i8 i8 32I i32"))
    line("gemm_int32", mixed("i32 i32 i32 32I i32"))
    # 200 * 200 is added 128 times and then taken away 128 times. A sum that is kept in half overflows on the way.
    put(A, np.tile(np.repeat([200, -200], 128), 32), "f16"), put(B, np.full(32 * 256, 200), "f16")
    mixed("f16 f16 f16 16F f16", k=256)
    value("compute_16f_stays_finite", np.isfinite(get(C, 1, "f16")[0]))
    put(A, np.full(4 << 18, -128), "i8"), put(B, np.full(4 << 18, -128), "i8")
    mixed("i8 i8 i32 32I i32", 4, 1 << 18)
    value("int8_sum_of_2_to_the_32", get(C, 1, "i32")[0])
    clear()
    line("geam_transposed_in_place", status("cublasSgeam", blas, T, N, 32, 32, one, A, 32, zero, B, 32, A, 32))
    line("geam_in_place_other_ld", status("cublasSgeam", blas, N, N, 32, 32, one, A, 64, zero, B, 32, A, 32))
    line("gemm_lda_0_when_k_is_0", status("cublasSgemm", blas, T, N, 4, 4, 0, one, A, 0, B, 0, zero, C, 4))
    put(A, [1, np.nan, 3, 2])
    call("cublasIsamax", blas, 4, A, 1, index := np.int32([0]))
    value("isamax_with_nan", index[0])
    call("cublasSscal", blas, 4, zero, A, 1)
    value("scal_0_keeps_nan", np.isnan(get(A, 2)[1]))
    put(A, [np.inf, np.nan])
    call("cublasSnrm2", blas, 2, A, 1, norm := np.float32([0]))
    value("nrm2_of_inf_and_nan_is_nan", np.isnan(norm[0]))
    line("workspace_misaligned", status("cublasSetWorkspace", blas, WORKSPACE + 16, 1 << 20))
    line("pointer_mode_7", status("cublasSetPointerMode", blas, 7))
    line("math_mode_77", status("cublasSetMathMode", blas, 77))
    line("sm_count_negative", status("cublasSetSmCountTarget", blas, -1))


def typed_plan(size, source, target, working, stride=1):
    sizes = np.int64([size])
    sides = sizes, stride, size * stride, CODE[source], sizes, 1, size, CODE[target]
    return status("cufftXtMakePlanMany", answer("cufftCreate"), 1, sizes, *sides, 1, np.int64([0]), CODE[working])


def transforms():
    c2c, c2r, plan = K["CUFFT_C2C"], K["CUFFT_C2R"], np.int32([0])
    for name, sizes in {"1d": [64], "1d_long": [1 << 17], "2d": [64, 64], "3d": [16, 16, 16]}.items():
        count = np.prod(sizes[:-1], dtype=int) * (sizes[-1] // 2 + 1)
        put(A, np.ones(count), "c32")
        call("cufftExecC2R", answer("cufftPlanMany", len(sizes), np.int32(sizes), 0, 1, 0, 0, 1, 0, c2r, 1), A, B)
        value(f"c2r_keeps_input_{name}", (get(A, count, "c32") == 1).all())
    for size in (8, 64, 100):
        clear()
        put(A, [0, 1])
        call("cufftExecC2R", answer("cufftPlan1d", size, c2r, 1), A, B)
        value(f"c2r_{size}_ignores_imaginary_dc", not get(B, 2).any())
    line("half_size_100", typed_plan(100, "c16", "c16", "c16"))
    line("half_real_stride_2", typed_plan(64, "f16", "c16", "c16", 2))
    line("float_to_double", typed_plan(64, "c32", "c64", "c64"))
    line("working_type_real", typed_plan(64, "f32", "c32", "f32"))
    line("size_0", status("cufftPlan1d", plan, 0, c2c, 1))
    line("type_99", status("cufftPlan1d", plan, 8, 99, 1))
    small = np.int32([64, 32]), 1, 4096
    line("embedding_below_size", status("cufftPlanMany", plan, 2, np.int32([64, 64]), *small, *small, c2c, 1))
    line("make_plan_twice", status("cufftMakePlan1d", answer("cufftPlan1d", 8, c2c, 1), 16, c2c, 1, np.int64([0])))
    line("r2c_on_c2c_plan", status("cufftExecR2C", answer("cufftPlan1d", 8, c2c, 1), A, B))
    clear()
    put(A, [1, 10] * 4, "c32")
    four = np.int32([4])
    line("one_embedding", status("cufftPlanMany", plan, 1, four, four, 2, 8, 0, 1, 4, c2c, 1))
    status("cufftExecC2C", plan[0], A, B, -1)
    value("one_embedding_sum", get(B, 1)[0])


def during_capture():
    stream, handle = new_stream(), np.int64([0])
    for name, *arguments in (
        ("plan", "cufftPlan1d", handle, 1 << 18, K["CUFFT_C2C"], 1),
        ("create", "cublasCreate", handle),
    ):
        call("cudaStreamBeginCapture", stream, K["cudaStreamCaptureModeGlobal"])
        line(f"{name}_during_capture", status(*arguments), status("cudaStreamEndCapture", stream, np.int64([0])))
        status("cudaGetLastError")


main(lt_products, lt_results, lt_attributes, blas_calls, transforms, during_capture)
