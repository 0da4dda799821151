import numpy as np
from cuda.bindings import driver, nvrtc


def call(function, *arguments):
    status, *results = function(*arguments)
    assert not int(status), (function.__name__, status)
    return results[0] if results else None


source = b'extern "C" __global__ void saxpy(float a, float* x) { x[threadIdx.x] = a * x[threadIdx.x] + 1; }'
program = call(nvrtc.nvrtcCreateProgram, source, b"saxpy.cu", 0, [], [])
call(nvrtc.nvrtcCompileProgram, program, 1, [b"-arch=compute_80"])
ptx = bytes(call(nvrtc.nvrtcGetPTXSize, program))
call(nvrtc.nvrtcGetPTX, program, ptx)
call(driver.cuInit, 0)
call(driver.cuCtxCreate, None, 0, call(driver.cuDeviceGet, 0))
kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, ptx), b"saxpy")
x = np.arange(4, dtype=np.float32)
memory, stream = call(driver.cuMemAlloc, x.nbytes), call(driver.cuStreamCreate, 0)
call(driver.cuMemcpyHtoDAsync, memory, x, x.nbytes, stream)
values = [np.array([2], np.float32), np.array([int(memory)], np.uint64)]
pointers = np.array([value.ctypes.data for value in values], np.uint64)
call(driver.cuLaunchKernel, kernel, 1, 1, 1, 4, 1, 1, 0, stream, pointers.ctypes.data, 0)
call(driver.cuMemcpyDtoH, x, memory, x.nbytes)
print(*x)
