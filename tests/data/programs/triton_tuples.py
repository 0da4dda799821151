"""Pass NumPy's arrays to Triton inside a named tuple and a plain one."""

from collections import namedtuple

import numpy as np
import triton
import triton.language as tl

Sum = namedtuple("Sum", "out terms")


@triton.jit
def add(job):
    i = tl.arange(0, 4)
    tl.store(job.out + i, tl.load(job.terms[0] + i) + tl.load(job.terms[1] + i))


job = Sum(np.zeros(4, np.float32), (np.arange(4, dtype=np.int8), np.ones(4, np.float32)))
add[(1,)](job)
print(job.out.tolist())
