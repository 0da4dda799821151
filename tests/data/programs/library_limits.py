"""Print what the stand-in libraries answer where no recording can say: on other architectures, and after faults."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "recorded/conformance"))
from library_probe import (
    SIZE,
    WORKSPACE,
    A,
    B,
    C,
    D,
    K,
    Matmul,
    N,
    answer,
    call,
    get,
    line,
    main,
    new_stream,
    put,
    scalar,
    status,
)


def architecture():
    fp8 = "e4 e4 bf16 bf16 32F f32"
    put(A, np.full(1024, 1 + 2**-12)), put(B, np.eye(32))
    Matmul("f32 f32 f32 f32 32F_FAST_TF32 f32").run()
    line(Matmul(fp8).outcome(), Matmul(fp8, operations=(N, N)).outcome(), "rounded" if get(D, 1) == 1 else "exact")


def misaligned():
    status("cublasSscal", answer("cublasCreate"), 4, scalar(2), A + 2, 1)
    line(status("cudaDeviceSynchronize"))


def null_term():
    status("cublasSgeam", answer("cublasCreate"), N, N, 4, 4, scalar(1), 0, 4, scalar(1), B, 4, C, 4)
    line(status("cudaDeviceSynchronize"))


def unmodelled():
    line(Matmul("c32 c32 c32 c32 32F c32").lay("A", "PLANE_OFFSET", 4096).run())


def wild_column():
    put(A, [0, 1, 1], "i32"), put(B, [2], "i32")
    matrix = answer("cusparseCreateCsr", 2, 2, 1, A, B, C, K["CUSPARSE_INDEX_32I"], K["CUSPARSE_INDEX_32I"], 0, 0)
    dense = answer("cusparseCreateDnMat", 2, 2, 2, D, 0, K["CUSPARSE_ORDER_COL"])
    status("cusparseSparseToDense", answer("cusparseCreate"), matrix, dense, 0, 0)
    line(status("cudaDeviceSynchronize"))


def short_output():
    status("curandGenerate", answer("curandCreateGenerator", K["CURAND_RNG_PSEUDO_DEFAULT"]), A + SIZE - 4, 2)
    line(status("cudaDeviceSynchronize"))


def _factor(solver, matrix):
    call("cusolverDnSpotrf", solver, 0, 1, matrix, 1, WORKSPACE, 64, matrix + 4)


def untimed():
    solver = answer("cusolverDnCreate")
    line("scipy" in sys.modules)
    _factor(solver, A)
    call("cudaDeviceSynchronize")
    line("scipy" in sys.modules)


def shared_workspace():
    solver = answer("cusolverDnCreate")
    for matrix in A, B:
        call("cusolverDnSetStream", solver, new_stream())
        _factor(solver, matrix)
    call("cudaDeviceSynchronize")


main(architecture, misaligned, null_term, unmodelled, wild_column, short_output, untimed, shared_workspace)
