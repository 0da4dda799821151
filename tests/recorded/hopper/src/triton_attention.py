import triton
import triton.language as tl

SIGNATURE = {"out": "*fp16", "q": "*fp16", "k": "*fp16", "v": "*fp16", "scale": "fp32"}
CONSTANTS, SHARED = {"D": 64}, 98304


@triton.jit
def kernel(out, q, k, v, scale, D: tl.constexpr):
    """Causal flash attention."""
    rows, features = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + features)
    top, weight = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    total = tl.zeros((64, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * 64, 64):
        columns = start + tl.arange(0, 64)
        scores = tl.dot(queries, tl.trans(tl.load(k + columns[:, None] * D + features))) * scale
        scores = tl.where(rows[:, None] >= columns, scores, -1e6)
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        top, weight = higher, weight * shrink + tl.sum(shares, 1)
        total = tl.dot(shares.to(tl.float16), tl.load(v + columns[:, None] * D + features), total * shrink[:, None])
    tl.store(out + rows[:, None] * D + features, (total / weight[:, None]).to(tl.float16))
