"""The short forms of rounding to bfloat16, at the places where such forms go wrong."""

import ml_dtypes
import numpy as np
import pytest
from support import quick_cuda as cuda


@pytest.mark.parametrize("dropped", [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
def test_every_bfloat_is_reached_from_each_side_of_a_tie(dropped):
    convert = cuda("""__global__ void k(unsigned short* out, float* x) {
        int i = blockIdx.x * 256 + threadIdx.x;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(out[i]) : "f"(x[i]));
    }""")
    floats = (np.arange(1 << 16, dtype=np.uint32) << 16 | dropped).view(np.float32)
    out = np.zeros(len(floats), np.uint16)
    convert(256, 256, (out, floats))
    is_nan = np.isnan(floats)
    assert (out[is_nan] == 0x7FFF).all()
    assert (out[~is_nan] == floats[~is_nan].astype(ml_dtypes.bfloat16).view(np.uint16)).all()


def test_a_fused_product_of_bfloats_is_rounded_once():
    """The products are ties, and the addends that decide them are too small for an f32 to hold."""
    fused = cuda("""__global__ void k(unsigned short* out, unsigned short* x) {
        x += 3 * threadIdx.x;
        asm("fma.rn.bf16 %0, %1, %2, %3;" : "=h"(out[threadIdx.x]) : "h"(x[0]), "h"(x[1]), "h"(x[2]));
    }""")
    tiny = 2.0**-40
    operands = [(7, 37, 0), (7, 37, -tiny), (9, 29, 0), (9, 29, tiny), (-9, 29, -tiny), (2.0**127, 4, -1)]
    out = np.zeros(len(operands), np.uint16)
    fused(1, len(operands), (out, np.array(operands, ml_dtypes.bfloat16).view(np.uint16)))
    assert out.view(ml_dtypes.bfloat16).tolist() == [260, 258, 260, 262, -262, np.inf]
