// Ways in which a NaN or an infinity is born and travels. A comment `born` marks the line that a finding must name.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#define KERNEL(name, T) extern "C" __global__ void name(T* out, const T* x, const T* y)
#define I threadIdx.x

KERNEL(through_shuffles, float) {
  float value = x[I] / y[I];  // born
  for (int d = 16; d; d /= 2) value += __shfl_xor_sync(~0u, value, d);
  if (I == 0) *out = value;
}

KERNEL(through_shared, float) {
  __shared__ float tile[64];
  tile[I] = x[I] / y[I];  // born
  __syncthreads();
  out[I] = 2 * tile[63 - I];
}

KERNEL(through_local, float) {
  float kept[40];
  for (int i = 0; i < 40; i++) kept[i] = x[(I + i) % 64] / y[(I + i) % 64];  // born
  out[I] = kept[(int)out[I]] + 1;
}

KERNEL(through_shared_atomic, float) {
  __shared__ float sum;
  if (I == 0) sum = 0;
  __syncthreads();
  float value = x[I] / y[I];  // born
  atomicAdd(&sum, value);
  __syncthreads();
  out[I] = sum;
}

KERNEL(through_global_atomic, float) {
  float value = x[I] / y[I];  // born
  atomicAdd(out, value);
}

KERNEL(through_narrow_types, float) {
  float value = x[I] / y[I];  // born
  __nv_bfloat162 both = __floats2bfloat162_rn(1, value);
  __half half = __float2half(__high2float(__shfl_xor_sync(~0u, both, 1)));
  ((__nv_fp8_e4m3*)out)[I] = __nv_fp8_e4m3(half);
}

KERNEL(through_double, float) {
  float value = x[I] / y[I];  // born
  out[I] = -sqrt(fabs((double)value) * 1e-3) / 3;
}

KERNEL(through_a_negation, float) { out[I] = -(x[I] / y[I]); }  // born
KERNEL(through_a_magnitude, float) { out[I] = fabsf(x[I] / y[I]); }  // born

__noinline__ __device__ void put(float* place, float value) { *place = value; }
KERNEL(through_a_call, float) {
  __shared__ float tile[64];
  float value = x[I] / y[I];  // born
  put(tile + I, value);
  __syncthreads();
  put(out + I, tile[I ^ 32]);
}

KERNEL(through_a_bulk_copy, float) {
  __shared__ alignas(16) float tile[64];
  tile[I] = x[I] / y[I];  // born
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (I) return;
  unsigned from = __cvta_generic_to_shared(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(out), "r"(from) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

using namespace nvcuda::wmma;
KERNEL(through_a_product, float) {
  __shared__ alignas(32) __half tile[256];
  __shared__ alignas(32) float sums[256];
  float value = x[I] / y[I];  // born
  for (int i = I; i < 256; i += 64) tile[i] = value;
  __syncthreads();
  if (I >= 32) return;
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, tile, 16);
  fill_fragment(b, 1);
  fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  store_matrix_sync(sums, c, 16, mem_row_major);
  __syncwarp();
  out[I] = sums[16 * (I % 16)];
}

// Both factors are the 64 by 16 halves of `tile`, or its first rows. The sums are halves.
__device__ unsigned warpgroup_product(const __half* tile) {
  unsigned long long matrix = __cvta_generic_to_shared(tile) >> 4 | 8ull << 16 | 16ull << 32;
  unsigned low = 0, high = 0;
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  asm volatile("wgmma.fence.sync.aligned;"  // multiplied
               "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%0, %1}, %2, %2, 1, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+r"(low), "+r"(high) : "l"(matrix) : "memory");
  return low;
}

KERNEL(warpgroup, float) {
  __shared__ alignas(128) __half tile[1024];
  float value = x[I] / y[I];  // born
  for (int i = I; i < 1024; i += 128) tile[i] = value;
  ((unsigned*)out)[I] = warpgroup_product(tile);
}

// A is the 64 by 16 halves of `x`, and B is the 16 by 16 of `y`, both as cores of 8 by 8. The sums are halves.
template <int IS_TRANSPOSED>
__global__ void warpgroup_of(__half* out, const __half* x, const __half* y) {
  __shared__ alignas(128) __half a[1024], b[256];
  for (int i = I; i < 1024; i += 128) a[i] = x[i];
  for (int i = I; i < 256; i += 128) b[i] = y[i];
  unsigned long long strides = 8ull << 16 | 16ull << 32;
  unsigned long long left = __cvta_generic_to_shared(a) >> 4 | strides, right = __cvta_generic_to_shared(b) >> 4 | strides;
  uint4 sums = {};
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n16k16.f16.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, %6, %6;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
               : "l"(left), "l"(right), "n"(IS_TRANSPOSED) : "memory");
  ((uint4*)out)[I] = sums;
}
template __global__ void warpgroup_of<0>(__half*, const __half*, const __half*);
template __global__ void warpgroup_of<1>(__half*, const __half*, const __half*);

// Adds the 1024 elements of `x` to those of `out`.
#define BULK_SUM(name, T, type) \
  KERNEL(name, T) { \
    __shared__ alignas(16) T tile[1024]; \
    for (int i = I; i < 1024; i += 64) tile[i] = x[i] * y[i]; \
    asm volatile("fence.proxy.async.shared::cta;"); \
    __syncthreads(); \
    if (I != 3) return; \
    unsigned from = __cvta_generic_to_shared(tile), size = sizeof tile; \
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add" type " [%0], [%1], %2;" \
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(out), "r"(from), "r"(size) : "memory"); \
  }
BULK_SUM(bulk_float16, __half, ".noftz.f16")
BULK_SUM(bulk_float32, float, ".f32")
BULK_SUM(bulk_float64, double, ".f64")

// Each of these computes 0/0 or an infinity, and none stores it.
KERNEL(dropped_by_a_select, float) { out[I] = isnan(x[I] / y[I]) ? 0 : x[I] / y[I]; }
KERNEL(dropped_by_a_maximum, float) { out[I] = fmaxf(x[I] / y[I], -INFINITY); }
KERNEL(dropped_by_a_reciprocal, float) { out[I] = 1 / (1 + expf(200 - x[I])); }
KERNEL(dropped_with_a_sign, float) { out[I] = copysignf(INFINITY, x[I] / y[I]); }
KERNEL(dropped_by_a_conversion, float) { ((int*)out)[I] = x[I] / y[I] - 1; }
KERNEL(dropped_with_a_half, float) {
  __half2 both = __hmul2(__floats2half2_rn(x[I] / y[I], NAN), __floats2half2_rn(x[I], y[I]));
  ((__half*)out)[I] = both.y;
}
KERNEL(dropped_by_overwriting, float) {
  __shared__ volatile float tile[64];
  tile[I] = x[I] / y[I];
  tile[I] = NAN;
  __syncthreads();
  out[I] = tile[63 - I];
}

KERNEL(in_an_atomic, float) { atomicAdd(out, x[I]); }  // born
KERNEL(in_a_double_atomic, double) { atomicAdd(out, x[I]); }  // born
KERNEL(in_a_half_atomic, __half) { atomicAdd((__half2*)out, __halves2half2(y[I], x[I])); }  // born
KERNEL(in_packed_halves, __half) { ((__half2*)out)[I / 2] = __hmul2(((__half2*)x)[I / 2], {1, 2}); }  // born
KERNEL(in_a_bfloat, float) { ((__nv_bfloat16*)out)[I] = x[I]; }  // born
KERNEL(in_a_narrowed_double, double) { ((float*)out)[I] = x[I]; }  // born
KERNEL(in_a_converted_integer, float) { ((__half*)out)[I] = __int2half_rn((int)x[I]); }  // born
KERNEL(in_a_product, __half) {
  if (I >= 32) return;
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, row_major> b;
  fragment<accumulator, 16, 16, 16, __half> c;
  fill_fragment(a, x[I]);
  fill_fragment(b, y[I]);
  fill_fragment(c, 0);
  mma_sync(c, a, b, c);  // born
  out[I] = c.x[1];
}
