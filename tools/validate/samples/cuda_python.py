"""A kernel that `cuda.core` compiles and launches, on memory from the runtime of `cuda.bindings`."""

import numpy as np
from cuda.bindings import runtime
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

SOURCE = 'extern "C" __global__ void square(int *x) { x[threadIdx.x] = threadIdx.x * threadIdx.x; }'

device = Device()
device.set_current()
stream = device.create_stream()
kernel = Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("square")
result = np.zeros(64, np.int32)
_, address = runtime.cudaMalloc(result.nbytes)
launch(stream, LaunchConfig(grid=1, block=64), kernel, address)
stream.sync()
runtime.cudaMemcpy(result, address, result.nbytes, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost)
np.testing.assert_array_equal(result, np.arange(64) ** 2)
