import triton
import triton.language as tl

SIGNATURE = {"c": "*fp16", "a": "*fp16", "b": "*fp16", "n": "i32", "k": "i32"}
CONSTANTS, SHARED = {"TILE": 64}, 98304


@triton.jit
def kernel(c, a, b, n, k, TILE: tl.constexpr):
    """A matrix product whose tensor maps are made on the device."""
    left = tl.make_tensor_descriptor(a, [n, k], [k, 1], [TILE, TILE])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [TILE, TILE])
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        total = tl.dot(left.load([row, start]), right.load([start, column]), total)
    tl.make_tensor_descriptor(c, [n, n], [n, 1], [TILE, TILE]).store([row, column], total.to(tl.float16))
