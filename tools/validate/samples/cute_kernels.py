"""A kernel in the CuTe DSL that reverses an array through shared memory."""

import cutlass
import numpy as np
from cuda.bindings import runtime
from cutlass import cute
from cutlass.cute.runtime import make_ptr


@cute.kernel
def reverse(x: cute.Tensor):
    t, _, _ = cute.arch.thread_idx()
    tile = cute.make_tensor(cute.arch.alloc_smem(cutlass.Float32, 64), cute.make_layout(64))
    tile[t] = x[t]
    cute.arch.barrier()
    x[t] = tile[63 - t]


@cute.jit
def launch(pointer: cute.Pointer):
    reverse(cute.make_tensor(pointer, cute.make_layout(64))).launch(grid=(1, 1, 1), block=(64, 1, 1))


values = np.arange(64, dtype=np.float32)
_, address = runtime.cudaMalloc(values.nbytes)
runtime.cudaMemcpy(address, values, values.nbytes, runtime.cudaMemcpyKind.cudaMemcpyHostToDevice)
launch(make_ptr(cutlass.Float32, address, cutlass.AddressSpace.gmem))
runtime.cudaMemcpy(values, address, values.nbytes, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost)
np.testing.assert_array_equal(values, np.arange(64)[::-1])
