"""profiled.py CUBIN [END]: launch saxpy five times, and tell a profiler of it as CUDA's driver would."""

import ctypes
import os
import pathlib
import struct
import sys

import numpy as np
from cuda.bindings import driver as cu

cupti = ctypes.CDLL("libcupti.so.13")
cu.cuInit(0)
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
context = cu.cuDevicePrimaryCtxRetain(0)[1]
cu.cuCtxSetCurrent(context)
kept = []


def at(layout, *values):
    kept.append(ctypes.create_string_buffer(struct.pack(layout, *values)))
    return ctypes.addressof(kept[-1])


def notify(domain, callback, data):
    cupti.notify(domain, callback, ctypes.c_void_p(data))


cubin = pathlib.Path(sys.argv[1]).read_bytes()
module = cu.cuModuleLoadData(cubin)[1]
notify(3, 6, at("3Q", int(context), 0, at("3Q", 1, len(cubin), at(f"{len(cubin)}s", cubin))))
function = cu.cuModuleGetFunction(module, b"saxpy")[1]
host = np.arange(1 << 16, dtype=np.float32)
y, x, unrelated = (int(cu.cuMemAlloc(host.nbytes)[1]) for _ in range(3))
for address in (y, x):
    cu.cuMemcpyHtoD(address, host, host.nbytes)
notify(1, 243, at("8Q", 1, 0, at("Q", at("Q", unrelated)), at("I", 0), 0, 0, 0, 0))
for factor in range(5):
    pointers = at("4Q", at("Q", y), at("Q", x), at("f", factor), at("i", 100))
    call = (0, at("Q7I3Q", int(function), 2, 1, 1, 64, 1, 1, 0, 0, pointers, 0), at("I", 0), at("6s", b"saxpy"))
    call += (int(context), 0, at("Q", 7))
    notify(1, 307, at("8Q", 0, *call))
    if sys.argv[2:] == [str(factor)]:
        os.abort()
    cu.cuLaunchKernel(function, 2, 1, 1, 64, 1, 1, 0, 0, pointers, 0)
    notify(1, 307, at("8Q", 1, *call))
cu.cuMemcpyDtoH(host, y, host.nbytes)
print(host[99], host[100])
