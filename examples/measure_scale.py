"""measure_scale.py CUBIN...: time `scale` from each cubin on a GPU. It needs `pip install cuda-bindings numpy`."""

import pathlib
import sys

import numpy as np
from cuda.bindings import driver

COUNT = 65536
FLUSH_BYTES = 256 << 20


def call(function, *arguments):
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__}: {status}")
    return results[0] if results else None


call(driver.cuInit, 0)
call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
values = np.arange(COUNT, dtype=np.float32)
output, source, flush = (call(driver.cuMemAlloc, size) for size in (values.nbytes, values.nbytes, FLUSH_BYTES))
call(driver.cuMemcpyHtoD, source, values, values.nbytes)
arguments = [np.array(int(output), np.uint64), np.array(int(source), np.uint64), np.array(COUNT, np.int32)]
pointers = np.array([argument.ctypes.data for argument in arguments], np.uint64)
start, end = (call(driver.cuEventCreate, 0) for _ in range(2))

for path in sys.argv[1:]:
    module = call(driver.cuModuleLoadData, pathlib.Path(path).read_bytes())
    kernel = call(driver.cuModuleGetFunction, module, b"scale")
    times = []
    for _ in range(21):
        call(driver.cuMemsetD8, output, 0, values.nbytes)
        call(driver.cuMemsetD8, flush, 0, FLUSH_BYTES)  # The predictions are for empty caches.
        call(driver.cuEventRecord, start, 0)
        call(driver.cuLaunchKernel, kernel, 1, 1, 1, 128, 1, 1, 0, 0, pointers.ctypes.data, 0)
        call(driver.cuEventRecord, end, 0)
        call(driver.cuEventSynchronize, end)
        times.append(1000 * call(driver.cuEventElapsedTime, start, end))
    result = np.empty_like(values)
    call(driver.cuMemcpyDtoH, result, output, result.nbytes)
    print(f"{path}: {np.median(times):.0f} us, {'right' if np.array_equal(result, 2 * values) else 'WRONG'}")
