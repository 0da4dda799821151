"""Launch a case on a real GPU. This needs only NumPy and `cuda.bindings`."""

import numpy as np
from cuda.bindings import driver as cu

from harness.gpu_resources import argument, ok


def connect():
    """Make the first GPU's primary context current, and return the GPU's name."""
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    return ok(cu.cuDeviceGetName(64, 0)).split(b"\0")[0].decode()


def dim3(shape):
    return [*shape, 1, 1][:3]


def launch(image, case, repeats=1):
    """Run a case's kernel from a cubin, and return the buffers afterwards, by their positions among the arguments."""
    module = ok(cu.cuModuleLoadData(image))
    function = ok(cu.cuModuleGetFunction(module, case.kernel.encode()))
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    ok(cu.cuFuncSetAttribute(function, limit, case.shared))
    buffers, values, readers = {}, [], []
    for i, arg in enumerate(case.args):
        if np.ndim(arg):
            host = np.ascontiguousarray(arg).copy()
            pointer = ok(cu.cuMemAlloc(host.nbytes))
            ok(cu.cuMemcpyHtoD(pointer, host.ctypes.data, host.nbytes))
            buffers[i] = host, pointer
            resource = (case.resources or {}).get(i)
            value, read = argument(host, pointer, **resource) if resource else (np.array(int(pointer), np.uint64), None)
            values.append(value)
            readers += [read] if read else []
        else:
            values.append(np.array(arg))
    table = np.array([v.ctypes.data for v in values] or [0], np.uint64)
    shape = (*dim3(case.grid), *dim3(case.block), case.shared, 0, table.ctypes.data)
    for _ in range(repeats):
        ok(
            cu.cuLaunchCooperativeKernel(function, *shape)
            if case.cooperative
            else cu.cuLaunchKernel(function, *shape, 0)
        )
    ok(cu.cuCtxSynchronize())
    for host, pointer in buffers.values():
        ok(cu.cuMemcpyDtoH(host.ctypes.data, pointer, host.nbytes))
        ok(cu.cuMemFree(pointer))
    for read in readers:
        read()
    ok(cu.cuModuleUnload(module))
    return {i: host for i, (host, _) in buffers.items()}
