"""What the functions of cuSPARSE's older interface share. They take plain arrays, with 32-bit indices."""

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall
from warplens.dropin.libraries.cusparse.handles import Properties, SparseHandle
from warplens.dropin.libraries.cusparse.matrices import CSR, Sparse
from warplens.dropin.libraries.datatypes import DTYPES, LETTERS, DType
from warplens.dropin.libraries.operands import refuse_capture
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.status import require

INDEX = np.dtype(np.int32)


def typed_names(*stems: str) -> str:
    return " ".join(f"cusparse{letter}{stem}" for stem in stems for letter in "SDCZ")


def dtype_of(call: ApiCall) -> DType:
    return DTYPES[LETTERS[call.name.removeprefix("cusparse")[0]]]


def indices(name: str, address: int, count: int) -> StridedArray:
    require(count >= 0)
    return StridedArray(name, address, INDEX, (count,), (1,))


def total(sparse: SparseHandle, address: int) -> StridedArray:
    """The place for a count of entries. A capture can't wait for one that goes to the host."""
    if sparse.has_host_scalars:
        refuse_capture(sparse.stream, C.CUSPARSE_STATUS_EXECUTION_FAILED)
    return sparse.result(address, INDEX)


def csr(name: str, shape: tuple[int, int], dtype: DType, base: int, count: int, *arrays: int) -> Sparse:
    """A matrix from the addresses of its values, its offsets and its columns."""
    require(min(*shape, count) >= 0 and base in range(2))
    values, offsets, columns = arrays
    length = shape[0] + 1 if offsets or count else 0
    major = StridedArray(f"the offsets of {name}", offsets, INDEX, (1, length), (0, 1))
    minor = StridedArray(f"the indices of {name}", columns, INDEX, (1, count), (0, 1))
    stored = StridedArray(f"the values of {name}", values, dtype, (1, count), (0, 1))
    matrix = Sparse(name, CSR, shape, base, major, minor, stored)
    return matrix if all(shape) else matrix._replace(minor=minor._replace(shape=(1, 0)))


def general(name: str, shape: tuple[int, int], dtype: DType, descriptor: int, *count_and_arrays: int) -> Sparse:
    """A matrix whose base is in a descriptor, for a function that takes only general matrices."""
    properties = Properties.of(descriptor)
    properties.require_general()
    return csr(name, shape, dtype, properties.base, *count_and_arrays)


def in_blocks(matrix: Sparse, size: int, direction: int) -> Sparse:
    """Turn each entry of a matrix into a square block, which is stored by rows or by columns."""
    require(size > 0 and direction in range(2))
    inner = (size, 1) if direction == C.CUSPARSE_DIRECTION_ROW else (1, size)
    values = matrix.values._replace(shape=(*matrix.values.shape, size, size), strides=(0, size * size, *inner))
    return matrix._replace(values=values)


def dense(name: str, dtype: DType, shape: tuple[int, int], address: int, leading: int, operation: int) -> StridedArray:
    """A column-major matrix, which has the given shape after an operation."""
    rows, columns = shape[::-1] if operation else shape
    require(min(shape) >= 0 and leading >= rows)
    return StridedArray(name, address, dtype, (rows, columns), (1, leading))
