"""cuBLAS's copies of vectors and matrices between the host and the device."""

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, api
from warplens.dropin.cuda.copies import copy_rows
from warplens.dropin.libraries.statuses import require_or
from warplens.dropin.model.streams import Stream
from warplens.dropin.status import Failure, LibraryFailure, require


@api("cublasSetMatrix cublasSetMatrixAsync cublasGetMatrix cublasGetMatrixAsync")
def copy_matrix(
    rows: int,
    columns: int,
    size: int,
    source: int,
    source_leading: int,
    target: int,
    target_leading: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    """Whatever the runtime's copy refuses, cuBLAS reports as a mapping error."""
    require(min(rows, columns) >= 0 and min(size, source_leading, target_leading) > 0)
    pitched = target, target_leading * size, source, source_leading * size
    try:
        copy_rows(*pitched, rows * size, columns, C.cudaMemcpyDefault, stream, call=call)
    except Failure as failure:
        raise LibraryFailure(C.CUBLAS_STATUS_MAPPING_ERROR, str(failure)) from None


@api("cublasSetVector cublasSetVectorAsync cublasGetVector cublasGetVectorAsync")
def copy_vector(
    count: int,
    size: int,
    source: int,
    source_step: int,
    target: int,
    target_step: int,
    stream: Stream,
    *,
    call: ApiCall,
) -> None:
    require_or(C.CUBLAS_STATUS_MAPPING_ERROR, count >= 0)
    copy_matrix(1, count, size, source, source_step, target, target_step, stream, call=call)
