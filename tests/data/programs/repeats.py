"""Counts the launches that reach Python, and those that a recording sees."""

import ctypes

import warplens
from warplens.dropin.model.launches import KernelLaunch

PTX = b".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }"
driver = ctypes.CDLL("libcuda.so.1")
ctypes.CDLL("libcudart.so.13").cudaFree(None)
module, function = ctypes.c_void_p(), ctypes.c_void_p()
assert not driver.cuModuleLoadData(ctypes.byref(module), PTX)
assert not driver.cuModuleGetFunction(ctypes.byref(function), module, b"k")
starts = []
start = KernelLaunch.start
KernelLaunch.start = lambda self: starts.append(self) or start(self)


def launch(count):
    for _ in range(count):
        assert not driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, None, None, None)
        assert not driver.cuCtxSynchronize()


launch(100)
print(len(starts) < 5)
with warplens.record() as recording:
    launch(7)
print(len(recording))
