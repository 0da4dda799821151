"""Record Triton's launches, and print the parameters of each, live and after saving it in the working folder."""

import numpy as np
import triton
import triton.language as tl

import warplens


@triton.jit
def scale(out, x, pair, one, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE) * one
    tl.store(out + i, tl.load(x + i, i < n) * pair[0] + pair[1])


out = np.zeros(32, np.float16)
with warplens.record() as launches:
    scale[(1,)](out, np.arange(32, dtype=np.uint8), (0.5, 3), 1, 32, SIZE=32)
launches[0].save("scale.launch")
for launch in launches[0], warplens.load("scale.launch"):
    print(launch.explain().pseudocode().partition(" {")[0].splitlines()[-1], launch.run()[0][:3].tolist())
