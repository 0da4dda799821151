// Kernels that the timing model was not developed on.
#include <cuda_fp16.h>
#define KERNEL(name) extern "C" __global__ void name(float* out, const float* in, int n)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)
#define T threadIdx.x
__device__ float warp_sum(float x) { for (int d = 16; d; d /= 2) x += __shfl_xor_sync(~0u, x, d); return x; }
__device__ float block_sum(float x) {
  __shared__ float parts[32];
  __syncthreads();
  x = warp_sum(x);
  if (T % 32 == 0) parts[T / 32] = x;
  __syncthreads();
  return warp_sum(T % 32 < blockDim.x / 32 ? parts[T % 32] : 0);
}
__device__ unsigned mix(unsigned x) { x *= 0x9e3779b1; x ^= x >> 15; x *= 0x85ebca6b; return x ^ x >> 13; }

KERNEL(copy4) { ((float4*)out)[I] = ((const float4*)in)[I]; }
KERNEL(strided_copy) { out[I] = in[I * 16 % n]; }
KERNEL(gather) { out[I] = in[mix(I) % n]; }
KERNEL(scatter_add) { atomicAdd(out + mix(I) % n, in[I]); }
KERNEL(naive_transpose) { out[I % n * n + I / n] = in[I]; }
KERNEL(gelu) { const float x = in[I]; out[I] = .5f * x * (1 + tanhf(.79788f * (x + .044715f * x * x * x))); }
KERNEL(softmax) {
  const float* row = in + blockIdx.x * n;
  float sum = 0;
  for (int j = T; j < n; j += blockDim.x) sum += expf(row[j]);
  sum = block_sum(sum);
  for (int j = T; j < n; j += blockDim.x) out[blockIdx.x * n + j] = expf(row[j]) / sum;
}
KERNEL(layer_norm) {
  const float x = in[I], mean = block_sum(x) / n;
  out[I] = (x - mean) * rsqrtf(block_sum((x - mean) * (x - mean)) / n + 1e-5f);
}
KERNEL(gemv) {
  float sum = 0;
  for (int j = T % 32; j < n; j += 32) sum += in[I / 32 * n + j] * in[j];
  if (sum = warp_sum(sum); T % 32 == 0) out[I / 32] = sum;
}
KERNEL(naive_gemm) { float sum = 0; for (int k = 0; k < n; k++) sum += in[I / n * n + k] * in[n * n + k * n + I % n]; out[I] = sum; }
KERNEL(blur) {
  float sum = 0;
  for (int y = -2; y <= 2; y++) for (int x = -2; x <= 2; x++) sum += in[min(max(I / n + y, 0), n - 1) * n + min(max(I % n + x, 0), n - 1)];
  out[I] = sum / 25;
}
__constant__ float taps[64] = {1, 2, 3};
KERNEL(fir) {
  __shared__ float tile[320];
  for (int j = T; j < 320; j += 256) tile[j] = in[blockIdx.x * 256 + j];
  __syncthreads();
  float sum = 0;
  for (int j = 0; j < 64; j++) sum += taps[j] * tile[T + j];
  out[I] = sum;
}
KERNEL(black_scholes) {
  const float s = 50 + 50 * in[I], t = .5f + in[n + I], d = (logf(s / 70) + .06f * t) / (.3f * sqrtf(t));
  out[I] = s * normcdff(d) - 70 * expf(-.02f * t) * normcdff(d - .3f * sqrtf(t));
}
KERNEL(monte_carlo) {
  unsigned long long state = I;
  int hits = 0;
  for (int j = 0; j < n; j++) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    const float x = unsigned(state >> 40) * 0x1p-24f, y = (state >> 16 & 0xffffff) * 0x1p-24f;
    hits += x * x + y * y < 1;
  }
  out[I] = hits;
}
KERNEL(newton) { double x = 1, a = in[I] + 1; for (int j = 0; j < n; j++) x = (2 * x + a / (x * x)) / 3; out[I] = x; }
KERNEL(binary_search) {
  int low = 0, high = n;
  for (const float key = (mix(I) >> 8) * 0x1p-24f; low < high;) {
    const int middle = (low + high) / 2;
    if (middle + in[middle] < key * n) low = middle + 1; else high = middle;
  }
  out[I] = low;
}
KERNEL(gcd) { unsigned a = mix(I), b = mix(I + n) | 1; while (b) { const unsigned r = a % b; a = b, b = r; } out[I] = a; }
KERNEL(insertion_sort) {
  float v[24];
  for (int j = 0; j < n; j++) {
    const float x = in[j * 32768 + I];
    int k = j;
    for (; k && v[k - 1] > x; k--) v[k] = v[k - 1];
    v[k] = x;
  }
  out[I] = v[n / 2];
}
KERNEL(walsh) {
  __shared__ float v[1024];
  v[T] = in[2 * I], v[T + 512] = in[2 * I + 1];
  for (int half = 1; half < 1024; half *= 2) {
    __syncthreads();
    const int j = 2 * T - T % half;
    const float a = v[j], b = v[j + half];
    v[j] = a + b, v[j + half] = a - b;
  }
  __syncthreads();
  out[I] = v[T] + v[T + 512];
}
KERNEL(nearest_centre) {
  __shared__ float4 centres[128];
  if (T < n) centres[T] = ((const float4*)in)[T];
  __syncthreads();
  const float4 p = ((const float4*)in)[I];
  float best = 1e9, which = 0;
  for (int j = 0; j < n; j++) {
    const float4 c = centres[j];
    const float d = fabsf(p.x - c.x) + fabsf(p.y - c.y) + fabsf(p.z - c.z) + fabsf(p.w - c.w);
    if (d < best) best = d, which = j;
  }
  out[I] = which;
}
KERNEL(compact) { if (const float x = in[I]; x > .7f) out[1 + atomicAdd((int*)out, 1)] = x; }
KERNEL(half_polynomial) {
  const __half2 x = __float2half2_rn(in[I]);
  __half2 y = x;
  for (int j = 0; j < n; j++) y = __hfma2(y, x, x);
  out[I] = __low2float(y);
}
KERNEL(tensor_gemm) {
  const unsigned* words = (const unsigned*)in + T % 32;
  float d[4] = {};
  for (int k = 0; k < n; k++) {
    const uint4 a = ((const uint4*)in)[(I / 1024 * n + k) * 32 + T % 32];
    const unsigned* b = words + (I / 32 % 32 * n + k) * 64;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b[0]), "r"(b[32]));
  }
  ((float4*)out)[I] = make_float4(d[0], d[1], d[2], d[3]);
}
KERNEL(running_sum) { float sum = 0; for (int j = 0; j < n; j++) out[I * n + j] = sum += in[I * n + j]; }
