"""CUDA kernels in which each kind of operation takes the result of each other kind.

In a chain of dependent operations the compiler has nothing to put between two, so it leaves just the cycles needed.
Libraries seldom have the rarer pairs. These kernels are only compiled, never run.
"""

import random

# Each step changes x. The number is the first architecture that has it. u is the same in every lane.
STEPS = [
    (50, "x = x + y;"),
    (50, "x = (x ^ y) & z;"),
    (50, "x = __funnelshift_l(x, y, z);"),
    (50, "x = (x << 3) + y;"),
    (50, "x = __byte_perm(x, y, 0x2451);"),
    (50, "x = max(int(x), int(y));"),
    (50, "x = abs(int(x));"),
    (50, "x = __sad(x, y, z);"),
    (50, "x = x * y + z;"),
    (50, "x = __umulhi(x, y);"),
    (50, "{ U64 w = U64(x) * y + wide(z, y); x = w; z = w >> 32; }"),
    (50, "{ U64 w = wide(x, z) + wide(y, u); z = w; x = w >> 32; }"),
    (50, "x = x < y ? z : x + 1;"),
    (50, "x = (x < y) + 2 * (x == z) + 4 * (x & 64 && y > z);"),
    (50, "x = __popc(x);"),
    (50, "x = __clz(x);"),
    (50, "x = __brev(x);"),
    (61, "x = __dp4a(x, y, z);"),
    (50, "x = I(F(x) + F(y));"),
    (50, "x = I(F(x) * F(y));"),
    (50, "x = I(fmaf(F(x), F(y), F(z)));"),
    (50, "x = I(fmaxf(F(x), F(y)));"),
    (50, "x = I(F(x) < F(y) ? F(z) : F(y));"),
    (50, "x = I(F(x) < F(y) ? 1.f : 0.f);"),
    (50, "x = I(__sinf(F(x)));"),
    (50, "x = I(__fdividef(F(y), F(x)));"),
    (50, "x = I(F(x) / F(y));"),
    (50, "x = I(float(int(x)));"),
    (50, "x = int(F(x));"),
    (50, "x = I(floorf(F(x)));"),
    (50, "x = I(float(D(x, y)));"),
    (50, "{ U64 w = __double_as_longlong(fma(D(x, z), D(y, z), D(z, y))); x = w; z = w >> 32; }"),
    (50, "{ U64 w = __double_as_longlong(D(z, x) + D(y, z)); z = w; x = w >> 32; }"),
    (50, "x = D(x, y) < D(z, y) ? y : z;"),
    (53, 'asm("add.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));'),
    (53, 'asm("fma.rn.f16x2 %0, %0, %1, %1;" : "+r"(x) : "r"(y));'),
    (53, 'asm("set.lt.f16x2.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));'),
    (53, 'asm("{.reg .pred p, q; setp.lt.f16x2 p|q, %0, %1; selp.b32 %0, %1, %2, p;}" : "+r"(x) : "r"(y), "r"(z));'),
    (80, 'asm("min.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));'),
    (80, 'asm("fma.rn.bf16x2 %0, %0, %1, %1;" : "+r"(x) : "r"(y));'),
    (80, 'asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(x) : "f"(F(x)), "f"(F(y)));'),
    (50, 'asm("{.reg .b16 h, k; .reg .f32 f; mov.b32 {h, k}, %0; cvt.f32.f16 f, h; mov.b32 %0, f;}" : "+r"(x));'),
    (50, "x = __shfl_sync(~0u, x, y);"),
    (50, "x = __shfl_xor_sync(~0u, y, x);"),
    (50, "x = __ballot_sync(~0u, x < y);"),
    (50, "x = __any_sync(~0u, x > z) ? y : u;"),
    (50, "x = __all_sync(~0u, x != z) ? u * 3 : u + v;"),
    (50, "if (__any_sync(~0u, x > y)) { u = u * v + 1; p[u] = x; }"),
    (50, "x += __activemask();"),
    (70, "x = __match_any_sync(~0u, x);"),
    (80, "x = __reduce_add_sync(~0u, x);"),
    (50, "{ u = __shfl_sync(~0u, x, 0); x = y + table[u % 64]; }"),
    (50, "{ u = u * v + blockIdx.x; x ^= u; }"),
    (50, "{ u = u < v ? u >> 3 : u ^ v; x = I(F(x) * F(u)); }"),
    (50, "{ u = __popc(u) + v; x = u > 7 ? x : y; }"),
    (50, "x = table[x % 64];"),
    (50, "x = p[x];"),
    (50, "x = *(volatile unsigned*)wide(x, z);"),
    (50, "{ p[y] = x; x = z; }"),
    (50, "{ if (x < y) p[z] = y; }"),
    (50, "x = atomicAdd((unsigned*)p + y, x);"),
    (50, "x = I(atomicAdd((float*)wide(y, z), F(x)));"),
    (50, "x = *(volatile unsigned*)((char*)tile + x);"),
    (50, "{ tile[y % 256] = x; x = z; }"),
    (50, "x = atomicMax((unsigned*)tile + y % 256, x);"),
    (50, "x = __syncthreads_count(x < y);"),
    (50, "x += clock();"),
    (50, "{ if (x == y) return; }"),
    (50, "x = tex1Dfetch<unsigned>(texture, x);"),
    (50, "x = surf2Dread<unsigned>(texture, x, y);"),
    (50, "surf2Dwrite(x, texture, y, z);"),
    (75, 'asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(x));'),
    (
        75,
        'asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%0, %1}, {%2}, {%0, %1};"'
        ' : "+r"(x), "+r"(z) : "r"(y));',
    ),
]
PRELUDE = """
typedef unsigned long long U64;
#define F __uint_as_float
#define I __float_as_uint
__device__ U64 wide(unsigned low, unsigned high) {
  U64 w;
  asm("mov.b64 %0, {%1, %2};" : "=l"(w) : "r"(low), "r"(high));
  return w;
}
__device__ double D(unsigned low, unsigned high) { return __longlong_as_double(wide(low, high)); }
__constant__ unsigned table[64];
__shared__ volatile unsigned tile[256];
"""
KERNEL = """
extern "C" __global__ void chain{number}(volatile unsigned* p, unsigned u, unsigned v, U64 texture) {{
  unsigned x = p[threadIdx.x], y = p[threadIdx.x + 32], z = p[threadIdx.x + 64];
  {steps}
  p[threadIdx.x] = x;
  p[threadIdx.x + 32] = z;
}}
"""
OPAQUE = ' asm volatile("" : "+r"(x));\n  '  # Keeps the optimizer from merging two steps.


def source(arch, seed):
    """Return a source with a kernel for each step, which has that step before and after every other."""
    chooser, steps = random.Random(seed), [text for since, text in STEPS if since <= arch.number]
    kernels = []
    for number, first in enumerate(steps):
        chain = (step for second in chooser.sample(steps, len(steps)) for step in (first, second))
        kernels.append(KERNEL.format(number=number, steps=OPAQUE.join(chain)))
    return PRELUDE + "".join(kernels)


GUARDS = ["", "", "if (a) ", "if (!a) ", "if (b) ", "if (!b) ", "if (same) "]
# What the compiler gives a guard, where it would branch around other steps.
PREDICATED = ["x = I(fmaxf(F(x), F(y)));", "x = I(F(x) + F(y));", "x = I(__sinf(F(z)));", "z = ((unsigned*)p)[y];"]


def guarded(arch, seed, count=12):
    """Return a source whose steps are under a few conditions, so that producers, waits and consumers share guards."""
    chooser = random.Random(seed)
    steps = [text for since, text in STEPS if since <= arch.number and "sync" not in text] + 8 * PREDICATED
    kernels = []
    for number in range(count):
        lines = ["bool a = x < y, b = z > u, same = u > v;"]
        for _ in range(60):
            body = chooser.choices(steps, k=chooser.choice([1, 1, 1, 2, 9]))
            lines.append(f"{chooser.choice(GUARDS)}{{ {' '.join(body)} }}")
            if chooser.random() < 0.1:
                lines.append(chooser.choice(["a = x < y;", "b = z > x;"]))
        kernels.append(KERNEL.format(number=number, steps="\n  ".join(lines)))
    return PRELUDE + "".join(kernels)
