"""Initialisation, versions, and errors."""

from warplens.dropin import abi, pytorch
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.marshalling import static_string, write_optional
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require

_UNKNOWN = "unrecognized error code"


class LogCallback(HandleObject):
    """A callback that is registered for the driver's log."""


@api("cuInit", before_init=True)
def initialise(flags: int, *, system: System) -> None:
    system.initialise()


@api("cuDriverGetVersion cudaDriverGetVersion", before_init=True)
def driver_version(number: Pointer) -> None:
    number[0] = C.CUDA_VERSION


@api("cudaRuntimeGetVersion", before_init=True)
def runtime_version(number: Pointer, *, call: ApiCall) -> None:
    number[0] = abi.constant("CUDA_VERSION", call.release)


@api("cuProfilerStart cuProfilerStop cudaProfilerStart cudaProfilerStop")
def switch_profiler(*, context: Context) -> None:
    """As on a GPU that has no profiler attached, nothing happens."""


@api("cuLogsRegisterCallback cudaLogsRegisterCallback", before_init=True)
def subscribe(callback: int, data: int, out: Pointer) -> None:
    """Register a callback that is never called, because warplens prints causes on standard error."""
    require(callback)
    write_optional(out, LogCallback().handle)


@api("cuLogsUnregisterCallback cudaLogsUnregisterCallback", before_init=True)
def unsubscribe(subscription: LogCallback) -> None:
    subscription.release()


@api("cuGetErrorName", before_init=True)
def driver_error_name(status: int, text: Pointer) -> None:
    name = abi.names("CUDA_ERROR_", "CUDA_SUCCESS").get(status)
    text[0] = static_string(name) if name else 0
    require(name)


@api("cuGetErrorString", before_init=True)
def driver_error_string(status: int, text: Pointer) -> None:
    driver_error_name(status, text)
    name = abi.names("CUDA_ERROR_", "CUDA_SUCCESS")[status]
    text[0] = static_string(abi.DESCRIPTIONS.get(str(status), name))


@api("cudaGetErrorName", before_init=True)
def runtime_error_name(status: int) -> int:
    return static_string(abi.names("cudaError", "cudaSuccess").get(status, _UNKNOWN))


@api("cudaGetErrorString", before_init=True)
def runtime_error_string(status: int) -> int:
    return static_string(abi.DESCRIPTIONS.get(str(status), _UNKNOWN))


@api("cudaPeekAtLastError", before_init=True)
def peek_at_error(*, system: System) -> int:
    thread = system.thread
    context = thread.contexts[-1] if thread.contexts else system.devices[0].primary
    return context.work.known_fault or thread.last_error


@api("cudaGetLastError", before_init=True)
def take_error(*, system: System) -> int:
    """Return the thread's last error, and clear it."""
    status = peek_at_error(system=system)
    if status and status != Status.OUT_OF_MEMORY and pytorch.is_allocator_calling():
        return 0  # It would abort in a destructor. The error stays for PyTorch's next check after a launch.
    system.thread.last_error = 0
    return status
