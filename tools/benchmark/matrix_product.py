"""Time four launches of Triton's f16 product of 1024 x 1024 x 1024, on one thread."""

import numpy as np

import warplens
from tools import argument_parser
from tools.benchmark._common import TRITON_PRODUCT, seconds


def main():
    argument_parser(__doc__).parse_args()
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 1024, 1024)).astype(np.float16)
    c = np.zeros((1024, 1024), np.float32)
    kernel = warplens.load(TRITON_PRODUCT)["kernel"]
    args = c, a, b, np.int32(1024), np.int32(1024), None, None
    times = [seconds(lambda: kernel((8, 8), 128, args, shared_mem=98304, threads=1)) for _ in range(4)]
    assert (c == a.astype(np.float32) @ b.astype(np.float32)).all()
    print("a matrix product, launch by launch:", ", ".join(f"{each:.2f} s" for each in times))
