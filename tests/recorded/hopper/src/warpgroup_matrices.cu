// wgmma on 16 KiB of shared memory. A block of 128 threads takes its two descriptors from `layouts`.
typedef unsigned u32;
typedef unsigned long long u64;
#define D4 "{%0,%1,%2,%3}"
#define D8 "{%0,%1,%2,%3,%4,%5,%6,%7}"
#define SS ", %8, %9, p"
#define RS ", {%10,%11,%12,%13}, %9, p"
#define WGMMA(name, text) extern "C" __global__ void name(const u32* tiles, const u64* layouts, const u32* c, u32* d) { \
  __shared__ __align__(1024) u32 s[4096]; \
  for (u32 i = threadIdx.x; i < 4096; i += 128) s[i] = tiles[i]; \
  asm volatile("fence.proxy.async;" ::: "memory"); \
  __syncthreads(); \
  const u64 base = __cvta_generic_to_shared(s) >> 4; \
  const u32 *a = tiles + 4 * threadIdx.x, t = 8 * (blockIdx.x * 128 + threadIdx.x); \
  u32 r[8]; \
  for (int i = 0; i < 8; i++) r[i] = c[t % 1024 + i]; \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %14, 3; wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned." text ";" \
    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;}" \
    : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]), "+r"(r[4]), "+r"(r[5]), "+r"(r[6]), "+r"(r[7]) \
    : "l"(layouts[2 * blockIdx.x] + base), "l"(layouts[2 * blockIdx.x + 1] + base), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(blockIdx.x) \
    : "memory"); \
  for (int i = 0; i < 8; i++) d[t + i] = r[i]; }
WGMMA(f16_f32, "m64n16k16.f32.f16.f16 " D8 SS ", 1, 1, 0, 0")
WGMMA(f16_f32_transposed, "m64n16k16.f32.f16.f16 " D8 SS ", 1, -1, 1, 1")
WGMMA(f16_f32_registers, "m64n16k16.f32.f16.f16 " D8 RS ", -1, 1, 1")
WGMMA(f16_f16, "m64n16k16.f16.f16.f16 " D4 SS ", -1, 1, 0, 1")
WGMMA(bf16_f32, "m64n16k16.f32.bf16.bf16 " D8 SS ", 1, 1, 1, 0")
WGMMA(tf32_f32, "m64n16k8.f32.tf32.tf32 " D8 SS ", 1, 1")
WGMMA(tf32_f32_registers, "m64n8k8.f32.tf32.tf32 " D4 RS ", 1, 1")
WGMMA(e4m3_f32, "m64n16k32.f32.e4m3.e4m3 " D8 SS ", 1, 1")
WGMMA(e5m2_f32_registers, "m64n16k32.f32.e5m2.e4m3 " D8 RS ", 1, 1")
WGMMA(e4m3_f16, "m64n16k32.f16.e4m3.e5m2 " D4 SS ", 1, 1")
WGMMA(s8_s32, "m64n16k32.s32.s8.u8 " D8 SS)
WGMMA(s8_s32_saturating, "m64n16k32.s32.s8.s8.satfinite " D8 RS)
