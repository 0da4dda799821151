"""Describe a library call for the clock, by its function's name and the arrays that it works on."""

import math
import re
from collections.abc import Sequence

from warplens.dropin.clock import library_calls
from warplens.dropin.clock.library_calls import FULL_ALIGNMENT, LibraryCall
from warplens.dropin.clock.operations import Activity, Kind, Span
from warplens.dropin.clock.order import TimeCursor
from warplens.dropin.libraries.strided import StridedArray

_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int8": "int8"}
_TYPES |= {"complex64": "c32", "complex128": "c64", "float8_e4m3fn": "fp8", "float8_e5m2": "fp8"}
_FUNCTION = re.compile(
    r"(?i)gemm|matmul|gemv|geam|(trsm|getr[fs]|geqrf|gels)(Batched)?|ger|dot|axpy|scal$|copy|swap|nrm2|asum|amax|amin"
)


def _layout(*matrices: StridedArray) -> str:
    """A matrix is plain if its columns are contiguous."""
    return "".join("N" if each.strides[-2] == 1 else "T" for each in matrices)


def _product(a: StridedArray, b: StridedArray, result: StridedArray, arithmetic: str | None) -> LibraryCall:
    """cuBLASLt computes a row-major result as the product of the transposed factors."""
    (batch, m, k), n = a.shape, b.shape[-1]
    layout = _layout(a, b)
    if _layout(result) == "T":
        m, n, layout = n, m, layout[::-1].translate(str.maketrans("NT", "TN"))
    leading = (max(each.strides[-2:]) * each.dtype.itemsize for each in (a, b, result))
    alignment = math.gcd(FULL_ALIGNMENT, *leading, *(each.address for each in (a, b, result) if not each.is_indirect))
    return LibraryCall("gemm", arithmetic or _TYPES[a.dtype.name], batch, (m, n, k), layout, alignment)


def _transform(source: StridedArray, target: StridedArray) -> LibraryCall:
    """The last axis of each array has the parts of its numbers, and the real side has the transform's sizes."""
    kind = "2".join("c" if side.shape[-1] == 2 else "r" for side in (source, target))
    batch, *sizes, _ = (target if kind == "c2r" else source).shape
    return LibraryCall(kind, _TYPES[source.dtype.name], batch, sizes)


def _described(name: str, operands: Sequence[StridedArray], arithmetic: str | None) -> LibraryCall | None:
    """Return None for a function that the clock has no model of."""
    if name.startswith("cufft"):
        return _transform(*operands)
    found = _FUNCTION.search(name.removeprefix("cublas"))
    if not (found and name.startswith("cublas")):
        return None
    function = found[0][0].lower() + found[0][1:]
    named = {each.name: each for each in operands}
    if function in ("gemm", "matmul"):
        product = _product(named["A"], named["B"], named.get("D") or named["C"], arithmetic)
        return product._replace(has_bias="the bias" in named)
    if "A" not in named and "C" not in named:
        return LibraryCall(function, _TYPES[named["x"].dtype.name], 1, named["x"].shape)
    matrix = named["C"] if function == "geam" else named["A"]
    batch, m, n = matrix.shape
    layout = _layout(named.get("A", matrix))
    if function == "gemv" and layout == "T":
        m, n = n, m
    elif function.startswith(("trsm", "getrs")):
        n = math.prod(named["B"].shape[1:]) // max(m, 1)
    return LibraryCall(function, _TYPES[matrix.dtype.name], batch, (m, n), layout)


def _span(array: StridedArray) -> Span:
    size = math.prod(array.shape) * array.dtype.itemsize
    return Span(array.address, array.span_bytes, min(size / array.span_bytes, 1))


def add_call(cursor: TimeCursor, name: str, operands: Sequence[StridedArray], arithmetic: str | None) -> None:
    """Add the operation of a library's function. Arrays behind tables of pointers count as absent from L2."""
    call = _described(name, operands, arithmetic)
    in_l2 = [each for each in operands if all(each.shape) and not (each.is_indirect or each.on_host)]
    reads, writes = ([_span(each) for each in in_l2 if each.is_written == is_written] for is_written in (False, True))
    if call is None:
        cursor.add(library_calls.launch_only(cursor.clock.parameters, reads, writes), Activity(Kind.LIBRARY, name))
        return
    shape = " x ".join(map(str, call.sizes)) + (f", {call.batch} times" if call.batch > 1 else "")
    activity = Activity(Kind.LIBRARY, f"{name} ({call.type}, {shape})")
    cursor.add(library_calls.cost(cursor.clock.parameters, call, reads, writes), activity)
