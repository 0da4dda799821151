"""CUDA's status codes, and the exception with which a call or a command fails."""

import traceback
from enum import IntEnum

from warplens.dropin.abi import C
from warplens.dropin.session import not_run, say


class Status(IntEnum):
    """The statuses that warplens returns. The driver and the runtime use the same number where both have a status."""

    INVALID_VALUE = C.cudaErrorInvalidValue
    OUT_OF_MEMORY = C.cudaErrorMemoryAllocation
    NOT_INITIALIZED = C.cudaErrorInitializationError
    INVALID_CONFIGURATION = C.cudaErrorInvalidConfiguration
    INVALID_PITCH = C.cudaErrorInvalidPitchValue
    INVALID_SYMBOL = C.cudaErrorInvalidSymbol
    INVALID_CHANNELS = C.cudaErrorInvalidChannelDescriptor
    INVALID_DIRECTION = C.cudaErrorInvalidMemcpyDirection
    INVALID_FILTER = C.cudaErrorInvalidFilterSetting
    INVALID_NORMALIZATION = C.cudaErrorInvalidNormSetting
    MISSING_CONFIGURATION = C.cudaErrorMissingConfiguration
    INVALID_DEVICE_FUNCTION = C.cudaErrorInvalidDeviceFunction
    NO_DEVICE = C.cudaErrorNoDevice
    INVALID_DEVICE = C.cudaErrorInvalidDevice
    INVALID_IMAGE = C.CUDA_ERROR_INVALID_IMAGE
    INVALID_CONTEXT = C.CUDA_ERROR_INVALID_CONTEXT
    NO_BINARY_FOR_GPU = C.CUDA_ERROR_NO_BINARY_FOR_GPU
    UNSUPPORTED_LIMIT = C.CUDA_ERROR_UNSUPPORTED_LIMIT
    PEER_UNSUPPORTED = C.CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
    INVALID_PTX = C.CUDA_ERROR_INVALID_PTX
    UNSUPPORTED_PTX_VERSION = C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    FILE_NOT_FOUND = C.CUDA_ERROR_FILE_NOT_FOUND
    OPERATING_SYSTEM = C.CUDA_ERROR_OPERATING_SYSTEM
    INVALID_HANDLE = C.CUDA_ERROR_INVALID_HANDLE
    ILLEGAL_STATE = C.CUDA_ERROR_ILLEGAL_STATE
    LOSSY_QUERY = C.CUDA_ERROR_LOSSY_QUERY
    NOT_FOUND = C.CUDA_ERROR_NOT_FOUND
    NOT_READY = C.CUDA_ERROR_NOT_READY
    ILLEGAL_ADDRESS = C.CUDA_ERROR_ILLEGAL_ADDRESS
    OUT_OF_RESOURCES = C.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
    LAUNCH_TIMEOUT = C.CUDA_ERROR_LAUNCH_TIMEOUT
    PEER_ALREADY_ENABLED = C.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
    PEER_NOT_ENABLED = C.CUDA_ERROR_PEER_ACCESS_NOT_ENABLED
    CONTEXT_DESTROYED = C.CUDA_ERROR_CONTEXT_IS_DESTROYED
    ASSERT = C.CUDA_ERROR_ASSERT
    ALREADY_REGISTERED = C.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
    NOT_REGISTERED = C.CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
    MISALIGNED_ADDRESS = C.CUDA_ERROR_MISALIGNED_ADDRESS
    INVALID_PC = C.CUDA_ERROR_INVALID_PC
    LAUNCH_FAILED = C.CUDA_ERROR_LAUNCH_FAILED
    COOPERATIVE_LAUNCH_TOO_LARGE = C.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
    NOT_PERMITTED = C.CUDA_ERROR_NOT_PERMITTED
    NOT_SUPPORTED = C.CUDA_ERROR_NOT_SUPPORTED
    CAPTURE_UNSUPPORTED = C.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    CAPTURE_INVALIDATED = C.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    CAPTURE_MERGE = C.CUDA_ERROR_STREAM_CAPTURE_MERGE
    CAPTURE_UNMATCHED = C.CUDA_ERROR_STREAM_CAPTURE_UNMATCHED
    CAPTURE_UNJOINED = C.CUDA_ERROR_STREAM_CAPTURE_UNJOINED
    CAPTURE_ISOLATION = C.CUDA_ERROR_STREAM_CAPTURE_ISOLATION
    CAPTURE_IMPLICIT = C.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
    CAPTURED_EVENT = C.CUDA_ERROR_CAPTURED_EVENT
    CAPTURE_WRONG_THREAD = C.CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
    GRAPH_UPDATE_FAILURE = C.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE
    INVALID_CLUSTER_SIZE = C.CUDA_ERROR_INVALID_CLUSTER_SIZE
    UNKNOWN = C.CUDA_ERROR_UNKNOWN


class Failure(Exception):
    """A call or a command fails with `status`.

    The message, if there is one, tells the user what the status does not.
    """

    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(message)
        self.status = status


class LibraryFailure(Failure):
    """A stand-in's call fails with `library_status`, which is one of its library's own, such as a `cublasStatus_t`."""

    def __init__(self, library_status: int, message: str = "") -> None:
        super().__init__(Status.UNKNOWN, message)
        self.library_status = library_status


def require(condition: object, status: Status = Status.INVALID_VALUE) -> None:
    """Fail with a status unless the condition holds."""
    if not condition:
        raise Failure(status)


def unsupported(what: str) -> Failure:
    """Return the failure for something that a GPU does and warplens does not.

    The program may ignore the status, so the session is told as well.
    """
    message = f"{what} is not supported"
    not_run(message)
    return Failure(Status.NOT_SUPPORTED, message)


def internal_error(place: str, error: BaseException) -> Status:
    """Report an unexpected exception inside warplens, and return the status for it."""
    not_run(f"{place} failed inside warplens")
    say(f"{place} failed inside warplens:\n{''.join(traceback.format_exception(error))}")
    return Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.UNKNOWN
