"""What the probes of the stand-in libraries share. They use ctypes, so they need none of NVIDIA's headers.

On a GPU this opens NVIDIA's libraries. Under `warplens exec` the stand-ins are already loaded.
"""

import contextlib
import ctypes
import functools
import json
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

ABI = json.loads((Path(__file__).parents[3] / "src/warplens/dropin/abi/declarations.json").read_text())
K = ABI["constants"]
N, T, H = K["CUBLAS_OP_N"], K["CUBLAS_OP_T"], K["CUBLAS_OP_C"]
TYPES = {
    "f16": (K["CUDA_R_16F"], np.float16),
    "bf16": (K["CUDA_R_16BF"], ml_dtypes.bfloat16),
    "f32": (K["CUDA_R_32F"], np.float32),
    "f64": (K["CUDA_R_64F"], np.float64),
    "c32": (K["CUDA_C_32F"], np.complex64),
    "c64": (K["CUDA_C_64F"], np.complex128),
    "i8": (K["CUDA_R_8I"], np.int8),
    "i32": (K["CUDA_R_32I"], np.int32),
    "e4": (K["CUDA_R_8F_E4M3"], ml_dtypes.float8_e4m3fn),
    "e5": (K["CUDA_R_8F_E5M2"], ml_dtypes.float8_e5m2),
}
CODE = {name: code for name, (code, _) in TYPES.items()} | {"c16": K["CUDA_C_16F"], "cb16": K["CUDA_C_16BF"]}
DTYPE = {name: dtype for name, (_, dtype) in TYPES.items()}
LETTERS = {"S": "f32", "D": "f64", "C": "c32", "Z": "c64", "H": "f16"}
SIZE = 4 << 20

if "WARPLENS_SESSION" not in os.environ:
    import nvidia

    first = "cudart.so.13", "nvJitLink.so.13", "cublasLt.so.13", "cublas.so.13"
    for name in (*first, "cufft.so.12", "cusparse.so.12", "cusolver.so.12", "curand.so.10"):
        ctypes.CDLL(f"{nvidia.__path__[0]}/cu13/lib/lib{name}", ctypes.RTLD_GLOBAL)
PROCESS = ctypes.CDLL(None)


def invoke(symbol, words):
    return getattr(PROCESS, symbol)(*(ctypes.c_int64(word) if isinstance(word, int) else word for word in words))


def _word(type, value):
    if type in ("f32", "f64"):
        return ctypes.c_float(value) if type == "f32" else ctypes.c_double(value)
    return value.ctypes.data if isinstance(value, np.ndarray) else int(value)


def status(name, *arguments):
    """Call a function. A NumPy array is passed by its address."""
    symbol = ABI["current"].get(name, name)
    types = (parameter.split()[0] for parameter in ABI["functions"][symbol][1:])
    return invoke(symbol, [_word(type, value) for type, value in zip(types, arguments, strict=True)])


def parameters(name):
    """The names that the header gives a function's parameters, in lower case."""
    return [parameter.split()[1].lower() for parameter in ABI["functions"][ABI["current"].get(name, name)][1:]]


def call(name, *arguments):
    assert not (result := status(name, *arguments)), (name, result)


def answer(name, *arguments):
    """Call a function whose first parameter receives a handle or an address, and return that."""
    call(name, result := np.zeros(1, np.int64), *arguments)
    return int(result[0])


def line(name, *values):
    print(name, *values, flush=True)


def put(address, values, kind="f32"):
    array = np.ascontiguousarray(values).astype(DTYPE[kind])
    call("cudaMemcpy", address, array, array.nbytes, 4)
    call("cudaDeviceSynchronize")


def get(address, count, kind="f32"):
    call("cudaDeviceSynchronize")
    array = np.zeros(count, DTYPE[kind])
    call("cudaMemcpy", array, address, array.nbytes, 4)
    return array.astype(np.complex128 if kind[0] == "c" else np.float64)


def scalar(value, kind="f32"):
    """A number with zeros after it, so that it can be read as any type."""
    array = np.zeros(16, DTYPE[kind])
    array[0] = value
    return array


A, B, C, D, X, Y, WORKSPACE = (answer("cudaMalloc", SIZE) for _ in range(7))


def clear():
    for address in (A, B, C, D, X, Y):
        call("cudaMemset", address, 0, SIZE)
    call("cudaDeviceSynchronize")


def new_stream():
    return answer("cudaStreamCreateWithFlags", 1)


_CAPTURED = new_stream()


@contextlib.contextmanager
def discarded():
    """A stream whose work goes into a graph that is never launched. A bad call that is accepted does no harm there."""
    call("cudaStreamBeginCapture", _CAPTURED, K["cudaStreamCaptureModeRelaxed"])
    yield _CAPTURED
    if not status("cudaStreamEndCapture", _CAPTURED, graph := np.zeros(1, np.int64)):
        call("cudaGraphDestroy", graph[0])
    status("cudaGetLastError")


def under_capture(function):
    """The status of a function that is given a capturing stream, and that of the end of the capture."""
    call("cudaStreamBeginCapture", _CAPTURED, K["cudaStreamCaptureModeGlobal"])
    found = function(_CAPTURED)
    ended = status("cudaStreamEndCapture", _CAPTURED, np.zeros(1, np.int64))
    status("cudaGetLastError")
    return found, ended


def sketch(values):
    """Summarize numbers as their norm and two projections, which the test compares within a tolerance."""
    parts = np.nan_to_num(np.asarray(values, np.complex128).ravel().view(np.float64), nan=99, posinf=98, neginf=97)
    weights = np.random.RandomState(1).uniform(-1, 1, (2, len(parts)))
    return "close", *(f"{value:.7g}" for value in (np.linalg.norm(parts), *weights @ parts))


@functools.cache
def lt_handle():
    return answer("cublasLtCreate")


def compute_type(name):
    return K[f"CUBLAS_COMPUTE_{name}"]


class Matmul:
    """A product for cuBLASLt. `kind` has the types of A, B, C and D, the compute type, and the type of alpha."""

    def __init__(self, kind, m=32, n=32, k=32, operations=(T, N), orders=(0, 0, 0, 0), padding=(0, 0, 0, 0)):
        *types, compute, scale = kind.split()
        self.operation = answer("cublasLtMatmulDescCreate", compute_type(compute), CODE[scale])
        self.refused = 0
        self.preference = answer("cublasLtMatmulPreferenceCreate")
        self.prefer("MAX_WORKSPACE_BYTES", SIZE, np.uint64).set("TRANSA", operations[0]).set("TRANSB", operations[1])
        shapes = (m, k) if operations[0] == N else (k, m), (k, n) if operations[1] == N else (n, k), (m, n), (m, n)
        self.layouts = {}
        for matrix, type, shape, order, extra in zip("ABCD", types, shapes, orders, padding, strict=True):
            self.layouts[matrix] = answer("cublasLtMatrixLayoutCreate", CODE[type], *shape, shape[order] + extra)
            self.lay(matrix, "ORDER", order)
        self.addresses = {"alpha": scalar(1, scale), "beta": scalar(0, scale), "A": A, "B": B, "C": C, "D": D}
        self.workspace = WORKSPACE, SIZE

    def _set(self, function, descriptor, attribute, value, dtype):
        given = np.array(value, dtype)
        self.refused = status(function, descriptor, K[attribute], given, given.nbytes) or self.refused
        return self

    def set(self, name, value, dtype=np.int32):
        dtype = np.int64 if name.endswith(("_POINTER", "_LD", "_STRIDE")) else dtype
        return self._set("cublasLtMatmulDescSetAttribute", self.operation, f"CUBLASLT_MATMUL_DESC_{name}", value, dtype)

    def prefer(self, name, value, dtype=np.uint32):
        function = "cublasLtMatmulPreferenceSetAttribute"
        return self._set(function, self.preference, f"CUBLASLT_MATMUL_PREF_{name}", value, dtype)

    def lay(self, matrices, name, value):
        dtype = np.int32 if name in ("TYPE", "ORDER", "BATCH_COUNT", "BATCH_MODE") else np.int64
        for layout in map(self.layouts.get, matrices):
            self._set("cublasLtMatrixLayoutSetAttribute", layout, f"CUBLASLT_MATRIX_LAYOUT_{name}", value, dtype)
        return self

    def at(self, **addresses):
        self.addresses |= addresses
        return self

    def batched(self, count):
        return self.lay("ABCD", "BATCH_COUNT", count).lay("ABCD", "STRIDED_BATCH_OFFSET", 1 << 14)

    def epilogue(self, name, leading=128):
        self.set("EPILOGUE", K[f"CUBLASLT_EPILOGUE_{name}"])
        if "BIAS" in name or "BGRAD" in name:
            self.set("BIAS_POINTER", X)
        if "AUX" in name or name.startswith(("DRELU", "DGELU")):
            self.set("EPILOGUE_AUX_POINTER", Y).set("EPILOGUE_AUX_LD", leading)
        return self

    def heuristic(self, wanted=1):
        """The status, how many algorithms were found, and the first of them."""
        results, count = np.zeros(12 * max(wanted, 1), np.int64), np.zeros(1, np.int32)
        descriptors = self.operation, *self.layouts.values(), self.preference
        found = status("cublasLtMatmulAlgoGetHeuristic", lt_handle(), *descriptors, wanted, results, count)
        return found, int(count[0]), results

    def run(self, algorithm=0, stream=0):
        a, b, c, d = ((self.addresses[matrix], self.layouts[matrix]) for matrix in "ABCD")
        operands = self.addresses["alpha"], *a, *b, self.addresses["beta"], *c, *d
        return status("cublasLtMatmul", lt_handle(), self.operation, *operands, algorithm, *self.workspace, stream)

    def outcome(self):
        """The heuristic's status, and after a slash the product's if it differs. `set` marks a refused attribute."""
        if self.refused:
            return f"set{self.refused}"
        found, count, algorithm = self.heuristic()
        with discarded() as stream:
            ran = self.run(algorithm if count else 0, stream)
        return found if found == ran else f"{found}/{ran}"


def main(*sections):
    """Run the sections that the command line names, or else all."""
    for section in sections:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            clear()
            section()
