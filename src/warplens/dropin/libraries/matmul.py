"""`cublasLtMatmul`, and the heuristic that chooses its algorithm."""

from typing import Any

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.libraries import rounding
from warplens.dropin.libraries.datatypes import DTYPES, F32, I8, Array
from warplens.dropin.libraries.descriptors import MatmulDescriptor, MatmulPreference, MatrixLayout
from warplens.dropin.libraries.epilogues import EpilogueArrays, apply_epilogue, store_scaled
from warplens.dropin.libraries.matmul_rules import MatmulProblem
from warplens.dropin.libraries.operands import (
    Scalar,
    StoredMatrices,
    compute,
    conjugated,
    is_known_zero,
    scalar,
    scaled_sum,
)
from warplens.dropin.libraries.statuses import require_or, require_supported, require_valid
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.marshalling import clear
from warplens.dropin.model.devices import Context
from warplens.dropin.model.streams import Stream
from warplens.dropin.status import require, unsupported

_WORKSPACE_ALIGNMENT = 256


def _problem(context: Context, descriptor: MatmulDescriptor, a: int, b: int, c: int, d: int) -> MatmulProblem:
    """Find the layouts by their handles. Without a layout of its own, C has that of D."""
    layouts = dict(zip("ABCD", map(MatrixLayout.of, (a, b, c or d, d)), strict=True))
    return MatmulProblem(context.device.arch, descriptor, layouts)


def _matrices(problem: MatmulProblem, name: str, address: int) -> StridedArray:
    """A, B, C or D, with the shape that it has in the product."""
    layout = problem.layouts[name]
    stride = None if layout["BATCH_MODE"] == C.CUBLASLT_BATCH_MODE_POINTER_ARRAY else layout["STRIDED_BATCH_OFFSET"]
    stored = StoredMatrices(name, address, layout["TYPE"], layout["LD"], stride)
    sizes = (layout["COLS"], layout["ROWS"]) if problem.is_row_major(name) else (layout["ROWS"], layout["COLS"])
    matrices = stored.unchecked(problem.shape.batch, *sizes)
    return matrices.transposed() if problem.is_row_major(name) != problem.is_transposed(name) else matrices


def _alpha(problem: MatmulProblem, address: int) -> Scalar:
    mode, dtype = problem.descriptor["POINTER_MODE"], DTYPES[problem.types.scale]
    if mode == C.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST:
        strides = problem.descriptor["ALPHA_VECTOR_BATCH_STRIDE"], 1, 0
        return StridedArray("alpha", address, dtype, (problem.shape.batch, problem.shape.m, 1), strides)
    return scalar("alpha", address, dtype, mode == C.CUBLASLT_POINTER_MODE_HOST)


def _scale(problem: MatmulProblem, matrix: str, vector_shape: tuple[int, int] = (1, 1)) -> Scalar:
    """A matrix's scale: one number, or in the vector mode one for each row or column."""
    address = problem.descriptor[f"{matrix}_SCALE_POINTER"]
    if not address:
        return np.ones((), np.float32)
    shape = vector_shape if problem.descriptor[f"{matrix}_SCALE_MODE"] else (1, 1)
    return StridedArray(f"the scale of {matrix}", address, DTYPES[F32], shape, (1, 1))


def _largest(problem: MatmulProblem, attribute: str) -> StridedArray | None:
    address = problem.descriptor[attribute]
    return StridedArray("the largest magnitude", address, DTYPES[F32], is_written=True) if address else None


def _bias(problem: MatmulProblem) -> StridedArray | None:
    if not problem.has_bias:
        return None
    batch, m, n, _ = problem.shape
    shape = batch, n if "BGRADB" in problem.epilogue else m
    strides = problem.descriptor["BIAS_BATCH_STRIDE"], 1
    bias = StridedArray("the bias", problem.descriptor["BIAS_POINTER"], DTYPES[problem.bias_type], shape, strides)
    return bias if "BIAS" in problem.epilogue else bias.written()


def _auxiliary(problem: MatmulProblem) -> StridedArray | None:
    if not problem.has_auxiliary:
        return None
    batch, m, n, _ = problem.shape
    address, leading, stride = (
        problem.descriptor[f"EPILOGUE_AUX_{name}"] for name in ("POINTER", "LD", "BATCH_STRIDE")
    )
    if problem.epilogue & {"RELU", "DRELU"}:  # The mask's dimensions count bits.
        matrix = StoredMatrices("the ReLU mask", address, I8, leading // 8, stride // 8).unchecked(batch, -(-m // 8), n)
        matrix = matrix._replace(dtype=np.dtype(np.uint8))
    else:
        matrix = StoredMatrices("the auxiliary matrix", address, problem.auxiliary_type, leading, stride).unchecked(
            batch, m, n
        )
    return matrix.written() if "AUX" in problem.epilogue else matrix


@api("cublasLtMatmul")
def matmul(
    handle: int,
    descriptor: MatmulDescriptor,
    alpha_address: int,
    a_address: int,
    a_layout: int,
    b_address: int,
    b_layout: int,
    beta_address: int,
    c_address: int,
    c_layout: int,
    d_address: int,
    d_layout: int,
    algorithm: int,
    workspace: int,
    workspace_bytes: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    def multiply(alpha: Array, a: Array, b: Array, beta: Array, c: Array | None, d: Array, *rest: Any) -> None:
        a_scale, b_scale, c_scale, d_scale, largest, *side_arrays = rest
        a, b = conjugated(a, a_operation), conjugated(b, b_operation)
        product = multiplier(a, b)
        total = scaled_sum(alpha * a_scale * b_scale, product, beta * c_scale, c)
        store_scaled(d, apply_epilogue(problem.epilogue, total, a, b, EpilogueArrays(*side_arrays)), d_scale, largest)

    require_or(C.CUBLAS_STATUS_NOT_INITIALIZED, handle)
    problem = _problem(stream.context, descriptor, a_layout, b_layout, c_layout, d_layout)
    batch, m, n, k = problem.shape
    a_operation, b_operation = descriptor["TRANSA"], descriptor["TRANSB"]
    if workspace_bytes:
        rule = f"the workspace must be aligned to {_WORKSPACE_ALIGNMENT} bytes, and not null"
        require_valid(workspace and not workspace % _WORKSPACE_ALIGNMENT, rule)
    is_in_place = c_address == d_address
    require_valid(
        not is_in_place or problem.layouts["C"].values == problem.layouts["D"].values, "C is D, but has another layout"
    )
    alpha = _alpha(problem, alpha_address)
    on_host = descriptor["POINTER_MODE"] != C.CUBLASLT_POINTER_MODE_DEVICE
    beta = scalar("beta", beta_address, DTYPES[problem.types.scale], on_host)
    addresses = {"A": a_address, "B": b_address, "C": c_address, "D": d_address}
    a, b, c, d = (_matrices(problem, *each) for each in addresses.items())
    if not k or is_known_zero(alpha) and not problem.epilogue & {"BGRADA", "BGRADB"}:
        a, b = a._replace(shape=(batch, m, 0)), b._replace(shape=(batch, 0, n))
        del addresses["A"], addresses["B"]
    if is_known_zero(beta) or not c_address and not on_host:
        del addresses["C"]
    problem.check_addresses(addresses)
    require_or(C.CUBLAS_STATUS_EXECUTION_FAILED, min(batch, m, n) > 0)
    arch, is_fast = stream.context.device.arch, bool(descriptor["FAST_ACCUM"])
    multiplier = rounding.multiplier(arch, problem.types, descriptor["COMPUTE_TYPE"], problem.shape, is_fast)
    compute(
        stream,
        call,
        multiply,
        *(alpha, a, b, beta, c if "C" in addresses else None, d.written()),
        *(_scale(problem, "A", (m, 1)), _scale(problem, "B", (1, n)), _scale(problem, "C"), _scale(problem, "D")),
        *(_largest(problem, "AMAX_D_POINTER"), _bias(problem), _auxiliary(problem)),
        *(_scale(problem, "EPILOGUE_AUX"), _largest(problem, "EPILOGUE_AUX_AMAX_POINTER")),
        arithmetic=rounding.arithmetic(arch, problem.types, descriptor["COMPUTE_TYPE"]),
    )


@api("cublasLtMatmulAlgoGetHeuristic")
def choose_algorithm(
    handle: int,
    descriptor: MatmulDescriptor,
    a: int,
    b: int,
    c: int,
    d: int,
    preference: MatmulPreference,
    capacity: int,
    out: Pointer,
    count: Pointer,
    *,
    context: Context,
) -> None:
    """The stand-in has one algorithm for each product that cuBLASLt accepts, and it needs no workspace."""
    require_or(C.CUBLAS_STATUS_NOT_INITIALIZED, handle)
    require(capacity > 0)
    count[0] = 0
    problem = _problem(context, descriptor, a, b, c, d)
    preference.check_values()
    if preference["SEARCH_MODE"] == C.CUBLASLT_SEARCH_LIMITED_BY_ALGO_ID:
        raise unsupported("CUBLASLT_SEARCH_LIMITED_BY_ALGO_ID")
    require_supported(preference["SEARCH_MODE"] == C.CUBLASLT_SEARCH_BEST_FIT, "the search mode is unknown or reserved")
    problem.check_promised_alignments({matrix: preference[f"MIN_ALIGNMENT_{matrix}_BYTES"] for matrix in "ABCD"})
    clear(out[0])
    out[0].wavesCount = 1
    count[0] = 1


@api("cublasLtMatmulAlgoInit")
def initialize_algorithm(
    handle: int, compute_type: int, scale: int, a: int, b: int, c: int, d: int, number: int, out: Record
) -> None:
    """The types are checked with the product that the algorithm is used for."""
    require_or(C.CUBLAS_STATUS_NOT_INITIALIZED, handle)
    if number:
        raise unsupported("an algorithm other than the one that the heuristic gives")
    clear(out)


@api("cublasLtMatmulAlgoCheck")
def check_algorithm(
    handle: int,
    descriptor: MatmulDescriptor,
    a: int,
    b: int,
    c: int,
    d: int,
    algorithm: Record,
    out: Record,
    *,
    context: Context,
) -> None:
    require_or(C.CUBLAS_STATUS_NOT_INITIALIZED, handle)
    _problem(context, descriptor, a, b, c, d)
    out.state, out.workspaceSize, out.wavesCount = C.CUBLAS_STATUS_SUCCESS, 0, 1
