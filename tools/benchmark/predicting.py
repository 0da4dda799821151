"""Time the prediction of cycles for matrix products of two sizes.

Each is predicted three times, so that its code is compiled.
"""

import functools

import numpy as np

import warplens
from harness import ROOT
from tools import argument_parser
from tools.benchmark._common import TRITON_PRODUCT, seconds


def main():
    argument_parser(__doc__).parse_args()
    module = warplens.load(ROOT / "tests/recorded/timing/heldout/cubin/sm_90a/heldout.cubin")
    product = warplens.load(TRITON_PRODUCT)["kernel"]

    def tiled(tile, n):
        args = np.zeros(n * n, "f"), np.ones(n * n, "f"), n
        return functools.partial(module[f"gram_{tile // 16}"].time, (n // tile) ** 2, 256, args)

    def triton(tile, n):
        a, b = np.ones((2, n, n), np.float16)
        args = np.zeros((n, n), "f"), a, b, np.int32(n), np.int32(n), None, None
        return functools.partial(product.time, (n // tile, n // tile), 128, args, shared_mem=98304)

    def quickest(predict):
        return min(seconds(lambda: predict(sample=True)) for _ in range(3))

    for kind, tile in ((tiled, 32), (tiled, 64), (tiled, 128), (triton, 128)):
        small, large = quickest(kind(tile, 1024)), quickest(kind(tile, 4096))
        print(f"{kind.__name__} {tile}: {small:.1f} s for 1024, {large:.1f} s for 4096, {large / small:.1f} times")
