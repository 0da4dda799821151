// The shapes and types of mma.sync that the golden set lacks. Each lane has 16 words of `a`, `b`, `c` and `d`.
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;
typedef unsigned u32;
#define KERNEL(name) extern "C" __global__ void name(const u32* a, const u32* b, const u32* c, u32* d)
#define BEGIN const u32 t = blockIdx.x * 32 + threadIdx.x; a += 16 * t, b += 16 * t, c += 16 * t, d += 16 * t
#define MMA(name, text) KERNEL(name) { BEGIN; u32 r[4] = {}; asm volatile("mma.sync.aligned." text ";" \
  : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]) \
  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3])); \
  for (int i = 0; i < 4; i++) d[i] = r[i]; }
#define FULL " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13}"
#define HALF " {%0,%1,%2,%3}, {%4,%5}, {%8}, {%10,%11,%12,%13}"
#define SMALL " {%0,%1}, {%4}, {%8}, {%10,%11}"
#define DMMA(name, text) KERNEL(name) { BEGIN; const double *x = (const double*)a, *y = (const double*)b, *z = (const double*)c; \
  double* r = (double*)d; asm volatile("mma.sync.aligned." text ";" : "+d"(r[0]), "+d"(r[1]), "+d"(r[2]), "+d"(r[3]) \
  : "d"(x[0]), "d"(x[1]), "d"(x[2]), "d"(x[3]), "d"(x[4]), "d"(x[5]), "d"(x[6]), "d"(x[7]), "d"(y[0]), "d"(y[1]), "d"(y[2]), "d"(y[3]), \
    "d"(z[0]), "d"(z[1]), "d"(z[2]), "d"(z[3])); }

// Here each block has 512 words of each.
template <int M, int N, int K, class In, class Sum, class A, class B, class Stored = In>
__device__ void product(const u32* a, const u32* b, const u32* c, u32* d) {
  wmma::fragment<wmma::matrix_a, M, N, K, In, A> x;
  wmma::fragment<wmma::matrix_b, M, N, K, In, B> y;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> z;
  __shared__ __align__(32) u32 s[512];
  const u32 first = 512 * blockIdx.x;
  for (u32 i = threadIdx.x; i < 512; i += 32) s[i] = a[first + i];
  __syncwarp();
  wmma::load_matrix_sync(x, (const Stored*)s, 32);
  wmma::load_matrix_sync(y, (const Stored*)(b + first), 32);
  wmma::load_matrix_sync(z, (const Sum*)(c + first), N, wmma::mem_row_major);
  wmma::mma_sync(z, x, y, z);
  wmma::store_matrix_sync((Sum*)(d + first), z, M, wmma::mem_col_major);
}
using R = wmma::row_major;
using C = wmma::col_major;
KERNEL(f16_f32_wmma) { product<16, 16, 16, half, float, R, C>(a, b, c, d); }
KERNEL(f16_f16_wmma) { product<16, 16, 16, half, half, C, R>(a, b, c, d); }
KERNEL(f16_f32_wmma_tall) { product<32, 8, 16, half, float, C, C>(a, b, c, d); }
#if __CUDA_ARCH__ >= 750
KERNEL(s8_s32_wmma) { product<16, 16, 16, signed char, int, R, R>(a, b, c, d); }
MMA(f16_f16_k8, "m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%4,%5}, {%8}, {%10,%11}")
MMA(s4_s32_k32, "m8n8k32.row.col.s32.s4.u4.s32" SMALL)
MMA(b1_s32_xor, "m8n8k128.row.col.s32.b1.b1.s32.xor.popc" SMALL)
#endif
#if __CUDA_ARCH__ >= 800
KERNEL(tf32_f32_wmma) { product<16, 16, 8, wmma::precision::tf32, float, R, C, float>(a, b, c, d); }
MMA(f16_f32_k16, "m16n8k16.row.col.f32.f16.f16.f32" FULL)
MMA(f16_f16_k16, "m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11}")
MMA(bf16_f32_k16, "m16n8k16.row.col.f32.bf16.bf16.f32" FULL)
MMA(bf16_f32_k8, "m16n8k8.row.col.f32.bf16.bf16.f32" HALF)
MMA(tf32_f32_k8, "m16n8k8.row.col.f32.tf32.tf32.f32" FULL)
MMA(tf32_f32_k4, "m16n8k4.row.col.f32.tf32.tf32.f32" HALF)
MMA(s8_s32_k16, "m16n8k16.row.col.s32.u8.s8.s32" HALF)
MMA(s8_s32_saturating, "m16n8k32.row.col.satfinite.s32.s8.u8.s32" FULL)
MMA(s4_s32_k64, "m16n8k64.row.col.s32.s4.s4.s32" FULL)
MMA(b1_s32_and, "m16n8k256.row.col.s32.b1.b1.s32.and.popc" FULL)
DMMA(f64_f64_m8, "m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%4}, {%12}, {%16,%17}")
#endif
#if __CUDA_ARCH__ >= 890
MMA(e5m2_f32_k32, "m16n8k32.row.col.f32.e5m2.e5m2.f32" FULL)
#endif
#if __CUDA_ARCH__ >= 900
DMMA(f64_f64_k4, "m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%12}, {%16,%17,%18,%19}")
DMMA(f64_f64_k16, "m16n8k16.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7,%8,%9,%10,%11}, {%12,%13,%14,%15}, {%16,%17,%18,%19}")
#endif
