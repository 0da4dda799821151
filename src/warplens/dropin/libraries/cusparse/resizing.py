"""The functions of cuSPARSE's older interface whose results have as many entries as their data decides.

A program first has the entries counted, and then allocates the result. It never tells cuSPARSE how much it allocated.
"""

from typing import Any

import numpy as np

from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries.cusparse import buffers, legacy
from warplens.dropin.libraries.cusparse.handles import Properties, SparseHandle
from warplens.dropin.libraries.cusparse.legacy import INDEX, general, indices
from warplens.dropin.libraries.cusparse.matrices import Sparse, SparseView, compute_sparse, entries, expanded
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.operands import Lookup, compute, vector
from warplens.dropin.status import require


def _store(result: Sparse, look_up: Lookup, rows: Array, columns: Array, values: Array) -> None:
    """Write a result, whose arrays can be found and checked only now that its size is known."""
    sized = (part._replace(shape=(1, len(rows))) for part in (result.minor, result.values))
    SparseView(result, *(look_up(part.written())[0] for part in (result.major, *sized))).store(rows, columns, values)


@api("cusparseXcsrgeam2Nnz")
def count_sum(sparse: SparseHandle, m: int, n: int, *arguments: int, call: ApiCall) -> None:
    def count(a: SparseView, b: SparseView, c: SparseView, total: Array) -> None:
        pattern = (a.pattern() + b.pattern()).tocoo()
        c.store_offsets(pattern.row, pattern.col)
        total[...] = pattern.nnz

    a = general("A", (m, n), INDEX, *arguments[:2], 0, *arguments[2:4]).without("values")
    b = general("B", (m, n), INDEX, *arguments[4:6], 0, *arguments[6:8]).without("values")
    descriptor, offsets, total, buffer = arguments[8:]
    c = general("C", (m, n), INDEX, descriptor, 0, 0, offsets, 0).written()
    compute_sparse(sparse, call, count, a, b, c, legacy.total(sparse, total), buffer=buffers.given(buffer))


@api(legacy.typed_names("csrgeam2", "csrgeam2_bufferSizeExt"))
def add(sparse: SparseHandle, m: int, n: int, *arguments: int, call: ApiCall) -> None:
    def add_up(alpha: Array, beta: Array, a: SparseView, b: SparseView, look_up: Lookup) -> None:
        _store(c, look_up, *entries(a.pattern() + b.pattern(), a.matrix() * alpha[()] + b.matrix() * beta[()]))

    dtype = legacy.dtype_of(call)
    a, b = general("A", (m, n), dtype, *arguments[1:6]), general("B", (m, n), dtype, *arguments[7:12])
    c = general("C", (m, n), dtype, arguments[12], 0, *arguments[13:16])
    if not buffers.is_only_preparation(call, arguments[-1]):
        factors = sparse.scalar("alpha", arguments[0], dtype), sparse.scalar("beta", arguments[6], dtype)
        compute_sparse(sparse, call, add_up, *factors, a, b, Lookup, buffer=buffers.given(arguments[-1]))


def _threshold(tolerance: Any) -> float:
    """Only the real part of a complex tolerance counts."""
    threshold = float(getattr(tolerance, "x", tolerance))
    require(threshold >= 0)
    return threshold


@api(legacy.typed_names("nnz_compress"))
def count_large(sparse: SparseHandle, m: int, properties: Properties, *arguments: int, call: ApiCall) -> None:
    def count(offsets: Array, counts: Array, total: Array, look_up: Lookup) -> None:
        stored = look_up(vector("the values of A", values, legacy.dtype_of(call), int(offsets[-1]) - base, 1))
        counts[...] = np.bincount(expanded(offsets - base, len(stored), "A")[abs(stored) > threshold], minlength=m)
        total[...] = counts.sum()

    values, offsets, counts, total, tolerance = arguments
    properties.require_general()
    base, threshold = properties.base, _threshold(tolerance)
    results = indices("the counts", counts, m).written(), legacy.total(sparse, total)
    compute(sparse.stream, call, count, indices("the offsets of A", offsets, m + 1), *results, Lookup)


@api(legacy.typed_names("csr2csr_compress"))
def keep_large(sparse: SparseHandle, m: int, n: int, descriptor: int, *arguments: int, call: ApiCall) -> None:
    def keep(a: SparseView, look_up: Lookup) -> None:
        rows, columns = a.coordinates()
        kept = np.flatnonzero(abs(a.values[: len(rows)]) > threshold)
        _store(c, look_up, rows[kept], columns[kept], a.values[kept])

    values, columns, offsets, count, _, new_values, new_columns, new_offsets, tolerance = arguments
    threshold = _threshold(tolerance)
    a = general("A", (m, n), legacy.dtype_of(call), descriptor, count, values, offsets, columns)
    c = general("C", (m, n), legacy.dtype_of(call), descriptor, 0, new_values, new_offsets, new_columns)
    compute_sparse(sparse, call, keep, a, Lookup)
