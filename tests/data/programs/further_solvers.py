"""Calls of the stand-ins whose results have no recording from a GPU. Each result must satisfy its defining equation."""

import ctypes

import numpy as np

from warplens.dropin.abi import C

PROCESS = ctypes.CDLL(None)
RANDOM = np.random.default_rng(0)
N = 5


def status(name, *arguments):
    words = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
    return PROCESS[name](*(ctypes.c_double(each) if type(each) is float else ctypes.c_int64(each) for each in words))


def call(name, *arguments):
    assert not status(name, *arguments), name


def answer(name, *arguments):
    call(name, result := np.zeros(1, np.int64), *arguments)
    return int(result[0])


def managed(values):
    """A column-major copy that both the host and the device can use."""
    address = answer("cudaMallocManaged", values.nbytes, C.cudaMemAttachGlobal)
    array = np.ndarray(values.shape, values.dtype, (ctypes.c_char * values.nbytes).from_address(address), order="F")
    array[...] = values
    return array


def random(*shape):
    return RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape)


def run(name, *arguments):
    call(name, *arguments)
    call("cudaDeviceSynchronize")


def tridiagonal(lower, diagonal, upper):
    return np.diag(lower[1:], -1) + np.diag(diagonal) + np.diag(upper[:-1], 1)


same = np.testing.assert_allclose
blas, dense, sparse = map(answer, ("cublasCreate_v2", "cusolverDnCreate", "cusparseCreate"))
work, info = managed(np.zeros(64, complex)), managed(np.int32([7]))

a, before = random(3, N), random(N, N)
factors = np.array([2j]), managed(a), 3, np.array([3 + 0j])
run("cublasZsyrk_v2", blas, C.CUBLAS_FILL_MODE_UPPER, C.CUBLAS_OP_T, N, 3, *factors, c := managed(before), N)
same(c, np.triu(2j * a.T @ a + 3 * before) + np.tril(before, -1))
assert status("cublasZsyrk_v2", blas, 0, C.CUBLAS_OP_C, N, 3, *factors, c, N) == C.CUBLAS_STATUS_INVALID_VALUE

hermitian = before + before.conj().T
d, e, tau = managed(np.zeros(N)), managed(np.zeros(N - 1)), managed(random(N - 1))
run("cusolverDnZhetrd", dense, C.CUBLAS_FILL_MODE_LOWER, N, managed(np.tril(hermitian)), N, d, e, tau, work, 64, info)
same(np.linalg.eigvalsh(np.diag(d) + np.diag(e, -1)), np.linalg.eigvalsh(hermitian))

s, u, v, perturbation = managed(np.zeros(3)), managed(random(3, 3)), managed(random(N, 3)), np.ones(1)
Z = C.CUDA_C_64F
results = C.CUDA_R_64F, s, Z, u, 3, Z, v, N, Z
run("cusolverDnXgesvdp", dense, 0, 1, 1, 3, N, Z, managed(a), 3, *results, work, 64, 0, 0, info, perturbation)
same(u * s @ v.conj().T, a)
assert info[0] == perturbation[0] == 0

lower, diagonal, upper, sides = (managed(random(N, 2)) for _ in range(4))
lower[0] = upper[-1] = 0
run("cusparseZgtsv2StridedBatch", sparse, N, lower, diagonal, upper, x := managed(sides), 2, N, work)
for system in range(2):
    same(tridiagonal(lower[:, system], diagonal[:, system], upper[:, system]) @ x[:, system], sides[:, system])
diagonal[0] = 0  # This needs a pivot.
run("cusparseZgtsv2", sparse, N, 2, lower, diagonal, upper, x := managed(sides), N, work)
same(tridiagonal(lower[:, 0], diagonal[:, 0], upper[:, 0]) @ x, sides)
assert status("cusparseZgtsv2", sparse, 2, 2, lower, diagonal, upper, x, N, work) == C.CUSPARSE_STATUS_INVALID_VALUE

matrix, singularity = np.ascontiguousarray(before), np.int32([7])
pattern = managed(np.int32(range(0, N * N + 1, N))), managed(np.int32([*range(N)] * N))
start = answer("cusolverSpCreate"), N, N * N, answer("cusparseCreateMatDescr")
run("cusolverSpZcsrlsvqr", *start, managed(matrix.ravel()), *pattern, sides, 1e-9, 0, x, singularity)
same(matrix @ x[:, 0], sides[:, 0])
assert singularity[0] == -1
matrix[:, 3] = matrix[:, 1]
run("cusolverSpZcsrlsvqr", *start, managed(matrix.ravel()), *pattern, sides, 1e-9, 0, x, singularity)
assert singularity[0] == 3

algorithm, splits = np.zeros(8, np.uint64), np.int32([7])
call("cublasLtMatmulAlgoConfigGetAttribute", algorithm, C.CUBLASLT_ALGO_CONFIG_SPLITK_NUM, splits, 4, 0)
assert splits[0] == 1
light, F = answer("cublasLtCreate"), C.CUDA_R_32F
call("cublasLtMatmulAlgoInit", light, C.CUBLAS_COMPUTE_32F, F, F, F, F, F, 0, algorithm)
call("cublasLtMatmulAlgoConfigSetAttribute", algorithm, C.CUBLASLT_ALGO_CONFIG_SPLITK_NUM, splits, 4)
product = light, answer("cublasLtMatmulDescCreate", C.CUBLAS_COMPUTE_32F, F)
square, wide = (answer("cublasLtMatrixLayoutCreate", F, 4, columns, 4) for columns in (4, 8))
call("cublasLtMatmulAlgoCheck", *product, square, wide, wide, wide, algorithm, result := np.ones(12, np.int64))
assert result[8] == 0  # It needs no workspace.
assert status("cublasLtMatmulAlgoCheck", *product, wide, wide, wide, wide, algorithm, result)
assert status("cublasLtMatmulAlgoConfigGetAttribute", algorithm, C.CUBLASLT_ALGO_CONFIG_SPLITK_NUM, splits, 2, 0)


def captured_scaling(factor):
    call("cudaStreamBeginCapture", stream, C.cudaStreamCaptureModeGlobal)
    call("cublasDscal_v2", blas, N, np.array([factor]), d, 1)
    call("cudaStreamEndCapture", stream, graph := np.zeros(1, np.int64))
    return int(graph[0])


# A graph's update can replace a stand-in's call, as XLA's command buffers do.
call("cublasSetStream_v2", blas, stream := answer("cudaStreamCreate"))
d[...] = 1
instance = answer("cudaGraphInstantiate", captured_scaling(2.0), 0)
call("cudaGraphExecUpdate", instance, captured_scaling(3.0), np.zeros(3, np.int64))
run("cudaGraphLaunch", instance, stream)
same(d, 3)
print("all hold")
