import triton
import triton.language as tl

TYPES = {"f16": ("fp16", "fp32"), "bf16": ("bf16", "fp32"), "fp8": ("fp8e4nv", "fp32"), "int8": ("i8", "i32")}
SHARED = 98304
VARIANTS = {
    name: ({"c": f"*{total}", "a": f"*{factor}", "b": f"*{factor}", "n": "i32", "k": "i32"}, {"TILE": 128})
    for name, (factor, total) in TYPES.items()
}


@triton.jit
def kernel(c, a, b, n, k, TILE: tl.constexpr):
    n, k = n // 16 * 16, k // 64 * 64
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for start in range(0, k, 64):
        inner = start + tl.arange(0, 64)
        x, y = tl.load(a + rows[:, None] * k + inner), tl.load(b + inner[:, None] * n + columns)
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * n + columns, total)
