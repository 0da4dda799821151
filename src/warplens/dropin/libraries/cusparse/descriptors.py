"""The descriptors of vectors and matrices in cuSPARSE's generic interface."""

import numpy as np

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.cusparse.handles import Descriptor
from warplens.dropin.libraries.cusparse.matrices import COO, CSC, CSR, Sparse
from warplens.dropin.libraries.datatypes import DTYPES, DType, type_name
from warplens.dropin.libraries.statuses import require_supported, require_valid
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.marshalling import read_number, write_number
from warplens.dropin.status import require, unsupported

_INDEX_TYPES: dict[int, DType] = {
    C.CUSPARSE_INDEX_16U: np.dtype(np.uint16),
    C.CUSPARSE_INDEX_32I: np.dtype(np.int32),
    C.CUSPARSE_INDEX_64I: np.dtype(np.int64),
}
_FORMATS = {"Csr": CSR, "Csc": CSC, "Coo": COO}


def modelled_dtype(type: int) -> DType:
    if type not in DTYPES:
        raise unsupported(f"{type_name(type)} in cuSPARSE")
    return DTYPES[type]


def _require_aligned(address: int, dtype: DType | None) -> None:
    size = 1 if dtype is None else dtype.itemsize
    require_valid(not address % size, f"an array must be aligned to {size} bytes")


class Data(Descriptor):
    """What every vector and matrix has. A vector is a matrix with one column."""

    def __init__(self, rows: int, columns: int, values: int, type: int) -> None:
        require(min(rows, columns) >= 0 and type in abi.names("CUDA_R_", "CUDA_C_"))
        _require_aligned(values, DTYPES.get(type))
        super().__init__()
        self.shape, self.values, self.type = (rows, columns), values, type
        self.batch, self.batch_stride = 1, 0

    @property
    def dtype(self) -> DType:
        return modelled_dtype(self.type)

    def shape_after(self, operation: int) -> tuple[int, int]:
        require(operation in range(3))
        is_conjugated = operation == C.CUSPARSE_OPERATION_CONJUGATE_TRANSPOSE
        require_valid(self.dtype.kind == "c" or not is_conjugated, "a real matrix has no conjugate transpose")
        return self.shape[::-1] if operation else self.shape


class Dense(Data):
    def __init__(self, rows: int, columns: int, leading: int, values: int, type: int, order: int) -> None:
        require(order in (C.CUSPARSE_ORDER_COL, C.CUSPARSE_ORDER_ROW))
        self.is_by_column = order == C.CUSPARSE_ORDER_COL
        require_valid(leading >= (rows if self.is_by_column else columns), "the leading dimension is too small")
        super().__init__(rows, columns, values, type)
        self.leading, self.order = leading, order

    def operand(self, name: str) -> StridedArray:
        strides = (1, self.leading) if self.is_by_column else (self.leading, 1)
        return StridedArray(name, self.values, self.dtype, (self.batch, *self.shape), (self.batch_stride, *strides))


class DenseMatrix(Dense):
    pass


class DenseVector(Dense):
    pass


class SparseData(Data):
    """`triangle` has the attributes that the program has set: the fill mode and the type of the diagonal."""

    def __init__(self, format: int, sizes: tuple[int, ...], arrays: tuple[int, ...], types: tuple[int, ...]) -> None:
        rows, columns, self.count = sizes
        self.major, self.minor, values = arrays
        *indices, self.base, type = types
        require(set(indices) <= _INDEX_TYPES.keys() and self.base in range(2) and min(sizes) >= 0)
        require_supported(len(set(indices)) == 1, "the offsets and the indices must have one type")
        self.format, self.index_type = format, indices[0]
        require_valid(self.count <= rows * columns, "it has more entries than rows times columns")
        dtype = _INDEX_TYPES[self.index_type]
        require_valid(max(sizes) + self.base <= np.iinfo(dtype).max, "a size is too large for the type of the indices")
        for address in arrays[:2]:
            _require_aligned(address, dtype)
        super().__init__(rows, columns, values, type)
        self.major_stride = 0
        self.triangle: dict[int, int] = {}

    @property
    def major_length(self) -> int:
        return self.count if self.format == COO else self.shape[self.format == CSC] + 1

    def operand(self, name: str, is_triangle: bool = False) -> Sparse:
        """The operand is a copy, since the program may change the descriptor before the command runs."""
        require_supported(is_triangle or not self.triangle, "only a triangular solver takes a fill mode or a diagonal")
        dtype, shape, strides = _INDEX_TYPES[self.index_type], (self.batch, self.count), (self.batch_stride, 1)
        length = self.major_length if self.major or self.count else 0
        label = f"the {'rows' if self.format == COO else 'offsets'} of {name}"
        major = StridedArray(label, self.major, dtype, (self.batch, length), (self.major_stride, 1))
        minor = StridedArray(f"the indices of {name}", self.minor, dtype, shape, strides)
        values = StridedArray(f"the values of {name}", self.values, self.dtype, shape, strides)
        return Sparse(name, self.format, self.shape, self.base, major, minor, values)


class SparseMatrix(SparseData):
    pass


class SparseVector(SparseData):
    pass


def _with_constant(*stems: str, prefix: str = "") -> str:
    """The names of some functions, and those of their forms for constant descriptors."""
    return " ".join(f"cusparse{prefix}{constant}{stem}" for stem in stems for constant in ("", "Const"))


def _give(outs: tuple[Pointer, ...], *values: int) -> None:
    for out, value in zip(outs, values, strict=True):
        out[0] = value


@api(_with_constant(*_FORMATS, prefix="Create"), before_init=True)
def create_sparse_matrix(out: Pointer, *arguments: int, call: ApiCall) -> None:
    out[0] = SparseMatrix(_FORMATS[call.name[-3:]], arguments[:3], arguments[3:6], arguments[6:]).handle


@api(_with_constant("SpVec", prefix="Create"), before_init=True)
def create_sparse_vector(out: Pointer, size: int, count: int, indices: int, values: int, *types: int) -> None:
    out[0] = SparseVector(COO, (size, 1, count), (indices, 0, values), types).handle


@api(_with_constant("DnMat", prefix="Create"), before_init=True)
def create_dense_matrix(out: Pointer, *arguments: int) -> None:
    out[0] = DenseMatrix(*arguments).handle


@api(_with_constant("DnVec", prefix="Create"), before_init=True)
def create_dense_vector(out: Pointer, size: int, values: int, type: int) -> None:
    out[0] = DenseVector(size, 1, size, values, type, C.CUSPARSE_ORDER_COL).handle


@api(_with_constant(*(f"{name}Get" for name in _FORMATS)), before_init=True)
def get_sparse_matrix(a: SparseMatrix, *outs: Pointer, call: ApiCall) -> None:
    require(a.format == _FORMATS[call.name[-6:-3]])
    indices = [a.index_type] * (1 if a.format == COO else 2)
    _give(outs, *a.shape, a.count, a.major, a.minor, a.values, *indices, a.base, a.type)


@api(_with_constant("SpVecGet"), before_init=True)
def get_sparse_vector(x: SparseVector, *outs: Pointer) -> None:
    _give(outs, x.shape[0], x.count, x.major, x.values, x.index_type, x.base, x.type)


@api(_with_constant("DnMatGet"), before_init=True)
def get_dense_matrix(a: DenseMatrix, *outs: Pointer) -> None:
    _give(outs, *a.shape, a.leading, a.values, a.type, a.order)


@api(_with_constant("DnVecGet"), before_init=True)
def get_dense_vector(x: DenseVector, *outs: Pointer) -> None:
    _give(outs, x.shape[0], x.values, x.type)


@api("cusparseSpMatGetSize", before_init=True)
def get_size(a: SparseMatrix, *outs: Pointer) -> None:
    _give(outs, *a.shape, a.count)


@api("cusparseSpMatGetFormat", before_init=True)
def get_format(a: SparseMatrix, out: Pointer) -> None:
    out[0] = a.format


@api("cusparseSpMatGetIndexBase cusparseSpVecGetIndexBase", before_init=True)
def get_base(a: SparseData, out: Pointer) -> None:
    out[0] = a.base


@api(_with_constant("SpMatGetValues", "SpVecGetValues", "DnMatGetValues", "DnVecGetValues"), before_init=True)
def get_values(data: Data, out: Pointer) -> None:
    out[0] = data.values


@api("cusparseSpMatSetValues cusparseSpVecSetValues cusparseDnMatSetValues cusparseDnVecSetValues", before_init=True)
def set_values(data: Data, values: int) -> None:
    data.values = values


@api(" ".join(f"cusparse{name}SetPointers" for name in _FORMATS), before_init=True)
def set_pointers(a: SparseMatrix, major: int, minor: int, values: int) -> None:
    a.major, a.minor, a.values = major, minor, values


@api("cusparseSpMatGetStridedBatch cusparseDnMatGetStridedBatch", before_init=True)
def get_batch(a: Data, *outs: Pointer) -> None:
    _give(outs, *(a.batch, a.batch_stride)[: len(outs)])


def _require_stride(stride: int, size: int) -> None:
    require_valid(not stride or stride >= size, "a batch's stride must be zero, or leave room for one matrix")


@api("cusparseDnMatSetStridedBatch", before_init=True)
def set_dense_batch(a: DenseMatrix, batch: int, stride: int) -> None:
    require(batch > 0)
    if batch > 1:
        _require_stride(stride, a.leading * a.shape[a.is_by_column])
    a.batch, a.batch_stride = batch, stride * (batch > 1)


@api("cusparseCsrSetStridedBatch cusparseCooSetStridedBatch", before_init=True)
def set_sparse_batch(a: SparseMatrix, batch: int, *strides: int) -> None:
    require(batch > 0)
    _require_stride(strides[0], a.major_length)
    _require_stride(strides[-1], a.count)
    a.batch, a.major_stride, a.batch_stride = batch, strides[0], strides[-1]


@api("cusparseSpMatSetAttribute cusparseSpMatGetAttribute", before_init=True)
def access_attribute(a: SparseMatrix, attribute: int, address: int, size: int, *, call: ApiCall) -> None:
    require(attribute in (C.CUSPARSE_SPMAT_FILL_MODE, C.CUSPARSE_SPMAT_DIAG_TYPE) and size == 4)
    if "Set" in call.name:
        a.triangle[attribute] = read_number(address, size)
    else:
        write_number(address, a.triangle.get(attribute, 0), size)
