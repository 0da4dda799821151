"""Print what the stand-in libraries answer where no recording can say: on other architectures, and after faults."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "recorded/conformance"))
from library_probe import A, B, C, D, Matmul, N, answer, get, line, main, put, scalar, status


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


main(architecture, misaligned, null_term, unmodelled)
