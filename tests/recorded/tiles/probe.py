"""Launch the cubins beside this file as cuTile does, with blocks of (1, 1, 1) and the declared parameters alone.

On a Hopper GPU, `python probe.py add softmax product product_with_tma > probe.gpu.txt` records a line for each.
"""

import ctypes
import hashlib
import itertools
import pathlib
import sys

import numpy as np

SIZE = 128
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := cuda[name](*arguments):
        sys.exit(f"{name} returned {status}")


def new_handle(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def on_device(array):
    address = new_handle("cuMemAlloc_v2", ctypes.c_size_t(array.nbytes))
    call("cuMemcpyHtoD_v2", address, array.ctypes, ctypes.c_size_t(array.nbytes))
    return address


def parameter_count(function):
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    for index in itertools.count():
        if cuda.cuFuncGetParamInfo(function, ctypes.c_size_t(index), ctypes.byref(offset), ctypes.byref(size)):
            return index


def probe(name):
    module = new_handle("cuModuleLoadData", pathlib.Path(__file__).with_name(f"{name}.cubin").read_bytes())
    function = new_handle("cuModuleGetFunction", module, name.encode())
    numbers = np.arange(2 * SIZE * SIZE) * 7919 % 1021
    a, b = (numbers / 256 - 2).astype(np.float16).reshape(2, SIZE, SIZE)
    result = np.zeros((SIZE, SIZE), np.float32)
    addresses = [on_device(array) for array in (a, b, result)]
    values = [value for address in addresses for value in (address, *map(ctypes.c_int, (SIZE, SIZE, SIZE, 1)))]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, 2, 2, 1, 1, 1, 1, 0, None, pointers, None)
    call("cuMemcpyDtoH_v2", result.ctypes, addresses[2], ctypes.c_size_t(result.nbytes))
    print(name, parameter_count(function), "parameters", hashlib.sha256(result).hexdigest()[:16], flush=True)


call("cuInit", 0)
call("cuCtxSetCurrent", new_handle("cuDevicePrimaryCtxRetain", 0))
for name in sys.argv[1:]:
    probe(name)
