// flags: -fmad=false
// Corners of floating point: results next to the smallest normal number, and NaNs with payloads.
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

// Thread i takes a, b, c from the three rows of `in` and writes one row of `out` per result.
constexpr int N = 512;
#define KERNEL(name, In, Out)                                                     \
  static __device__ __forceinline__ void name##_body(In a, In b, In c, Out* out); \
  extern "C" __global__ void name(const In* in, Out* out) {                       \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                          \
    name##_body(in[i], in[N + i], in[2 * N + i], out + i);                        \
  }                                                                               \
  static __device__ __forceinline__ void name##_body(In a, In b, In c, Out* out)
#define PUT(v) (*out = (v), out += N)
#define PTX(T, to, from, text) { T r; asm("{" text ";}" : to(r) : from(a), from(b), from(c)); PUT(r); }
#define R(text) PTX(u32, "=r", "r", text)
#define L(text) PTX(u64, "=l", "l", text)
#define RL(text) PTX(u32, "=r", "l", text)
#define HL(text) PTX(u16, "=h", "l", text)
#define MODES(form, op, rest) form(op ".rn" rest) form(op ".rz" rest) form(op ".rm" rest) form(op ".rp" rest)
// Memory starts as a; the row gets what an atomic with b leaves there.
#define ATOMIC(text, constraint) { *out = a; asm volatile("{" text ";}" ::"l"(out), constraint(b) : "memory"); out += N; }

KERNEL(tiny_f32, u32, u32) {
  MODES(R, "mul", ".ftz.f32 %0, %1, %2") MODES(R, "fma", ".ftz.f32 %0, %1, %2, %3") MODES(R, "fma", ".f32 %0, %1, %2, %3")
  R(".reg .f32 x; mul.rn.ftz.f32 x, %1, 0f40800000; mul.rn.ftz.f32 %0, x, %2")
}
KERNEL(tiny_from_f64, u64, u64) { MODES(RL, "cvt", ".ftz.f32.f64 %0, %1") MODES(RL, "cvt", ".f32.f64 %0, %1") }
KERNEL(nan_f64, u64, u64) {
  L("add.rn.f64 %0, %1, %2") L("sub.rn.f64 %0, %1, %2") L("mul.rn.f64 %0, %1, %2") L("fma.rn.f64 %0, %1, %2, %3")
  L("fma.rz.f64 %0, %3, %1, %2") L("min.f64 %0, %1, %2") L("max.f64 %0, %1, %2") L("neg.f64 %0, %1") L("abs.f64 %0, %1")
  L(".reg .f64 x, y; neg.f64 x, %1; abs.f64 y, %2; fma.rn.f64 %0, x, y, %3") L("cvt.rni.f64.f64 %0, %1")
  L("div.rn.f64 %0, %1, %2") L("sqrt.rn.f64 %0, %1") L("rcp.rn.f64 %0, %1") RL("cvt.rn.f32.f64 %0, %1")
  RL("cvt.rz.ftz.f32.f64 %0, %1") HL("cvt.rn.f16.f64 %0, %1") L("cvt.sat.f64.f64 %0, %1")
  L(".reg .f64 x; neg.f64 x, %1; cvt.rzi.f64.f64 %0, x") RL(".reg .f64 x; neg.f64 x, %1; cvt.rn.f32.f64 %0, x")
  ATOMIC("red.global.add.f64 [%0], %1", "l")
}
KERNEL(nan_f32, u32, u64) {
  PTX(u64, "=l", "r", "cvt.f64.f32 %0, %1") PTX(u64, "=l", "r", "cvt.ftz.f64.f32 %0, %1")
  PTX(u64, "=l", "r", ".reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f64.f16 %0, h")
  R("min.f32 %0, %1, %2") R("neg.f32 %0, %1") R("abs.f32 %0, %1") R("cvt.rni.f32.f32 %0, %1") R("copysign.f32 %0, %1, %2")
  R("div.rn.f32 %0, %1, %2") R("sqrt.rn.f32 %0, %1") R(".reg .f32 x; neg.f32 x, %1; slct.f32.f32 %0, x, %2, %3")
}
KERNEL(atomic_f32, u32, u32) { ATOMIC("red.global.add.f32 [%0], %1", "r") }
KERNEL(tiny_f16, u32, u32) {
  R("mul.rn.ftz.f16x2 %0, %1, %2") R("fma.rn.ftz.f16x2 %0, %1, %2, %3") R("fma.rn.f16x2 %0, %1, %2, %3")
}
KERNEL(atomic_f16, u32, u32) { ATOMIC("red.global.add.noftz.f16x2 [%0], %1", "r") }
#if __CUDA_ARCH__ >= 900
KERNEL(atomic_bf16, u32, u32) {
  ATOMIC("red.global.add.noftz.bf16x2 [%0], %1", "r") R("fma.rn.bf16x2 %0, %1, %2, %3") R("mul.rn.bf16x2 %0, %1, %2")
}
KERNEL(atomic_vectors, u64, u64) {
#define VECTOR(op, type) ATOMIC(".reg .b32 x, y; mov.b64 {x, y}, %1; red.global." op ".v2." type " [%0], {x, y}", "l")
  VECTOR("add", "f32") VECTOR("add.noftz", "f16x2") VECTOR("min.noftz", "f16x2") VECTOR("max.noftz", "bf16x2")
}
#endif
