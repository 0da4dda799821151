// Small kernels with the faults of ten public reports. Each has a block of 32 threads, and a fixed version.
// A comment `born` marks the line at fault.
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#define KERNEL(name) template <bool FIXED> __global__ void name(float* out, const float* x)
#define I threadIdx.x

template <class T> __device__ T warp_sum(T value) {
  for (int d = 16; d; d /= 2) value += __shfl_xor_sync(~0u, value, d);
  return value;
}

__device__ float warp_max(float value) {
  for (int d = 16; d; d /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, d));
  return value;
}

// https://github.com/Dao-AILab/flash-attention/issues/1930: cross entropy, when a whole tile of logits is masked.
KERNEL(masked_tile) {
  float top = -INFINITY, sum = 0;
  for (int tile = 0; tile < 2; tile++) {
    float logit = x[32 * tile + I], next = fmaxf(top, warp_max(logit));
    float shift = FIXED && next == -INFINITY ? 0 : next;
    sum = sum * expf(top - shift) + warp_sum(expf(logit - shift));  // born
    top = next;
  }
  out[I] = top + logf(sum);
}

// https://github.com/flashinfer-ai/flashinfer/pull/4401: causal attention, with queries that come before every key.
KERNEL(masked_row) {
  for (int query = -1; query < 2; query++) {
    float score = (int)I <= query ? x[I] : -INFINITY, top = warp_max(score);
    float distance = score - top;  // born
    float weight = exp2f(FIXED ? fmaxf(distance, -INFINITY) : distance), sum = warp_sum(weight);
    out[I] += weight * (top != -INFINITY ? 1 / sum : 0);
  }
}

// https://github.com/vllm-project/vllm/issues/56578: a soft cap whose tanh is a quotient of exponentials.
KERNEL(soft_cap) {
  float scaled = FIXED ? fminf(x[I] / 30, 20) : x[I] / 30;
  float up = __expf(scaled);  // born
  float down = __expf(-scaled);
  out[I] = 30 * (up - down) / (up + down);
}

// https://github.com/deepspeedai/DeepSpeed/issues/581: the epsilon of a layer norm vanishes in a half.
KERNEL(lost_epsilon) {
  float centred = x[I] - warp_sum(x[I]) / 32, variance = warp_sum(centred * centred) / 32 + 1e-12f;
  float scale = FIXED ? rsqrtf(variance) : __half2float(hrsqrt(__float2half(variance)));  // born
  out[I] = centred * scale;
}

// https://github.com/NVIDIA/trt-samples-for-hackathon-cn/issues/88: a variance as a difference of squares is negative.
KERNEL(negative_variance) {
  float mean = warp_sum(x[I]) / 32;
  float variance = FIXED ? warp_sum((x[I] - mean) * (x[I] - mean)) / 32 : warp_sum(x[I] * x[I]) / 32 - mean * mean;
  float scale = rsqrtf(variance + 1e-5f);  // born
  out[I] = (x[I] - mean) * scale;
}

// https://github.com/huggingface/kernels-community/issues/681: a block of zeros is quantized with a scale of zero.
KERNEL(zero_scale) {
  float scale = warp_max(fabsf(x[I])) / 448;
  float scaled = __fdividef(x[I], FIXED ? fmaxf(scale, 1e-12f) : scale);  // born
  ((__nv_fp8_e4m3*)out)[I] = __nv_fp8_e4m3(scaled);
}

// https://github.com/linkedin/Liger-Kernel/issues/1453: both probabilities of a Jensen-Shannon term underflow.
KERNEL(empty_mixture) {
  float a = x[I], b = x[32 + I], p = expf(a) / 2, q = expf(b) / 2, top = fmaxf(a, b);
  float log_mixture = FIXED ? top + logf((expf(a - top) + expf(b - top)) / 2) : logf(p + q);  // born
  out[I] = warp_sum(p * a + q * b - (p + q) * log_mixture);
}

// https://github.com/ggml-org/llama.cpp/pull/17746: attention sums its weighted values in halves.
KERNEL(half_accumulator) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> weights;
  fragment<matrix_b, 16, 16, 16, __half, row_major> values;
  fragment<accumulator, 16, 16, 16, __half> sums;
  float weight = FIXED ? 0.125f : 1;
  fill_fragment(weights, weight);
  fill_fragment(values, x[I]);
  fill_fragment(sums, 0);
  for (int tile = 0; tile < 4; tile++) mma_sync(sums, weights, values, sums);  // born
  out[I] = __half2float(sums.x[0]) / (64 * weight);
}

// https://github.com/pytorch/pytorch/pull/194278: GELU of -inf multiplies it by zero.
KERNEL(gelu_of_infinity) {
  float half_gate = (1 + erff(x[I] * 0.70710678f)) / 2;
  float product = x[I] * half_gate;  // born
  out[I] = FIXED && x[I] == -INFINITY ? 0 : product;
}

// https://github.com/NVIDIA/raft/pull/724: a term of a Kullback-Leibler divergence divides by a probability of zero.
KERNEL(zero_probability) {
  float p = x[I], q = x[32 + I];
  float ratio = p / q;  // born
  out[I] = warp_sum(FIXED && (p == 0 || q == 0) ? 0 : p * logf(ratio));
}
