"""cuSPARSE's handles, the properties of a matrix in its older interface, and its version."""

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.stream_handles import StreamHandle
from warplens.dropin.libraries.versions import version_number, version_part
from warplens.dropin.marshalling import static_string
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.status import LibraryFailure, Status, require

_PROPERTIES = {"Type": range(4), "FillMode": range(2), "DiagType": range(2), "IndexBase": range(2)}


class SparseHandle(StreamHandle):
    pointer_mode = C.CUSPARSE_POINTER_MODE_HOST

    @property
    def has_host_scalars(self) -> bool:
        return self.pointer_mode == C.CUSPARSE_POINTER_MODE_HOST


class Descriptor(HandleObject):
    if_unknown = Status.INVALID_VALUE


class Properties(Descriptor):
    """A `cusparseMatDescr_t`."""

    def __init__(self) -> None:
        super().__init__()
        self.values = dict.fromkeys(_PROPERTIES, 0)

    @property
    def base(self) -> int:
        return self.values["IndexBase"]

    def require_general(self) -> None:
        if self.values["Type"] != C.CUSPARSE_MATRIX_TYPE_GENERAL:
            raise LibraryFailure(C.CUSPARSE_STATUS_MATRIX_TYPE_NOT_SUPPORTED, "the matrix's type must be general")


SparseHandle.define_functions("cusparse", "Create SetStream GetStream")


@api("cusparseDestroy")
def destroy(handle: int) -> None:
    if handle:
        SparseHandle.of(handle).release()


@api(
    "cusparseDestroyMatDescr cusparseDestroySpMat cusparseDestroySpVec cusparseDestroyDnMat cusparseDestroyDnVec "
    "cusparseDestroyBsrsv2Info cusparseDestroyBsrsm2Info cusparseSpSV_destroyDescr cusparseSpSM_destroyDescr "
    "cusparseSpGEMM_destroyDescr",
    before_init=True,
)
def destroy_descriptor(handle: int) -> None:
    if handle:
        Descriptor.of(handle).release()


@api("cusparseSetPointerMode")
def set_pointer_mode(sparse: SparseHandle, mode: int) -> None:
    require(mode in (C.CUSPARSE_POINTER_MODE_HOST, C.CUSPARSE_POINTER_MODE_DEVICE))
    sparse.pointer_mode = mode


@api("cusparseGetPointerMode")
def get_pointer_mode(sparse: SparseHandle, out: Pointer) -> None:
    out[0] = sparse.pointer_mode


@api("cusparseCreateMatDescr", before_init=True)
def create_properties(out: Pointer) -> None:
    out[0] = Properties().handle


@api(" ".join(f"cusparseSetMat{name}" for name in _PROPERTIES), before_init=True)
def set_matrix_property(properties: Properties, value: int, *, call: ApiCall) -> None:
    name = call.name.removeprefix("cusparseSetMat")
    require(value in _PROPERTIES[name])
    properties.values[name] = value


@api(" ".join(f"cusparseGetMat{name}" for name in _PROPERTIES), before_init=True)
def matrix_property(properties: Properties, *, call: ApiCall) -> int:
    return properties.values[call.name.removeprefix("cusparseGetMat")]


@api("cusparseGetProperty", before_init=True)
def get_property(which: int, out: Pointer) -> None:
    out[0] = version_part(which, "CUSPARSE")


@api("cusparseGetVersion", before_init=True)
def version(handle: int, out: Pointer) -> None:
    out[0] = version_number("CUSPARSE")


@api("cusparseGetErrorName cusparseGetErrorString", before_init=True)
def status_name(status: int) -> int:
    return static_string(abi.names("CUSPARSE_STATUS_").get(status, "an unknown status"))
