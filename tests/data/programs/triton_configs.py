"""Four configurations: one does not compile, one does not fit, one is right, and one overruns its output."""

import numpy as np
import triton
import triton.language as tl

CONFIGS = [({"BLOCK": 16}, 1), ({"BLOCK": 32}, 64), ({"BLOCK": 64}, 1), ({"BLOCK": 2048}, 1)]


@triton.autotune([triton.Config(each, num_warps=warps) for each, warps in CONFIGS], key=["n"], cache_results=True)
@triton.heuristics({"VALUE": lambda arguments: 7})
@triton.jit
def fill(out, n, BLOCK: tl.constexpr, VALUE: tl.constexpr):
    tl.static_assert(BLOCK > 16)
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), VALUE)


def test_fill():
    out = np.zeros(1024, np.int32)
    fill[lambda meta: (triton.cdiv(out.size, meta["BLOCK"]),)](out, out.size)
    assert (out == 7).all() and fill.best_config.kwargs["BLOCK"] == 64


if __name__ == "__main__":
    test_fill()
