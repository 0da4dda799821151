"""Which values the parameters and fields of the driver and the runtime take, where their C types don't say.

A parameter is named `function.parameter`, with the function's plain name, and a field `structure.field`. Without an
entry here, an enumeration takes its members, and flags and reserved fields take only zero. So a flag that nobody has
thought about is refused.
"""

from warplens.dropin.abi import CONSTANTS


def _bits(prefix: str, names: str) -> int:
    return sum(CONSTANTS[prefix + name] for name in names.split())


_PLAIN_ARRAY = _bits("CUDA_ARRAY3D_", "SURFACE_LDST TEXTURE_GATHER COLOR_ATTACHMENT SPARSE DEFERRED_MAPPING")
_ANY_ARRAY = _PLAIN_ARRAY | _bits("CUDA_ARRAY3D_", "LAYERED CUBEMAP DEPTH_TEXTURE VIDEO_ENCODE_DECODE")
_INSTANTIATE = _bits("CUDA_GRAPH_INSTANTIATE_FLAG_", "AUTO_FREE_ON_LAUNCH DEVICE_LAUNCH USE_NODE_PRIORITY")

_BITS = {
    "cuCtxCreate.flags cuCtxSetFlags.flags cudaSetDeviceFlags.flags": _bits("CU_CTX_", "FLAGS_MASK"),
    "cuDevicePrimaryCtxSetFlags.flags": _bits("CU_CTX_", "FLAGS_MASK") & ~_bits("CU_CTX_", "MAP_HOST"),
    "cuStreamCreate.Flags cuStreamCreateWithPriority.flags cudaStreamCreateWithFlags.flags "
    "cudaStreamCreateWithPriority.flags": _bits("CU_STREAM_", "NON_BLOCKING"),
    "cuEventCreate.Flags cudaEventCreateWithFlags.flags": _bits(
        "CU_EVENT_", "BLOCKING_SYNC DISABLE_TIMING INTERPROCESS"
    ),
    "cuEventRecordWithFlags.flags cudaEventRecordWithFlags.flags": _bits("CU_EVENT_RECORD_", "EXTERNAL"),
    "cuStreamWaitEvent.Flags cudaStreamWaitEvent.flags": _bits("CU_EVENT_WAIT_", "EXTERNAL"),
    "cuStreamWaitValue32.flags cuStreamWaitValue64.flags CUstreamBatchMemOpParams_union.waitValue.flags": _bits(
        "CU_STREAM_WAIT_VALUE_", "NOR FLUSH"
    ),
    "CUstreamBatchMemOpParams_union.memoryBarrier.flags": _bits("CU_STREAM_MEMORY_BARRIER_TYPE_", "GPU"),
    "cuStreamUpdateCaptureDependencies.flags cudaStreamUpdateCaptureDependencies.flags": _bits(
        "CU_STREAM_", "SET_CAPTURE_DEPENDENCIES"
    ),
    "cuMemHostAlloc.Flags cudaHostAlloc.flags": _bits("CU_MEMHOSTALLOC_", "PORTABLE DEVICEMAP WRITECOMBINED"),
    "cuMemHostRegister.Flags cudaHostRegister.flags": _bits(
        "CU_MEMHOSTREGISTER_", "PORTABLE DEVICEMAP IOMEMORY READ_ONLY"
    ),
    "cuMemAllocManaged.flags cudaMallocManaged.flags": _bits("CU_MEM_ATTACH_", "GLOBAL HOST"),
    "cuStreamAttachMemAsync.flags cudaStreamAttachMemAsync.flags": _bits("CU_MEM_ATTACH_", "GLOBAL HOST SINGLE"),
    "cuIpcOpenMemHandle.Flags cudaIpcOpenMemHandle.flags": _bits("CU_IPC_MEM_", "LAZY_ENABLE_PEER_ACCESS"),
    "CUmemPoolProps_st.handleTypes cudaMemPoolProps.handleTypes CUmemAllocationProp_st.requestedHandleTypes": _bits(
        "CU_MEM_HANDLE_TYPE_", "POSIX_FILE_DESCRIPTOR FABRIC"
    ),
    "CUmemcpyAttributes_st.flags cudaMemcpyAttributes.flags": _bits("CU_MEMCPY_FLAG_", "PREFER_OVERLAP_WITH_COMPUTE"),
    "cudaMallocArray.flags": _PLAIN_ARRAY,
    "cudaMalloc3DArray.flags cudaMallocMipmappedArray.flags CUDA_ARRAY3D_DESCRIPTOR_st.Flags": _ANY_ARRAY,
    "CUDA_TEXTURE_DESC_st.flags": _bits(
        "CU_TRSF_", "READ_AS_INTEGER NORMALIZED_COORDINATES SRGB DISABLE_TRILINEAR_OPTIMIZATION SEAMLESS_CUBEMAP"
    ),
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags.flags cuOccupancyMaxPotentialBlockSizeWithFlags.flags "
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags.flags": _bits("CU_OCCUPANCY_", "DISABLE_CACHING_OVERRIDE"),
    "cuGraphInstantiateWithFlags.flags cudaGraphInstantiate.flags cudaGraphInstantiateWithFlags.flags": _INSTANTIATE,
    "CUDA_GRAPH_INSTANTIATE_PARAMS_st.flags cudaGraphInstantiateParams_st.flags": _INSTANTIATE
    | _bits("CUDA_GRAPH_INSTANTIATE_FLAG_", "UPLOAD"),
    "cuGraphConditionalHandleCreate.flags cudaGraphConditionalHandleCreate.flags": _bits(
        "CU_GRAPH_COND_", "ASSIGN_DEFAULT"
    ),
    "cuUserObjectCreate.flags cudaUserObjectCreate.flags": _bits("CU_USER_OBJECT_", "NO_DESTRUCTOR_SYNC"),
    "cuGraphRetainUserObject.flags cudaGraphRetainUserObject.flags": _bits("CU_GRAPH_USER_OBJECT_", "MOVE"),
    "cuGetProcAddress.flags cudaGetDriverEntryPoint.flags cudaGetDriverEntryPointByVersion.flags": _bits(
        "CU_GET_PROC_ADDRESS_", "LEGACY_STREAM PER_THREAD_DEFAULT_STREAM"
    ),
}
ALLOWED_BITS = {name: bits for names, bits in _BITS.items() for name in names.split()}

_UNCHECKED = """
cuGetErrorName.error cuGetErrorString.error cudaGetErrorName.error cudaGetErrorString.error
cudaCreateChannelDesc.f cudaChooseDevice.prop cudaInitDevice.flags
cudaInitDevice.deviceFlags cuGraphDebugDotPrint.flags cudaGraphDebugDotPrint.flags
CUDA_MEMCPY3D_st.reserved0 CUDA_MEMCPY3D_st.reserved1 cudaResourceDesc.flags cudaTextureDesc.readMode
CUaccessPolicyWindow_st.hitProp CUaccessPolicyWindow_st.missProp
cudaAccessPolicyWindow.hitProp cudaAccessPolicyWindow.missProp
CUDA_CHILD_GRAPH_NODE_PARAMS_st.ownership cudaChildGraphNodeParams.ownership
CUmemcpyAttributes_st.srcLocHint CUmemcpyAttributes_st.dstLocHint
cudaMemcpyAttributes.srcLocHint cudaMemcpyAttributes.dstLocHint
"""
UNCHECKED = frozenset(_UNCHECKED.split())
"""A GPU takes any value for these, or the function itself has an answer for a value that it does not know."""

PASSED_ON = {"cudaLimit": "CUlimit", "cudaDeviceAttr": "CUdevice_attribute"}
"""The runtime hands these enumerations to the driver, and so also takes the values that only the driver names."""

STATUSES = {
    "cudaMemcpyKind": CONSTANTS["cudaErrorInvalidMemcpyDirection"],
    "cudaChannelFormatKind": CONSTANTS["cudaErrorInvalidChannelDescriptor"],
}
"""The enumerations for which an unknown value has a status of its own."""
