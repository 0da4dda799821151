"""A sparse matrix in the program's memory, and the command that works on such matrices and checks their indices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall
from warplens.dropin.libraries.cusparse import buffers
from warplens.dropin.libraries.cusparse.handles import SparseHandle
from warplens.dropin.libraries.datatypes import Array, widened
from warplens.dropin.libraries.lapack import require_scipy
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.status import Failure, Status

CSR, CSC, COO = C.CUSPARSE_FORMAT_CSR, C.CUSPARSE_FORMAT_CSC, C.CUSPARSE_FORMAT_COO
_NO_BUFFER = buffers.given(0)


class Sparse(NamedTuple):
    """A batch of sparse matrices. The first axis of each array is the batch.

    `major` has the offsets of a compressed format, or else the rows. `minor` has the other indices. Values with two
    more axes are square blocks, which `shape` then counts.
    """

    name: str
    format: int
    shape: tuple[int, int]
    base: int
    major: StridedArray
    minor: StridedArray
    values: StridedArray

    def written(self, parts: str = "major minor values") -> "Sparse":
        return self._replace(**{part: getattr(self, part).written() for part in parts.split()})

    def without(self, parts: str) -> "Sparse":
        """Leave out some arrays, which a function does not touch."""
        return self._replace(**{part: getattr(self, part)._replace(shape=(1, 0)) for part in parts.split()})


def check_indices(indices: Array, size: int, what: str) -> None:
    """Fault where a GPU would leave an array."""
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        raise Failure(Status.ILLEGAL_ADDRESS, f"a library is given {what} that is out of range")


def expanded(offsets: Array, count: int, name: str) -> Array:
    """Return the row of each entry, from offsets that count from 0 into `count` entries."""
    check_indices(offsets, count + 1, f"an offset of {name}")
    lengths = np.diff(offsets)
    if offsets[0] or (lengths < 0).any():
        raise Failure(Status.ILLEGAL_ADDRESS, f"a library is given offsets of {name} that don't rise from its base")
    return np.repeat(np.arange(len(lengths)), lengths)


def compressed(rows: Array, size: int) -> Array:
    """Return the offsets for the rows of some entries."""
    return np.concatenate([[0], np.bincount(rows, minlength=size).cumsum()])


class SparseView(NamedTuple):
    """One matrix of a `Sparse`, with NumPy's views of its arrays."""

    layout: Sparse
    major: Array
    minor: Array
    values: Array

    def coordinates(self) -> tuple[Array, Array]:
        """Return the row and the column of each entry, from 0."""
        name, format, shape, base, *_ = self.layout
        major = self.major.astype(np.int64) - base
        if format != COO:
            major = expanded(major, len(self.minor), name) if self.minor.size else major[:0]
        minor = self.minor[: len(major)].astype(np.int64) - base
        rows, columns = (minor, major) if format == CSC else (major, minor)
        check_indices(rows, shape[0], f"a row of {name}")
        check_indices(columns, shape[1], f"a column of {name}")
        return rows, columns

    def matrix(self, operation: int = C.CUSPARSE_OPERATION_NON_TRANSPOSE) -> Any:
        """Return the matrix after an operation, in SciPy's CSR format. It keeps the entries that are zero."""
        rows, columns = self.coordinates()
        values, shape = widened(self.values[: len(rows)]), self.layout.shape
        if values.ndim > 1:
            size = values.shape[1]
            inner_rows, inner_columns = np.indices((size, size))
            rows, columns = rows[:, None, None] * size + inner_rows, columns[:, None, None] * size + inner_columns
            shape = shape[0] * size, shape[1] * size
        return operated(_csr(values.ravel(), rows.ravel(), columns.ravel(), shape), operation).tocsr()

    def pattern(self) -> Any:
        """Return the matrix with True for each entry, so that nothing cancels in a sum or a product."""
        rows, columns = self.coordinates()
        return _csr(np.ones(len(rows), bool), rows, columns, self.layout.shape)

    def has_pattern(self, rows: Array, columns: Array) -> bool:
        """Whether a matrix in the CSR format has exactly these entries."""
        offsets, base = compressed(rows, self.layout.shape[0]), self.layout.base
        return np.array_equal(self.major, offsets + base) and np.array_equal(self.minor, columns + base)

    def store_offsets(self, rows: Array, columns: Array) -> None:
        is_by_column = self.layout.format == CSC
        if self.major.size:
            offsets = compressed(columns if is_by_column else rows, self.layout.shape[is_by_column])
            self.major[...] = offsets + self.layout.base

    def store(self, rows: Array, columns: Array, values: Array) -> None:
        """Write entries, which are in the format's order. The views may be longer than they need."""
        name, format, _, base, *_ = self.layout
        if len(rows) > len(self.minor):
            cause = f"a library writes {len(rows):,} entries to {name}, which has {len(self.minor):,}"
            raise Failure(Status.ILLEGAL_ADDRESS, cause)
        if format == COO:
            self.major[: len(rows)] = rows + base
        else:
            self.store_offsets(rows, columns)
        self.minor[: len(rows)] = (rows if format == CSC else columns) + base
        self.values[: len(values)] = values


def _csr(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_array((values, (rows, columns)), shape)


def operated(matrix: Any, operation: int) -> Any:
    """Apply a `cusparseOperation_t` to a dense or a sparse matrix."""
    matrix = matrix.conj() if operation == C.CUSPARSE_OPERATION_CONJUGATE_TRANSPOSE else matrix
    return matrix.T if operation else matrix


def entries(pattern: Any, matrix: Any) -> tuple[Array, Array, Array]:
    """Return a pattern's rows and columns in CSR's order, and a matrix's values there. SciPy drops zero results."""
    pattern.sort_indices()
    pattern, matrix, width = pattern.tocoo(), matrix.tocoo(), np.int64(pattern.shape[1])
    values = np.zeros(pattern.nnz, matrix.dtype)
    values[np.searchsorted(pattern.row * width + pattern.col, matrix.row * width + matrix.col)] = matrix.data
    return pattern.row, pattern.col, values


def compute_sparse(
    sparse: SparseHandle,
    call: ApiCall,
    function: Callable[..., None],
    *operands: Any,
    buffer: StridedArray = _NO_BUFFER,
) -> None:
    """Submit a command that calls a function for each matrix of a batch. A `Sparse` is passed as a `SparseView`.

    An array with three axes is a batch too. An operand whose batch has one matrix is shared.
    """

    def member(operand: object, arrays: Iterator[Any], number: int) -> object:
        if isinstance(operand, Sparse):
            parts = [next(arrays) for _ in range(3)]
            return SparseView(operand, *(part[number % len(part)] for part in parts))
        array = next(arrays)
        return array[number % len(array)] if isinstance(operand, StridedArray) and array.ndim == 3 else array

    def compute_each(*arrays: Any) -> None:
        for number in range(batch):
            remaining = iter(arrays)
            function(*(member(operand, remaining, number) for operand in operands))

    require_scipy(call)
    batch = max(each.minor.shape[0] for each in operands if isinstance(each, Sparse))
    flat = (part for each in operands for part in (each[-3:] if isinstance(each, Sparse) else [each]))
    buffers.compute_using(sparse, call, buffer, compute_each, *flat)
