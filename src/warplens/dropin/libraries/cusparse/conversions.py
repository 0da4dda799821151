"""cuSPARSE's conversions between formats, and the functions that sort, count and gather entries."""

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries.cusparse import buffers, legacy, rules
from warplens.dropin.libraries.cusparse.descriptors import (
    Data,
    DenseMatrix,
    DenseVector,
    SparseMatrix,
    SparseVector,
    modelled_dtype,
)
from warplens.dropin.libraries.cusparse.handles import Properties, SparseHandle
from warplens.dropin.libraries.cusparse.legacy import indices
from warplens.dropin.libraries.cusparse.matrices import (
    COO,
    CSC,
    SparseView,
    check_indices,
    compressed,
    compute_sparse,
    expanded,
)
from warplens.dropin.libraries.datatypes import I32, Array
from warplens.dropin.libraries.operands import compute, refuse_capture
from warplens.dropin.libraries.statuses import require_supported, require_valid
from warplens.dropin.status import require


def _require_alike(source: Data, target: Data, algorithm: int = 0) -> None:
    require(not algorithm)
    require_valid(source.shape == target.shape, "both must have the same size")
    require_supported(source.type == target.type != I32, "both must have the same type, which can't be int32")
    rules.require_no_batch(source, target)


@api("cusparseSparseToDense cusparseSparseToDense_bufferSize")
def to_dense(
    sparse: SparseHandle, a: SparseMatrix, b: DenseMatrix, algorithm: int, buffer: int, *, call: ApiCall
) -> None:
    def convert(a: SparseView, b: Array) -> None:
        rows, columns = a.coordinates()
        b[...] = 0
        b[rows, columns] = a.values[: len(rows)]

    _require_alike(a, b, algorithm)
    operands = a.operand("A"), b.operand("B").written()
    if not buffers.is_only_preparation(call, buffer):
        compute_sparse(sparse, call, convert, *operands, buffer=buffers.given(buffer))


@api("cusparseDenseToSparse_bufferSize cusparseDenseToSparse_analysis cusparseDenseToSparse_convert")
def to_sparse(
    sparse: SparseHandle, a: DenseMatrix, b: SparseMatrix, algorithm: int, buffer: int, *, call: ApiCall
) -> None:
    """The analysis counts the entries and writes the offsets, and the program then allocates the other arrays."""

    def coordinates(dense: Array) -> tuple[Array, ...]:
        return np.nonzero(dense.T != 0)[::-1] if result.format == CSC else np.nonzero(dense != 0)

    def analyse(dense: Array, view: SparseView) -> None:
        rows, columns = coordinates(dense)
        b.count = len(rows)
        view.store_offsets(rows, columns)

    def convert(dense: Array, view: SparseView) -> None:
        rows, columns = coordinates(dense)
        view.store(rows, columns, dense[rows, columns])

    _require_alike(a, b, algorithm)
    result = b.operand("B").written()
    if call.name.endswith("analysis"):
        refuse_capture(sparse.stream, C.CUSPARSE_STATUS_INTERNAL_ERROR)
        offsets = result.without("minor values" + " major" * (b.format == COO))
        compute_sparse(sparse, call, analyse, a.operand("A"), offsets, buffer=buffers.given(buffer))
        sparse.stream.synchronize()
    elif not buffers.is_only_preparation(call, buffer):
        compute_sparse(sparse, call, convert, a.operand("A"), result, buffer=buffers.given(buffer))


@api("cusparseGather")
def gather(sparse: SparseHandle, y: DenseVector, x: SparseVector, *, call: ApiCall) -> None:
    def move(y: Array, x: SparseView) -> None:
        positions = x.major.astype(np.int64) - x.layout.base
        check_indices(positions, len(y), "an index of x")
        x.values[...] = y[positions, 0]

    _require_alike(y, x)
    compute_sparse(sparse, call, move, y.operand("y"), x.operand("x").without("minor").written("values"))


@api("cusparseXcoo2csr")
def compress_rows(
    sparse: SparseHandle, rows: int, count: int, m: int, offsets: int, base: int, *, call: ApiCall
) -> None:
    def compress(rows: Array, offsets: Array) -> None:
        check_indices(rows - base, m, "a row")
        offsets[...] = compressed(rows - base, m) + base

    require(base in range(2) and min(m, count) >= 0)
    if m:
        result = indices("the offsets", offsets, m + 1).written()
        compute(sparse.stream, call, compress, indices("the rows", rows, count), result)


@api("cusparseXcsr2coo")
def expand_rows(sparse: SparseHandle, offsets: int, count: int, m: int, rows: int, base: int, *, call: ApiCall) -> None:
    def expand(offsets: Array, rows: Array) -> None:
        found = expanded(offsets - base, count, "the matrix")
        rows[: len(found)] = found + base

    require(base in range(2) and min(m, count) >= 0)
    if m and count:
        result = indices("the rows", rows, count).written()
        compute(sparse.stream, call, expand, indices("the offsets", offsets, m + 1), result)


@api("cusparseCsr2cscEx2 cusparseCsr2cscEx2_bufferSize")
def transpose(sparse: SparseHandle, m: int, n: int, count: int, *arguments: int, call: ApiCall) -> None:
    def convert(source: SparseView, target: SparseView) -> None:
        rows, columns = source.coordinates()
        order = np.argsort(columns, kind="stable")
        target.store(columns[order], rows[order], source.values[order] if has_values else source.values)

    type, has_values, base, algorithm, buffer = arguments[6:]
    require(has_values in range(2) and algorithm == C.CUSPARSE_CSR2CSC_ALG1)
    source = legacy.csr("the source", (m, n), modelled_dtype(type), base, count, *arguments[:3])
    target = legacy.csr("the result", (n, m), modelled_dtype(type), base, count, *arguments[3:6]).written()
    if not buffers.is_only_preparation(call, buffer):
        operands = (each.without("values" * (not has_values)) for each in (source, target))
        compute_sparse(sparse, call, convert, *operands, buffer=buffers.given(buffer))


@api("cusparseCreateIdentityPermutation")
def count_up(sparse: SparseHandle, n: int, permutation: int, *, call: ApiCall) -> None:
    result = indices("the permutation", permutation, n).written()
    compute(sparse.stream, call, lambda result: np.copyto(result, np.arange(n)), result)


@api("cusparseXcoosort_bufferSizeExt cusparseXcsrsort_bufferSizeExt cusparseXcscsort_bufferSizeExt")
def size_for_sorting(sparse: SparseHandle, m: int, n: int, count: int, *addresses: int, call: ApiCall) -> None:
    require(min(m, n, count) >= 0)
    buffers.give_size(call, addresses[-1])


def _sort(major: Array, minor: Array, permutation: Array) -> None:
    order = np.lexsort((minor, major))
    for array in major, minor, permutation:
        if array.size:
            array[...] = array[order]


@api("cusparseXcoosortByRow cusparseXcoosortByColumn")
def sort_coordinates(sparse: SparseHandle, m: int, n: int, count: int, *arguments: int, call: ApiCall) -> None:
    rows, columns, permutation, buffer = arguments
    require(min(m, n) >= 0)
    keys = [indices("the rows", rows, count).written(), indices("the columns", columns, count).written()]
    moved = indices("the permutation", permutation, count if permutation else 0).written()
    refuse_capture(sparse.stream, C.CUSPARSE_STATUS_INTERNAL_ERROR)
    major, minor = keys[:: 1 if call.name.endswith("Row") else -1]
    buffers.compute_using(sparse, call, buffers.given(buffer), _sort, major, minor, moved)


@api("cusparseXcsrsort cusparseXcscsort")
def sort_compressed(
    sparse: SparseHandle, m: int, n: int, count: int, properties: Properties, *arguments: int, call: ApiCall
) -> None:
    def sort(offsets: Array, minor: Array, permutation: Array) -> None:
        major = expanded(offsets - base, count, "the matrix")
        _sort(major, minor[: len(major)], permutation[: len(major)])

    (offsets, minor, permutation, buffer), base = arguments, properties.base
    require(min(m, n, count) >= 0)
    refuse_capture(sparse.stream, C.CUSPARSE_STATUS_INTERNAL_ERROR)
    if m and n and count:
        starts = indices("the offsets", offsets, (m if "csr" in call.name else n) + 1)
        moved = indices("the permutation", permutation, count if permutation else 0).written()
        keys = indices("the indices", minor, count).written()
        buffers.compute_using(sparse, call, buffers.given(buffer), sort, starts, keys, moved)


@api(legacy.typed_names("nnz"))
def count_entries(
    sparse: SparseHandle, direction: int, m: int, n: int, properties: Properties, *arguments: int, call: ApiCall
) -> None:
    def count(a: Array, counts: Array, total: Array) -> None:
        counts[...] = np.count_nonzero(a, axis=1 - direction)
        total[...] = counts.sum()

    a, lda, counts, total = arguments
    properties.require_general()
    require(direction in range(2))
    matrix = legacy.dense("A", legacy.dtype_of(call), (m, n), a, lda, 0)
    results = indices("the counts", counts, (m, n)[direction]).written(), legacy.total(sparse, total)
    compute(sparse.stream, call, count, matrix, *results)
