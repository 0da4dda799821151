"""Initialisation, versions, and errors."""

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.answers import give, lasting
from warplens.dropin.calls import Pointer, api
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.status import require
from warplens.dropin.model.system import System

_UNKNOWN = "unrecognized error code"


class Subscription(Handled):
    """To the driver's log."""


@api("cuInit", before_init=True)
def initialise(flags: int, *, system: System) -> None:
    system.initialise()


@api("cuDriverGetVersion cudaDriverGetVersion cudaRuntimeGetVersion", before_init=True)
def version(number: Pointer) -> None:
    number[0] = C.CUDA_VERSION


@api("cuProfilerStart cuProfilerStop cudaProfilerStart cudaProfilerStop")
def switch_profiler(*, context: Context) -> None:
    """As on a GPU that has no profiler attached, nothing happens."""


@api("cuLogsRegisterCallback cudaLogsRegisterCallback", before_init=True)
def subscribe(callback: int, data: int, answer: Pointer) -> None:
    """The log is always empty, since causes go to standard error."""
    require(callback)
    give(answer, Subscription().handle)


@api("cuLogsUnregisterCallback cudaLogsUnregisterCallback", before_init=True)
def unsubscribe(subscription: Subscription) -> None:
    subscription.release()


@api("cuGetErrorName", before_init=True)
def driver_error_name(status: int, text: Pointer) -> None:
    name = abi.names("CUDA_ERROR_", "CUDA_SUCCESS").get(status)
    text[0] = lasting(name) if name else 0
    require(name)


@api("cuGetErrorString", before_init=True)
def driver_error_string(status: int, text: Pointer) -> None:
    driver_error_name(status, text)
    name = abi.names("CUDA_ERROR_", "CUDA_SUCCESS")[status]
    text[0] = lasting(abi.DESCRIPTIONS.get(str(status), name))


@api("cudaGetErrorName", before_init=True)
def runtime_error_name(status: int) -> int:
    return lasting(abi.names("cudaError", "cudaSuccess").get(status, _UNKNOWN))


@api("cudaGetErrorString", before_init=True)
def runtime_error_string(status: int) -> int:
    return lasting(abi.DESCRIPTIONS.get(str(status), _UNKNOWN))


@api("cudaPeekAtLastError", before_init=True)
def peek_at_error(*, system: System) -> int:
    thread = system.thread
    context = thread.contexts[-1] if thread.contexts else system.devices[0].primary
    return context.work.known_fault or thread.last_error


@api("cudaGetLastError", before_init=True)
def take_error(*, system: System) -> int:
    status = peek_at_error(system=system)
    system.thread.last_error = 0
    return status
