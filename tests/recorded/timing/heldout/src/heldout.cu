// Versions of eight jobs. They were recorded after the model was last changed, and must have no part in tuning it.
#include <cooperative_groups.h>
#define KERNEL(name) extern "C" __global__ void name(float* out, const float* in, int n)
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define THREAD int(blockIdx.x * blockDim.x + threadIdx.x)
namespace cg = cooperative_groups;

// A box filter of 5 x 5 over a square image of `n` rows, which has a margin after it.
__device__ float box(const float* at, int pitch) {
  float sum = 0;
  for (int y = 0; y < 5; y++) for (int x = 0; x < 5; x++) sum += at[y * pitch + x];
  return sum / 25;
}
KERNEL(filter_rows) { out[THREAD] = box(in + THREAD, n); }
KERNEL(filter_columns) { int at = THREAD % n * n + THREAD / n; out[at] = box(in + at, n); }
KERNEL(filter_tiles) {
  __shared__ float tile[12 * 36];
  int corner = blockIdx.x / (n / 32) * 8 * n + blockIdx.x % (n / 32) * 32, x = threadIdx.x % 32, y = threadIdx.x / 32;
  for (int i = threadIdx.x; i < 12 * 36; i += 256) tile[i] = in[corner + i / 36 * n + i % 36];
  __syncthreads();
  out[corner + y * n + x] = box(tile + y * 36 + x, 36);
}

// Rows of 64 floats are added to one of `n` rows, which their first element chooses.
KERNEL(gradient_lanes) { atomicAdd(out + int(in[THREAD / 64 * 64] * n) * 64 + THREAD % 64, in[THREAD]); }
KERNEL(gradient_threads) {
  float* row = out + int(in[THREAD * 64] * n) * 64;
  for (int i = 0; i < 64; i++) atomicAdd(row + i, in[THREAD * 64 + i]);
}

// The running sums of each 256 floats.
KERNEL(scan_doubling) {
  __shared__ float s[256];
  int t = threadIdx.x;
  float v = in[THREAD];
  for (int d = 1; d < 256; d *= 2) { s[t] = v; __syncthreads(); if (t >= d) v += s[t - d]; __syncthreads(); }
  out[THREAD] = v;
}
KERNEL(scan_shuffles) {
  __shared__ float s[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float v = in[THREAD];
  for (int d = 1; d < 32; d *= 2) { float before = __shfl_up_sync(~0u, v, d); if (lane >= d) v += before; }
  if (lane == 31) s[warp] = v;
  __syncthreads();
  for (int w = 0; w < warp; w++) v += s[w];
  out[THREAD] = v;
}
KERNEL(scan_serial) { float v = 0; for (int i = 0; i < 256; i++) out[THREAD * 256 + i] = v += in[THREAD * 256 + i]; }

// Pixels of three bytes become grey.
__device__ unsigned char grey(const unsigned char* p) { return 77 * p[0] + 150 * p[1] + 29 * p[2] >> 8; }
KERNEL(grey_bytes) { ((unsigned char*)out)[THREAD] = grey((const unsigned char*)in + 3 * THREAD); }
KERNEL(grey_words) {
  unsigned words[3], result = 0;
  for (int i = 0; i < 3; i++) words[i] = ((const unsigned*)in)[3 * THREAD + i];
  for (int i = 0; i < 4; i++) result |= grey((unsigned char*)words + 3 * i) << 8 * i;
  ((unsigned*)out)[THREAD] = result;
}

// The potential of each of `n` charges.
__device__ float potential(float4 a, float4 b) {
  float x = a.x - b.x, y = a.y - b.y, z = a.z - b.z;
  return b.w * rsqrtf(x * x + y * y + z * z + 0.01f);
}
KERNEL(charges_global) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += potential(((const float4*)in)[THREAD], ((const float4*)in)[i]);
  out[THREAD] = sum;
}
KERNEL(charges_shared) {
  __shared__ float4 tile[128];
  float4 own = ((const float4*)in)[THREAD];
  float sum = 0;
  for (int base = 0; base < n; base += 128) {
    tile[threadIdx.x] = ((const float4*)in)[base + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 128; i++) sum += potential(own, tile[i]);
    __syncthreads();
  }
  out[THREAD] = sum;
}

// Rings of values are smoothed `n` times: one ring through global memory, or one for each cluster or block.
KERNEL(smooth_grid) {
  int size = gridDim.x * blockDim.x;
  for (int i = 0; i < n; i++) {
    const float* from = i ? out + i % 2 * size : in;
    out[(i + 1) % 2 * size + THREAD] = (from[THREAD] + from[(THREAD + 1) % size]) / 2;
    cg::this_grid().sync();
  }
}
template <int BLOCKS> __device__ void smooth(float* out, const float* in, int n) {
  __shared__ float s[2][256];
  cg::cluster_group cluster = cg::this_cluster();
  float v = in[THREAD], *next = &s[0][(threadIdx.x + 1) % 256];
  if (BLOCKS > 1) next = cluster.map_shared_rank(next, (cluster.block_rank() + threadIdx.x / 255) % BLOCKS);
  for (int i = 0; i < n; i++) {
    s[i % 2][threadIdx.x] = v;
    if (BLOCKS > 1) cluster.sync(); else __syncthreads();
    v = (v + next[i % 2 * 256]) / 2;
  }
  if (BLOCKS > 1) cluster.sync();
  out[THREAD] = v;
}
extern "C" __global__ __cluster_dims__(4) void smooth_cluster(float* out, const float* in, int n) { smooth<4>(out, in, n); }
KERNEL(smooth_block) { smooth<1>(out, in, n); }

// Each block moves 16 KB through shared memory and scales it.
template <int WAY> __device__ void staged(float* out, const float* in) {
  __shared__ __align__(128) float4 tile[1024];
  __shared__ unsigned long long full;
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&full), t = threadIdx.x;
  const float4* from = (const float4*)in + blockIdx.x * 1024;
  if (WAY == 0) for (int k = 0; k < 4; k++) tile[t + 256 * k] = from[t + 256 * k];
  if (WAY == 1) {
    for (int k = 0; k < 4; k++) PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(to + 16 * (t + 256 * k)), "l"(from + t + 256 * k));
    asm volatile("cp.async.wait_all;" ::: "memory");
  }
  if (WAY == 2 && !t) {
    PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16384;", "r"(at));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16384, [%2];", "r"(to), "l"(from), "r"(at));
  }
  __syncthreads();
  if (WAY == 2) PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }", "r"(at));
  for (int k = 0; k < 16; k++) out[blockIdx.x * 4096 + t + 256 * k] = 2 * ((float*)tile)[4095 - t - 256 * k];
}
KERNEL(reverse_loads) { staged<0>(out, in); }
KERNEL(reverse_async) { staged<1>(out, in); }
KERNEL(reverse_bulk) { staged<2>(out, in); }

// A square matrix of `n` rows times its transpose. The grid is large enough to be sampled.
template <int R> __device__ void gram(float* out, const float* in, int n) {
  __shared__ float a[16 * R][17], b[16 * R][17];
  int x = threadIdx.x % 16, y = threadIdx.x / 16, tiles = n / (16 * R), top = blockIdx.x / tiles * 16 * R, left = blockIdx.x % tiles * 16 * R;
  float sum[R][R] = {};
  for (int base = 0; base < n; base += 16) {
    for (int r = 0; r < R; r++) {
      a[y + 16 * r][x] = in[(top + y + 16 * r) * n + base + x];
      b[y + 16 * r][x] = in[(left + y + 16 * r) * n + base + x];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; k++) for (int r = 0; r < R; r++) for (int s = 0; s < R; s++) sum[r][s] += a[y + 16 * r][k] * b[x + 16 * s][k];
    __syncthreads();
  }
  for (int r = 0; r < R; r++) for (int s = 0; s < R; s++) out[(top + y + 16 * r) * n + left + x + 16 * s] = sum[r][s];
}
KERNEL(gram_2) { gram<2>(out, in, n); }
KERNEL(gram_4) { gram<4>(out, in, n); }
KERNEL(gram_8) { gram<8>(out, in, n); }
