"""Which calls a stream capture forbids. `calls` applies these tables, which follow what an H100 does.

A forbidden call fails, and invalidates the capture. Three rules depend on more than the function's name, and are in the
code: an allocation of nothing is allowed, a stream that is being captured allocates and frees through graph nodes, and
no thread may wait for a context that has a capture.
"""

_UNSAFE = """
cuMemFree cudaFree cuMemFreeHost cudaFreeHost cuMemHostRegister cudaHostRegister
cuMemPoolCreate cudaMemPoolCreate cuMemPoolDestroy cudaMemPoolDestroy cuMemPoolTrimTo cudaMemPoolTrimTo
cuMemPoolGetAttribute cudaMemPoolGetAttribute cuMemPoolSetAttribute cudaMemPoolSetAttribute
cuMemPoolGetAccess cudaMemPoolGetAccess cuMemPoolSetAccess cudaMemPoolSetAccess
cuCtxSetLimit cudaDeviceSetLimit cuCtxSetCacheConfig cudaDeviceSetCacheConfig
cudaThreadSetLimit cudaThreadSetCacheConfig
cuModuleUnload cuLibraryUnload cudaLibraryUnload
cuTexObjectCreate cudaCreateTextureObject cuTexObjectDestroy cudaDestroyTextureObject
cuSurfObjectCreate cudaCreateSurfaceObject cuSurfObjectDestroy cudaDestroySurfaceObject
cuGraphInstantiate cuGraphInstantiateWithFlags cuGraphInstantiateWithParams cuGraphExecDestroy
cudaGraphInstantiate cudaGraphInstantiateWithFlags cudaGraphInstantiateWithParams cudaGraphExecDestroy
cuStreamSynchronize cudaStreamSynchronize cuStreamQuery cudaStreamQuery
"""
UNSAFE = frozenset(_UNSAFE.split())
"""The calls that an active capture forbids, unless its mode or the calling thread's mode allows them."""

_NOT_CAPTURABLE = """
cuStreamSynchronize cudaStreamSynchronize cuStreamQuery cudaStreamQuery
cuStreamGetFlags cudaStreamGetFlags cuStreamGetId cudaStreamGetId cuStreamGetDevice cudaStreamGetDevice
cuGraphLaunch cudaGraphLaunch cuGraphUpload cudaGraphUpload cuMemcpyPeerAsync cudaMemcpyPeerAsync
"""
NOT_CAPTURABLE = frozenset(_NOT_CAPTURABLE.split())
"""The calls that are forbidden, in any mode, if their stream is being captured."""
