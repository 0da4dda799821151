"""Call cuBLAS, cuBLASLt and cuFFT on seeded data, and print each result's numbers as a line of JSON."""

import json

import numpy as np
from library_probe import H, K, N, T, answer, call, status

TYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128, "H": np.float16}
F16, F32, I8, I32 = (K[f"CUDA_R_{name}"] for name in ("16F", "32F", "8I", "32I"))
RANDOM = np.random.RandomState(0)


class Buffer:
    def __init__(self, array):
        self.array = np.ascontiguousarray(array)
        self.address = answer("cudaMalloc", self.array.nbytes)
        call("cudaMemcpy", self, self.array, self.array.nbytes, 4)

    def __int__(self):
        return self.address

    def read(self):
        call("cudaDeviceSynchronize")
        call("cudaMemcpy", self.array, self, self.array.nbytes, 4)
        return self.array

    def pointers(self, count):
        return Buffer(self.address + np.arange(count, dtype=np.uint64) * (self.array.nbytes // count))


def data(count, dtype=np.float32):
    values = eighths(count)
    return Buffer((values + 1j * eighths(count) if np.dtype(dtype).kind == "c" else values).astype(dtype))


def eighths(count):
    return RANDOM.randint(-16, 17, count) / 8


def show(name, *results):
    arrays = [np.ravel(each.read() if isinstance(each, Buffer) else each) for each in results]
    parts = [np.concatenate([a.real, a.imag]) if a.dtype.kind == "c" else a for a in arrays]
    print(json.dumps([name, [float(f"{x:.5g}") for part in parts for x in part.tolist()]]))


def vectors(blas, letter, dtype):
    x, y, result = data(8, dtype), data(8, dtype), np.zeros(1, dtype)
    is_complex = letter in "CZ"
    for name in ("dotu", "dotc") if is_complex else ("dot",):
        call(f"cublas{letter}{name}", blas, 4, x, 2, y, -1, result)
        show(letter + name, result)
    for name in ("nrm2", "asum"):
        prefix = {"C": "Sc", "Z": "Dz"}.get(letter, letter)
        call(f"cublas{prefix}{name}", blas, 4, x, 2, size := np.zeros(1, result.real.dtype))
        show(letter + name, size)
    call(f"cublasI{letter.lower()}amax", blas, 8, x, 1, position := np.zeros(1, np.int32))
    call(f"cublas{letter}axpy", blas, 3, np.array(2, dtype), x, -2, y, 3)
    call(f"cublas{letter}scal", blas, 4, np.array(-3, dtype), x, 2)
    call(f"cublas{letter}swap", blas, 2, x, 1, y, 4)
    show(letter + "axpy scal swap", position, x, y)


def products(blas, letter, dtype):
    alpha, beta, zero = (np.array(value, dtype) for value in (1.5, -2, 0))
    a, b = data(32, dtype), data(32, dtype)
    for first, second in ((N, H), (T, N)):
        call(f"cublas{letter}gemm", blas, first, second, 2, 3, 4, alpha, a, 4, b, 5, beta, c := data(9, dtype), 3)
        show(f"{letter}gemm {first}{second}", c)
    c = Buffer(np.full(8, np.nan, dtype))
    call(f"cublas{letter}gemmStridedBatched", blas, N, T, 2, 2, 3, alpha, a, 2, 16, b, 2, 0, zero, c, 2, 4, 2)
    show(letter + "strided", c)
    call(
        f"cublas{letter}gemmBatched",
        blas,
        T,
        N,
        2,
        2,
        3,
        alpha,
        a.pointers(2),
        3,
        b.pointers(2),
        4,
        beta,
        c.pointers(2),
        2,
        2,
    )
    show(letter + "batched", c)
    if letter != "H":
        call(f"cublas{letter}gemv", blas, H, 3, 2, alpha, a, 4, b, 2, beta, c, -1)
        call(f"cublas{letter}{'gerc' if letter in 'CZ' else 'ger'}", blas, 2, 2, alpha, a, 1, b, 3, c, 3)
        show(letter + "gemv ger", c)
        call(f"cublas{letter}geam", blas, H, N, 2, 3, alpha, a, 3, beta, b, 2, c, 2)
        show(letter + "geam", c)


def solvers(blas, letter, dtype):
    def matrices():
        return Buffer(data(18, dtype).read() + np.tile(5 * np.eye(3, dtype=dtype)[[1, 0, 2]].ravel() + 3, 2))

    a, b, info = matrices(), data(12, dtype), np.zeros(1, np.int32)
    call(f"cublas{letter}trsm", blas, 1, 0, H, 0, 2, 3, np.array(2, dtype), a, 3, b, 2)
    call(
        f"cublas{letter}trsmBatched", blas, 0, 1, N, 1, 3, 2, np.array(1, dtype), a.pointers(2), 3, b.pointers(2), 3, 2
    )
    show(letter + "trsm", b)
    pivots, infos = Buffer(np.zeros(6, np.int32)), Buffer(np.ones(2, np.int32))
    call(f"cublas{letter}getrfBatched", blas, 3, a.pointers(2), 3, pivots, infos, 2)
    call(f"cublas{letter}getrsBatched", blas, T, 3, 2, a.pointers(2), 3, pivots, b.pointers(2), 3, info, 2)
    show(letter + "lu", a, pivots, infos, b)
    a, taus = matrices(), data(4, dtype)
    call(f"cublas{letter}geqrfBatched", blas, 3, 2, a.pointers(2), 3, taus.pointers(2), info, 2)
    show(letter + "qr", a, taus)
    call(f"cublas{letter}gelsBatched", blas, N, 3, 2, 1, matrices().pointers(2), 3, b.pointers(2), 3, info, infos, 2)
    show(letter + "gels", b.read().reshape(2, 6)[:, :2], infos)


def mixed(blas):
    a, b, c = data(64, np.float16), data(64, np.float16), data(16)
    scales = Buffer(np.float32([2, 0.5]))
    call("cublasSetPointerMode", blas, 1)
    factors = a, F16, 4, 16, b, F16, 4, 32
    compute = K["CUBLAS_COMPUTE_32F"]
    call(
        "cublasGemmStridedBatchedEx",
        blas,
        N,
        N,
        2,
        2,
        4,
        scales,
        *factors,
        scales.address + 4,
        c,
        F32,
        2,
        4,
        2,
        compute,
        -1,
    )
    call("cublasSdot", blas, 4, c, 1, c, 1, c.address + 60)
    show("mixed on the device", c)
    call("cublasSetPointerMode", blas, 0)
    a, b = (Buffer(RANDOM.randint(-128, 128, 64).astype(np.int8)) for _ in range(2))
    c = Buffer(np.ones(16, np.int32))
    one = np.ones(1, np.int32)
    call("cublasGemmEx", blas, T, N, 4, 4, 16, one, a, I8, 16, b, I8, 16, one, c, I32, 4, K["CUBLAS_COMPUTE_32I"], -1)
    show("integers", c)
    show("short rows", np.array(status("cublasSgemm", blas, N, N, 4, 4, 4, one, c, 3, c, 4, one, c, 4)))


def epilogue(name, second_operation=N):
    def choose(attribute, value, dtype):
        given = np.array(value, dtype)
        call("cublasLtMatmulDescSetAttribute", operation, K[f"CUBLASLT_MATMUL_DESC_{attribute}"], given, given.nbytes)

    library, operation = answer("cublasLtCreate"), answer("cublasLtMatmulDescCreate", K["CUBLAS_COMPUTE_32F"], F32)
    a, b, c, d, auxiliary, bias = (data(size) for size in (64, 64, 32, 32, 32, 8))
    choose("EPILOGUE", K[f"CUBLASLT_EPILOGUE_{name}"], np.int32)
    choose("TRANSB", second_operation, np.int32)
    if "BIAS" in name or "BGRAD" in name:
        choose("BIAS_POINTER", bias.address, np.int64)
    if "AUX" in name or "DGELU" in name:
        choose("EPILOGUE_AUX_POINTER", auxiliary.address, np.int64)
        choose("EPILOGUE_AUX_LD", 8, np.int64)
    shapes = (8, 8), (4, 8) if second_operation == T else (8, 4), (8, 4)
    first, second, third = (answer("cublasLtMatrixLayoutCreate", F32, *shape, shape[0]) for shape in shapes)
    alpha, beta, room = np.array(0.5, np.float32), np.array(name == "BIAS", np.float32), data(1 << 20)
    algorithm, count = np.zeros(16, np.int64), np.zeros(1, np.int32)
    layouts = first, second, third, third
    preference = answer("cublasLtMatmulPreferenceCreate")
    limit = K["CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES"]
    call("cublasLtMatmulPreferenceSetAttribute", preference, limit, np.int64([1 << 22]), 8)
    call("cublasLtMatmulAlgoGetHeuristic", library, operation, *layouts, preference, 1, algorithm, count)
    operands = alpha, a, first, b, second, beta, c, third, d, third
    call("cublasLtMatmul", library, operation, *operands, algorithm, room, 1 << 22, 0)
    show(name, d, auxiliary, bias)


def transforms():
    plan = answer("cufftPlan1d", 6, K["CUFFT_Z2Z"], 2)
    call("cufftExecZ2Z", plan, values := data(12, np.complex128), values, 1)
    show("inverse in place", values)
    plan = answer("cufftPlan2d", 3, 4, K["CUFFT_R2C"])
    call("cufftExecR2C", plan, data(12), result := data(9, np.complex64))
    call("cufftExecR2C", plan, padded := data(18), padded)
    show("real, apart and in place", result, padded)
    call("cufftExecC2R", answer("cufftPlan2d", 3, 4, K["CUFFT_C2R"]), result, back := data(12))
    show("back to real", back)
    sizes, source, target = np.int32([2, 3]), np.int32([2, 4]), np.int32([3, 3])
    plan = answer("cufftPlanMany", 2, sizes, source, 2, 1, target, 1, 10, K["CUFFT_C2C"], 2)
    call("cufftExecC2C", plan, data(16, np.complex64), result := data(20, np.complex64), -1)
    show("embedded", result)


def main():
    blas = answer("cublasCreate")
    for letter, dtype in TYPES.items():
        products(blas, letter, dtype)
        if letter != "H":
            vectors(blas, letter, dtype)
            solvers(blas, letter, dtype)
    mixed(blas)
    transforms()
    for name in ("BIAS", "RELU_BIAS", "GELU", "GELU_AUX_BIAS", "DGELU", "DGELU_BGRAD", "BGRADA"):
        epilogue(name)
    epilogue("BGRADB", T)


main()
