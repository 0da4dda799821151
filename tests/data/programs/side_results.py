"""Calls of cuBLAS that write a second result, each into memory that nothing has written. It prints one of each."""

import ctypes

import numpy as np

from warplens.dropin.abi import C

PROCESS = ctypes.CDLL(None)


def call(name, *arguments):
    words = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
    assert not PROCESS[name](*map(ctypes.c_int64, words)), name


def answer(name, *arguments):
    call(name, result := np.zeros(1, np.int64), *arguments)
    return int(result[0])


def ones():
    address = answer("cudaMalloc", 64)
    call("cudaMemcpy", address, np.ones(16, np.float32), 64, C.cudaMemcpyDefault)
    return address


def show(address):
    call("cudaMemcpy", values := np.zeros(4, np.float32), address, 16, C.cudaMemcpyDefault)
    print(values[0])


def side_result(epilogue, pointer):
    operation = answer("cublasLtMatmulDescCreate", C.CUBLAS_COMPUTE_32F, C.CUDA_R_32F)
    fresh = answer("cudaMalloc", 64)
    settings = {C.CUBLASLT_MATMUL_DESC_EPILOGUE: epilogue, C.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: 4, pointer: fresh}
    for attribute, value in settings.items():
        size = 4 if attribute == C.CUBLASLT_MATMUL_DESC_EPILOGUE else 8
        call("cublasLtMatmulDescSetAttribute", operation, attribute, np.int64([value]), size)
    matrix = ones(), answer("cublasLtMatrixLayoutCreate", C.CUDA_R_32F, 4, 4, 4)
    operands = np.float32([1]), *matrix, *matrix, np.float32([0]), *matrix, ones(), matrix[1]
    call("cublasLtMatmul", answer("cublasLtCreate"), operation, *operands, 0, 0, 0, 0)
    show(fresh)


side_result(C.CUBLASLT_EPILOGUE_BGRADA, C.CUBLASLT_MATMUL_DESC_BIAS_POINTER)
side_result(C.CUBLASLT_EPILOGUE_GELU_AUX, C.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)
call("cublasSswap_v2", answer("cublasCreate_v2"), 4, swapped := answer("cudaMalloc", 16), 1, ones(), 1)
show(swapped)
