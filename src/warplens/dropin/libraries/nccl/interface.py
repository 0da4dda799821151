"""The decorator that defines NCCL's functions, and the functions that only answer a query."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.libraries.nccl import absentees
from warplens.dropin.libraries.nccl.communicators import Communicator
from warplens.dropin.libraries.nccl.groups import require_usage
from warplens.dropin.marshalling import static_string, write_bytes
from warplens.dropin.status import Failure

INITIALIZER_MAGIC = 0xCAFEBEEF
"""The macros that initialize NCCL's structures put this number in them."""
_VERSION = 22809
"""The release whose functions are served, and whose statuses were recorded."""
_DESCRIPTIONS = {
    C.ncclSuccess: "no error",
    C.ncclUnhandledCudaError: "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
    C.ncclSystemError: "unhandled system error (run with NCCL_DEBUG=INFO for details)",
    C.ncclInternalError: "internal error - please report this issue to the NCCL developers",
    C.ncclInvalidArgument: "invalid argument (run with NCCL_DEBUG=WARN for details)",
    C.ncclInvalidUsage: "invalid usage (run with NCCL_DEBUG=WARN for details)",
    C.ncclRemoteError: "remote process exited or there was a network error",
    C.ncclInProgress: "NCCL operation in progress",
}
"""Programs print and compare these texts, so they are part of the interface."""
_last_error = [""]


def nccl_api(names: str, before_init: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `api`. It also defines the aliases for profilers, and keeps a failure's message for `ncclGetLastError`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def serve(*arguments: Any, **keywords: Any) -> Any:
            absentees.note_user(os.getpid())
            try:
                return function(*arguments, **keywords)
            except Failure as failure:
                _last_error[0] = str(failure) or _last_error[0]
                raise

        aliases = [f"p{name}" for name in names.split() if abi.signature(f"p{name}")]
        api(" ".join([names, *aliases]), before_init)(serve)
        return function

    return register


@nccl_api("ncclGetVersion", before_init=True)
def version(out: Pointer) -> None:
    out[0] = _VERSION


@nccl_api("ncclGetErrorString", before_init=True)
def describe(status: int) -> int:
    return static_string(_DESCRIPTIONS.get(status, "unknown result code"))


@nccl_api("ncclGetLastError", before_init=True)
def last_error(unused: int) -> int:
    return static_string(_last_error[0])


@nccl_api("ncclCommGetAsyncError")
def asynchronous_error(communicator: Communicator, out: Pointer) -> None:
    out[0] = communicator.status
    if communicator.rank.problem:
        _last_error[0] = str(communicator.rank.problem)


@nccl_api("ncclCommCount")
def size(communicator: Communicator, out: Pointer) -> None:
    communicator.require_ready()
    out[0] = communicator.rank.size


@nccl_api("ncclCommUserRank")
def rank(communicator: Communicator, out: Pointer) -> None:
    communicator.require_ready()
    out[0] = communicator.rank.number


@nccl_api("ncclCommCuDevice")
def device(communicator: Communicator, out: Pointer) -> None:
    communicator.require_ready()
    out[0] = communicator.rank.context.device.ordinal


@nccl_api("ncclCommQueryProperties")
def properties(communicator: Communicator, out: Record) -> None:
    """The later fields describe the device API and networks. Neither is simulated, so those fields are zero."""
    communicator.require_ready()
    require_usage(out.magic == INITIALIZER_MAGIC, "the properties start as NCCL_COMM_PROPERTIES_INITIALIZER")
    first = type(out).rank.offset
    write_bytes(ctypes.addressof(out) + first, bytes(max(min(out.size, ctypes.sizeof(out)) - first, 0)))
    rank, device = communicator.rank, communicator.rank.context.device
    out.rank, out.nRanks, out.cudaDev, out.nvmlDev = rank.number, rank.size, device.ordinal, device.card.number
