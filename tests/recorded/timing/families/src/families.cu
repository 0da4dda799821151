// Versions of four jobs, as someone would try them while tuning. Their errors showed what the model lacked.
#define KERNEL(name) extern "C" __global__ void name(float* out, const float* in, int n)
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")

// The sum of squares of each block's share of `n` floats, fetched by bulk copies through several stages.
template <int STAGES, int TILE> __device__ void streamed(float* out, const float* in, int n) {
  __shared__ __align__(128) float tiles[STAGES][TILE];
  __shared__ unsigned long long full[STAGES];
  int t = threadIdx.x, count = n / gridDim.x / TILE;
  auto fetch = [&](int i) {
    unsigned at = __cvta_generic_to_shared(full + i % STAGES), to = __cvta_generic_to_shared(tiles[i % STAGES]);
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at), "r"(4 * TILE));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
      "r"(to), "l"(in + (blockIdx.x * count + i) * TILE), "r"(4 * TILE), "r"(at));
  };
  if (!t) {
    for (int s = 0; s < STAGES; s++)
      PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;", "r"((unsigned)__cvta_generic_to_shared(full + s)));
    for (int i = 0; i < STAGES && i < count; i++) fetch(i);
  }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < count; i++) {
    PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }",
      "r"((unsigned)__cvta_generic_to_shared(full + i % STAGES)), "r"(i / STAGES & 1));
    for (int j = 0; j < TILE; j += 256) sum += tiles[i % STAGES][j + t] * tiles[i % STAGES][j + t];
    __syncthreads();
    if (!t && i + STAGES < count) fetch(i + STAGES);
  }
  out[blockIdx.x * 256 + t] = sum;
}
KERNEL(squares_1x1024) { streamed<1, 1024>(out, in, n); }
KERNEL(squares_2x1024) { streamed<2, 1024>(out, in, n); }
KERNEL(squares_4x1024) { streamed<4, 1024>(out, in, n); }
KERNEL(squares_1x4096) { streamed<1, 4096>(out, in, n); }
KERNEL(squares_2x4096) { streamed<2, 4096>(out, in, n); }

// A histogram of 256 bins.
__device__ int bin(float x) { return int(x * x * 256) & 255; }
KERNEL(histogram_global) { atomicAdd((int*)out + bin(in[blockIdx.x * 256 + threadIdx.x]), 1); }
KERNEL(histogram_copies) { atomicAdd((int*)out + blockIdx.x % 32 * 256 + bin(in[blockIdx.x * 256 + threadIdx.x]), 1); }
KERNEL(histogram_shared) {
  __shared__ int counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) atomicAdd(counts + bin(in[i]), 1);
  __syncthreads();
  atomicAdd((int*)out + threadIdx.x, counts[threadIdx.x]);
}

// The sums of the rows of a square matrix of `n` rows.
KERNEL(rows_thread) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int j = 0; j < n; j++) sum += in[row * n + j];
  out[row] = sum;
}
template <class T> __device__ void by_warps(float* out, const float* in, int n) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, width = sizeof(T) / 4;
  float sum = 0;
  for (int j = threadIdx.x % 32; j < n / width; j += 32) {
    T piece = ((const T*)(in + row * n))[j];
    for (int k = 0; k < width; k++) sum += ((float*)&piece)[k];
  }
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x % 32 == 0) out[row] = sum;
}
KERNEL(rows_warp) { by_warps<float>(out, in, n); }
KERNEL(rows_vectors) { by_warps<float4>(out, in, n); }

// `n` particles of eight fields move. Their fields lie together, or apart.
template <bool TOGETHER> __device__ void moved(float* out, const float* in, int n) {
  int i = blockIdx.x * 256 + threadIdx.x;
  auto at = [&](int field) { return TOGETHER ? i * 8 + field : field * n + i; };
  for (int axis = 0; axis < 3; axis++) out[at(axis)] = in[at(axis)] + 0.5f * in[at(axis + 4)];
}
KERNEL(particles_together) { moved<true>(out, in, n); }
KERNEL(particles_apart) { moved<false>(out, in, n); }
KERNEL(particles_vectors) {
  int i = blockIdx.x * 256 + threadIdx.x;
  float4 p = ((const float4*)in)[2 * i], v = ((const float4*)in)[2 * i + 1];
  ((float4*)out)[2 * i] = make_float4(p.x + 0.5f * v.x, p.y + 0.5f * v.y, p.z + 0.5f * v.z, p.w);
}
