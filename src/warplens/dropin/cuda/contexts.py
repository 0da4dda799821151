"""Contexts: making them, making them current, and their flags and limits."""

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.marshalling import write_optional
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require, unsupported

_API_VERSION = 3020
HIGHEST_PRIORITY = -5


def _require_flags(flags: int) -> None:
    require(not flags & ~C.CU_CTX_FLAGS_MASK and (flags & C.CU_CTX_SCHED_MASK).bit_count() <= 1)


@api("cudaSetDevice")
def set_device(device: Device, *, system: System) -> None:
    system.thread.contexts[-1:] = [device.primary]
    system.current(for_runtime=True)


@api("cudaInitDevice")
def start_device(device: Device, device_flags: int, flags: int) -> None:
    if flags & C.cudaInitDeviceFlagsAreValid:
        set_primary_flags(device, device_flags)
    device.start_primary()


@api("cudaGetDevice")
def runtime_device(out: Pointer, *, system: System) -> None:
    contexts = system.thread.contexts
    out[0] = contexts[-1].device.ordinal if contexts else 0


@api("cuCtxGetDevice")
def current_device(out: Pointer, *, system: System) -> None:
    out[0] = system.current(for_runtime=False).device.ordinal


@api("cuCtxGetDevice_v2")
def device_of(out: Pointer, context: Context) -> None:
    out[0] = context.device.ordinal


@api("cuCtxSynchronize cudaDeviceSynchronize cudaThreadSynchronize@12")
def synchronize_current(*, system: System, context: Context) -> None:
    synchronize(context, system=system)


@api("cuCtxSynchronize_v2")
def synchronize(given: Context, *, system: System) -> None:
    system.captures.refuse_waiting_for(given)
    given.synchronize()


@api("cuDevicePrimaryCtxRetain")
def retain_primary(out: Pointer, device: Device) -> None:
    out[0] = device.primary.handle
    device.primary.is_active = True
    device.retained += 1


@api("cuDevicePrimaryCtxRelease")
def release_primary(device: Device) -> None:
    require(device.retained, Status.INVALID_CONTEXT)
    device.retained -= 1
    if not device.retained:
        device.primary.reset()


@api("cuDevicePrimaryCtxReset")
def reset_primary(device: Device) -> None:
    device.primary.reset()


@api("cudaDeviceReset cudaThreadExit@12")
def reset_device(*, system: System) -> None:
    system.current(for_runtime=True).device.primary.reset()
    system.thread.last_error = 0


@api("cuDevicePrimaryCtxGetState")
def primary_state(device: Device, flags: Pointer, active: Pointer) -> None:
    flags[0] = device.primary.flags
    active[0] = device.primary.is_active


@api("cuDevicePrimaryCtxSetFlags")
def set_primary_flags(device: Device, flags: int) -> None:
    set_flags(flags, context=device.primary)


@api("cuCtxSetFlags cudaSetDeviceFlags")
def set_flags(flags: int, *, context: Context) -> None:
    _require_flags(flags)
    context.flags = flags


@api("cuCtxGetFlags cudaGetDeviceFlags")
def get_flags(flags: Pointer, *, context: Context, call: ApiCall) -> None:
    flags[0] = context.flags | (C.cudaDeviceMapHost if call.is_runtime else 0)


@api("cuCtxCreate_v1 cuCtxCreate_v2")
def create(out: Pointer, flags: int, device: Device, *, system: System) -> None:
    _require_flags(flags)
    require(out)
    context = Context(device, flags)
    system.contexts.append(context)
    system.thread.contexts.append(context)
    out[0] = context.handle


@api("cuCtxCreate_v3")
def create_with_affinity(
    out: Pointer, affinities: int, count: int, flags: int, device: Device, *, system: System
) -> None:
    if count:
        raise unsupported("a context with part of a device")
    create(out, flags, device, system=system)


@api("cuCtxCreate")
def create_with_parameters(out: Pointer, parameters: Pointer, flags: int, device: Device, *, system: System) -> None:
    count = parameters[0].numExecAffinityParams if parameters else 0
    create_with_affinity(out, 0, count, flags, device, system=system)


@api("cuCtxDestroy")
def destroy(handle: int, *, system: System) -> None:
    require(handle)
    context = Context.of(handle)
    require(context is not context.device.primary, Status.INVALID_CONTEXT)
    context.reset()
    context.is_active = False
    context.release()
    system.contexts.remove(context)
    system.thread.contexts = [other for other in system.thread.contexts if other is not context]


@api("cuCtxPushCurrent")
def push(handle: int, *, system: System) -> None:
    require(handle)
    system.thread.contexts.append(Context.of(handle))


@api("cuCtxPopCurrent")
def pop(out: Pointer, *, system: System) -> None:
    require(system.thread.contexts, Status.INVALID_CONTEXT)
    write_optional(out, system.thread.contexts.pop().handle)


@api("cuCtxSetCurrent")
def set_current(handle: int, *, system: System) -> None:
    system.thread.contexts[-1:] = [Context.of(handle)] if handle else []


@api("cuCtxGetCurrent")
def get_current(out: Pointer, *, system: System) -> None:
    contexts = system.thread.contexts
    out[0] = contexts[-1].handle if contexts else 0


@api("cuCtxGetId")
def identify(context: Context, number: Pointer) -> None:
    number[0] = context.serial + (context.resets << 32)


@api("cuCtxGetApiVersion")
def api_version(context: Context, number: Pointer) -> None:
    number[0] = _API_VERSION


@api("cuCtxSetLimit cudaDeviceSetLimit cudaThreadSetLimit@12")
def set_limit(limit: int, value: int, *, context: Context) -> None:
    context.set_limit(limit, value)


@api("cuCtxGetLimit cudaDeviceGetLimit cudaThreadGetLimit@12")
def get_limit(value: Pointer, limit: int, *, context: Context) -> None:
    value[0] = context.limit(limit)


@api("cuCtxSetCacheConfig cudaDeviceSetCacheConfig cudaThreadSetCacheConfig@12")
def set_cache_preference(preference: int, *, context: Context) -> None:
    context.cache_preference = preference


@api("cuCtxGetCacheConfig cudaDeviceGetCacheConfig cudaThreadGetCacheConfig@12")
def get_cache_preference(out: Pointer, *, context: Context) -> None:
    out[0] = context.cache_preference


@api("cuCtxSetSharedMemConfig cudaDeviceSetSharedMemConfig")
def set_bank_size(choice: int, *, context: Context) -> None:
    """Do nothing: only Kepler could change the size of its shared memory banks."""


@api("cuCtxGetSharedMemConfig cudaDeviceGetSharedMemConfig")
def get_bank_size(out: Pointer, *, context: Context) -> None:
    out[0] = C.CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE


@api("cuCtxResetPersistingL2Cache cudaCtxResetPersistingL2Cache")
def reset_cache(*, context: Context) -> None:
    """Do nothing: no L2 cache is emulated."""


@api("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange")
def priorities(lowest: Pointer, highest: Pointer, *, context: Context) -> None:
    write_optional(lowest, 0)
    write_optional(highest, HIGHEST_PRIORITY)
