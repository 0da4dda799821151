"""cuBLASLt's descriptors, each of which is a set of attributes."""

import ctypes
from typing import ClassVar

from warplens.dropin.abi import C
from warplens.dropin.answers import give, give_number
from warplens.dropin.calls import Pointer, api
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.status import Status, require


class Descriptor(Handled):
    """An attribute that has not been set is zero, unless it has a default."""

    if_unknown = Status.INVALID_VALUE
    defaults: ClassVar[dict[int, int]] = {}

    def __init__(self, given: dict[int, int]) -> None:
        super().__init__()
        self.values = self.defaults | given

    def __getitem__(self, attribute: int) -> int:
        return self.values.get(attribute, 0)


class Layout(Descriptor):
    defaults: ClassVar = {C.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: 1}


class Operation(Descriptor):
    defaults: ClassVar = {
        C.CUBLASLT_MATMUL_DESC_EPILOGUE: C.CUBLASLT_EPILOGUE_DEFAULT,
        C.CUBLASLT_MATMUL_DESC_FILL_MODE: C.CUBLAS_FILL_MODE_FULL,
        C.CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: -1,
        C.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE: -1,
    }


@api("cublasLtCreate cublasLtMatmulPreferenceCreate")
def create(answer: Pointer) -> None:
    answer[0] = Descriptor({}).handle


@api("cublasLtMatrixLayoutCreate")
def create_layout(answer: Pointer, type: int, rows: int, columns: int, leading: int) -> None:
    given = {
        C.CUBLASLT_MATRIX_LAYOUT_TYPE: type,
        C.CUBLASLT_MATRIX_LAYOUT_ROWS: rows,
        C.CUBLASLT_MATRIX_LAYOUT_COLS: columns,
        C.CUBLASLT_MATRIX_LAYOUT_LD: leading,
    }
    answer[0] = Layout(given).handle


@api("cublasLtMatmulDescCreate")
def create_operation(answer: Pointer, compute_type: int, scale_type: int) -> None:
    given = {C.CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: compute_type, C.CUBLASLT_MATMUL_DESC_SCALE_TYPE: scale_type}
    answer[0] = Operation(given).handle


@api("cublasLtDestroy cublasLtMatmulPreferenceDestroy cublasLtMatrixLayoutDestroy cublasLtMatmulDescDestroy")
def destroy(handle: int) -> None:
    if handle:
        Descriptor.of(handle).release()


@api("cublasLtMatmulPreferenceSetAttribute cublasLtMatrixLayoutSetAttribute cublasLtMatmulDescSetAttribute")
def set_attribute(descriptor: Descriptor, attribute: int, address: int, size: int) -> None:
    require(address and 0 < size <= 8)
    descriptor.values[attribute] = int.from_bytes(ctypes.string_at(address, size), "little", signed=True)


@api("cublasLtMatmulPreferenceGetAttribute cublasLtMatrixLayoutGetAttribute cublasLtMatmulDescGetAttribute")
def get_attribute(descriptor: Descriptor, attribute: int, address: int, size: int, written: Pointer) -> None:
    give_number(address, descriptor[attribute], min(size, 8))
    give(written, min(size, 8))
