"""A function's attributes and occupancy."""

import ctypes
import math

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.cuda.launching import configured
from warplens.dropin.marshalling import clear, write_optional
from warplens.dropin.model.code import Function
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.resources import FunctionResources
from warplens.dropin.status import require
from warplens.program.arch import MAX_BLOCK_THREADS, WARP_SIZE

_FIELDS = {
    "sharedSizeBytes": C.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    "constSizeBytes": C.CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
    "localSizeBytes": C.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
    "maxThreadsPerBlock": C.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    "numRegs": C.CU_FUNC_ATTRIBUTE_NUM_REGS,
    "ptxVersion": C.CU_FUNC_ATTRIBUTE_PTX_VERSION,
    "binaryVersion": C.CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    "maxDynamicSharedSizeBytes": C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    "preferredShmemCarveout": C.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    "clusterDimMustBeSet": C.CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
    "requiredClusterWidth": C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    "requiredClusterHeight": C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    "requiredClusterDepth": C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    "clusterSchedulingPolicyPreference": C.CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    "nonPortableClusterSizeAllowed": C.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
}
_SharedFor = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)


@api("cuKernelGetAttribute")
def attribute_on(value: Pointer, which: int, function: Function, device: Device) -> None:
    attributes = FunctionResources(function, device).attributes()
    require(which in attributes)
    value[0] = attributes[which]


@api("cuFuncGetAttribute")
def attribute(value: Pointer, which: int, function: Function, *, context: Context) -> None:
    attribute_on(value, which, function, context.device)


@api("cudaFuncGetAttributes")
def all_attributes(out: Record, function: Function, *, context: Context) -> None:
    attributes = FunctionResources(function, context.device).attributes()
    clear(out)
    for field, which in _FIELDS.items():
        setattr(out, field, attributes[which])


@api("cudaKernelSetAttributeForDevice")
def set_attribute_on(function: Function, which: int, value: int, device: Device) -> None:
    FunctionResources(function, device).set_attribute(which, value)


@api("cuFuncSetAttribute cudaFuncSetAttribute")
def set_attribute(function: Function, which: int, value: int, *, context: Context) -> None:
    set_attribute_on(function, which, value, context.device)


@api("cuKernelSetAttribute")
def set_kernel_attribute(which: int, value: int, function: Function, device: Device) -> None:
    set_attribute_on(function, which, value, device)


@api("cuFuncSetCacheConfig cudaFuncSetCacheConfig cuKernelSetCacheConfig")
@api("cuFuncSetSharedMemConfig cudaFuncSetSharedMemConfig")
def prefer(function: Function, choice: int, device: int = 0) -> None:
    """Do nothing: no cache is emulated."""


@api("cuFuncLoad")
def load(function: Function, *, context: Context) -> None:
    function.kernel(context)


@api("cuFuncIsLoaded")
def is_loaded(state: Pointer, function: Function) -> None:
    state[0] = C.CU_FUNCTION_LOADING_STATE_LOADED


@api("cuFuncGetParamInfo cuKernelGetParamInfo cudaFuncGetParamInfo")
def parameter(function: Function, index: int, offset: Pointer, size: Pointer) -> None:
    require(index < len(function.parameters))
    offset[0] = function.parameters[index][0]
    write_optional(size, function.parameters[index][1])


@api("cuFuncGetParamCount cuKernelGetParamCount cudaFuncGetParamCount")
def count_parameters(function: Function, count: Pointer) -> None:
    count[0] = len(function.parameters)


@api("cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
@api("cudaOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def active_blocks(
    count: Pointer, function: Function, threads: int, shared: int, flags: int = 0, *, context: Context
) -> None:
    count[0] = FunctionResources(function, context.device).blocks(threads, shared)


@api("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block(
    grid: Pointer,
    block: Pointer,
    function: Function,
    shared_for: int,
    shared: int,
    limit: int,
    flags: int = 0,
    *,
    context: Context,
) -> None:
    resources = FunctionResources(function, context.device)
    require(limit >= 0)
    most = min(limit or MAX_BLOCK_THREADS, resources.max_threads)
    sizes = (most, *range(most - most % WARP_SIZE, 0, -WARP_SIZE))
    fits = [(resources.blocks(size, _SharedFor(shared_for)(size) if shared_for else shared), size) for size in sizes]
    blocks, block[0] = max(fits, key=math.prod)
    grid[0] = blocks * context.device.multiprocessors


@api("cuOccupancyAvailableDynamicSMemPerBlock cudaOccupancyAvailableDynamicSMemPerBlock")
def available_shared(size: Pointer, function: Function, blocks: int, threads: int, *, context: Context) -> None:
    size[0] = FunctionResources(function, context.device).available_shared(blocks, threads)


@api("cuOccupancyMaxActiveClusters cudaOccupancyMaxActiveClusters")
def active_clusters(count: Pointer, function: Function, configuration: Record, *, context: Context) -> None:
    count[0] = FunctionResources(function, context.device).active_clusters(configured(configuration).config)


@api("cuOccupancyMaxPotentialClusterSize cudaOccupancyMaxPotentialClusterSize")
def largest_cluster(size: Pointer, function: Function, configuration: Record, *, context: Context) -> None:
    size[0] = FunctionResources(function, context.device).max_cluster_blocks
