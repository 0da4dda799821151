"""cuBLASLt's product of matrices, with its scales and epilogues."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.answers import clear
from warplens.dropin.calls import Call, Pointer, api
from warplens.dropin.libraries.descriptors import Layout, Operation
from warplens.dropin.libraries.handles import Stored, conjugated, scalar
from warplens.dropin.libraries.operands import Array, Operand, compute, data_type, widened
from warplens.dropin.libraries.products import scaled_sum
from warplens.dropin.model.status import require, unsupported
from warplens.dropin.model.streams import Stream

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBE = 0.044715
_EPILOGUES = "DEFAULT BIAS RELU RELU_BIAS GELU GELU_BIAS GELU_AUX GELU_AUX_BIAS DGELU DGELU_BGRAD BGRADA BGRADB"
# These must be as they are in a new descriptor.
_UNMODELLED = """TRANSC FILL_MODE C_SCALE_MODE D_SCALE_MODE D_OUT_SCALE_POINTER EPILOGUE_AUX_SCALE_POINTER
EPILOGUE_AUX_AMAX_POINTER"""


def _attribute(operation: Operation, name: str) -> int:
    return operation[abi.CONSTANTS[f"CUBLASLT_MATMUL_DESC_{name}"]]


def _epilogue(operation: Operation) -> set[str]:
    """The words of its name."""
    code = _attribute(operation, "EPILOGUE")
    name = abi.names("CUBLASLT_EPILOGUE_").get(code, str(code)).removeprefix("CUBLASLT_EPILOGUE_")
    if name not in _EPILOGUES.split():
        raise unsupported(f"the epilogue {name}")
    return set(name.split("_"))


def _refuse_unmodelled(operation: Operation) -> None:
    for name in _UNMODELLED.split():
        number = abi.CONSTANTS[f"CUBLASLT_MATMUL_DESC_{name}"]
        if operation[number] != Operation.defaults.get(number, 0):
            raise unsupported(f"CUBLASLT_MATMUL_DESC_{name}")
    if _attribute(operation, "POINTER_MODE") > C.CUBLASLT_POINTER_MODE_DEVICE:
        raise unsupported("a vector for alpha")


def _matrices(name: str, address: int, layout: Layout) -> Operand:
    rows = layout[C.CUBLASLT_MATRIX_LAYOUT_ROWS]
    columns = layout[C.CUBLASLT_MATRIX_LAYOUT_COLS]
    order = layout[C.CUBLASLT_MATRIX_LAYOUT_ORDER]
    if order not in (C.CUBLASLT_ORDER_COL, C.CUBLASLT_ORDER_ROW) or layout[C.CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET]:
        raise unsupported("a matrix in tiles or in planes")
    is_indirect = layout[C.CUBLASLT_MATRIX_LAYOUT_BATCH_MODE] == C.CUBLASLT_BATCH_MODE_POINTER_ARRAY
    stride = None if is_indirect else layout[C.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]
    dtype = data_type(layout[C.CUBLASLT_MATRIX_LAYOUT_TYPE])
    stored = Stored(name, address, dtype, layout[C.CUBLASLT_MATRIX_LAYOUT_LD], stride)
    reading = C.CUBLAS_OP_T if order == C.CUBLASLT_ORDER_ROW else C.CUBLAS_OP_N
    return stored.read_as(layout[C.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT], rows, columns, reading)


def _scale(operation: Operation, matrix: str, shape: tuple[int, int] = (1, 1)) -> Operand | Array:
    """One number, or one for each row or column of a shape."""
    address = _attribute(operation, f"{matrix}_SCALE_POINTER")
    mode = _attribute(operation, f"{matrix}_SCALE_MODE")
    if not address:
        return np.ones((), np.float32)
    if mode not in (C.CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, C.CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F):
        raise unsupported("scaling by blocks")
    return Operand(f"the scale of {matrix}", address, np.dtype(np.float32), shape if mode else (1, 1), (1, 1))


def _side_type(operation: Operation, name: str, result: np.dtype[Any]) -> np.dtype[Any]:
    code = _attribute(operation, f"{name}_DATA_TYPE")
    return data_type(code) if code >= 0 else result


def _bias(operation: Operation, epilogue: set[str], d: Operand, c: Operand) -> Operand | None:
    """What is added to each row, or where its gradient goes."""
    if not epilogue & {"BIAS", "BGRAD", "BGRADA", "BGRADB"}:
        return None
    batch, m, n = d.shape
    dtype = _side_type(operation, "BIAS", c.dtype if d.dtype.itemsize == 1 else d.dtype)
    shape = (batch, n if "BGRADB" in epilogue else m)
    strides = (_attribute(operation, "BIAS_BATCH_STRIDE"), 1)
    bias = Operand("the bias", _attribute(operation, "BIAS_POINTER"), dtype, shape, strides)
    return bias if "BIAS" in epilogue else bias.written()


def _auxiliary(operation: Operation, epilogue: set[str], d: Operand) -> Operand | None:
    """GELU's input, which the forward pass writes and the backward pass reads."""
    if not epilogue & {"AUX", "DGELU"}:
        return None
    dtype = _side_type(operation, "EPILOGUE_AUX", d.dtype)
    address = _attribute(operation, "EPILOGUE_AUX_POINTER")
    leading = _attribute(operation, "EPILOGUE_AUX_LD")
    stride = _attribute(operation, "EPILOGUE_AUX_BATCH_STRIDE")
    matrix = Stored("the auxiliary matrix", address, dtype, leading, stride).read_as(*d.shape)
    return matrix.written() if "AUX" in epilogue else matrix


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(_GELU_SCALE * (x + _GELU_CUBE * x * x * x))))


def _gelu_slope(x: Array) -> Array:
    curve = np.tanh(_GELU_SCALE * (x + _GELU_CUBE * x * x * x))
    return np.asarray(0.5 * (1 + curve) + 0.5 * x * (1 - curve * curve) * _GELU_SCALE * (1 + 3 * _GELU_CUBE * x * x))


def _finished(epilogue: set[str], total: Array, a: Array, b: Array, bias: Array, auxiliary: Array) -> Array:
    if "BIAS" in epilogue:
        total = total + widened(bias)[:, :, None]
    if "AUX" in epilogue:
        auxiliary[...] = total
    if "RELU" in epilogue:
        total = np.maximum(total, 0)
    if "GELU" in epilogue:
        total = _gelu(total)
    if "DGELU" in epilogue:
        total = total * _gelu_slope(widened(auxiliary))
    if "BGRAD" in epilogue:
        bias[...] = total.sum(2)
    if "BGRADA" in epilogue:
        bias[...] = a.sum(2)
    if "BGRADB" in epilogue:
        bias[...] = b.sum(1)
    return total


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.itemsize > 1:
        return values
    if dtype.kind == "i":
        return np.asarray(np.rint(values).clip(-128, 127))
    most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    return values.clip(-most, most)


@api("cublasLtMatmul")
def matmul(
    library: int,
    operation: Operation,
    alpha: int,
    a_address: int,
    a_layout: Layout,
    b_address: int,
    b_layout: Layout,
    beta: int,
    c_address: int,
    c_layout: Layout,
    d_address: int,
    d_layout: Layout,
    algorithm: int,
    workspace: int,
    workspace_bytes: int,
    stream: Stream,
    *,
    call: Call,
) -> None:
    _refuse_unmodelled(operation)
    epilogue = _epilogue(operation)
    a_operation = _attribute(operation, "TRANSA")
    b_operation = _attribute(operation, "TRANSB")

    def multiply(alpha: Array, a: Array, b: Array, beta: Array, c: Array, d: Array, *rest: Any) -> None:
        a_scale, b_scale, c_scale, d_scale, bias, auxiliary, largest = rest
        a = conjugated(widened(a), a_operation)
        b = conjugated(widened(b), b_operation)
        total = scaled_sum(widened(alpha) * a_scale * b_scale, a @ b, widened(beta) * c_scale, c)
        total = _finished(epilogue, total, a, b, bias, auxiliary)
        if largest is not None:
            largest[...] = np.abs(total).max(initial=0)
        d[...] = _saturated(total * d_scale, d.dtype) if d.itemsize == 1 else total

    a = _matrices("A", a_address, a_layout)
    b = _matrices("B", b_address, b_layout)
    a = a if a_operation == C.CUBLAS_OP_N else a.transposed()
    b = b if b_operation == C.CUBLAS_OP_N else b.transposed()
    c = _matrices("C", c_address, c_layout)
    d = _matrices("D", d_address, d_layout).written()
    batch, m, n = d.shape
    require(a.shape[:2] == (batch, m) and b.shape == (batch, a.shape[2], n) and c.shape == d.shape)
    on_host = _attribute(operation, "POINTER_MODE") == C.CUBLASLT_POINTER_MODE_HOST
    scale_type = data_type(_attribute(operation, "SCALE_TYPE"))
    factor = scalar("beta", beta, scale_type, on_host)
    is_c_read = c_address and (isinstance(factor, Operand) or factor.any())
    largest = _attribute(operation, "AMAX_D_POINTER")
    compute(
        stream,
        call,
        multiply,
        *(scalar("alpha", alpha, scale_type, on_host), a, b, factor, c if is_c_read else d, d),
        *(
            _scale(operation, "A", (m, 1)),
            _scale(operation, "B", (1, n)),
            _scale(operation, "C"),
            _scale(operation, "D"),
        ),
        _bias(operation, epilogue, d, c),
        _auxiliary(operation, epilogue, d),
        Operand("the largest value", largest, np.dtype(np.float32), is_written=True) if largest else None,
    )


@api("cublasLtMatmulAlgoGetHeuristic")
def choose_algorithm(
    library: int,
    operation: Operation,
    a: Layout,
    b: Layout,
    c: Layout,
    d: Layout,
    preference: int,
    room: int,
    answers: Pointer,
    count: Pointer,
) -> None:
    """There is one, and it needs no workspace."""
    require(room > 0)
    clear(answers[0])
    answers[0].wavesCount = 1
    count[0] = 1
