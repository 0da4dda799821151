"""The data types of the libraries, and the combinations of them that a matrix product can have."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplens.dropin import abi
from warplens.dropin.abi import C

Array = NDArray[Any]
DType = np.dtype[Any]

I8, I32, E4M3, E5M2 = C.CUDA_R_8I, C.CUDA_R_32I, C.CUDA_R_8F_E4M3, C.CUDA_R_8F_E5M2
F16, BF16, F32, F64 = C.CUDA_R_16F, C.CUDA_R_16BF, C.CUDA_R_32F, C.CUDA_R_64F
C32, C64 = C.CUDA_C_32F, C.CUDA_C_64F
FP8 = E4M3, E5M2
LETTERS = {"H": F16, "S": F32, "D": F64, "C": C32, "Z": C64}
"""The type that a letter in a function's name stands for."""

_NUMPY_TYPES: dict[int, DTypeLike] = {
    I8: np.int8,
    I32: np.int32,
    E4M3: ml_dtypes.float8_e4m3fn,
    E5M2: ml_dtypes.float8_e5m2,
    F16: np.float16,
    BF16: ml_dtypes.bfloat16,
    F32: np.float32,
    F64: np.float64,
    C32: np.complex64,
    C64: np.complex128,
}
DTYPES = {code: np.dtype(dtype) for code, dtype in _NUMPY_TYPES.items()}
"""NumPy's type for each `cudaDataType` that the stand-ins compute with."""
UNMODELLED_FACTORS = C.CUDA_C_8I, C.CUDA_C_16F, C.CUDA_C_16BF, C.CUDA_R_4F_E2M1
"""Types that NVIDIA's libraries can multiply, and the stand-ins can't."""


class ProductTypes(NamedTuple):
    """The types in `D = alpha * A @ B + beta * C`. `scale` is the type of alpha and beta."""

    a: int
    b: int
    c: int
    d: int
    scale: int

    def __str__(self) -> str:
        a, b, c, d, scale = map(type_name, self)
        return f"{a} times {b}, with C in {c}, D in {d} and alpha in {scale}"


def _uniform(factors: int, result: int, scale: int) -> ProductTypes:
    return ProductTypes(factors, factors, result, result, scale)


def _fp8(a: int, b: int) -> list[ProductTypes]:
    """D has the type of C, or beside a 16-bit C, the type of a factor."""
    results = [(F32, F32), *((c, d) for c in (F16, BF16) for d in {c, a, b})]
    return [ProductTypes(a, b, c, d, F32) for c, d in results]


_HALF = [_uniform(F16, F16, F16)]
_SINGLE = [
    *(_uniform(factors, result, F32) for factors in (F16, BF16, F32) for result in {factors, F32}),
    _uniform(I8, F32, F32),
    _uniform(C32, C32, C32),
]
_SINGLE_OR_FP8 = [*_SINGLE, *_fp8(E4M3, E4M3)]
_DOUBLE = [_uniform(F64, F64, F64), _uniform(C64, C64, C64)]
_INTEGER = [_uniform(I8, I32, I32), _uniform(I8, I8, F32)]

PRODUCT_TYPES: dict[int, list[ProductTypes]] = {
    C.CUBLAS_COMPUTE_16F: _HALF,
    C.CUBLAS_COMPUTE_16F_PEDANTIC: _HALF,
    C.CUBLAS_COMPUTE_32F: [*_SINGLE_OR_FP8, *_fp8(E4M3, E5M2), *_fp8(E5M2, E4M3)],
    C.CUBLAS_COMPUTE_32F_PEDANTIC: _SINGLE,
    C.CUBLAS_COMPUTE_32F_FAST_16F: _SINGLE_OR_FP8,
    C.CUBLAS_COMPUTE_32F_FAST_16BF: _SINGLE_OR_FP8,
    C.CUBLAS_COMPUTE_32F_FAST_TF32: _SINGLE_OR_FP8,
    C.CUBLAS_COMPUTE_32F_EMULATED_16BFX9: _SINGLE_OR_FP8,
    C.CUBLAS_COMPUTE_64F: _DOUBLE,
    C.CUBLAS_COMPUTE_64F_PEDANTIC: _DOUBLE,
    C.CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT: _DOUBLE,
    C.CUBLAS_COMPUTE_32I: _INTEGER,
    C.CUBLAS_COMPUTE_32I_PEDANTIC: _INTEGER,
}
"""For each compute type, the products that cuBLASLt has. cuBLAS has those without an 8-bit result or fp8 factors."""

DEFAULT_COMPUTE_TYPES = {
    F16: C.CUBLAS_COMPUTE_16F,
    F32: C.CUBLAS_COMPUTE_32F,
    C32: C.CUBLAS_COMPUTE_32F,
    F64: C.CUBLAS_COMPUTE_64F,
    C64: C.CUBLAS_COMPUTE_64F,
    I32: C.CUBLAS_COMPUTE_32I,
}
"""The compute type of a function such as `Sgemm`, and of an older program that gives a data type in place of one."""


def type_name(code: int) -> str:
    return "CUDA_R_8F_E4M3" if code == E4M3 else abi.names("CUDA_R_", "CUDA_C_").get(code, f"the type {code}")


def compute_type_name(code: int) -> str:
    return abi.names("CUBLAS_COMPUTE_").get(code) or type_name(code)


def widened(array: Array) -> Array:
    """Convert an array to a type that NumPy's BLAS has, and that holds its products exactly or rounds as a GPU does."""
    if array.dtype.kind == "i":
        return array.astype(np.float64)
    return array.astype(np.float32) if array.itemsize < 4 else array


def store(target: Array, values: Array) -> None:
    """Convert results as a GPU does: 8-bit types saturate, 32-bit integers wrap, and wider floats overflow."""
    if target.dtype == np.int32:
        values = values.astype(np.int64)
    elif target.dtype == np.int8:
        values = np.rint(values).clip(-128, 127)
    elif target.itemsize == 1:
        largest = float(ml_dtypes.finfo(target.dtype).max)  # type: ignore[no-untyped-call]
        values = values.clip(-largest, largest)
    target[...] = values


def is_classic_type(code: int) -> bool:
    """Whether cuBLAS itself knows a data type. Only cuBLASLt knows fp8 and the types that came after it."""
    return 0 <= code < E4M3
