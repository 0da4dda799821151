"""Initialisation, errors and contexts. There is one device, and its contexts share their memory."""

import re
from dataclasses import dataclass

from warplens.dropin import device, headers
from warplens.dropin.calls import SHARED, THREAD, Failure, Int, Ints, Status, Uint, Word, Words, api, lasting
from warplens.dropin.device import MEMORY, PRIMARY_CONTEXT
from warplens.dropin.launching import LIMITS

_DESCRIPTIONS = {0: "no error", Status.INVALID_VALUE: "invalid argument", Status.ASSERT: "device-side assert triggered"}
_DESCRIPTIONS |= {
    Status.ILLEGAL_ADDRESS: "an illegal memory access was encountered",
    Status.NOT_SUPPORTED: "operation not supported",
}


@dataclass
class Context:
    flags: int = 0
    retained: int = 0


_PRIMARY = Context()


def require_device(ordinal: int) -> None:
    if ordinal:
        raise Failure(Status.INVALID_DEVICE)


def current() -> int:
    """For a driver function that needs one."""
    if not THREAD.contexts:
        raise Failure(Status.INVALID_CONTEXT)
    return THREAD.contexts[-1]


def for_runtime() -> int:
    if not THREAD.contexts:
        THREAD.contexts.append(PRIMARY_CONTEXT)
        _PRIMARY.retained = _PRIMARY.retained or 1
    return THREAD.contexts[-1]


def _context(handle: int) -> Context:
    return _PRIMARY if handle == PRIMARY_CONTEXT else device.held(handle, Context, Status.INVALID_CONTEXT)


def _clear(context: int) -> None:
    for allocation in [found for found in MEMORY.live.values() if found.context == context]:
        MEMORY.free(allocation)
    SHARED.fault = 0


@api("cuInit cuProfilerStart cuProfilerStop cudaProfilerStart cudaProfilerStop", always=True)
@api("__cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary", always=True)
@api("cuCtxSynchronize cudaDeviceSynchronize cuCtxResetPersistingL2Cache cudaCtxResetPersistingL2Cache")
@api("cuCtxSetCacheConfig cuCtxSetSharedMemConfig cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig")
def nothing_to_do() -> None:
    """Work is done when it is given, and there are no caches to configure."""


@api("cuDriverGetVersion cudaDriverGetVersion cudaRuntimeGetVersion", always=True)
def version(number: Ints) -> None:
    number[0] = headers.version()


def _description(status: int) -> str:
    name = headers.names("cudaError").get(status, "unrecognized error code")
    return _DESCRIPTIONS.get(status) or re.sub(r"(?<!^)(?=[A-Z][a-z])", " ", name.removeprefix("cudaError")).lower()


@api("cuGetErrorName", always=True)
def driver_error_name(status: Int, text: Words) -> int:
    name = headers.names("CUDA_").get(status)
    text[0] = lasting(name) if name else 0
    return 0 if name else Status.INVALID_VALUE


@api("cuGetErrorString", always=True)
def driver_error_string(status: Int, text: Words) -> int:
    failed = driver_error_name(status, text)
    text[0] = 0 if failed else lasting(_description(status))
    return failed


@api("cudaGetErrorName", always=True)
def runtime_error_name(status: Int) -> int:
    return lasting(headers.names("cudaError", "cudaSuccess").get(status, "unrecognized error code"))


@api("cudaGetErrorString", always=True)
def runtime_error_string(status: Int) -> int:
    return lasting(_description(status))


@api("cudaPeekAtLastError", always=True)
def peek_at_error() -> int:
    return SHARED.fault or THREAD.last_error


@api("cudaGetLastError", always=True)
def take_error() -> int:
    status, THREAD.last_error = peek_at_error(), 0
    return status


@api("cuDeviceGetCount cudaGetDeviceCount", always=True)
def count_devices(count: Ints) -> None:
    count[0] = 1


@api("cuDeviceGet", always=True)
def get_device(handle: Ints, ordinal: Int) -> None:
    require_device(ordinal)
    handle[0] = 0


@api("cudaGetDevice cudaChooseDevice cuCtxGetCacheConfig cudaDeviceGetCacheConfig", always=True)
def first_choice(answer: Ints) -> None:
    answer[0] = 0


@api("cuCtxGetDevice", always=True)
def device_of_context(handle: Ints) -> None:
    current()
    handle[0] = 0


@api("cudaSetDevice cudaInitDevice", always=True)
def set_device(ordinal: Int) -> None:
    require_device(ordinal)
    THREAD.contexts[-1:] = []
    THREAD.contexts.append(PRIMARY_CONTEXT)
    _PRIMARY.retained = _PRIMARY.retained or 1


@api("cuDeviceCanAccessPeer cudaDeviceCanAccessPeer")
def can_access_peer(answer: Ints, ordinal: Int, peer: Int) -> None:
    require_device(ordinal or peer)
    answer[0] = 0


@api("cuDevicePrimaryCtxRetain", always=True)
def retain_primary(handle: Words, ordinal: Int) -> None:
    require_device(ordinal)
    handle[0], _PRIMARY.retained = PRIMARY_CONTEXT, _PRIMARY.retained + 1


@api("cuDevicePrimaryCtxRelease", always=True)
def release_primary(ordinal: Int) -> None:
    require_device(ordinal)
    if not _PRIMARY.retained:
        raise Failure(Status.INVALID_CONTEXT)
    _PRIMARY.retained -= 1
    if not _PRIMARY.retained:
        _clear(PRIMARY_CONTEXT)


@api("cuDevicePrimaryCtxReset cudaDeviceReset", always=True)
def reset_primary() -> None:
    _clear(PRIMARY_CONTEXT)
    THREAD.last_error = 0


@api("cuDevicePrimaryCtxGetState", always=True)
def primary_state(ordinal: Int, flags: Ints, active: Ints) -> None:
    require_device(ordinal)
    flags[0], active[0] = _PRIMARY.flags, _PRIMARY.retained > 0


@api("cuDevicePrimaryCtxSetFlags")
def set_primary_flags(ordinal: Int, flags: Uint) -> None:
    require_device(ordinal)
    _PRIMARY.flags = flags


@api("cuCtxSetFlags cudaSetDeviceFlags")
def set_flags(flags: Uint) -> None:
    _context(for_runtime()).flags = flags


@api("cuCtxGetFlags cudaGetDeviceFlags")
def get_flags(flags: Ints) -> None:
    flags[0] = _context(for_runtime()).flags


@api("cuCtxCreate", always=True)
def create(handle: Words, flags: Uint, ordinal: Int) -> None:
    require_device(ordinal)
    handle[0] = device.register(Context(flags))
    THREAD.contexts.append(handle[0])


@api("cuCtxCreate_v3", always=True)
def create_with_affinity(handle: Words, affinities: Word, count: Int, flags: Uint, ordinal: Int) -> None:
    create(handle, flags, ordinal)


@api("cuCtxCreate_v4", always=True)
def create_with_parameters(handle: Words, parameters: Word, flags: Uint, ordinal: Int) -> None:
    create(handle, flags, ordinal)


@api("cuCtxDestroy", always=True)
def destroy(handle: Word) -> None:
    device.held(handle, Context, Status.INVALID_CONTEXT)
    device.release(handle, Context)
    _clear(handle)
    THREAD.contexts = [other for other in THREAD.contexts if other != handle]


@api("cuCtxPushCurrent", always=True)
def push(handle: Word) -> None:
    _context(handle)
    THREAD.contexts.append(handle)


@api("cuCtxPopCurrent", always=True)
def pop(handle: Words) -> None:
    popped = current()
    THREAD.contexts.pop()
    if handle:
        handle[0] = popped


@api("cuCtxSetCurrent", always=True)
def set_current(handle: Word) -> None:
    THREAD.contexts[-1:] = [handle] if handle and _context(handle) else []


@api("cuCtxGetCurrent", always=True)
def get_current(handle: Words) -> None:
    handle[0] = THREAD.contexts[-1] if THREAD.contexts else 0


@api("cuCtxGetId", always=True)
def identify(handle: Word, number: Words) -> None:
    number[0] = handle or current()


@api("cuCtxGetApiVersion", always=True)
def api_version(handle: Word, number: Ints) -> None:
    number[0] = 3020


@api("cuCtxSetLimit cudaDeviceSetLimit")
def set_limit(limit: Int, value: Word) -> None:
    LIMITS[limit] = value


@api("cuCtxGetLimit cudaDeviceGetLimit")
def get_limit(value: Words, limit: Int) -> None:
    value[0] = LIMITS.get(limit, 0)
