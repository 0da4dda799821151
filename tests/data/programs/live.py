"""Record launches of a program that has installed warplens, and give its arrays to a `Kernel`."""

import sys

import numpy as np

import warplens

warplens.install(check="check" in sys.argv)

from numba import cuda  # noqa: E402

SOURCE = """extern "C" __global__ void twice(int* x) { x[threadIdx.x] *= 2; }"""


@cuda.jit
def add(total, x):
    total[cuda.threadIdx.x] += x[cuda.threadIdx.x]


@cuda.jit
def choose(total, x):
    if x[cuda.threadIdx.x]:
        total[cuda.threadIdx.x] += 1


total, ones = cuda.to_device(np.zeros(30, np.int32)), cuda.to_device(np.ones(30, np.int32))
unrelated = cuda.to_device(np.ones(1 << 20, np.int32))
streams = cuda.stream(), cuda.stream()
with warplens.record(limit=1 << 20) as launches:
    add[1, 30, streams[0]](total, ones)
    streams[0].synchronize()
    add[1, 30, streams[1]](total, ones)
    streams[1].synchronize()
    if "overrun" in sys.argv:
        add[1, 32](total, ones)
    if "unwritten" in sys.argv:
        choose[1, 30](total, cuda.device_array(30, np.int32))


def first_value(arrays):
    return next(array for array in arrays if array is not None and array.size == 120).view(np.int32)[0]


print([(int(first_value(each.arrays())), int(first_value(each.run()))) for each in launches[:2]])
print([sorted({finding.kind for finding in each.check()}) for each in launches])
warplens.loads(SOURCE, compiler="nvrtc")["twice"](1, 30, [ones])
print(ones.copy_to_host().sum())
