import triton
import triton.language as tl

SIGNATURE, CONSTANTS, SHARED = {"y": "*fp32", "x": "*fp16", "w": "*fp32", "n": "i32"}, {"WIDTH": 1024}, 2048


@triton.jit
def kernel(y, x, w, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    inside, places = columns < n, tl.program_id(0) * n + columns
    values = tl.load(x + places, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / n, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(y + places, centred * scale * tl.load(w + columns, inside), inside)
